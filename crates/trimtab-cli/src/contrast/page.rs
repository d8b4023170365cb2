//! What the page of a run shows: the intervals as a plot, and the replies side by side.

use serde::Serialize;
use serde_json::{Value, json};
use trimtab_contrast::{Compared, Judged, Report};

use super::summary::contrast_cells;
use crate::wording::figure;

pub const TEMPLATE: &str = include_str!("page.html");

/// The width of the plot in the template, and the room at each end for a label.
const WIDTH: f64 = 320.0;
const MARGIN: f64 = 20.0;
/// The axis ends at the first of these that holds every interval and the gate.
const REACHES: [f64; 6] = [0.02, 0.05, 0.1, 0.2, 0.5, 1.0];

pub fn values(report: &Report) -> impl Serialize {
    let contrasts = || report.groups.iter().flat_map(|group| &group.contrasts);
    let max_gap = report.header.provenance.settings["max_gap"].as_f64();
    let ends = contrasts().flat_map(|contrast| [contrast.low, contrast.high]).chain([max_gap]).flatten();
    let furthest = ends.map(f64::abs).fold(0.0, f64::max);
    let reach = REACHES.into_iter().find(|&reach| reach >= furthest).unwrap_or(1.0);
    let x = |gap: f64| (WIDTH / 2.0 + gap / reach * (WIDTH / 2.0 - MARGIN)).round();

    let row = |contrast: &Compared| {
        let bar: Option<Vec<_>> =
            [contrast.low, contrast.gap, contrast.high].into_iter().map(|gap| gap.map(x)).collect();
        json!({ "cells": contrast_cells(contrast), "placebo": contrast.placebo, "bar": bar })
    };
    let groups = report.groups.iter().map(|group| {
        let title =
            group.label.as_ref().map_or("Prompts without a label".into(), |label| format!("Prompts labelled {label}"));
        let title = if report.groups.len() == 1 && group.label.is_none() { "All prompts".into() } else { title };
        json!({ "title": title, "contrasts": group.contrasts.iter().map(row).collect::<Value>() })
    });
    let ticks =
        [-1.0, -0.5, 0.0, 0.5, 1.0].map(|share| json!({ "x": x(share * reach), "text": figure(share * reach, 2) }));
    let conditions: Vec<_> =
        report.groups.iter().take(1).flat_map(|group| &group.conditions).map(|one| &one.name).collect();
    json!({
        "title": format!("Paired conditions: {}", report.header.provenance.model.as_deref().unwrap_or_default()),
        "warnings": report.header.warnings,
        "status": report.status,
        "reasons": report.reasons,
        "ticks": ticks,
        "gate": max_gap.map(|gap| vec![x(-gap), x(gap)]).unwrap_or_default(),
        "groups": groups.collect::<Value>(),
        "sections": sections(report, &conditions),
        "conditions": conditions,
    })
}

/// The items by how their replies compare, those that disagree first.
fn sections(report: &Report, conditions: &[&String]) -> Value {
    let contrasts = report.groups.first().map_or(&[][..], |group| &group.contrasts);
    let mut sections = [
        ("Prompts on which a contrast disagrees", Vec::new()),
        ("Prompts on which only a placebo disagrees", Vec::new()),
        ("The other prompts", Vec::new()),
    ];
    for replies in report.replies.chunk_by(|a, b| a.item == b.item) {
        let under = |name: &str| replies.iter().filter(|reply| reply.condition == name).collect::<Vec<_>>();
        let value = |name: &str| {
            let outcomes: Vec<_> = under(name).iter().flat_map(|reply| reply.outcome).map(f64::from).collect();
            (!outcomes.is_empty()).then(|| outcomes.iter().sum::<f64>() / outcomes.len() as f64)
        };
        let disagreeing =
            contrasts.iter().filter(|contrast| value(&contrast.a).zip(value(&contrast.b)).is_some_and(|(a, b)| a != b));
        let section = disagreeing.map(|contrast| usize::from(contrast.placebo)).min().unwrap_or(2);
        let cells: Value =
            conditions.iter().map(|&name| under(name).into_iter().map(shown).collect::<Value>()).collect();
        sections[section].1.push(json!({ "prompt": replies[0].prompt, "label": replies[0].label, "cells": cells }));
    }
    sections.into_iter().map(|(title, items)| json!({ "title": title, "items": items })).collect()
}

fn shown(reply: &Judged) -> Value {
    let verdict = reply.outcome.map_or("unjudged", |outcome| if outcome == 1 { "accepted" } else { "rejected" });
    json!({ "text": reply.text.as_deref().unwrap_or_default(), "verdict": verdict, "finish": reply.finish })
}
