use std::path::Path;

use trimtab_prograd::{Assurance, Drift, Report, Status};

use crate::tasks::{DROPPED, side_effects};
use crate::wording::{excerpt, figure};

/// The most violations or maps that a summary lists.
const LISTED: usize = 12;

fn listed<T>(all: &[T], line: impl Fn(&T) -> String) -> impl Iterator<Item = String> {
    let more = (all.len() > LISTED).then(|| format!("  and {} more, which --json lists", all.len() - LISTED));
    all.iter().take(LISTED).map(line).chain(more)
}

fn verdict(report: &Report) -> String {
    let Some(certificate) = &report.certificate else {
        return match report.violations.len() {
            _ if report.status == Status::TimedOut => "Timed out: no edit was finished within --time-limit.".into(),
            0 => "Infeasible: the cap and the margins on the units' linear pieces clash by themselves.".into(),
            count => format!("Infeasible: the change that comes closest leaves {count} unmet."),
        };
    };
    let what = if report.items.is_empty() { "pairs of a point and a constraint" } else { "map positions" };
    let how = match certificate.assurance {
        Assurance::Exact => "in exact arithmetic",
        Assurance::ExactGivenFeatures => "exactly from the frozen layers' features on, and by a backward pass",
        _ => "by a forward and a backward pass in f64",
    };
    let (checked, slack) =
        (certificate.checked, certificate.min_slack.map(|slack| format!(" The least slack is {}.", figure(slack, 3))));
    match report.status {
        Status::Violated => format!("Violated: {} unmet, on {checked} {what}.", report.violations.len()),
        Status::Guard => format!("Guard: an edit makes all {checked} {what} hold, but it costs too much."),
        status => {
            let word = if status == Status::Edited { "Edited" } else { "Verified" };
            format!("{word}: all {checked} {what} hold.\nChecked {how}.{}", slack.unwrap_or_default())
        }
    }
}

/// The order of an MLP's layers, if their names are not just their numbers.
fn layer_order(report: &Report) -> Option<String> {
    let names: Vec<_> =
        report.header.provenance.settings["layers"].as_array()?.iter().flat_map(|name| name.as_str()).collect();
    let is_numbered = |name: &&str| name.parse::<usize>().is_ok();
    (!names.iter().all(is_numbered)).then(|| format!("The layers were taken in this order: {}.", names.join(", ")))
}

/// Nothing in a weights file says which column is which input, so the order is shown.
fn input_order(report: &Report) -> Option<String> {
    let names = report.header.provenance.settings["inputs"].as_array()?.iter().filter_map(|name| name.as_str());
    Some(format!("The inputs were taken in this order, from 0: {}.", excerpt(&names.collect::<Vec<_>>().join(", "))))
}

fn keeps_top_classes(report: &Report) -> bool {
    let settings = &report.header.provenance.settings;
    report.items.iter().any(|item| item.top_before.is_some())
        && settings["predict"] == false
        && settings["free_predictions"] == false
}

/// What became of the images' top classes.
fn top_classes(report: &Report) -> Option<String> {
    let tops: Vec<_> =
        report.items.iter().flat_map(|item| Some((item.line, item.top_before?, item.top_after?))).collect();
    let changed: Vec<_> = tops.iter().filter(|(_, before, after)| before != after).collect();
    match changed.first() {
        Some((line, before, after)) => Some(format!(
            "Images whose top class changed: {}; at line {line}, from {before} to {after}.",
            changed.len()
        )),
        None => (!tops.is_empty()).then(|| "Each listed image keeps its top class.".into()),
    }
}

/// How far the outputs moved at some points, and R² there.
fn drift(points: &str, drift: Drift) -> Option<String> {
    let outputs = drift.outputs?;
    let mut line = format!("{points}: outputs moved by {} (rms)", figure(outputs.rms_change, 3));
    line.extend(outputs.relative_change.map(|share| format!(", or {} of their standard deviation", figure(share, 2))));
    line += &format!("; at most by {}.", figure(outputs.largest_change, 3));
    line.extend(drift.r2_before.zip(drift.r2_after).map(|(before, after)| format!(" R² {before:.3} -> {after:.3}.")));
    Some(line)
}

fn costs(report: &Report) -> impl Iterator<Item = String> {
    let test = report.test.into_iter().flat_map(|test| {
        let (before, after) = (test.violations_before, test.violations_after);
        let violations =
            format!("Test rows that break a constraint: {} -> {} of {}.", before.count, after.count, after.total);
        drift("Test rows", test.drift).into_iter().chain([violations])
    });
    drift("Listed points", report.drift).into_iter().chain(test).chain(side_effects(&report.side_effects))
}

pub fn summary(report: &Report, out: Option<&Path>) -> String {
    let mut lines = vec![verdict(report)];
    lines.extend(listed(&report.violations, |violation| {
        format!("  {}: short by {}", violation.place, figure(violation.shortfall, 4))
    }));
    if !report.items.is_empty() {
        let row = |cells: [String; 6]| {
            cells.iter().zip([6, 8, 14, 10, 14, 10]).map(|(cell, width)| format!("{cell:>width$}")).collect::<String>()
        };
        lines.push(format!(
            "\n{}",
            row(["line", "class", "error before", "after", "logit before", "after"].map(String::from))
        ));
        lines.extend(listed(&report.items, |item| {
            let shown = |value: Option<f64>| value.map_or("-".into(), |value| format!("{value:.4}"));
            let [a, b, c, d] =
                [Some(item.error_before), item.error_after, Some(item.logit_before), item.logit_after].map(shown);
            row([item.line.to_string(), item.class.to_string(), a, b, c, d])
        }));
    }
    lines.push(String::new());
    lines.extend(top_classes(report));
    lines.extend(costs(report));
    if let Some((change, objective)) = report.change.zip(report.objective).filter(|_| report.status == Status::Edited) {
        let [objective, l1, l2, linf] = [objective, change.l1, change.l2, change.linf].map(|value| figure(value, 5));
        lines.push(format!(
            "Objective {objective}. Weights changed: {} (l1 {l1}, l2 {l2}, largest {linf}).",
            change.changed
        ));
    }
    lines.extend(layer_order(report));
    lines.extend(input_order(report));
    let steps = report.certificate.as_ref().and_then(|certificate| certificate.steps);
    lines.push(match report.status {
        Status::Infeasible if keeps_top_classes(report) => {
            "That holds for this cap, with each image keeping its top class; --free-predictions lifts that.".into()
        }
        Status::Infeasible => {
            "That holds for this layer, activation pattern and cap, and is no proof that no edit exists.".into()
        }
        Status::Guard if report.drift.outputs.is_some() => {
            "The outputs moved further than --max-output-change allows. Try --objective outputs or another --layer, or raise that.".into()
        }
        Status::Guard => format!("The cause: {DROPPED}"),
        Status::TimedOut => {
            "The last --layer is by far the quickest to edit. For a hidden one, try --objective l2 or --margin 1e-6.".into()
        }
        Status::Violated if out.is_some() => "Rounding undid each attempt. Try wider bounds or a wider margin.".into(),
        _ => format!(
            "The check covers the listed inputs only{}.",
            steps.map_or(String::new(), |steps| format!(", at {steps} steps from token 0's embedding"))
        ),
    });
    lines.extend(out.map(|out| match report.status {
        Status::Edited => format!(
            "Wrote {} in {:.1} s. Load it in f32; rounding to 16 bits can undo the edit.",
            out.display(),
            report.header.seconds
        ),
        _ => "Nothing was written.".into(),
    }));
    lines.join("\n")
}
