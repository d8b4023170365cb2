//! Weights as they are stored, in their file, and at other precisions.

use burn::module::{Module, ModuleVisitor, Param};
use burn::optim::GradientsParams;
use burn::tensor::Tensor;
use trimtab_core::checkpoint::{Dtype, Patch};
use trimtab_core::progress::Silent;
use trimtab_core::{Float, device};
use trimtab_fixtures::{DECODERS, Scratch, assert_close, assert_mentions, folder, message};
use trimtab_models::*;

use crate::{all_names, decoder, fingerprint, logits, long, values, with_options};

fn streamed() -> LoadOptions {
    LoadOptions::default().placement(Placement::Streamed)
}

fn logits_of(model: CausalLm) -> Vec<f32> {
    values(logits(&TextModel::Causal(model), &Batch::new(&[long()]).unwrap(), Pass::new()))
}

#[test]
fn weights_of_16_bits_take_half_the_memory_and_give_the_bits_of_their_copy_in_f32() {
    for name in ["llama", "mistral"] {
        let (scratch, model) = (Scratch::new(name), decoder(name));
        Patch::new(model.checkpoint()).dtype(Dtype::F32).write(scratch.path("wide")).unwrap();
        assert_eq!(fingerprint(scratch.path("wide").to_str().unwrap()), fingerprint(&folder(name)));
        let [vocabulary, width] = model.head().dims();
        for held in
            [model.clone(), model.clone().freeze(), model.clone().freeze().train(), model.to_device(&device::cpu())]
        {
            assert_eq!(held.head().weight().bytes(), 2 * (vocabulary * width) as u64, "{name}");
        }
    }
}

#[test]
fn a_streamed_model_gives_the_bits_of_a_resident_one() {
    let texts = ["The river rises in the hills.", "The river", "A"];
    for name in all_names() {
        let checkpoint = open(&folder(name), &mut Silent).unwrap();
        let [resident, streamed] = [LoadOptions::default(), streamed()]
            .map(|options| TextModel::from_checkpoint(&checkpoint, options, &mut Silent).unwrap());
        assert!(streamed.body().is_streamed() && !resident.body().is_streamed());
        let scores = |model| score(model, &texts, &mut Silent).unwrap().scores;
        assert_eq!(scores(&streamed), scores(&resident), "{name}");
        if let (TextModel::Causal(resident), TextModel::Causal(streamed)) = (resident, streamed) {
            let config = GenerateConfig::default().max_tokens(12).temperature(1.0);
            let [ours, expected] = [&streamed, &resident]
                .map(|model| generate(model, &texts, &config, &mut Hooks::new(), &mut Silent).unwrap());
            assert_eq!(ours.outputs, expected.outputs);
            assert_mentions(&ours.header.warnings.concat(), &["for every new token"]);
            assert_eq!(streamed.kl(&resident, &texts, &mut Silent).unwrap(), 0.0);
        }
    }
}

#[test]
fn a_streamed_model_refuses_gradients_a_changed_file_and_a_value_that_is_not_finite() {
    let scratch = Scratch::new("gpt2");
    let model = CausalLm::load(&scratch.model(), streamed()).unwrap();
    assert_mentions(&message(model.training(&model.body().mlp_outputs(), 1)), &["gradients", "Resident"]);
    let scratch = scratch.values("transformer.h.1.mlp.c_fc.weight", |values| values[30] = f32::NAN);
    assert_mentions(&message(model.score(&["the river"], &mut Silent)), &["changed while it was in use"]);
    let model = CausalLm::load(&scratch.model(), streamed()).unwrap();
    assert_mentions(&message(model.score(&["the river"], &mut Silent)), &["h.1.mlp.c_fc.weight", "index 30"]);
}

#[test]
fn a_limit_that_cannot_be_met_is_refused_with_what_is_needed() {
    let options = LoadOptions::default().max_memory(1_000_000);
    assert_mentions(
        &message(CausalLm::load(&folder("llama"), &options)),
        &["a block at a time", "`max_memory` is 1 MB"],
    );
    let refused = CausalLm::load(&folder("llama"), options.placement(Placement::Resident));
    assert_mentions(&message(refused), &["all its weights in memory", "needs at least"]);
}

#[test]
fn lower_precisions_round_and_are_named() {
    // Unit roundoffs of 2⁻¹¹ and 2⁻⁸, through two blocks.
    for (precision, float, tolerance) in [(Precision::F16, Float::F16, 1e-2), (Precision::Bf16, Float::Bf16, 8e-2)] {
        for name in DECODERS {
            let options = LoadOptions::default().precision(precision);
            let model = with_options(name, options.clone());
            assert_eq!(model.checkpoint().provenance(&[], &()).precision, Some(float));
            let (ours, exact) = (logits_of(model), fingerprint(&folder(name)));
            assert_ne!(ours, exact);
            assert_eq!(ours, logits_of(with_options(name, options.placement(Placement::Streamed))));
            let length = |values: &mut dyn Iterator<Item = f32>| values.map(|value| value * value).sum::<f32>().sqrt();
            let error = length(&mut ours.iter().zip(&exact).map(|(ours, exact)| ours - exact));
            assert!(error <= tolerance * length(&mut exact.iter().copied()), "{name}: {error}");
        }
    }
}

#[test]
fn what_overflows_f16_names_the_precision() {
    let options = LoadOptions::default().precision(Precision::F16);
    let scratch = Scratch::new("gpt2").values("transformer.h.0.mlp.c_fc.weight", |values| values[0] = 1e5);
    assert_mentions(&message(CausalLm::load(&scratch.model(), &options)), &["c_fc.weight", "100000", "`precision`"]);
    let scratch = Scratch::new("gpt2").values("transformer.ln_f.weight", |values| values.fill(1e6));
    let model = CausalLm::load(&scratch.model(), &options).unwrap();
    assert_mentions(&message(model.score(&["the river"], &mut Silent)), &["overflows f16", "`precision`"]);
}

/// Counts the matrices that a visitor reaches.
struct Matrices(usize);

impl ModuleVisitor for Matrices {
    fn visit_float<const D: usize>(&mut self, _: &Param<Tensor<D>>) {
        self.0 += usize::from(D == 2);
    }
}

#[test]
fn training_some_matrices_widens_only_those_and_gives_their_gradients() {
    for model in DECODERS.map(decoder) {
        let ids = model.body().mlp_outputs();
        let gradient = |model: &CausalLm| {
            let loss = model
                .logits(model.body().forward(&Batch::new(&[long()]).unwrap(), Pass::new()).unwrap())
                .square()
                .mean();
            values(GradientsParams::from_grads(loss.backward(), model).get::<2>(ids[0]).unwrap())
        };
        let (some, mut reached) = (model.training(&ids, 1).unwrap(), Matrices(0));
        some.visit(&mut reached);
        assert_eq!((reached.0, some.head().weight().bytes()), (ids.len(), model.head().weight().bytes()));
        assert_close(gradient(&some), gradient(&model.clone().train()), 1e-5);
        assert!(some.patch().unwrap().is_empty());
    }
}
