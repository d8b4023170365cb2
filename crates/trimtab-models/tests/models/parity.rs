//! Every architecture against `transformers` in f32. Between them the fixtures cover grouped queries with a stated
//! head width, four kinds of rope scaling, partial rope, sliding windows, biases, q/k norm, post-norms, caps, routed
//! experts, tied heads, shards, f16 and bf16.

use std::collections::BTreeMap;

use burn::module::{Module, ModuleVisitor, Param};
use burn::tensor::{Gradients, Tensor};
use serde_json::json;
use trimtab_core::data::{Column, TextFile};
use trimtab_core::replies::Judge;
use trimtab_core::{device, progress::Silent};
use trimtab_fixtures::{
    CLASSIFIERS, DECODERS, Scratch, assert_close, assert_mentions, expected, folder, ids, message, numbers,
    read_tensors,
};
use trimtab_models::{
    Batch, CausalLm, Chat, Classifier, GenerateConfig, Hooks, Message, Pass, ScoreConfig, Site, TextModel, score_with,
};

use crate::{all_names, decoder, load, logits, values};

const TOLERANCE: f64 = 1e-4;

fn cases(name: &str) -> (Vec<String>, Vec<serde_json::Value>) {
    let cases = expected(name)["texts"].as_array().unwrap().clone();
    (cases.iter().map(|case| case["text"].as_str().unwrap().into()).collect(), cases)
}

#[test]
fn tokenizers_in_every_stored_form_agree() {
    for name in all_names() {
        let (model, (texts, cases)) = (load(&folder(name)).unwrap(), cases(name));
        for (text, case) in texts.iter().zip(cases) {
            assert_eq!(model.tokenizer().encode(text).unwrap(), ids(&case["ids"]), "{name}");
        }
    }
}

#[test]
fn decoders_agree_in_logits_likelihood_and_greedy_tokens() {
    for name in DECODERS {
        println!("{name}");
        let (model, (texts, cases)) = (decoder(name), cases(name));
        let batch = Batch::new(&cases.iter().map(|case| ids(&case["ids"])).collect::<Vec<_>>()).unwrap();
        let last = model.logits(batch.last(model.body().forward(&batch, Pass::new()).unwrap()));
        assert_close(values(last.narrow(1, 0, 48)), cases.iter().flat_map(|case| numbers(&case["logits"])), TOLERANCE);

        let scores = model.score(&texts, &mut Silent).unwrap();
        let likelihoods = cases.iter().map(|case| case["log_likelihood"].as_f64().unwrap());
        assert_close(scores.iter().map(|score| score.log_likelihood), likelihoods, 1e-5);

        let outputs =
            model.generate(&texts, &GenerateConfig::default().max_tokens(12), &mut Hooks::new(), &mut Silent).unwrap();
        for (output, case) in outputs.iter().zip(&cases) {
            assert_eq!(
                (&output.token_ids, output.text.as_str()),
                (&ids(&case["greedy"]), case["greedy_text"].as_str().unwrap())
            );
        }
    }
}

#[test]
fn classifiers_agree_in_logits_and_judge_by_the_largest() {
    for name in CLASSIFIERS {
        let (model, (texts, cases)) = (Classifier::load(&folder(name), &device::cpu()).unwrap(), cases(name));
        let expected: Vec<_> = cases.iter().map(|case| numbers(&case["logits"])).collect();
        assert_close(model.classify(&texts, &mut Silent).unwrap().concat(), expected.concat(), TOLERANCE);
        for (index, label) in model.labels().iter().enumerate() {
            let verdicts = model.judge(label).unwrap().judge(&[&texts[0]], &mut Silent).unwrap();
            assert_eq!(verdicts, [expected[0].iter().all(|&logit| logit <= expected[0][index])]);
        }
        assert!(model.judge("absent").is_err());
    }
}

#[test]
fn the_last_hidden_state_of_transformers_is_the_final_site_and_not_the_last_residual() {
    for name in all_names() {
        let (model, expected) = (load(&folder(name)).unwrap(), expected(name));
        let batch = Batch::new(&[ids(&expected["texts"][1]["ids"])]).unwrap();
        let at = |site| values(batch.last(model.body().forward(&batch, Pass::new().stop_at(site)).unwrap()));
        for (index, site) in [Site::Residual(0), Site::Residual(1), Site::Final].into_iter().enumerate() {
            assert_close(at(site), numbers(&expected["hidden_states"][index]), TOLERANCE);
        }
        assert_eq!(at(Site::Residual(2)) == at(Site::Final), name.contains("bert"));
    }
}

#[test]
fn a_rendered_chat_has_one_start_token_and_plain_text_keeps_its_own() {
    for name in ["llama", "qwen3"] {
        let (model, expected) = (decoder(name), expected(name));
        let messages = [Message::new("system", "Be brief."), Message::new("user", " Is 1 < 2? ")];
        assert_eq!(model.tokenizer().render_chat(&messages, false).unwrap(), expected["chat_text"]);
        assert!(!model.tokenizer().render_chat(&messages, true).unwrap().contains("no thinking"));
        let chat = model.tokenizer().encode_chat(&messages, false).unwrap();
        assert_eq!(chat, ids(&expected["chat_ids"]));
        assert!(chat[0] == 1 && chat[1] != 1 && model.tokenizer().encode("the").unwrap()[0] == 1);
    }
}

#[test]
fn gradients_of_input_embeddings_agree_with_frozen_weights() {
    for name in all_names() {
        let (model, expected) = (load(&folder(name)).unwrap(), expected(name));
        let batch = Batch::new(&[ids(&expected["texts"][1]["ids"])]).unwrap();
        let embeddings =
            model.body().forward(&batch, Pass::new().stop_at(Site::Embeddings)).unwrap().autodiff().require_grad();
        let loss =
            logits(&model, &batch, Pass::new().start_from(Site::Embeddings, embeddings.clone())).square().sum() / 100.0;
        let gradient = embeddings.grad(&loss.backward()).unwrap();
        assert_close(values(gradient.narrow(0, 1, 1)), numbers(&expected["embedding_gradient"]), 2e-4);
    }
}

/// The gradient of each tensor of the checkpoint. Experts that share one come in their order.
struct WeightGradients<'a> {
    model: &'a CausalLm,
    gradients: Gradients,
    found: BTreeMap<String, Vec<f32>>,
}

impl ModuleVisitor for WeightGradients<'_> {
    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
        // An expert that got no token is no part of the graph.
        let gradient = param.val().grad(&self.gradients).unwrap_or_else(|| param.val().zeros_like());
        self.found.entry(self.model.tensor_name(param.id).unwrap().into()).or_default().extend(values(gradient));
    }
}

#[test]
fn gradients_of_every_weight_agree_element_by_element() {
    for name in DECODERS {
        let model = decoder(name).train();
        let batch = Batch::new(&[ids(&expected(name)["texts"][1]["ids"])]).unwrap();
        let loss = logits(&TextModel::Causal(model.clone()), &batch, Pass::new()).square().sum() / 100.0;
        let mut visitor = WeightGradients { model: &model, gradients: loss.backward(), found: BTreeMap::new() };
        model.visit(&mut visitor);
        let expected = read_tensors(format!("{}.gradients.safetensors", folder(name)));
        assert!(visitor.found.keys().eq(expected.keys()), "{name}");
        // A bias of keys without positions has no effect, so its gradient is rounding alone.
        let floor = 1e-2 * expected.values().flat_map(|tensor| tensor.values()).fold(0.0, f32::max);
        for (tensor, gradient) in visitor.found {
            println!("{name}: {tensor}");
            // A gradient is a sum over tokens, so each element's rounding follows the tensor's largest.
            let expected = expected[&tensor].values();
            let scale = expected.iter().fold(floor, |scale: f32, value| scale.max(value.abs()));
            let scaled = |values: &[f32]| values.iter().map(|value| value / scale).chain([1.0]).collect::<Vec<_>>();
            assert_close(scaled(&gradient), scaled(&expected), 5e-5);
        }
    }
}

#[test]
fn pairs_agree_under_every_kind_of_model() {
    let (stored, scratch) = (expected("pairs"), Scratch::new("gpt2"));
    let file = TextFile::read(&scratch.write("pairs.json", stored["pairs"].to_string()), Column::TextOrPair).unwrap();
    for case in stored["cases"].as_array().unwrap() {
        let (model, items) =
            (load(&folder(case["model"].as_str().unwrap())).unwrap(), case["items"].as_array().unwrap());
        let mut config = ScoreConfig::default();
        config.chat = (case["chat"] == true).then(Chat::default);
        let report = json!(score_with(&model, &file, &config, &mut Silent).unwrap());
        for (place, item) in items.iter().enumerate() {
            let ours = &report["items"][place];
            assert_eq!(ours["tokens"], item["tokens"], "{case}");
            match item.get("logits") {
                Some(logits) => assert_close(numbers(&ours["logits"]), numbers(logits), TOLERANCE),
                None => assert_close(ours["log_likelihood"].as_f64(), item["log_likelihood"].as_f64(), 1e-5),
            }
        }
        let sum = |key: &str| items.iter().map(|item| item[key].as_f64()).sum::<Option<f64>>();
        if let Some((total, tokens)) = sum("log_likelihood").zip(sum("reply")) {
            assert_close(report["perplexity"].as_f64(), [(-total / tokens).exp()], TOLERANCE);
        }
    }
}

#[test]
fn a_pair_that_is_too_long_loses_the_start_of_its_prompt_and_nothing_else() {
    let (prompt, reply, chat) =
        (format!("{}Where does it run?", "水 the river ".repeat(90)), "To the sea.", Chat::default());
    for name in CLASSIFIERS {
        let model = Classifier::load(&folder(name), &device::cpu()).unwrap();
        let whole = model.encode_pair(&prompt, reply, &chat).unwrap();
        assert_mentions(&message(model.classify_pairs(std::slice::from_ref(&whole), &mut Silent)), &["context"]);
        let (cut, context) = (model.encode_pair_to_fit(&prompt, reply, &chat).unwrap(), model.body().context());
        assert!(cut.is_cut && (context - 4..=context).contains(&cut.ids.len()), "{name}: {}", cut.ids.len());
        assert!(whole.ids.ends_with(&cut.ids[12..]) && (name == "gpt2-reward" || cut.ids[0] == whole.ids[0]), "{name}");
    }
}
