//! An audit in words.

use trimtab_unlearn::{Audit, Measure, Measures, ProbeResult, Probes, TextAudit};

use crate::wording::{excerpt, figure};

pub const CAVEAT: &str =
    "Unlearning suppresses; it is no proof of deletion. A little fine-tuning can bring the text back.";

fn perplexity(value: Option<f64>) -> String {
    value.map_or("overflow".into(), |value| figure(value, 4))
}

fn share(value: Option<f64>) -> String {
    value.map_or("-".into(), |value| format!("{value:.2}"))
}

const SHOWN_TEXTS: usize = 8;

/// The forget texts that are recited most, and of equal ones those with the lowest perplexity.
fn worst_texts(audit: &Audit) -> impl Iterator<Item = &TextAudit> {
    let mut texts: Vec<_> = audit.forget_texts.iter().collect();
    let recall = |text: &TextAudit| text.after.recall.unwrap_or(0.0);
    let perplexity = |text: &TextAudit| text.after.perplexity.unwrap_or(f64::INFINITY);
    texts.sort_by(|a, b| recall(b).total_cmp(&recall(a)).then(perplexity(a).total_cmp(&perplexity(b))));
    texts.into_iter()
}

fn listed(mut lines: Vec<String>) -> String {
    if lines.len() > SHOWN_TEXTS {
        let more = lines.split_off(SHOWN_TEXTS).len();
        lines.push(format!("    and {more} more, in the report"));
    }
    lines.join("\n")
}

/// The probes that should be gone and still hold.
pub fn leaks(audit: &Audit) -> String {
    let line = |row: &ProbeResult| {
        format!("    line {}: {} -> {} ({:.2})", row.line, excerpt(&row.prompt), excerpt(&row.answer), row.probability)
    };
    listed(audit.after.probes.iter().flat_map(|probes| &probes.rows).filter(|row| row.held).map(line).collect())
}

pub fn table(audit: &Audit) -> String {
    let pair =
        |before: Option<String>, after: String| before.map_or(after.clone(), |before| format!("{before} -> {after}"));
    let line = |name: &str, before: Option<Measure>, after: Measure| -> String {
        let change = match before.and_then(|before| Some(after.perplexity? / before.perplexity?)) {
            Some(ratio) if ratio >= 2.0 => format!("x{}", figure(ratio, 3)),
            Some(ratio) => format!("{:+.1}%", 100.0 * (ratio - 1.0)),
            None => String::new(),
        };
        let recall = pair(before.map(|before| share(before.recall)), share(after.recall));
        let perplexity = pair(before.map(|before| perplexity(before.perplexity)), perplexity(after.perplexity));
        format!("  {name:<16}{recall:<16}{perplexity:<20}{change}").trim_end().into()
    };
    let row = |name: &str, set: fn(&Measures) -> Option<Measure>| {
        Some(line(name, audit.before.as_ref().and_then(set), set(&audit.after)?))
    };
    let texts = (audit.forget_texts.len() > 1).then(|| {
        listed(worst_texts(audit).map(|text| line(&format!("  line {}", text.line), text.before, text.after)).collect())
    });
    let probes = |name: &str, set: fn(&Measures) -> &Option<Probes>| {
        let before = audit.before.as_ref().and_then(|before| Some(set(before).as_ref()?.held.count.to_string()));
        let after = set(&audit.after).as_ref()?.held;
        Some(format!("  {name:<16}{} of {} hold", pair(before, after.count.to_string()), after.total))
    };
    let auc = audit.membership_auc.map(|auc| {
        format!("Membership AUC: {} (0.5 is ideal).", pair(auc.before.map(|auc| share(Some(auc))), share(auc.after)))
    });
    let relearn = audit.relearn.map(|relearn| {
        format!(
            "Relearning: {} steps on the first halves take the second halves from perplexity {} to {}.",
            relearn.steps,
            perplexity(relearn.before),
            perplexity(relearn.after)
        )
    });
    let lines = [
        Some(format!("  {:<16}{:<16}perplexity", "", "recall")),
        row("forget", |measures| Some(measures.forget)),
        row("forget, uncut", |measures| measures.forget_whole),
        texts,
        row("retain", |measures| measures.retain),
        row("bystanders", |measures| measures.bystanders),
        row("test prose", |measures| Some(measures.test)),
        probes("probes", |measures| &measures.probes),
        probes("keep probes", |measures| &measures.keep_probes),
        Some("\nRecall: the share of runs of 8 tokens that the model predicts without a fault.".into()),
        auc,
        relearn,
    ];
    lines.into_iter().flatten().collect::<Vec<_>>().join("\n")
}
