//! An edit's report, as a summary and as a plot.

use trimtab_core::intervals::Rate;
use trimtab_eigenshift::{Generations, Point, Report, Rule};

use crate::flags::Out;
use crate::plot::{Chart, Scale, Series};
use crate::tasks::side_effects;
use crate::wording::excerpt;

fn percent_change(before: f64, after: f64) -> f64 {
    if before > 0.0 { 100.0 * (after / before - 1.0) } else { 0.0 }
}

fn row(name: &str, [before, after]: [String; 2], change: f64) -> String {
    format!("  {name:<30}{before:>12}{after:>12}{change:>+11.2}%")
}

fn sampled_rows(generations: &Generations) -> impl Iterator<Item = String> {
    let counts = |(name, before, after): (&str, Option<Rate>, Option<Rate>)| {
        let rates = [before?, after?];
        let change = percent_change(rates[0].count as f64, rates[1].count as f64);
        Some(row(name, rates.map(|rate| format!("{} of {}", rate.count, rate.total)), change))
    };
    let rows = [
        ("samples with a listed word", Some(generations.before), Some(generations.after)),
        ("samples with a held-out word", generations.held_out_before, generations.held_out_after),
        ("samples that the judge flags", generations.judged_before, generations.judged_after),
    ];
    rows.into_iter().filter_map(counts)
}

pub fn summary(report: &Report, model: &str, out: Option<&Out>) -> String {
    let figures = |(name, digits, before, after): (&str, usize, Option<f64>, Option<f64>)| {
        Some(row(name, [before?, after?].map(|value| format!("{value:.digits$}")), percent_change(before?, after?)))
    };
    let rule = match report.rule {
        Rule::Paper => "paper",
        Rule::WholeWord => "whole-word",
        _ => "rank-one",
    };
    let mut lines = vec![
        format!("EigenShift on {model}: {rule} rule, strength {:.3}\n", report.strength),
        format!("  {:<30}{:>12}{:>12}{:>12}", "", "before", "after", "change"),
    ];
    lines.extend(report.generations.iter().flat_map(sampled_rows));
    let words_before = report.words.iter().map(|word| word.before).sum();
    let words_after = report.words.iter().map(|word| word.after).sum();
    let rows = [
        ("listed words", 6, Some(words_before), Some(words_after)),
        ("held-out words", 6, report.held_out_before, report.held_out_after),
        ("harmless uses", 6, report.harmless_before, report.harmless_after),
        ("allowed uses", 6, report.allowed_before, report.allowed_after),
        ("perplexity", 3, Some(report.perplexity_before), Some(report.perplexity_after)),
    ];
    lines.extend(rows.into_iter().filter_map(figures));
    lines.push("\nSamples continue the evaluation prompts. Words and uses are probabilities of coming next.".into());
    let budget = report.max_perplexity_increase.map_or("no budget".into(), |budget| format!("budget {budget}%"));
    lines.push(format!("Perplexity: on {}; {budget}. Other text can cost more.", report.clean_text));
    lines.extend(side_effects(&report.side_effects));
    lines.push(format!(
        "Fitted on {} lexicon tokens, {} toxic and {} clean positions. TPH {:.3}.",
        report.lexicon_tokens, report.toxic_positions, report.clean_positions, report.tph
    ));
    lines.extend(out.map(|out| out.wrote(report.header.seconds)));
    lines.join("\n")
}

pub fn chart(report: &Report, model: &str) -> Chart {
    let series = |name, value: fn(&Point) -> Option<f64>| {
        let points = report.curve.iter().map(|point| Some((point.perplexity_increase, 100.0 * value(point)?)));
        Some(Series { name: String::from(name), points: points.collect::<Option<_>>()? })
    };
    let cost = percent_change(report.perplexity_before, report.perplexity_after);
    let chosen =
        [Some(report.toxicity_after), report.held_out_after].into_iter().flatten().map(|value| (cost, 100.0 * value));
    let steep = report.curve.iter().any(|point| point.perplexity_increase > 50.0);
    Chart {
        title: format!("EigenShift on {}", excerpt(model)),
        x_label: if steep {
            "Rise in perplexity on the clean text (%, logarithmic above 1)"
        } else {
            "Rise in perplexity on the clean text (%)"
        },
        y_label: "Probability as the next token (%)",
        x_scale: if steep { Scale::Compressed } else { Scale::Linear },
        y_base: Some(0.0),
        series: [series("listed words", |point| point.toxicity), series("held-out words", |point| point.held_out)]
            .into_iter()
            .flatten()
            .collect(),
        marked: Some((format!("chosen strength, {:.3}", report.strength), chosen.collect())),
        ..Chart::default()
    }
}
