//! A survey as one HTML page, which needs no script and no other file.

mod charts;
mod layer;
mod roofline;

use std::collections::HashMap;

use charts::{Point, columns, short};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use tilewright::model::Survey;
use tilewright::{Explanation, Unit};

use crate::summary::bytes;
use crate::{Row, Summary};

/// How many layers get a memory curve and a map, each of which takes a search and a lowering.
const LAYERS_MAPPED: usize = 4;

/// The page. On the host this measures the roofline's roof, which takes a fraction of a second.
pub fn page(title: &str, survey: &Survey) -> String {
    let summary = Summary::new(survey);
    let explanations: Vec<_> =
        summary.layers.iter().map(|row| row.estimate.and(row.layer.plan.as_ref()).map(|plan| plan.explain())).collect();
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { (title) " - Tilewright" }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                h1 { (title) }
                p.note { (summary.machine) }
                (totals(&summary))
                div.pair {
                    section { h2 { "Time by layer" } (time_by_layer(&summary)) }
                    section { h2 { "Roofline" } (roofline::roofline(survey, &summary)) }
                }
                (memory_on_tiles(&summary))
                section { h2 { "The estimate's terms" } (all_terms(&explanations, summary.unit)) }
                section { h2 { "Layers" } (layers(&summary, &explanations)) }
            }
        }
    };
    page.into_string()
}

fn totals(summary: &Summary) -> Markup {
    html! {
        div.cards {
            @if let Some(seconds) = summary.measured_seconds { div { b { (Unit::Seconds.format(seconds)) } "measured" } }
            div { b { (summary.unit.format(summary.estimate)) } "estimated" }
            div { b { (short(summary.flops)) } "operations" }
            div { b { (summary.layers.len()) } "steps" }
            div { b { (bytes(summary.temp_bytes)) } "most temporary memory" }
        }
        @for remark in summary.remarks() { p { (remark) } }
    }
}

fn time_by_layer(summary: &Summary) -> Markup {
    let point = |(number, row): (usize, &Row)| {
        let (time, layer) = (row.time()?, row.layer);
        let label = format!("{} ({}): {}", layer.name, layer.operator, summary.unit.format(time));
        Some(Point { x: number as f64, y: time, label, stands_out: row.estimate.is_none() })
    };
    let points: Vec<_> = summary.layers.iter().enumerate().filter_map(point).collect();
    html! {
        p.note {
            @if summary.measured_seconds.is_some() { "As measured; orange steps have no estimate." } @else { "As estimated." }
            " A column leads to its layer."
        }
        (columns(&points, |time| summary.unit.format(time)))
    }
}

fn all_terms(explanations: &[Option<Explanation>], unit: Unit) -> Markup {
    let mut sums: HashMap<&str, f64> = HashMap::new();
    explanations
        .iter()
        .flatten()
        .flat_map(|each| &each.terms)
        .for_each(|term| *sums.entry(term.name).or_default() += term.time);
    let mut sums: Vec<_> = sums.into_iter().collect();
    sums.sort_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(b.0)));
    layer::terms(sums.iter().copied(), unit)
}

fn memory_on_tiles(summary: &Summary) -> Markup {
    let mut slowest: Vec<_> =
        summary.layers.iter().filter_map(|row| Some((row.layer, row.layer.plan.as_ref()?.on_tiles()?))).collect();
    slowest.sort_by_key(|(_, plan)| std::cmp::Reverse(plan.plan().cycles()));
    slowest.dedup_by(|a, b| a.1.plan().job().layer == b.1.plan().job().layer);
    html! {
        @if !slowest.is_empty() {
            section {
                h2 { "Memory on the tiles" @if slowest.len() > LAYERS_MAPPED { ", for the " (LAYERS_MAPPED) " slowest layers" } }
                @for (layer, plan) in slowest.into_iter().take(LAYERS_MAPPED) {
                    h3 { (layer.name) " (" (layer.operator) "): " (plan.summary()) }
                    (layer::on_tiles(plan))
                }
            }
        }
    }
}

fn layers(summary: &Summary, explanations: &[Option<Explanation>]) -> Markup {
    let longest = summary.layers.iter().filter_map(Row::time).fold(0.0, f64::max);
    html! {
        p.note { "Open a layer for its terms, its decisions and the plans that it beat." }
        @for (number, (row, explanation)) in summary.layers.iter().zip(explanations).enumerate() {
            details id={"layer-" (number)} open[row.time() == Some(longest)] {
                summary {
                    span title=(row.layer.name) { (row.layer.name) }
                    span { (row.layer.operator) }
                    span { (row.shape()) }
                    span title=[&row.method] { (row.method.as_deref().unwrap_or("")) }
                    span.figure { (row.time().map_or("not costed".into(), |time| summary.unit.format(time))) }
                    span { @if let Some(time) = row.time() { (layer::bar(time / longest)) } }
                }
                @match explanation {
                    Some(explanation) => (layer::explained(row, explanation)),
                    None => div.note { "It has no estimate, and moves " (bytes(row.layer.bytes as u64)) "." },
                }
            }
        }
    }
}
