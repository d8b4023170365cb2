use serde_json::{Value, json};
use trimtab_core::burn::module::{Module, ModuleVisitor, Param};
use trimtab_core::burn::tensor::{Gradients, Tensor};
use trimtab_core::data::{Column, TextColumns, TextFile};
use trimtab_core::host::{self, Matrix};
use trimtab_core::kernels::log_sum_exp;
use trimtab_fixtures::{DECODERS, Scratch, assert_close, assert_has, assert_mentions, folder, message};
use trimtab_models::{Batch, CausalLm, LoadOptions, Pass};
use trimtab_pricing::{Config, Error, Silent, Texts, ValueReport, value};

use crate::vectors;

fn load(name: &str) -> CausalLm {
    CausalLm::load(&folder(name), LoadOptions::default()).unwrap()
}

fn read(name: &str, contents: &str) -> Result<Texts, Error> {
    let scratch = Scratch::new("gpt2");
    Texts::with_sellers(
        &TextFile::read_whole(&scratch.write(name, contents), Column::Text, &TextColumns::default())?,
        None,
    )
}

fn valued(name: &str, contents: &str) -> Result<ValueReport, Error> {
    value(&load("gpt2"), &read(name, contents)?, &Texts::new(["The river rises."]), &Config::default(), &mut Silent)
}

#[test]
fn values_credits_and_shares_are_those_of_pytorch() {
    let vectors = vectors();
    let texts = |key: &str| {
        read("a.jsonl", &vectors[key].as_array().unwrap().iter().map(Value::to_string).collect::<Vec<_>>().join("\n"))
            .unwrap()
    };
    let config = Config::default().budget(100.0);
    for (case, (name, config)) in
        vectors["values"].as_array().unwrap().iter().zip([("gpt2", config.clone()), ("llama", config.layers(1))])
    {
        let report = value(&load(name), &texts("data"), &texts("validation"), &config, &mut Silent).unwrap();
        ["validation", "items", "sellers"]
            .iter()
            .for_each(|key| assert_has(&json!(report)[key], &case[key], 1e-3, 0.0));
        assert_mentions(&report.header.warnings[0], &["leaked", "line 6"]);
    }
}

/// Gathers the gradient by every trained matrix, with zeros for an expert that got no token.
struct Gather(Gradients, Vec<f64>);

impl ModuleVisitor for Gather {
    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
        if param.val().is_require_grad() {
            let gradient = param.val().grad(&self.0).unwrap_or_else(|| param.val().zeros_like());
            self.1.extend(Matrix::new(&gradient.reshape([1, -1])).view().iter().map(|&value| f64::from(value)));
        }
    }
}

#[test]
fn in_every_family_a_value_is_the_inner_product_of_two_whole_gradients() {
    let (offers, held) =
        (["The river is wide.", "Hi you", "Shut the gate"], ["The river rises in the hills.", "It is deep", "The sea"]);
    for name in DECODERS {
        let model = load(name);
        let trained = model.training(&model.body().mlp_outputs(), 1).unwrap();
        let gradient = |text: &str| {
            let ids = model.tokenizer().encode(text).unwrap();
            let logits = trained
                .logits(trained.body().forward(&Batch::new(&[&ids[..ids.len() - 1]]).unwrap(), Pass::new()).unwrap());
            let targets = host::indices(ids[1..].iter().map(|&id| id as usize), &logits.device()).unsqueeze_dim(1);
            let mut gather =
                Gather((log_sum_exp(logits.clone()) - logits.gather(1, targets)).sum().backward(), Vec::new());
            trained.visit(&mut gather);
            gather.1
        };
        let report = value(&model, &Texts::new(offers), &Texts::new(held), &Config::default(), &mut Silent).unwrap();
        let held = held.map(gradient);
        let product =
            |own: Vec<f64>| held.iter().flat_map(|other| other.iter().zip(&own)).map(|(a, b)| a * b).sum::<f64>();
        let expected = offers.map(|text| product(gradient(text)) / report.validation.tokens as f64);
        assert_close(report.items.iter().map(|item| item.value), expected, 1e-3);
    }
}

#[test]
fn a_table_reads_as_json_lines_do_and_one_validation_text_has_no_halves() {
    let exact = valued("a.jsonl", r#"{"prompt": "How long?", "completion": " An hour.", "seller": 7}"#).unwrap();
    let typed = valued("a.csv", "Prompt,Completion,Seller\nHow long?, An hour.,7\n").unwrap();
    assert_eq!((&exact.sellers, exact.sellers[0].halves), (&typed.sellers, None));
}

#[test]
fn a_row_that_cannot_be_valued_is_refused_by_its_line() {
    assert_mentions(&message(valued("a.csv", "text,seller\nThe sea,a\nThe sky,\n")), &["a.csv:3:", "no seller"]);
    assert_mentions(&message(valued("a.txt", "The sea\nT\n")), &["a.txt:2:", "no token to score"]);
    assert_mentions(
        &message(valued("a.jsonl", r#"{"prompt": "The sea", "completion": ""}"#)),
        &["a.jsonl:1:", "no token to score"],
    );
    assert_mentions(&message(valued("a.txt", &"river ".repeat(999))), &["a.txt:1:", "context"]);
    assert_mentions(&message(Config::default().layers(3).check(load("gpt2").outline())), &["`layers`", "from 1 to 2"]);
}

#[test]
fn names_that_differ_only_in_case_are_pointed_out() {
    let report = valued("a.csv", "text,seller\nThe sea,Acme\nThe sky,ACME.\n").unwrap();
    assert_mentions(&report.header.warnings.concat(), &["\"Acme\" and \"ACME.\" count as two"]);
}
