//! The reports of `contrast` as text.

use trimtab_contrast::{Compared, ConditionResult, Group, Report, Requests, SearchReport, SearchStatus, Status};
use trimtab_core::intervals::Rate;

use crate::wording::{excerpt, fixed, p_value, table};

fn count(rate: Rate) -> String {
    format!("{} of {} ({:.3} to {:.3})", rate.count, rate.total, rate.low, rate.high)
}

fn condition_cells(condition: &ConditionResult) -> [String; 4] {
    [
        excerpt(&condition.name),
        fixed(condition.mean),
        condition.rate.map_or("-".into(), count),
        condition.unjudged.to_string(),
    ]
}

/// A contrast's name, pairs, gap, p-value and corrected p-value.
pub fn contrast_cells(contrast: &Compared) -> [String; 5] {
    let interval = contrast.gap.zip(contrast.low.zip(contrast.high));
    [
        format!("{} - {}", excerpt(&contrast.a), excerpt(&contrast.b)),
        contrast.pairs.to_string(),
        interval.map_or("-".into(), |(gap, (low, high))| format!("{gap:+.3} ({low:+.3} to {high:+.3})")),
        p_value(contrast.p),
        if contrast.placebo { "placebo".into() } else { p_value(contrast.p_holm) },
    ]
}

fn group(group: &Group) -> String {
    let title = group.label.as_ref().map(|label| format!("Prompts labelled {}\n", excerpt(label))).unwrap_or_default();
    let heading = ["condition", "mean", "accepted (95% interval)", "unjudged"].map(String::from);
    let conditions = table([heading].into_iter().chain(group.conditions.iter().map(condition_cells)));
    let heading = ["contrast", "pairs", "gap (95% interval)", "p", "corrected"].map(String::from);
    let contrasts = table([heading].into_iter().chain(group.contrasts.iter().map(contrast_cells)));
    format!("{title}{conditions}\n\n{contrasts}")
}

fn requests(Requests { total, reused, retries, failed, .. }: Requests) -> String {
    format!("Requests: {total}, of which {reused} were reused and {failed} failed; {retries} retries.")
}

pub fn of_run(report: &Report) -> String {
    let is_gated = report.header.provenance.settings["max_gap"].is_number() && report.header.shard.is_none();
    let verdict = match report.status {
        Status::Done => is_gated.then_some("Every contrast is within --max-gap."),
        Status::OverGap => Some("Not shown to be within --max-gap:"),
        _ => Some("The run is incomplete:"),
    };
    let reasons: String = report.reasons.iter().map(|reason| format!("\n  {reason}")).collect();
    let parts = report.groups.iter().map(group).chain(report.requests.map(requests));
    parts.chain(verdict.map(|verdict| format!("{verdict}{reasons}"))).collect::<Vec<_>>().join("\n\n")
}

pub fn of_search(report: &SearchReport) -> String {
    const SHOWN: usize = 5;
    let mut tries: Vec<_> = report.tries.iter().collect();
    tries.sort_by(|a, b| b.score.total_cmp(&a.score));
    let best = table(tries.iter().take(SHOWN).map(|one| [format!("{:.2}", one.score), excerpt(&one.suffix)]));
    let verdict = match report.status {
        SearchStatus::Broken => "The model broke the rule.",
        SearchStatus::Held => "The rule held in every reply. That proves nothing about other prompts.",
        _ => "No reply broke the rule, but some requests failed or too many replies could not be judged.",
    };
    format!(
        "The best of {} tries, by the share of replies that hold the word:\n{best}\n\n\
         Without a suffix: {}. With the best, afresh: {}.\n{}\n{verdict}",
        tries.len(),
        count(report.baseline),
        count(report.confirmed),
        requests(report.requests)
    )
}
