//! Parses the queue positions and the times that users write.

use crate::model::UnixMillis;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    Start,
    End,
    Offset(u64),
    /// The first message stored then or later.
    Time(UnixMillis),
}

impl FromStr for Position {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        match text.to_ascii_lowercase().as_str() {
            "start" | "beginning" | "earliest" => return Ok(Self::Start),
            "end" | "latest" | "now" => return Ok(Self::End),
            _ => {}
        }
        if let Ok(offset) = text.parse::<i64>() {
            return offset.try_into().map(Self::Offset).map_err(|_| "offsets start at 0".into());
        }
        if let Ok(age) = humantime::parse_duration(text.trim_end_matches("ago").trim_end()) {
            return Ok(Self::Time(now().saturating_sub(millis(age)).max(0)));
        }
        moment(text).map(Self::Time).map_err(|cause| {
            format!(
                "write start, end, an offset, an age such as 2h, or a time; for a time, {cause}"
            )
        })
    }
}

/// An age such as `2h`, or a time.
pub fn past_moment(text: &str) -> Result<UnixMillis, String> {
    match text.parse() {
        Ok(Position::Time(time)) => Ok(time),
        _ => Err("write an age such as 2h, or a time such as 2030-01-31T09:30:00Z".into()),
    }
}

pub fn millis(time: Duration) -> UnixMillis {
    time.as_millis().try_into().unwrap_or(UnixMillis::MAX)
}

pub fn now() -> UnixMillis {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, millis)
}

/// RFC 3339. A time without a zone is refused, since a wrong guess would skip or repeat hours.
pub fn moment(text: &str) -> Result<UnixMillis, String> {
    let read = || {
        let text = text.trim().to_ascii_uppercase();
        let zone_at = text.rfind(['Z', '+', '-']).filter(|&at| at > "2030-01-31".len())?;
        let (local, zone) = text.split_at(zone_at);
        let minutes_east = match zone.replace(':', "").as_str() {
            "Z" => 0,
            signed if signed.len() == "+0800".len() => {
                let number = signed.parse::<i64>().ok();
                number
                    .filter(|n| n.abs() < 2400 && n.abs() % 100 < 60)
                    .map(|n| n / 100 * 60 + n % 100)?
            }
            _ => return None,
        };
        let local = humantime::parse_rfc3339_weak(local.trim_end()).ok()?;
        let local = millis(local.duration_since(SystemTime::UNIX_EPOCH).ok()?);
        Some((local - minutes_east * 60_000).max(0))
    };
    read().ok_or("write it with its zone: 2030-01-31T09:30:00Z or 2030-01-31T17:30:00+08:00".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_needs_its_zone() {
        let same =
            ["2030-01-31T09:30:00Z", "2030-01-31 17:30:00 +08:00", "2030-01-31t06:00:00.000-0330"];
        for text in same {
            assert_eq!(text.parse(), Ok(Position::Time(1_896_082_200_000)), "{text}");
        }
        for text in ["2030-01-31T09:30:00", "2030-01-31", "2030-01-31T09:30:00+8", "-1", "", "订单"]
        {
            assert!(text.parse::<Position>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_number_is_an_offset_and_with_a_unit_an_age() {
        assert_eq!("0".parse(), Ok(Position::Offset(0)));
        let (before, parsed, after) = (now(), "2h ago".parse(), now());
        assert!(
            matches!(parsed, Ok(Position::Time(t)) if (before..=after).contains(&(t + 7_200_000)))
        );
    }
}
