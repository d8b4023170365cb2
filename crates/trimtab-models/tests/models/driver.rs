//! The driver against single passes, which the fixtures check against `transformers`.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use trimtab_core::host::{self, select_rows};
use trimtab_core::ndarray::Array2;
use trimtab_core::progress::Silent;
use trimtab_fixtures::{DECODERS, assert_close, assert_mentions, message};
use trimtab_models::*;

use crate::{decoder, long, values};

/// The activations of each variant and sequence.
fn run(body: &Transformer, sequences: Vec<Sequence>, job: Job) -> Result<BTreeMap<(usize, usize), Vec<f32>>, Error> {
    let mut found = BTreeMap::new();
    body.run(sequences, job, &mut Silent, |states| {
        for item in &states.items {
            let rows = states.rows[item.places.clone()].iter().copied();
            assert!(
                found.insert((item.variant, item.index), values(select_rows(states.hidden.clone(), rows))).is_none()
            );
        }
        Ok::<_, Error>(())
    })?;
    Ok(found)
}

fn alone(body: &Transformer, ids: &[u32], wanted: &[usize], pass: Pass) -> Vec<f32> {
    values(select_rows(body.forward(&Batch::new(&[ids]).unwrap(), pass).unwrap(), wanted.iter().copied()))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 4, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    /// With two tokens to choose from, sequences share prefixes of all lengths, and some are equal.
    #[test]
    fn each_sequence_gets_the_bits_that_it_has_alone(sequences in prop::collection::vec(prop::collection::vec(7..9_u32, 1..30), 1..90)) {
        for (model, stop) in DECODERS.map(decoder).into_iter().zip([Site::Final, Site::Residual(1), Site::MlpActivations(1)].into_iter().cycle()) {
 let stop = if model.outline().is_mixture { Site::MlpOutput(1) } else { stop };
            let wanted = |index: usize| Vec::from_iter((0..sequences[index].len()).step_by(1 + index % 3));
            let all = sequences.iter().enumerate().map(|(index, ids)| Sequence::new(index, &ids[..]).at(wanted(index)));
            let found = run(model.body(), all.collect(), Job::new("", sequences.len()).stop_at(stop)).unwrap();
            prop_assert_eq!(found.len(), sequences.len());
            for ((_, index), found) in found {
                prop_assert_eq!(found, alone(model.body(), &sequences[index], &wanted(index), Pass::new().stop_at(stop)));
            }
        }
    }
}

#[test]
fn a_shared_prefix_is_run_once_unless_hooks_might_tell_its_sequences_apart() {
    let model = decoder("llama");
    for (shares, tokens) in [(true, 43), (false, 123)] {
        let (mut rows, mut places) = (0, 0);
        let mut hooks = Hooks::new().read(Site::Residual(0), |x, batch| {
            (rows, places) = (rows + x.dims()[0], places + batch.places().len());
            assert_eq!(batch.indices(), [0, 1, 2]);
        });
        let sequences = (0..3).map(|index| Sequence::new(index, [long(), vec![index as u32]].concat())).collect();
        let job = Job::new("", 3).hooks(&mut hooks);
        run(model.body(), sequences, if shares { job.share_prefixes(true) } else { job }).unwrap();
        drop(hooks);
        assert_eq!((rows, places), (tokens, 123));
    }
}

#[test]
fn hooks_that_are_sent_to_another_thread_act_as_they_do_on_this_one() {
    let model = decoder("llama");
    let run = |hooks: &mut Hooks| alone(model.body(), &long(), &[3], Pass::new().hooks(hooks));
    let here = run(&mut Hooks::new().replace(Site::MlpOutput(0), |x, _| x * 0.0));
    let mut calls = 0;
    let mut sent = SendHooks::new().replace(Site::MlpOutput(0), |x, _| x * 0.0).read(Site::Final, |_, _| calls += 1);
    let there = std::thread::scope(|scope| scope.spawn(move || run(&mut sent.hooks())).join().unwrap());
    assert_eq!((&there, calls), (&here, 1));
    assert_ne!(there, run(&mut Hooks::new()));
}

#[test]
fn each_variant_gets_its_own_hook_from_its_own_block_on() {
    let first_blocks = [0, 0, 1, 1, 1, 0, 1];
    let prompts: Vec<_> = (0..40).map(|index| [&long()[..5], &long()[index..]].concat()).collect();
    for model in DECODERS.map(decoder) {
        let scale =
            |variant: usize, layer: usize| if first_blocks[variant] == layer { 2.0 + variant as f32 } else { 1.0 };
        let mut hooks = (0..2).fold(Hooks::new(), |hooks, layer| {
            hooks.replace(Site::Residual(layer), move |x, batch| {
                let variants = batch.variants().iter().zip(batch.lengths());
                let scales: Vec<_> =
                    variants.flat_map(|(&variant, &length)| vec![scale(variant, layer); length]).collect();
                let scales = host::tensor(Array2::from_shape_vec((scales.len(), 1), scales).unwrap(), &x.device());
                x * scales
            })
        });
        let sequences = prompts.iter().enumerate().map(|(index, ids)| Sequence::new(index, &ids[..]).last()).collect();
        let job = Job::new("", 40).hooks(&mut hooks).share_prefixes(true).variants(first_blocks);
        let found = run(model.body(), sequences, job).unwrap();
        assert_eq!(found.len(), 280);
        for ((variant, index), found) in found {
            let layer = first_blocks[variant];
            let mut own = Hooks::new().replace(Site::Residual(layer), |x, _| x * scale(variant, layer));
            assert_close(
                found,
                alone(model.body(), &prompts[index], &[prompts[index].len() - 1], Pass::new().hooks(&mut own)),
                1e-6,
            );
        }
    }
}

#[test]
fn a_job_that_does_not_fit_is_an_error() {
    let model = decoder("gpt2");
    let refused = |sequence, job| message(run(model.body(), vec![sequence], job));
    assert_mentions(&refused(Sequence::new(4, [1, 2]).at([2]), Job::new("", 5)), &["sequence 4", "within"]);
    assert_mentions(&refused(Sequence::new(4, [512]), Job::new("", 5)), &["index 4", "token 512"]);
    assert_mentions(&refused(Sequence::new(0, [1]), Job::new("", 1).variants([2])), &["block 2"]);
}

#[test]
fn prompts_that_take_the_place_of_finished_ones_get_what_they_get_alone() {
    let prompts: Vec<_> = (0..150).map(|index| [&long()[..index % 7], &[20 + index as u32 / 2]].concat()).collect();
    let (config, stop) = (GenerateConfig::default().max_tokens(14), |text: &str| text.len().is_multiple_of(5));
    for model in DECODERS.map(decoder) {
        let generate = |prompts: &[Vec<u32>], hooks: &mut Hooks| {
            let mut found = BTreeMap::new();
            let ran = model.generate_each(prompts, Some(&stop), &config, hooks, &mut Silent, |finished, _| {
                found.extend(
                    finished
                        .into_iter()
                        .map(|one| (one.index, (one.generation, one.log_likelihood, values(one.hidden)))),
                );
                Ok::<_, Error>(())
            });
            ran.map(|()| found.into_values().collect::<Vec<_>>()).unwrap()
        };
        let mut widest_spread = 0;
        let together = generate(
            &prompts,
            &mut Hooks::new().read(Site::Final, |_, batch| {
                widest_spread = widest_spread.max(batch.indices()[batch.indices().len() - 1] - batch.indices()[0]);
            }),
        );
        assert!(widest_spread >= 48 || std::thread::available_parallelism().unwrap().get() > 8, "rows were refilled");
        assert_eq!(
            together,
            prompts.chunks(1).flat_map(|prompt| generate(prompt, &mut Hooks::new())).collect::<Vec<_>>()
        );
    }
}

#[test]
fn a_gradient_passes_through_a_cache() {
    let (model, batch) = (decoder("qwen2"), |range: std::ops::Range<usize>| Batch::new(&[&long()[range]]).unwrap());
    let embeddings = model.body().forward(&batch(0..9), Pass::new().stop_at(Site::Embeddings)).unwrap();
    let gradient = |cut: usize| {
        let (inputs, mut cache) = (embeddings.clone().autodiff().require_grad(), KvCache::new());
        let mut last = None;
        for part in [0..cut, cut..9].into_iter().filter(|part| !part.is_empty()) {
            let pass = Pass::new().start_from(Site::Embeddings, inputs.clone().narrow(0, part.start, part.len()));
            last = Some(model.body().forward(&batch(part), pass.cache(&mut cache).last_only()).unwrap());
        }
        values(inputs.grad(&last.unwrap().narrow(1, 0, 3).sum().backward()).unwrap())
    };
    assert_close(gradient(5), gradient(0), 1e-5);
}
