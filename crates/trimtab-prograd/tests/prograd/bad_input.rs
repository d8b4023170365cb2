use serde_json::{Value, json};
use trimtab_core::ndarray::{Array2, Array3, array};
use trimtab_core::progress::Silent;
use trimtab_fixtures::{Scratch, Stored, assert_mentions, message};
use trimtab_prograd::*;

use crate::{instances, network, read_constraints};

fn refusal(text: &str) -> String {
    let config = Config::default().objective(Objective::L2);
    message(read_constraints(text).and_then(|rules| fit(&network(&instances()[0]), &rules, &config, &mut Silent)))
}

#[test]
fn a_fault_in_a_constraints_file_names_its_place() {
    let file = |point: &str, constraint: &str| {
        let sound = r#"{"points": [[1, 2]], "constraints": [{"out": [[0, 1]], "min": 0}]}"#;
        format!("{{\"groups\": [\n{sound},\n{{\"points\": [{point}], \"constraints\": [{constraint}]}}]}}")
    };
    for (point, cause) in [
        ("[1]", "length is 1"),
        ("[1, NaN]", ":3:"),
        ("[1, 1e999]", ":3:"),
        ("[1, 1e39]", "not finite"),
        ("[1, null]", ":3:"),
        ("1", ":3:"),
    ] {
        assert_mentions(
            &refusal(&file(point, r#"{"out": [[0, 1]], "min": 0}"#)),
            &["rules.json", "groups[1].points[0]", cause],
        );
    }
    for (constraint, cause) in [
        (r#""grad": [[0, 0, 1]], "minimum": 0"#, "unknown field `minimum`"),
        (r#""grad": [[0, 0, 1]], "min": 0, "min": 1"#, "duplicate"),
        (r#""grad": [[0, 0, 1], [0, 2, 1]], "min": 0"#, ".grad[1]: input 2 is out of range"),
        (r#""out": [[1, 1]], "min": 0"#, ".out[0]: output 1 is out of range"),
        (r#""out": [[-1, 1]], "min": 0"#, "whole number"),
        (r#""out": [[0.5, 1]], "min": 0"#, "whole number"),
        (r#""grad": [[0, 1]], "min": 0"#, "length"),
        (r#""out": [[0, 1, 1]], "min": 0"#, ":3:"),
        (r#""out": [[0, 1]], "max": Infinity"#, ".max"),
        (r#""min": 0"#, "no term"),
        (r#""out": [[0, 1]]"#, "needs `min`"),
        (r#""out": [[0, 1]], "min": 1, "max": 1"#, "interval"),
        (r#""out": [[0, 1]], "min": 1, "target": 1"#, "a bound and a `target`"),
        (r#""out": [[0, 1]], "min": 1, "weight": 1"#, "needs a `target`"),
        (r#""out": [[0, 1]], "target": 1, "weight": 0"#, "above 0"),
        (r#""out": [[0, 1]], "target": 1"#, "not l2"),
    ] {
        assert_mentions(
            &refusal(&file("[1, 2]", &format!("{{{constraint}}}"))),
            &["rules.json", "groups[1].constraints[0]", cause],
        );
    }
    for (text, cause) in [
        (file("[1, 2]", "").as_str(), "groups[1].constraints: there are no constraints"),
        (&file("", "{}"), "groups[1].points: there are no points"),
        (&(file("[1, 2]", "{}") + "\n{}"), "rules.json:4"),
        (r#"{"groups": []}"#, "no constraints"),
        (r#"{"format": "trimtab.prograd.constraints/2", "more": 1}"#, "constraints/2"),
        ("{}", "groups"),
        (" \n", "empty"),
    ] {
        assert_mentions(&refusal(text), &["rules.json", cause]);
    }
}

#[test]
fn a_constraints_file_reads_the_same_however_it_was_saved() {
    let instance = &instances()[1];
    let violations =
        |bytes: Vec<u8>| verify(&network(instance), &read_constraints(bytes).unwrap(), &mut Silent).unwrap().violations;
    let pretty = format!("{:#}", instance["constraints"]);
    for form in [
        format!("\u{feff}{}", pretty.replace('\n', "\r\n")).into_bytes(),
        format!("\u{feff}{pretty}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        format!("```json\n{}\n```", pretty.replace("  ", "").replace("\n0,", "\n0.0,")).into_bytes(),
    ] {
        assert_eq!(violations(form), violations(pretty.clone().into_bytes()));
    }
}

fn load(tensors: Value) -> Result<Mlp, Error> {
    let scratch = Scratch::new("gpt2").tensors(|stored| {
        let tensor = |shape: Vec<usize>| Stored::new(&shape, &vec![0.5; shape.iter().product()]);
        *stored = tensors
            .as_object()
            .unwrap()
            .iter()
            .map(|(name, shape)| (name.clone(), tensor(serde_json::from_value(shape.clone()).unwrap())))
            .collect();
    });
    Mlp::load(scratch.path("model/model.safetensors"), Activation::Relu)
}

#[test]
fn layers_load_in_numeric_order_and_anything_else_is_refused_by_name() {
    let mlp = load(json!({ "net.10.weight": [1, 4], "net.2.weight": [4, 3], "net.2.bias": [4] })).unwrap();
    assert_eq!(
        mlp.layers().iter().map(|layer| (layer.weight.ncols(), layer.bias.is_some())).collect::<Vec<_>>(),
        [(3, true), (4, false)]
    );
    for (tensors, cause) in [
        (json!({ "fc1.kernel": [2, 2] }), "fc1.kernel"),
        (json!({ "0.weight": [2, 2], "a.2.weight": [2, 2] }), "`a.2`"),
        (json!({ "0.weight": [2, 2], "1.weight": [2] }), "1.weight"),
        (json!({ "0.weight": [2, 2], "2.bias": [2] }), "2.weight"),
        (json!({ "0.weight": [2, 2], "0.bias": [3] }), "0.bias"),
        (json!({ "0.weight": [2, 3], "2.weight": [2, 3] }), "[out, in]"),
        (json!({ "0.weight": [0, 3] }), "empty"),
        (json!({}), "no layers"),
    ] {
        assert_mentions(&message(load(tensors)), &["model.safetensors", cause]);
    }
    assert_mentions(&message(Mlp::new(vec![Layer::new(array![[f32::NAN]], None)], Activation::Relu)), &["not finite"]);
}

#[test]
fn settings_and_features_are_checked() {
    let (tanh, mut rules) = (network(&instances()[2]), Constraints::new());
    rules.at([[1.0]]).require(out(0).at_most(0.0));
    for (config, cause) in [
        (Config::default().layer(0), "tanh is not piecewise linear"),
        (Config::default().layer(2), "one of [0, 1]"),
        (Config::default().margin(f64::NAN), "margin"),
        (Config::default().max_change(0.0), "max_change"),
    ] {
        assert_mentions(&message(fit(&tanh, &rules, &config, &mut Silent)), &[cause]);
    }
    assert!(
        ["swish", "leaky-relu:nan", "leaky-relu:", "relu:1"].iter().all(|name| name.parse::<Activation>().is_err())
    );
    let with = |values, jacobians| {
        rules
            .clone()
            .with_features(Array2::zeros(values), Array3::zeros(jacobians))
            .and_then(|rules| verify(&tanh, &rules, &mut Silent))
    };
    assert_mentions(&message(with((1, 1), (1, 2, 1))), &["features", "[1, 2, 1]"]);
    assert_mentions(&message(with((2, 1), (2, 1, 1))), &["features", "(1, 1)"]);
    let cut = rules.through(&trimtab_core::device::cpu(), |x| x.detach().tanh());
    assert_mentions(&message(cut), &["features", "gradient"]);
}
