//! The reports of `explain` as sentences.

use anyhow::Result;
use trimtab_explain::{
    Attribution, CausalReport, Change, CountMethod, Reason, RedundantReport, Report, Robustness, Value, Verdict,
};

use crate::plot::rows::{self, Row};
use crate::wording::{excerpt, figure};

const SHOWN_ROWS: usize = 20;
const SHOWN_VALUES: usize = 5;
const UNPROVED: &str = " It is not proved that no fewer would do; raise --max-nodes.";

fn shown(value: &Value) -> String {
    match value {
        Value::Missing => "missing".into(),
        Value::Number(number) => number.to_string(),
        Value::Category(name) => excerpt(name),
    }
}

fn listed(parts: impl Iterator<Item = String>) -> String {
    parts.collect::<Vec<_>>().join(", ")
}

/// A line for each of the first rows. `sentence` follows the row's decision.
fn lines<T>(report: &Report<T>, sentence: impl Fn(&T) -> String) -> String {
    let lines = report.rows.iter().take(SHOWN_ROWS).map(|row| {
        let decision = row.decision.as_ref().map(|decision| format!("{} ", excerpt(decision))).unwrap_or_default();
        format!("Line {}: {decision}(score {}){}", row.line, figure(row.score, 3), sentence(&row.found))
    });
    let more = report.rows.len().checked_sub(SHOWN_ROWS + 1).map(|more| format!("--json has {} more rows.", more + 1));
    lines.chain(more).collect::<Vec<_>>().join("\n")
}

fn with_unproved(text: String, proved: impl Iterator<Item = bool>) -> String {
    match proved.filter(|is_proved| !is_proved).count() {
        0 => text,
        count => format!("{text}\nRows that were not proved: {count}."),
    }
}

pub fn of_reasons(report: &Report<Reason>) -> String {
    let text = lines(report, |found| {
        let facts =
            listed(found.reason.iter().map(|fact| format!("{} = {}", excerpt(&fact.feature), shown(&fact.value))));
        let facts =
            if facts.is_empty() { "whatever the free features are".into() } else { format!("settled by {facts}") };
        format!(", {facts}.{}", if found.proved { "" } else { UNPROVED })
    });
    with_unproved(text, report.rows.iter().map(|row| row.found.proved))
}

pub fn of_changes(report: &Report<Change>) -> String {
    let text =
        lines(report, |found| match (&found.new_decision, found.proved) {
            (None, true) => ", and no change reverses that.".into(),
            (None, false) => ". No change was found, but there may be one; raise --max-nodes.".into(),
            (Some(decision), proved) => {
                let moves =
                    listed(found.changes.iter().map(|one| {
                        format!("{} from {} to {}", excerpt(&one.feature), shown(&one.from), shown(&one.to))
                    }));
                format!(" becomes {} with {moves}.{}", excerpt(decision), if proved { "" } else { UNPROVED })
            }
        });
    with_unproved(text, report.rows.iter().map(|row| row.found.proved))
}

pub fn of_shap(report: &Report<Attribution>) -> String {
    lines(report, |found| {
        let mut values: Vec<_> = report.features.iter().zip(&found.values).collect();
        values.sort_by(|a, b| b.1.abs().total_cmp(&a.1.abs()));
        let largest =
            listed(values.iter().take(SHOWN_VALUES).map(|(name, value)| format!("{} {value:+.3}", excerpt(name))));
        format!(
            ", from a mean of {:.3}: {largest}{}",
            found.base,
            if values.len() > SHOWN_VALUES { ", ..." } else { "." }
        )
    })
}

pub fn of_count(report: &Report<Robustness>) -> String {
    lines(report, |found| {
        let how = match found.method {
            CountMethod::Exact => String::new(),
            CountMethod::Bracket => format!(" (surely {:.4} to {:.4})", found.low, found.high),
            _ => format!(" (sampled; 95% interval {:.4} to {:.4})", found.low, found.high),
        };
        format!(" stands with chance {:.4}{how}.", found.estimate)
    })
}

pub fn of_redundant(report: &RedundantReport) -> String {
    let kinds = [
        (Some(true), "Never alter a decision"),
        (Some(false), "Can alter a decision"),
        (None, "Undecided; raise --max-nodes"),
    ];
    let line = |(kind, title)| {
        let names = listed(
            report.results.iter().filter(|result| result.redundant == kind).map(|result| excerpt(&result.feature)),
        );
        (!names.is_empty()).then(|| format!("{title}: {names}."))
    };
    kinds.into_iter().flat_map(line).collect::<Vec<_>>().join("\n")
}

pub fn of_causal(report: &CausalReport) -> String {
    let answer = |verdict: &Verdict| {
        let paths = listed(verdict.offending.iter().map(|offending| offending.path.join(" -> ")));
        let answer = if verdict.admissible {
            "can be answered".into()
        } else {
            format!("cannot be answered, since the predictor uses an effect: {paths}")
        };
        let predictions = verdict
            .predictions
            .iter()
            .flatten()
            .take(SHOWN_ROWS)
            .map(|one| format!("\n  {:.3} -> {:.3}", one.before, one.after));
        format!("What if {}: {answer}.{}\n", verdict.what_if.join(", "), predictions.collect::<String>())
    };
    format!(
        "{}To answer them all, a predictor may use: {}.",
        report.queries.iter().map(answer).collect::<String>(),
        report.largest.join(", ")
    )
}

pub fn plot(report: &Report<Reason>) -> Result<String> {
    let row = |name: &String| {
        let count = report.rows.iter().filter(|row| row.found.reason.iter().any(|fact| fact.feature == *name)).count();
        Row {
            name: name.clone(),
            bar: Some([0.0, count as f64 / report.rows.len() as f64]),
            dot: None,
            stands_out: false,
        }
    };
    let mut shares: Vec<_> = report.features.iter().map(row).collect();
    shares.sort_by(|a, b| b.bar.map_or(0.0, |bar| bar[1]).total_cmp(&a.bar.map_or(0.0, |bar| bar[1])));
    rows::svg("How often each feature is in a reason", "Share of the rows", &shares)
}
