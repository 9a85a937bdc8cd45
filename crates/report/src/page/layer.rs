//! One layer's plan: its terms, its runners-up, and its memory on a tile machine.

use maud::{Markup, html};
use tilewright::ipu::TilePlan;
use tilewright::{Explanation, Unit};

use super::charts::{Point, scatter, tile_map};
use crate::Row;
use crate::summary::bytes;

pub fn bar(share: f64) -> Markup {
    html! { div.bar style=(format!("width:{:.1}%", if share > 0.0 { 100.0 * share.min(1.0) } else { 0.0 })) {} }
}

/// Named times, with their shares of the whole.
pub fn terms<'a>(terms: impl Iterator<Item = (&'a str, f64)> + Clone, unit: Unit) -> Markup {
    let whole: f64 = terms.clone().map(|term| term.1).sum();
    html! {
        table {
            @for (name, time) in terms.filter(|term| term.1 > 0.0) {
                tr { td { (name) } td.figure { (unit.format(time)) } td.figure { (format!("{:.0}%", 100.0 * time / whole)) } td { (bar(time / whole)) } }
            }
        }
    }
}

/// Why a plan with this time and memory was passed over.
fn reason(chosen: &Explanation, time: f64, temp_bytes: u64) -> String {
    let more = temp_bytes.saturating_sub(chosen.temp_bytes);
    let slower = format!("{:.1}% slower", 100.0 * (time / chosen.time - 1.0));
    match time.total_cmp(&chosen.time) {
        std::cmp::Ordering::Greater if temp_bytes < chosen.temp_bytes => {
            format!("{slower}, though {} smaller", bytes(chosen.temp_bytes - temp_bytes))
        }
        std::cmp::Ordering::Greater => slower,
        _ if more > 0 => format!("needs {} more memory", bytes(more)),
        std::cmp::Ordering::Equal => "no faster".into(),
        std::cmp::Ordering::Less => {
            "faster by this estimate, but not what the options or the tuning file ask for".into()
        }
    }
}

pub fn explained(row: &Row, explanation: &Explanation) -> Markup {
    let unit = explanation.unit;
    html! {
        div.pair {
            div {
                h3 { "The estimate: " (unit.format(explanation.time)) ", with " (bytes(explanation.temp_bytes)) " of temporary memory" }
                (terms(explanation.terms.iter().map(|term| (term.name, term.time)), unit))
                h3 { "Decisions" }
                table { @for (name, value) in &explanation.decisions { tr { th { (name) } td { (value) } } } }
            }
            div {
                h3 { "Runners-up" }
                @if explanation.runners_up.is_empty() { p.note { "No other method suits this layer." } }
                table {
                    @for rival in &explanation.runners_up {
                        tr { td { (rival.method) } td.figure { (unit.format(rival.time)) } td { (reason(explanation, rival.time, rival.temp_bytes)) } }
                    }
                }
                @if let Some(constraints) = &row.constraints { h3 { "Constraints that give this plan" } code { (constraints) } }
            }
        }
    }
}

/// The memory-against-cycles curve and the map of memory by tile, or why one cannot be drawn.
pub fn on_tiles(plan: &TilePlan) -> Markup {
    let point = |temp_bytes: u64, cycles: u64, method: String, stands_out| {
        let label = format!("{method}: {cycles} cycles, {}", bytes(temp_bytes));
        Point { x: temp_bytes as f64, y: cycles as f64, label, stands_out }
    };
    let curve = plan.memory_curve().map(|curve| {
        let others =
            curve.iter().map(|other| point(other.temp_bytes, other.cycles, other.plan.pass().summary(), false));
        let mut points: Vec<_> = others.collect();
        let steps: Vec<_> = points
            .windows(2)
            .flat_map(|pair| [(pair[0].x, pair[0].y), (pair[1].x, pair[0].y), (pair[1].x, pair[1].y)])
            .collect();
        points.push(point(plan.plan().temp_bytes(), plan.plan().cycles(), plan.summary(), true));
        scatter(["temporary bytes on a tile", "cycles"], &points, &steps)
    });
    html! {
        div.pair {
            div {
                p.note { "The best plan at each memory limit; the chosen one is orange." }
                @match curve { Ok(chart) => (chart), Err(error) => p { (error) } }
            }
            div {
                @match plan.profile() {
                    Ok(lowered) => {
                        p.note { "The most live memory on each tile, up to " (bytes(lowered.profile.peak_bytes)) "; " (plan.tiles_used()) " tiles multiply." }
                        (tile_map(&lowered.profile.tile_bytes, bytes))
                    }
                    Err(error) => p { (error) },
                }
            }
        }
    }
}
