use serde_json::{Value, json};
use trimtab_explain::{
    Chances, Config, Gam, Graph, Predictor, Rows, Silent, Target, causal, change, count, reasons, redundant, shap,
};
use trimtab_fixtures::{assert_has, assert_mentions, message};

/// serde_json may round a number's last bit, so each model's text is cut out of the file as it stands.
fn cases() -> Vec<(Gam, Value)> {
    let text = include_str!("../data/vectors.json");
    let gams =
        text.split(r#""gam":"#).skip(1).map(|rest| Gam::parse(rest.split(r#","redundant""#).next().unwrap()).unwrap());
    gams.zip(all()["cases"].as_array().unwrap().clone()).collect()
}

fn all() -> Value {
    serde_json::from_str(include_str!("../data/vectors.json")).unwrap()
}

pub fn row(gam: &Gam, values: &Value) -> Rows {
    let values = values
        .as_object()
        .unwrap()
        .iter()
        .map(|(name, value)| (name.as_str(), serde_json::from_value(value.clone()).unwrap()));
    Rows::from_iter([gam.row(values).unwrap()])
}

fn features(list: &Value) -> Value {
    list.as_array().unwrap().iter().map(|entry| entry["feature"].clone()).collect()
}

#[test]
fn every_verb_gives_the_figures_of_the_vectors() {
    for (gam, case) in cases() {
        let (config, chances) = (Config::default().keep(["income"]), Chances::of_training(&gam).unwrap());
        for expected in case["rows"].as_array().unwrap() {
            let rows = row(&gam, &expected["row"]);
            let reason = json!(reasons(&gam, &rows, &config, &mut Silent).unwrap().rows[0]);
            assert_has(
                &reason,
                &json!({ "score": expected["score"], "decision": expected["decision"], "proved": true }),
                1e-9,
                0.0,
            );
            assert!(expected["reasons"].as_array().unwrap().contains(&features(&reason["reason"])), "{reason}");
            let change = json!(change(&gam, &rows, &config, &mut Silent).unwrap().rows[0]);
            assert!(expected["changes"].as_array().unwrap().contains(&features(&change["changes"])), "{change}");
            assert_has(
                &json!(shap(&gam, &rows, &chances, &config, &mut Silent).unwrap().rows[0]),
                &expected["shap"],
                1e-9,
                0.0,
            );
            assert_has(
                &json!(count(&gam, &rows, &chances, &config, &mut Silent).unwrap().rows[0].found.estimate),
                &expected["count_keep_income"],
                1e-9,
                0.0,
            );
            match (
                shap(&gam, &rows, &chances, &config.clone().of(Target::Decision), &mut Silent),
                expected.get("shap_of_decision"),
            ) {
                (report, Some(expected)) => assert_has(&json!(report.unwrap().rows[0]), expected, 1e-3, 1.0),
                (report, None) => assert_mentions(&message(report), &["pair terms"]),
            }
        }
        let results = redundant(&gam, &config, &mut Silent).unwrap().results;
        assert_eq!(results.iter().map(|result| result.redundant).collect::<Value>(), case["redundant"]);
    }
}

#[test]
fn the_causal_papers_example_follows_its_theorem() {
    let graph = Graph::parse("smile -> cheekbones # muscles\ngender <-> smile\n").unwrap();
    for case in all()["causal"]["queries"].as_array().unwrap() {
        let query = case["what_if"].as_array().unwrap().iter().flat_map(Value::as_str).collect::<Vec<_>>().join(",");
        let report = causal(
            &graph,
            &Predictor::using(["gender", "smile", "cheekbones"]),
            &[query.parse().unwrap()],
            &mut Silent,
        )
        .unwrap();
        assert_eq!(json!([report.interpretable, report.largest]), json!([case["admissible"], case["largest"]]));
        assert!(report.queries[0].offending.iter().all(|offending| offending.path == ["smile", "cheekbones"]));
    }
    assert_mentions(&message(Graph::parse("z -> b\nb -> c\nc -> d\nd -> b\nd -> a")), &["cycle: d -> b -> c -> d"]);
    assert_mentions(&message(Graph::parse("a\nb <- a")), &[":2:", "expected"]);
}

#[test]
fn a_damaged_export_is_refused_with_its_place() {
    for (place, value, parts) in [
        ("/ebm/outputs/0/link", json!("probit"), &["probit", "logit"][..]),
        ("/ebm/terms/4/term_features", json!(["income", "debt", "years"]), &["terms[4]", "\"years\""]),
        ("/ebm/terms/4/scores/1", json!([0.0]), &["shape must be [6, 6]", "\"income\", \"debt\""]),
        ("/ebm/terms/0/scores/1", json!("nan"), &["terms[0].scores", "finite"]),
        ("/ebm/features/1/cuts/0/0", json!(99), &["features[1].cuts[0]", "sorted"]),
        ("/ebm/intercept", json!([]), &["do not fit the link"]),
    ] {
        let mut export = all()["cases"][0]["gam"].take();
        *export.pointer_mut(place).unwrap() = value;
        assert_mentions(&message(Gam::parse(&export.to_string())), parts);
    }
}
