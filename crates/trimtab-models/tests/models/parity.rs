//! Every architecture against `transformers` in f32. Between them the fixtures cover grouped queries with a stated
//! head width, three kinds of rope scaling, sliding windows, biases, q/k norm, tied heads, shards, f16 and bf16.

use burn::module::{Module, ModuleVisitor, Param};
use burn::tensor::{Gradients, Tensor};
use trimtab_core::replies::Judge;
use trimtab_core::{device, progress::Silent};
use trimtab_fixtures::{CLASSIFIERS, DECODERS, assert_close, expected, folder, ids, numbers, read_tensors};
use trimtab_models::{Batch, CausalLm, Classifier, GenerateConfig, Hooks, Message, Pass, Site, TextModel};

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

/// Each parameter's name in the checkpoint, and its gradient.
struct WeightGradients<'a> {
    model: &'a CausalLm,
    gradients: Gradients,
    found: Vec<(String, Vec<f32>)>,
}

impl ModuleVisitor for WeightGradients<'_> {
    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
        let gradient = values(param.val().grad(&self.gradients).unwrap());
        self.found.push((self.model.tensor_name(param.id).unwrap().into(), gradient));
    }
}

#[test]
fn gradients_of_every_weight_agree_element_by_element() {
    for name in DECODERS {
        let model = decoder(name).train();
        let batch = Batch::new(&[ids(&expected(name)["texts"][1]["ids"])]).unwrap();
        let loss = logits(&TextModel::Causal(model.clone()), &batch, Pass::new()).square().sum() / 100.0;
        let mut visitor = WeightGradients { model: &model, gradients: loss.backward(), found: Vec::new() };
        model.visit(&mut visitor);
        let expected = read_tensors(format!("{}.gradients.safetensors", folder(name)));
        assert_eq!(visitor.found.len(), expected.len());
        for (tensor, gradient) in visitor.found {
            // A gradient is a sum over tokens, so each element's rounding follows the tensor's largest.
            let expected = expected[&tensor].values();
            let scale = expected.iter().fold(0.0, |scale: f32, value| scale.max(value.abs()));
            assert_close(gradient.iter().map(|value| value / scale), expected.iter().map(|value| value / scale), 5e-5);
        }
    }
}
