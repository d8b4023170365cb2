//! An audit in words.

use trimtab_unlearn::{Audit, Measure, Measures, TextAudit};

use crate::wording::figure;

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
    texts.into_iter().take(SHOWN_TEXTS)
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
        let rows = worst_texts(audit).map(|text| line(&format!("  line {}", text.line), text.before, text.after));
        let more = audit.forget_texts.len().checked_sub(SHOWN_TEXTS).filter(|&more| more > 0);
        rows.chain(more.map(|more| format!("    and {more} more, in the report"))).collect::<Vec<_>>().join("\n")
    });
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
        row("test prose", |measures| Some(measures.test)),
        Some("\nRecall: the share of runs of 8 tokens that the model predicts without a fault.".into()),
        auc,
        relearn,
        Some(
            "Unlearning suppresses; it is no proof of deletion. A little fine-tuning can bring the text back,\n\
             and other memorised text that is not in the retain set suffers too."
                .into(),
        ),
    ];
    lines.into_iter().flatten().collect::<Vec<_>>().join("\n")
}
