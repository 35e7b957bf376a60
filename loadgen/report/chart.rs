//! Line charts as inline SVG.

use super::html::escape;

const WIDTH: f64 = 520.0;
const HEIGHT: f64 = 280.0;
const LEFT: f64 = 58.0;
const RIGHT: f64 = WIDTH - 26.0;
const TOP: f64 = 12.0;
const BOTTOM: f64 = HEIGHT - 28.0;
/// With more points than this, markers would hide the line.
const MAX_MARKERS: usize = 30;

#[derive(Clone, Copy)]
pub struct Axis {
    pub is_logarithmic: bool,
    pub label: fn(f64) -> String,
}

pub struct Series {
    pub name: String,
    /// One of the style sheet's colours.
    pub colour: usize,
    pub is_dashed: bool,
    pub points: Vec<(f64, f64)>,
}

/// An axis fitted to its values. Its first and last ticks are its ends.
struct Scale {
    axis: Axis,
    ticks: Vec<f64>,
}

impl Scale {
    fn fit(axis: Axis, values: impl Iterator<Item = f64> + Clone) -> Self {
        let high = values.clone().fold(1.0, f64::max);
        let ticks = if axis.is_logarithmic {
            let first = values.fold(high, f64::min).log10().floor() as i32;
            let last = ((high.log10() - 1e-6).ceil() as i32).max(first + 1);
            (first..=last).map(|power| 10_f64.powi(power)).collect()
        } else {
            let unit = 10_f64.powf((high / 6.0).log10().floor());
            let steps = [1.0, 2.0, 5.0].map(|factor| factor * unit);
            let step = steps.into_iter().find(|step| high / step <= 6.0).unwrap_or(10.0 * unit);
            (0..=(high / step).ceil() as u32).map(|tick| f64::from(tick) * step).collect()
        };
        Self { axis, ticks }
    }

    fn coordinate(&self, value: f64, from: f64, to: f64) -> f64 {
        let warp = |value: f64| if self.axis.is_logarithmic { value.log10() } else { value };
        let (low, high) = (warp(self.ticks[0]), warp(self.ticks[self.ticks.len() - 1]));
        from + (to - from) * (warp(value) - low) / (high - low)
    }
}

/// Empty if there is nothing to draw. A logarithmic axis leaves out zeros.
pub fn figure(title: &str, x: Axis, y: Axis, mut all: Vec<Series>) -> String {
    let fits = |axis: Axis, value: f64| value.is_finite() && (value > 0.0 || !axis.is_logarithmic);
    all.iter_mut().for_each(|it| it.points.retain(|point| fits(x, point.0) && fits(y, point.1)));
    all.retain(|series| series.points.iter().any(|point| point.1 > 0.0));
    if all.is_empty() {
        return String::new();
    }
    let points = all.iter().flat_map(|series| &series.points);
    let x = Scale::fit(x, points.clone().map(|point| point.0));
    let y = Scale::fit(y, points.map(|point| point.1));

    let lines: String = all.iter().map(|series| line(series, &x, &y)).collect();
    let legend: String = all.iter().map(legend_entry).collect();
    let (title, grid) = (escape(title), grid(&x, &y));
    format!(
        "<figure><figcaption>{title}</figcaption>\
         <svg viewBox=\"0 0 {WIDTH} {HEIGHT}\" role=\"img\" aria-label=\"{title}\">\
         {grid}{lines}</svg><ul class=\"legend\">{legend}</ul></figure>\n"
    )
}

fn grid(x: &Scale, y: &Scale) -> String {
    let verticals = x.ticks.iter().map(|&tick| {
        let (at, label, below) =
            (x.coordinate(tick, LEFT, RIGHT), (x.axis.label)(tick), BOTTOM + 18.0);
        format!(
            "<path class=\"grid\" d=\"M{at:.1} {TOP}V{BOTTOM}\"/>\
             <text x=\"{at:.1}\" y=\"{below}\" text-anchor=\"middle\">{label}</text>"
        )
    });
    let horizontals = y.ticks.iter().map(|&tick| {
        let (at, label, beside) =
            (y.coordinate(tick, BOTTOM, TOP), (y.axis.label)(tick), LEFT - 8.0);
        format!(
            "<path class=\"grid\" d=\"M{LEFT} {at:.1}H{RIGHT}\"/>\
             <text x=\"{beside}\" y=\"{at:.1}\" dy=\"4\" text-anchor=\"end\">{label}</text>"
        )
    });
    verticals.chain(horizontals).collect()
}

fn line(series: &Series, x: &Scale, y: &Scale) -> String {
    let (mut path, mut markers) = (String::new(), String::new());
    for &(x_value, y_value) in &series.points {
        let (left, top) = (x.coordinate(x_value, LEFT, RIGHT), y.coordinate(y_value, BOTTOM, TOP));
        path += &format!("{left:.1},{top:.1} ");
        if series.points.len() <= MAX_MARKERS {
            let (name, value) = (escape(&series.name), (y.axis.label)(y_value));
            markers += &format!(
                "<circle cx=\"{left:.1}\" cy=\"{top:.1}\" r=\"2.5\">\
                 <title>{name}: {value}</title></circle>"
            );
        }
    }
    format!("<g class=\"{}\"><polyline points=\"{path}\"/>{markers}</g>", classes(series))
}

fn legend_entry(series: &Series) -> String {
    format!("<li><i class=\"{}\"></i>{}</li>", classes(series), escape(&series.name))
}

fn classes(series: &Series) -> String {
    format!("colour-{}{}", series.colour, if series.is_dashed { " dashed" } else { "" })
}
