//! Models in the plain form, whose answers have closed forms.

use serde_json::{Value, json};
use trimtab_explain::{
    Chances, Config, CountMethod, Error, Gam, Graph, Missing, Predictor, Silent, causal, change, count, redundant, shap,
};
use trimtab_fixtures::{assert_close, assert_mentions, message};

use crate::vectors::row;

fn gam(link: &str, intercept: f64, features: Value) -> Result<Gam, Error> {
    Gam::parse(
        &json!({ "format": "trimtab.gam/1", "link": link, "intercept": intercept, "features": features }).to_string(),
    )
}

fn file(contents: &str) -> tempfile::NamedTempFile {
    let file = tempfile::Builder::new().suffix(".csv").tempfile().unwrap();
    std::fs::write(&file, contents).unwrap();
    file
}

/// `4x(1 - x)` peaks between its knots, and `y` is a line.
fn smooth(intercept: f64) -> Gam {
    let features = json!([{ "name": "x", "knots": [0, 1], "pieces": [[0, 4, -4]] }, { "name": "y", "slope": 0.001, "min": 0, "max": 1 }]);
    gam("logit", intercept, features).unwrap()
}

#[test]
fn a_smooth_feature_moves_just_past_the_threshold_and_matters_by_any_margin() {
    let gam = smooth(-0.75);
    let found = change(&gam, &row(&gam, &json!({ "x": 0, "y": 0 })), &Config::default(), &mut Silent)
        .unwrap()
        .rows
        .remove(0)
        .found;
    assert_close([json!(found.changes[0].to).as_f64().unwrap(), 1e9 * found.new_score.unwrap()], [0.25, 1.0], 1e-6);
    for (intercept, is_redundant) in [(-0.75, false), (-1.0005, false), (-1.002, true)] {
        let results = redundant(&smooth(intercept), &Config::default(), &mut Silent).unwrap().results;
        assert!(results.iter().all(|result| result.redundant == Some(is_redundant)), "{intercept}");
    }
}

#[test]
fn rows_and_chances_of_another_model_are_refused() {
    let with_cuts =
        |cuts: Value, scores: Value| gam("logit", 0.0, json!([{ "name": "x", "cuts": cuts, "scores": scores }]));
    let fine = with_cuts(json!([1, 2]), json!([-1, 0, 1])).unwrap();
    let coarse = with_cuts(json!([5]), json!([-1, 1])).unwrap();
    let [fine_rows, coarse_rows] = [&fine, &coarse].map(|gam| row(gam, &json!({ "x": 3 })));
    let config = Config::default();
    assert!(change(&fine.clone(), &fine_rows, &config, &mut Silent).is_ok());
    assert_mentions(&message(change(&coarse, &fine_rows, &config, &mut Silent)), &["the rows", "another"]);
    let chances = Chances::of_rows(&fine_rows).unwrap();
    assert_mentions(&message(shap(&coarse, &coarse_rows, &chances, &config, &mut Silent)), &["the chances"]);
    assert_mentions(&message(count(&coarse, &coarse_rows, &chances, &config, &mut Silent)), &["the chances"]);
}

#[test]
fn a_count_too_large_to_list_brackets_or_samples_the_binomial() {
    let coins: Value =
        (0..22).map(|name| json!({ "name": name.to_string(), "cuts": [0.5], "scores": [0, 0.3] })).collect();
    let gam = gam("identity", 0.0, coins).unwrap();
    let rows = row(&gam, &(0..22).map(|name| (name.to_string(), json!(0))).collect());
    let chances = Chances::uniform(&gam, Missing::Seen).unwrap();
    // At most 10 heads in 22 tosses.
    let exact = 0.5 - 705_432.0 / f64::from(1 << 23);
    for (config, method, width) in [
        (Config::default().threshold(3.1), CountMethod::Bracket, 1e-9),
        (Config::default().within(3.1), CountMethod::Sampled, 0.007),
    ] {
        let found = count(&gam, &rows, &chances, &config, &mut Silent).unwrap().rows[0].found;
        assert!(
            found.method == method
                && found.low - 1e-12 <= exact
                && exact <= found.high + 1e-12
                && found.high - found.low < width,
            "{found:?}"
        );
    }
    assert_mentions(
        &message(count(&gam, &rows, &chances, &Config::default(), &mut Silent)),
        &["regression", "`threshold`"],
    );
    assert_eq!(shap(&gam, &rows, &chances, &Config::default(), &mut Silent).unwrap().rows[0].decision, None);
}

#[test]
fn a_background_gives_the_means_of_its_own_values() {
    let gam = smooth(0.0);
    let background = gam.read_rows(file("Y;other;X\n0;a;0,5\n1;b;0\n")).unwrap();
    let found = shap(&gam, &background, &Chances::of_rows(&background).unwrap(), &Config::default(), &mut Silent)
        .unwrap()
        .rows
        .remove(0)
        .found;
    assert_close(found.values.into_iter().chain([found.base]), [0.5, -0.0005, 0.5005], 1e-12);
    assert_mentions(&message(Chances::uniform(&gam, Missing::Seen)), &["smooth", "`background`"]);
}

#[test]
fn a_prediction_averages_over_the_concepts_that_are_not_set() {
    let gam = gam(
        "logit",
        -1.0,
        json!([{ "name": "a", "slope": 2, "min": 0, "max": 1 }, { "name": "b", "categories": { "0": 0, "1": 1 } }]),
    )
    .unwrap();
    let rows = file("a,b\n0.25,0.5\n");
    let predictor = Predictor::of(&gam, Some(rows.path())).unwrap();
    let report = causal(
        &Graph::parse("a -> b").unwrap(),
        &predictor,
        &["b=1".parse().unwrap(), "a=1".parse().unwrap()],
        &mut Silent,
    )
    .unwrap();
    let at = |b: f64| 0.75 / (1.0 + (1.0 - b).exp()) + 0.25 / (1.0 + (-1.0 - b).exp());
    let found = report.queries[0].predictions.as_ref().unwrap()[0];
    assert_close([found.before, found.after], [at(0.0).midpoint(at(1.0)), at(1.0)], 1e-12);
    assert_eq!((report.interpretable, &report.queries[1].predictions), (false, &None));
}

#[test]
fn a_bad_model_or_row_is_refused_with_its_place() {
    assert_mentions(
        &message(gam("logit", 0.0, json!([{ "name": "x", "knots": [0, 1, 2], "pieces": [[0, 1], [2]] }]))),
        &["jump at 1"],
    );
    assert_mentions(
        &message(gam("logit", 0.0, json!([{ "name": "x", "cuts": [1], "scores": [0] }]))),
        &["shape", "\"x\""],
    );
    assert_mentions(&message(Gam::parse("{\n\"ebm\": [1,]}")), &[":2:", "invalid JSON"]);
    for (contents, parts) in [
        ("x,y\n0,2\n", [":2:", "outside its range"]),
        ("x,y\n0,0\nNA,0\n", [":3:", "\"NA\""]),
        ("x,y\n0,\n", [":2:", "missing value"]),
        ("x,z\n0,0\n", ["`y`", "\"z\""]),
    ] {
        assert_mentions(&message(smooth(0.0).read_rows(file(contents))), &parts);
    }
}
