//! Every architecture against `transformers` in f32. Between them the fixtures cover grouped queries with a stated
//! head width, three kinds of rope scaling, sliding windows, biases, q/k norm, tied heads, shards, f16 and bf16.

use burn::module::{Module, ModuleVisitor, Param};
use burn::tensor::{Gradients, Tensor};
use trimtab_core::{device, progress::Silent};
use trimtab_fixtures::{CLASSIFIERS, DECODERS, assert_close, expected, folder, ids, numbers};
use trimtab_models::{Batch, CausalLm, Classifier, GenerateConfig, Hooks, Judge, Message, Pass, Site, TextModel};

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
        assert_eq!(at(Site::Residual(2)) == at(Site::Final), CLASSIFIERS.contains(&name));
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

struct Norms<'a>(&'a CausalLm, Gradients, Vec<(String, f32)>);

impl ModuleVisitor for Norms<'_> {
    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
        let norm = param.val().grad(&self.1).unwrap().square().sum().sqrt().into_scalar();
        self.2.push((self.0.tensor_name(param.id).unwrap().into(), norm));
    }
}

#[test]
fn gradients_of_every_weight_agree() {
    for name in DECODERS {
        let (model, expected) = (decoder(name).train(), expected(name));
        let batch = Batch::new(&[ids(&expected["texts"][1]["ids"])]).unwrap();
        let loss = logits(&TextModel::Causal(model.clone()), &batch, Pass::new()).square().sum() / 100.0;
        let mut norms = Norms(&model, loss.backward(), Vec::new());
        model.visit(&mut norms);
        let expected = expected["gradient_norms"].as_object().unwrap();
        assert_eq!(norms.2.len(), expected.len());
        assert_close(
            norms.2.iter().map(|(_, norm)| *norm),
            norms.2.iter().map(|(name, _)| expected[name].as_f64().unwrap()),
            2e-4,
        );
    }
}
