//! Numbers with their units, to about three digits.

use bytesize::ByteSize;

use crate::settings::Rate;

pub fn count(value: u64) -> String {
    indicatif::HumanCount(value).to_string()
}

/// Such as `1 topic` or `16 queues`.
pub fn plural(value: usize, noun: &str) -> String {
    format!("{} {noun}{}", count(value as u64), if value == 1 { "" } else { "s" })
}

pub fn rate(per_second: f64) -> String {
    format!("{}/s", count(per_second.round() as u64))
}

pub fn rate_setting(setting: Rate) -> String {
    match setting {
        Rate::Max => "the highest rate".to_owned(),
        Rate::PerSecond(per_second) => rate(per_second as f64),
    }
}

pub fn size(bytes: u64) -> String {
    ByteSize(bytes).to_string().replace(".0 ", " ")
}

pub fn byte_rate(per_second: f64) -> String {
    format!("{} MB/s", three_digits(per_second / 1e6))
}

pub fn micros(value: f64) -> String {
    match value {
        ..999.5 => format!("{} µs", three_digits(value)),
        ..999_500.0 => format!("{} ms", three_digits(value / 1e3)),
        _ => format!("{} s", three_digits(value / 1e6)),
    }
}

/// For an axis: `250k`, `1.5M`.
pub fn short_count(value: f64) -> String {
    match value {
        ..1e3 => three_digits(value),
        ..1e6 => format!("{}k", three_digits(value / 1e3)),
        _ => format!("{}M", three_digits(value / 1e6)),
    }
}

pub fn three_digits(value: f64) -> String {
    let decimals = match value {
        ..10.0 => 2,
        ..100.0 => 1,
        _ => return format!("{value:.0}"),
    };
    format!("{value:.decimals$}").trim_end_matches('0').trim_end_matches('.').to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_take_the_unit_that_fits() {
        let shown = [0.0, 10.0, 950.0, 1234.0, 20_000.0, 999_900.0].map(micros);
        assert_eq!(shown, ["0 µs", "10 µs", "950 µs", "1.23 ms", "20 ms", "1 s"]);
    }
}
