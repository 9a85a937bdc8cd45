//! The page's drawings, as inline SVG.

use maud::{Markup, html};

const WIDTH: f64 = 560.0;
const HEIGHT: f64 = 290.0;
const LEFT: f64 = 56.0;
const BOTTOM: f64 = HEIGHT - 38.0;

/// A mark on a chart, with the words that show when it is pointed at.
pub struct Point {
    pub x: f64,
    pub y: f64,
    pub label: String,
    pub stands_out: bool,
}

/// A number with a metric prefix.
pub fn short(value: f64) -> String {
    let (scale, prefix) =
        [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")].into_iter().find(|step| value >= step.0).unwrap_or((1.0, ""));
    format!("{}{prefix}", (value / scale * 1e3).round() / 1e3)
}

/// A logarithmic axis.
struct Scale {
    values: (f64, f64),
    pixels: (f64, f64),
}

impl Scale {
    fn covering(values: impl Iterator<Item = f64>, pixels: (f64, f64)) -> Self {
        let (low, high) =
            values.fold((f64::MAX, f64::MIN_POSITIVE), |(low, high), value| (low.min(value), high.max(value)));
        Self { values: (low.min(high) / 1.5, high * 1.5), pixels }
    }

    fn at(&self, value: f64) -> f64 {
        let share = (value / self.values.0).ln() / (self.values.1 / self.values.0).ln();
        (10.0 * (self.pixels.0 + share * (self.pixels.1 - self.pixels.0))).round() / 10.0
    }

    fn ticks(&self) -> impl Iterator<Item = f64> {
        let (low, high) = self.values;
        let multiples: &[f64] = if high / low > 1e3 { &[1.0] } else { &[1.0, 2.0, 5.0] };
        let all = (-3..19).flat_map(move |power| multiples.iter().map(move |multiple| multiple * 10f64.powi(power)));
        all.filter(move |tick| (low..=high).contains(tick))
    }
}

/// Points and a line on logarithmic axes. Whatever is not above zero is left out.
pub fn scatter([across, up]: [&str; 2], points: &[Point], line: &[(f64, f64)]) -> Markup {
    let shows = |x: f64, y: f64| x > 0.0 && y > 0.0 && (x * y).is_finite();
    let points = || points.iter().filter(|point| shows(point.x, point.y));
    let line = || line.iter().copied().filter(|corner| shows(corner.0, corner.1));
    let all = || points().map(|point| (point.x, point.y)).chain(line());
    let x = Scale::covering(all().map(|point| point.0), (LEFT, WIDTH - 14.0));
    let y = Scale::covering(all().map(|point| point.1), (BOTTOM, 8.0));
    let corners: Vec<_> = line().map(|corner| format!("{},{}", x.at(corner.0), y.at(corner.1))).collect();
    html! {
        svg viewBox={"0 0 " (WIDTH) " " (HEIGHT)} role="img" aria-label={(up) " against " (across)} {
            @for tick in x.ticks() {
                line.grid x1=(x.at(tick)) x2=(x.at(tick)) y1="8" y2=(BOTTOM) {}
                text x=(x.at(tick)) y=(BOTTOM + 14.0) text-anchor="middle" { (short(tick)) }
            }
            @for tick in y.ticks() {
                line.grid x1=(LEFT) x2=(WIDTH - 14.0) y1=(y.at(tick)) y2=(y.at(tick)) {}
                text x=(LEFT - 5.0) y=(y.at(tick) + 4.0) text-anchor="end" { (short(tick)) }
            }
            text x=((LEFT + WIDTH) / 2.0) y=(HEIGHT - 5.0) text-anchor="middle" { (across) }
            text transform={"translate(11," (BOTTOM / 2.0) ") rotate(-90)"} text-anchor="middle" { (up) }
            polyline.curve points=(corners.join(" ")) {}
            @for point in points() {
                circle class=(class(point)) cx=(x.at(point.x)) cy=(y.at(point.y)) r=(if point.stands_out { 6 } else { 4 }) { title { (point.label) } }
            }
        }
    }
}

fn class(point: &Point) -> &'static str {
    if point.stands_out { "other" } else { "mark" }
}

/// A column of height `y` for each point, which links to the layer numbered `x`.
pub fn columns(points: &[Point], describe: impl Fn(f64) -> String) -> Markup {
    const AXIS: f64 = 92.0;
    let tallest = points.iter().map(|point| point.y).fold(f64::MIN_POSITIVE, f64::max);
    let pitch = ((WIDTH - AXIS) / points.len() as f64).min(48.0);
    let top = |value: f64| BOTTOM - (BOTTOM - 8.0) * value / tallest;
    html! {
        svg viewBox={"0 0 " (WIDTH) " " (HEIGHT)} role="img" aria-label="time by layer" {
            @for level in (0..=4).map(|quarter| tallest * f64::from(quarter) / 4.0) {
                line.grid x1=(AXIS) x2=(WIDTH) y1=(top(level)) y2=(top(level)) {}
                text x=(AXIS - 5.0) y=(top(level) + 4.0) text-anchor="end" { (describe(level)) }
            }
            text x=((AXIS + WIDTH) / 2.0) y=(HEIGHT - 5.0) text-anchor="middle" { "layers, in the order that they run" }
            @for (place, point) in points.iter().enumerate() {
                a href={"#layer-" (point.x)} {
                    rect class=(class(point)) x=(AXIS + pitch * place as f64) width=(0.85 * pitch) y=(top(point.y)) height=(BOTTOM - top(point.y)) {
                        title { (point.label) }
                    }
                }
            }
        }
    }
}

/// A square for each tile, darker the fuller it is beside the fullest. Equal neighbours are drawn as one.
pub fn tile_map(tile_bytes: &[u64], describe: impl Fn(u64) -> String) -> Markup {
    let across = ((2.0 * tile_bytes.len() as f64).sqrt() as usize).next_power_of_two().max(16);
    let fullest = tile_bytes.iter().copied().max().unwrap_or(0).max(1);
    let mut runs = Vec::new();
    for (row, tiles) in tile_bytes.chunks(across).enumerate() {
        let mut column = 0;
        for run in tiles.chunk_by(PartialEq::eq) {
            runs.push((row, column, run.len(), run[0]));
            column += run.len();
        }
    }
    let rows = tile_bytes.len().div_ceil(across);
    html! {
        svg viewBox={"0 0 " (across) " " (rows)} role="img" aria-label="memory by tile" {
            @for (row, column, len, bytes) in runs {
                @let first = row * across + column;
                rect.other x=(column) y=(row) width=(len) height="1" opacity=(format!("{:.2}", 0.06 + 0.94 * bytes as f64 / fullest as f64)) {
                    title { "tile " (first) @if len > 1 { " to " (first + len - 1) } ": " (describe(bytes)) }
                }
            }
            path stroke="var(--paper)" stroke-width="0.12" pointer-events="none" d={
                @for column in 0..=across { "M" (column) " 0v" (rows) }
                @for row in 0..=rows { "M0 " (row) "h" (across) }
            } {}
        }
    }
}
