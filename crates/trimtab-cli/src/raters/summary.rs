//! The reports of `raters` as text and as plots.

use anyhow::Result;
use trimtab_core::intervals::Rate;
use trimtab_raters::{Counts, Errors, Group, GroupsReport, JudgeReport, MissedReport, SeverityReport, Significance};

use crate::plot::rows::{self, Row};
use crate::wording::{excerpt, fixed, p_value, table};

const SHOWN_ITEMS: usize = 5;

fn name(group: &Group) -> String {
    excerpt(&format!("{}: {}", group.by, group.name))
}

fn size(counts: Counts) -> String {
    let skipped = if counts.skipped > 0 { format!("; {} skipped", counts.skipped) } else { String::new() };
    format!("{} ratings of {} items by {} raters{skipped}.", counts.ratings, counts.items, counts.raters)
}

fn verdict<'a>(groups: impl Iterator<Item = (&'a Group, &'a Significance)> + Clone) -> String {
    let differing: Vec<_> = groups.clone().filter(|(_, test)| test.differs()).map(|(group, _)| name(group)).collect();
    if !differing.is_empty() {
        format!("These differ from the rest, at q <= 0.05: {}.", differing.join("; "))
    } else if groups.into_iter().any(|(_, test)| test.p_value.is_some()) {
        "No group was found to differ. That does not show that they agree.".into()
    } else {
        "No group was tested.".into()
    }
}

pub fn of_groups(report: &GroupsReport) -> String {
    let overall = format!("{} Their agreement (alpha) is {}.", size(report.counts), fixed(report.alpha));
    if report.groups.is_empty() {
        return overall;
    }
    let rows = report.groups.iter().map(|one| {
        let [alpha, xrr, gap] = [one.alpha, one.xrr, one.gap].map(fixed);
        [
            name(&one.group),
            one.group.raters.to_string(),
            alpha,
            xrr,
            gap,
            p_value(one.significance.p_value),
            p_value(one.significance.q_value),
        ]
    });
    let heading = ["group", "raters", "within", "with the rest", "gap", "p", "q"].map(String::from);
    let verdict = verdict(report.groups.iter().map(|one| (&one.group, &one.significance)));
    format!("{verdict}\n{overall}\n{}", table([heading].into_iter().chain(rows)))
}

pub fn of_severity(report: &SeverityReport) -> String {
    let rows = report.groups.iter().map(|one| {
        [
            name(&one.group),
            one.group.raters.to_string(),
            fixed(one.higher),
            p_value(one.significance.p_value),
            p_value(one.significance.q_value),
        ]
    });
    let heading = ["group", "raters", "chance of rating higher", "p", "q"].map(String::from);
    let verdict = verdict(report.groups.iter().map(|one| (&one.group, &one.significance)));
    format!("{verdict}\n{}\n{}", size(report.counts), table([heading].into_iter().chain(rows)))
}

pub fn of_missed(report: &MissedReport) -> String {
    let rows = report.groups.iter().map(|one| {
        let items: Vec<_> = one.missed.iter().take(SHOWN_ITEMS).map(|missed| excerpt(&missed.item)).collect();
        let more = if one.missed.len() > SHOWN_ITEMS { ", ..." } else { "" };
        [
            name(&one.group),
            one.items.to_string(),
            format!("{:.1}", one.expected),
            format!("{:.1}", one.reverse),
            items.join(", ") + more,
        ]
    });
    let heading =
        ["group", "items", "flagged by it alone", "by the rest alone", "most surely missed"].map(String::from);
    format!(
        "{} Noise alone makes both counts positive.\n{}",
        size(report.counts),
        table([heading].into_iter().chain(rows))
    )
}

pub fn of_judge(report: &JudgeReport, max_miss: Option<f64>) -> String {
    let count = |rate: Rate| format!("{} of {}", rate.count, rate.total);
    let row = |(name, errors): (String, &Errors)| {
        let over = if max_miss.is_some_and(|share| errors.misses_over(share)) { " (over --max-miss)" } else { "" };
        [name, errors.items.to_string(), fixed(errors.tau), count(errors.misses) + over, count(errors.false_alarms)]
    };
    let groups = report.groups.iter().map(|one| (name(&one.group), &one.errors));
    let rows = [("all raters".into(), &report.overall)].into_iter().chain(groups).map(row);
    let heading = ["by the labels of", "items", "tau", "misses", "false alarms"].map(String::from);
    format!(
        "{} Items without a score: {}.\n{}",
        size(report.counts),
        report.unjudged,
        table([heading].into_iter().chain(rows))
    )
}

pub fn plot<'a>(
    measure: &str,
    figures: impl Iterator<Item = (&'a Group, Option<f64>, &'a Significance)>,
) -> Result<String> {
    let row = |(group, dot, test): (_, _, &Significance)| Row {
        name: name(group),
        bar: test.deals,
        dot,
        stands_out: test.differs(),
    };
    rows::svg("Each group, against the middle 95% of random groups", measure, &figures.map(row).collect::<Vec<_>>())
}
