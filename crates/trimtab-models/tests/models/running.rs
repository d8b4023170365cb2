use std::cell::RefCell;

use burn::tensor::activation::log_softmax;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;
use trimtab_core::data::{Column, TextColumns, TextReader};
use trimtab_core::device;
use trimtab_core::progress::{Cancelled, Silent, Step};
use trimtab_core::replies::Replier;
use trimtab_fixtures::{DECODERS, Scratch, assert_close, assert_mentions, expected, folder, ids, message};
use trimtab_models::*;

use crate::{all_names, decoder, load, long, values};

fn generate(model: &CausalLm, prompts: &[Vec<u32>], config: &GenerateConfig) -> Vec<Vec<u32>> {
    let outputs = model.generate_tokens(prompts, config, &mut Hooks::new(), &mut Silent).unwrap();
    outputs.into_iter().map(|output| output.token_ids).collect()
}

fn hidden(body: &Transformer, ids: &[u32], pass: Pass) -> Vec<f32> {
    values(body.forward(&Batch::new(&[ids]).unwrap(), pass).unwrap())
}

#[test]
fn rows_padded_on_either_side_match_the_row_alone() {
    // GPT-2, because rotary positions would hide a shift. The pad id is the end id, and also a real token here.
    let (model, short, full) = (decoder("gpt2"), [0, 300], &long()[..5]);
    let mask = [[false, false, false, true, true], [true, true, false, false, false], [true; 5]];
    let batch = Batch::from_padded(&[&[0, 0, 0, 0, 300], &[0, 300, 0, 0, 0], full], &mask).unwrap();
    let states = model.body().forward(&batch, Pass::new()).unwrap();
    let (short, full) = (hidden(model.body(), &short, Pass::new()), hidden(model.body(), full, Pass::new()));
    assert_close(values(batch.last(states.clone())), [&short[24..], &short[24..], &full[4 * 24..]].concat(), 1e-5);
    assert_close(values(batch.padded(states)), [&short[..], &[0.0; 72], &short, &[0.0; 72], &full].concat(), 1e-5);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 6, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_batch_gives_each_sequence_what_it_has_alone(rows in prop::collection::vec(prop::collection::vec(0..512_u32, 1..30), 2..5)) {
        for name in all_names() {
            let model = load(&folder(name)).unwrap();
            let together = values(model.body().forward(&Batch::new(&rows).unwrap(), Pass::new()).unwrap());
            assert_close(together, rows.iter().flat_map(|row| hidden(model.body(), row, Pass::new())), 1e-4);
        }
    }

    #[test]
    fn batches_and_shared_prefixes_change_no_generation_or_score(tails in prop::collection::vec(prop::collection::vec(0..512_u32, 0..9), 2..5)) {
        let prompts: Vec<_> = tails.iter().map(|tail| [&[7, 0, 9], &tail[..]].concat()).collect();
        let config = GenerateConfig::default().max_tokens(10);
        for model in DECODERS.map(decoder) {
            let alone = || prompts.iter().map(std::slice::from_ref);
            let each: Vec<_> = alone().flat_map(|prompt| generate(&model, prompt, &config)).collect();
            prop_assert_eq!(generate(&model, &prompts, &config), each);
            let score = |prompts| model.score_tokens(prompts, &mut Silent).unwrap().into_iter().map(|score| score.log_likelihood);
            assert_close(score(&prompts), alone().flat_map(score), 1e-5);
        }
    }
}

#[test]
fn feeding_a_cache_in_pieces_matches_one_pass() {
    for model in DECODERS.map(decoder) {
        let (tokens, mut cache) = (long(), KvCache::new());
        let pieces = [0..7, 7..12, 12..13, 13..40]
            .map(|piece| hidden(model.body(), &tokens[piece], Pass::new().cache(&mut cache)));
        assert_close(pieces.concat(), hidden(model.body(), &tokens, Pass::new()), 1e-4);
    }
}

#[test]
fn each_row_stops_at_any_end_token_of_either_file() {
    let cases = expected("qwen3")["texts"].clone();
    let (prompts, greedy) = ([0, 1].map(|i| ids(&cases[i]["ids"])), [0, 1].map(|i| ids(&cases[i]["greedy"])));
    let end = greedy[0][2];
    let cut = greedy.clone().map(|tokens| tokens.split_inclusive(|&token| token == end).next().unwrap().to_vec());
    assert!(cut[0].len() < cut[1].len(), "one row must outlive the other");
    for (file, value) in [
        ("config.json", json!([0, end])),
        ("generation_config.json", json!([0, end])),
        ("generation_config.json", json!(end)),
    ] {
        let scratch = Scratch::new("qwen3").json(file, json!({ "eos_token_id": value }));
        let model = CausalLm::load(&scratch.model(), &device::cpu()).unwrap();
        assert_eq!(generate(&model, &prompts, &GenerateConfig::default().max_tokens(12)), cut);
    }
}

#[test]
fn sampling_depends_on_the_seed_and_the_prompts_place_and_not_on_its_neighbours() {
    let (model, config) = (decoder("qwen2"), GenerateConfig::default().max_tokens(8).temperature(1.0));
    let twice = generate(&model, &[long(), long()], &config);
    assert_ne!(twice[0], twice[1]);
    assert_eq!(twice[1], generate(&model, &[vec![5], long()], &config)[1]);
    assert_ne!(twice[0], generate(&model, &[long()], &config.seed(1))[0]);
}

#[test]
fn the_stream_is_the_sum_of_what_the_hooks_see_and_a_replacement_takes_effect() {
    let (model, seen) = (decoder("llama"), RefCell::new(Vec::new()));
    let mut hooks = Hooks::new();
    for site in [Site::Residual(1), Site::AttentionOutput(1), Site::MlpOutput(1)] {
        hooks = hooks.read(site, |x, _| seen.borrow_mut().push(x.clone()));
    }
    let after = hidden(model.body(), &long(), Pass::new().hooks(&mut hooks).stop_at(Site::Residual(2)));
    let [before, attention, mlp] = seen.take().try_into().unwrap();
    assert_close(after, values(before.clone() + attention.clone() + mlp), 1e-5);

    let mut silence = Hooks::new().replace(Site::MlpOutput(1), |x, _| x * 0.0);
    let after = hidden(model.body(), &long(), Pass::new().hooks(&mut silence).stop_at(Site::Residual(2)));
    assert_close(after, values(before.clone() + attention), 1e-5);
    let resumed = hidden(model.body(), &long(), Pass::new().start_from(Site::Residual(1), before));
    assert_eq!(resumed, hidden(model.body(), &long(), Pass::new()));
}

#[test]
fn hooks_see_every_position_of_a_generation() {
    let mut positions = Vec::new();
    let mut hooks = Hooks::new().read(Site::Residual(1), |_, batch| positions.extend(batch.positions()));
    decoder("gpt2")
        .generate_tokens(&[vec![7, 8]], &GenerateConfig::default().max_tokens(3), &mut hooks, &mut Silent)
        .unwrap();
    drop(hooks);
    assert_eq!(positions, [0, 1, 2, 3]);
}

#[test]
fn a_pass_that_does_not_fit_is_an_error() {
    let (model, batch) = (decoder("gpt2"), Batch::new(&[[1, 2]]).unwrap());
    let run = |pass: Pass| message(model.body().forward(&batch, pass));
    let states = model.body().forward(&batch, Pass::new()).unwrap();
    assert_mentions(
        &run(Pass::new().hooks(&mut Hooks::new().read(Site::MlpOutput(2), |_, _| {}))),
        &["MlpOutput(2)", "2 blocks"],
    );
    assert_mentions(
        &run(Pass::new().hooks(&mut Hooks::new().replace(Site::Final, |x, batch| batch.last(x)))),
        &["[2, 24]", "[1, 24]"],
    );
    assert_mentions(
        &run(Pass::new().start_from(Site::Residual(1), states.clone()).stop_at(Site::Residual(0))),
        &["cannot start"],
    );
    assert_mentions(&run(Pass::new().start_from(Site::Embeddings, batch.last(states))), &["[1, 24]"]);
    let mut cache = KvCache::new();
    drop(model.body().forward(&batch, Pass::new().cache(&mut cache).stop_at(Site::Residual(1))).unwrap());
    assert_mentions(&run(Pass::new().cache(&mut cache)), &["other blocks"]);
    assert_mentions(&run(Pass::new().cache(&mut cache.select(&[0, 0]).unwrap())), &["2 sequences"]);
    assert_mentions(
        &message(model.body().forward(&Batch::new(&[[512]]).unwrap(), Pass::new())),
        &["token 512", "vocab_size"],
    );
}

#[test]
fn the_context_is_usable_to_its_last_token_and_no_further() {
    let model = decoder("gpt2");
    assert!(model.score_tokens(&[vec![9; 160]], &mut Silent).is_ok());
    let refused = model.score_tokens(&[vec![9], vec![9; 161]], &mut Silent);
    assert!(matches!(refused, Err(Error::Text { index: 1, fault: TextFault::TooLong { tokens: 161, context: 160 } })));
    assert_eq!(generate(&model, &[vec![9; 157]], &GenerateConfig::default())[0].len(), 3);
    let config = GenerateConfig::default().max_tokens(4);
    assert_mentions(
        &message(model.generate_tokens(&[vec![9; 157]], &config, &mut Hooks::new(), &mut Silent)),
        &["room for 3"],
    );
    // RoBERTa keeps the position rows up to its pad id for padding.
    assert_eq!(load(&folder("roberta")).unwrap().body().context(), 92);
}

#[test]
fn a_huge_text_is_refused_or_cut_without_encoding_all_of_it() {
    let (model, text) = (decoder("gpt2"), "the café ".repeat(100_000));
    assert!(matches!(model.score(&[&text], &mut Silent), Err(Error::Text { fault: TextFault::FarTooLong { .. }, .. })));
    assert_eq!(
        model.tokenizer().encode_parts(&text, 128).unwrap()[0],
        model.tokenizer().encode(&text[..1000]).unwrap()[..128]
    );
}

#[test]
fn models_and_readers_can_cross_threads() {
    let model = decoder("gpt2");
    let reader = TextReader::open(trimtab_fixtures::comments().as_ref(), Column::Text, &TextColumns::default());
    let score = || reader.unwrap().flat_map(|item| model.score(&[item.unwrap().text], &mut Silent).unwrap()).count();
    assert_eq!(std::thread::scope(|scope| scope.spawn(score).join().unwrap()), 32);
}

#[test]
fn a_single_token_has_likelihood_zero_and_no_perplexity() {
    let scores = decoder("gpt2").score_tokens(&[vec![9]], &mut Silent).unwrap();
    assert_eq!((scores[0].log_likelihood, perplexity(&scores)), (0.0, None));
}

#[test]
fn kl_is_zero_against_itself_and_matches_its_definition() {
    let (p, q, text) = (decoder("mistral"), decoder("qwen3"), "The river rises in the hills.");
    assert_eq!(p.kl(&p, &[text], &mut Silent).unwrap(), 0.0);
    let batch = Batch::new(&[p.tokenizer().encode(text).unwrap()]).unwrap();
    let [log_p, log_q] =
        [&p, &q].map(|model| log_softmax(model.logits(model.body().forward(&batch, Pass::new()).unwrap()), 1));
    assert_close(
        [p.kl(&q, &[text], &mut Silent).unwrap()],
        values((log_p.clone().exp() * (log_p - log_q)).sum_dim(1).mean()),
        1e-5,
    );
    assert_mentions(&message(p.kl(&decoder("gpt2"), &[text], &mut Silent)), &["tokenized differently"]);
}

#[test]
fn finite_weights_that_overflow_give_an_error_and_no_nan() {
    let scratch = Scratch::new("gpt2").values("transformer.ln_f.weight", |weight| weight.fill(3e38));
    let model = CausalLm::load(&scratch.model(), &device::cpu()).unwrap();
    assert!(matches!(model.score(&["the river"], &mut Silent), Err(Error::NonFinite { .. })));
    assert!(matches!(model.kl(&model, &["the river"], &mut Silent), Err(Error::NonFinite { .. })));
    assert!(model.replier(GenerateConfig::default()).reply(&["the river"], &mut Silent).is_err());
}

#[test]
fn an_observer_can_cancel_between_tokens() {
    let mut impatient = |step: Step| if step.done < 3 { Ok(()) } else { Err(Cancelled) };
    let result = decoder("gpt2").generate(&["the"], &GenerateConfig::default(), &mut Hooks::new(), &mut impatient);
    assert!(matches!(result, Err(Error::Core(trimtab_core::Error::Cancelled(_)))));
}

#[test]
fn samples_differ_ignore_their_number_and_carry_the_likelihood_that_scoring_gives() {
    let config = GenerateConfig::default().max_tokens(6).temperature(1.5).top_p(0.9);
    for model in DECODERS.map(decoder) {
        let prompt = model.tokenizer().encode("The river").unwrap();
        let sample = |count: usize| -> (Vec<Vec<u32>>, Vec<f64>) {
            let mut all = Vec::new();
            let ran =
                model.generate_each(&vec![&prompt; count], None, &config, &mut Hooks::new(), &mut Silent, |some, _| {
                    all.extend(some);
                    Ok::<_, Error>(())
                });
            ran.unwrap();
            all.sort_by_key(|one| one.index);
            all.into_iter().map(|one| (one.generation.token_ids, one.log_likelihood)).unzip()
        };
        let (tokens, likelihoods) = sample(40);
        assert!(tokens.iter().collect::<std::collections::HashSet<_>>().len() > 36);
        assert_eq!(sample(3).0, tokens[..3]);

        let score =
            |new: &[u32]| model.score_tokens(&[[&prompt, new].concat()], &mut Silent).unwrap()[0].log_likelihood;
        assert_close(likelihoods, tokens.iter().map(|new| score(new) - score(&[])), 1e-4);
    }
}

#[test]
fn a_continuation_keeps_its_first_space_under_a_sentencepiece_decoder() {
    let spaces = json!({ "type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": true });
    let words: serde_json::Map<_, _> = (0..512).map(|id| (format!("▁w{id}"), json!(id))).collect();
    let model = json!({ "type": "WordLevel", "vocab": words, "unk_token": "▁w9" });
    let scratch = Scratch::new("mistral").remove("tokenizer_config.json");
    scratch.write(
        "model/tokenizer.json",
        json!({ "pre_tokenizer": spaces, "decoder": spaces, "model": model }).to_string(),
    );
    let model = CausalLm::load(&scratch.model(), &device::cpu()).unwrap();
    let config = GenerateConfig::default().max_tokens(1);
    let output = model.generate(&["w20 w30"], &config, &mut Hooks::new(), &mut Silent).unwrap().remove(0);
    assert_eq!(output.text, format!(" w{}", output.token_ids[0]));
}

#[test]
fn forward_mode_derivatives_agree_with_reverse_mode() {
    use burn::tensor::{Distribution, Tensor};
    let device = device::cpu();
    device.seed(0);
    for model in DECODERS.map(decoder) {
        let body = model.body();
        // Two sequences that are longer than the fixtures' windows.
        let random = |rows| Tensor::<2>::random([rows, body.width()], Distribution::Normal(0.0, 0.5), &device);
        let (embeddings, directions, probe, batch) =
            (random(24), random(12), random(1), Batch::new(&[[0; 12]; 2]).unwrap());
        if model.outline().is_mixture || model.outline().has_soft_caps {
            assert_mentions(
                &message(body.derivatives(embeddings, directions, 0..12)),
                &["routed experts or a soft cap"],
            );
            continue;
        }
        let tracked = embeddings.clone().autodiff().require_grad();
        let hidden = body.forward(&batch, Pass::new().start_from(Site::Embeddings, tracked.clone())).unwrap();
        let gradient = tracked.grad(&(batch.last(hidden) * probe.clone().autodiff()).sum().backward()).unwrap();
        let expected = values((gradient * directions.clone().repeat_dim(0, 2)).sum_dim(1));
        for moved in [0..12, 3..5] {
            let ours = body.derivatives(embeddings.clone(), directions.clone(), moved.clone()).unwrap();
            assert_close(
                values((ours * probe.clone()).sum_dim(1)),
                [&expected[moved.clone()], &expected[12..][moved]].concat(),
                1e-4,
            );
        }
        assert!(body.derivatives(embeddings, directions, 3..13).is_err());
    }
}

#[test]
fn a_pass_for_the_last_tokens_starts_the_same_generation_and_a_stop_cuts_it() {
    for name in DECODERS {
        let (model, prompts) = (decoder(name), [vec![7, 80, 9, 300], vec![41]]);
        let (batch, config, mut cache) =
            (Batch::new(&prompts).unwrap(), GenerateConfig::default().max_tokens(6), KvCache::new());
        let mut positions = Vec::new();
        let mut hooks = Hooks::new().read(Site::Final, |_, batch| positions = batch.positions());
        let hidden = model.body().forward(&batch, Pass::new().hooks(&mut hooks).cache(&mut cache).last_only()).unwrap();
        drop(hooks);
        assert_eq!(positions, [3, 0]);
        let prefill = trimtab_models::Prefill::new(cache, hidden);
        let resume = |stop| {
            model.generate_from(&prompts, prefill.clone(), stop, &config, &mut Hooks::new(), &mut Silent).unwrap()
        };
        let whole = model.generate_tokens(&prompts, &config, &mut Hooks::new(), &mut Silent).unwrap();
        for ((whole, resumed), cut) in whole.iter().zip(resume(None)).zip(resume(Some(&|_| true))) {
            assert_eq!((&resumed.token_ids, &cut.token_ids[..]), (&whole.token_ids, &whole.token_ids[..1]));
        }
    }
}
