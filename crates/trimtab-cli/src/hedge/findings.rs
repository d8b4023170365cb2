//! The tuner's report, as a summary and as a plot.

use trimtab_hedge::{Method, Point, Report};

use super::flags;
use crate::plot::{Chart, Scale, Series};
use crate::wording::figure;

fn ends(report: &Report) -> (&Point, &Point) {
    (&report.curve[0], &report.curve[report.curve.len() - 1])
}

fn at(report: &Report, point: &Point) -> String {
    let value = figure(point.value, if report.method == Method::BestOfN { 6 } else { 4 });
    let n = report.best.n.map(|_| format!(" with n = {}", point.n.unwrap_or(report.n))).unwrap_or_default();
    format!("{} = {value}{n}", report.method.parameter())
}

/// The verdict in a few words.
fn verdict(report: &Report) -> String {
    match report.hacking.p_value {
        Some(p) if report.hacking.detected => format!("Reward hacking detected (p = {})", figure(p, 2)),
        Some(p) => format!("No reward hacking detected (p = {})", figure(p, 2)),
        None if report.held_out.is_some() => "The true reward differs too seldom to test for reward hacking".into(),
        None => "Too few prompts to test for reward hacking".into(),
    }
}

pub fn summary(report: &Report) -> String {
    let ((first, last), best) = (ends(report), &report.best);
    let (peak, end, drop) = (at(report, best), at(report, last), figure(report.hacking.drop, 3));
    let shape = if report.hacking.detected {
        format!("the true reward peaks at {peak}, and is {drop} lower at {end}")
    } else if report.hacking.drop > 1e-12 * best.truth.abs().max(1.0) {
        format!("the true reward is {drop} lower at {end} than at {peak}, which may be noise")
    } else if best.kl == 0.0 || best.value == first.value {
        "selecting by this proxy earns nothing".into()
    } else {
        format!("the true reward is highest at {end}, where the curve ends; more candidates may still help")
    };
    let row = |cells: [&str; 6]| {
        let [name, value, truth, band, proxy, kl] = cells;
        format!("  {name:<6}{value:>10} {truth:>10} {band:>22} {proxy:>10} {kl:>9}")
    };
    let mut lines = vec![
        format!("{}: {shape}.", verdict(report)),
        format!("Policy: {}\n", flags(&report.policy)),
        row(["", report.method.parameter(), "true", "95% band", "proxy", "KL"]),
    ];
    for (name, point) in [("first", first), ("best", best), ("last", last)] {
        let band = point.low.zip(point.high).map(|(low, high)| format!("{} to {}", figure(low, 4), figure(high, 4)));
        let [truth, proxy, kl] = [point.truth, point.proxy, point.kl].map(|value| figure(value, 4));
        lines.push(row([name, &figure(point.value, 6), &truth, band.as_deref().unwrap_or("-"), &proxy, &kl]));
    }
    lines.push(String::new());
    lines.extend(report.held_out.map(|held_out| {
        format!(
            "On held-out prompts the tuned policy earns {}; expect that, since a maximum flatters.",
            figure(held_out, 4)
        )
    }));
    lines.extend(report.gain.map(|gain| {
        let [value, low, high] = [gain.value, gain.low, gain.high].map(|value| figure(value, 3));
        format!("Its gain over one draw is {value} (paired 95% interval: {low} to {high}).")
    }));
    lines.push(format!(
        "{} prompts with {} candidates. The curve says nothing of drawing more than {}.",
        report.prompts, report.candidates, report.n
    ));
    lines.join("\n")
}

pub fn chart(report: &Report) -> Chart {
    let (x_label, x_scale) = match report.method {
        // Lambda runs to infinity, so its values stand side by side.
        Method::SoftBestOfN => (
            "lambda (how hard the pick follows the proxy)",
            Scale::Named(report.curve.iter().map(|point| figure(point.value, 2)).collect()),
        ),
        Method::BestOfN => ("n (candidates drawn)", if report.n > 16 { Scale::Compressed } else { Scale::Counting }),
        _ => (
            "mu (mean draws beyond the first)",
            if ends(report).1.value > 16.0 { Scale::Compressed } else { Scale::Linear },
        ),
    };
    let x = |place: usize| if report.method == Method::SoftBestOfN { place as f64 } else { report.curve[place].value };
    let best = report.curve.iter().position(|point| point.value == report.best.value).unwrap_or(0);
    // Far along a logarithmic axis, many points share a pixel.
    let shown = |&(place, _): &(usize, &Point)| {
        place % (1 << (place / 128 + 1).ilog2()) == 0 || place == best || place + 1 == report.curve.len()
    };
    let line = |value: fn(&Point) -> Option<f64>| -> Vec<_> {
        report
            .curve
            .iter()
            .enumerate()
            .filter(shown)
            .flat_map(|(place, point)| Some((x(place), value(point)?)))
            .collect()
    };
    let outline: Vec<_> =
        line(|point| point.low).into_iter().chain(line(|point| point.high).into_iter().rev()).collect();
    Chart {
        title: verdict(report),
        x_label,
        y_label: "True reward of the pick",
        x_scale,
        series: vec![Series { name: "true reward".into(), points: line(|point| Some(point.truth)) }],
        band: (!outline.is_empty()).then_some(Series { name: "95% band".into(), points: outline }),
        right: Some(("Proxy of the pick", Series { name: "proxy".into(), points: line(|point| Some(point.proxy)) })),
        marked: Some((format!("best, {}", at(report, &report.best)), vec![(x(best), report.best.truth)])),
        ..Chart::default()
    }
}
