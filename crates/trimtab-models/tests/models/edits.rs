//! Edits in memory, and what is written of them.

use serde_json::{Value, json};
use trimtab_core::checkpoint::Dtype;
use trimtab_core::ndarray::{Array1, Array2};
use trimtab_core::progress::Silent;
use trimtab_core::weight::LowRank;
use trimtab_fixtures::{DECODERS, Scratch, assert_close, assert_mentions, message, read_json};
use trimtab_models::*;

use crate::{decoder, fingerprint, long, values, with_options};

fn logits(model: &CausalLm, pass: Pass) -> Vec<f32> {
    values(model.logits(model.body().forward(&Batch::new(&[long()]).unwrap(), pass).unwrap()))
}

fn unit(width: usize) -> Array1<f64> {
    let vector = Array1::from_shape_fn(width, |place| (place as f64).sin() + 0.3);
    &vector / vector.dot(&vector).sqrt()
}

#[test]
fn two_edits_in_memory_equal_hooks_and_the_checkpoint_that_holds_both() {
    for (name, placement) in
        DECODERS.into_iter().flat_map(|name| [(name, Placement::Resident), (name, Placement::Streamed)])
    {
        let (scratch, source) = (Scratch::new(name), with_options(name, LoadOptions::default().placement(placement)));
        let ([vocabulary, width], unit) = (source.head().dims(), unit(source.body().width()));
        let doubled = source.head().weight().rows(&[3]).unwrap();
        let change =
            LowRank::of_rows(&[3], Array2::ones((1, 1)), Array2::from_shape_vec((1, width), values(doubled)).unwrap());
        let edited = source.without_direction(unit.view()).unwrap().with_head_change(change);

        let unit = trimtab_core::host::tensor(
            unit.mapv(|value| value as f32).into_shape_with_order((1, width)).unwrap(),
            &source.body().device(),
        );
        let writes = [Site::Residual(0)]
            .into_iter()
            .chain((0..2).flat_map(|layer| [Site::AttentionOutput(layer), Site::MlpOutput(layer)]));
        let mut hooks = writes.fold(Hooks::new(), |hooks, site| {
            hooks.replace(site, |x, _| x.clone() - x.matmul(unit.clone().transpose()) * unit.clone())
        });
        let mut expected = logits(&source, Pass::new().hooks(&mut hooks));
        expected.chunks_mut(vocabulary).for_each(|row| row[3] *= 2.0);
        if source.body().has_post_norms() {
            expected = logits(&edited, Pass::new());
        }
        assert_close(logits(&edited, Pass::new()), expected.clone(), 1e-4);

        edited.patch().unwrap().write(scratch.path("out")).unwrap();
        assert_close(fingerprint(scratch.path("out").to_str().unwrap()), expected, 1e-4);
        assert_eq!(logits(&source, Pass::new()), fingerprint(&scratch.model()), "the source is as it was");
    }
}

#[test]
fn an_ablated_stream_holds_none_of_the_direction_behind_post_norms_and_across_experts() {
    for name in DECODERS {
        let (scratch, source) = (Scratch::new(name), decoder(name));
        let unit = unit(source.body().width());
        source.without_direction(unit.view()).unwrap().patch().unwrap().write(scratch.path("out")).unwrap();
        let written = CausalLm::load(scratch.path("out").to_str().unwrap(), LoadOptions::default()).unwrap();
        let [before, after] = [source, written].map(|model| {
            let stream = model.body().forward(&Batch::new(&[long()]).unwrap(), Pass::new().stop_at(Site::Residual(2)));
            let stream =
                Array2::from_shape_vec((long().len(), unit.len()), values(stream.unwrap())).unwrap().mapv(f64::from);
            (stream.dot(&unit).pow2().sum() / stream.pow2().sum()).sqrt()
        });
        assert!(before > 0.05 && after < 1e-6, "{name}: {before} and then {after}");
    }
}

#[test]
fn a_stream_patch_reaches_every_expert_and_refuses_post_norms() {
    for name in DECODERS {
        let (scratch, source) = (Scratch::new(name), decoder(name));
        let unit = unit(source.body().width());
        let row = unit.mapv(|value| value as f32);
        let patch = source.stream_patch(move |mut rows| {
            rows.rows_mut().into_iter().for_each(|mut x| {
                let along = x.dot(&row);
                x.scaled_add(-along, &row);
            })
        });
        if source.body().has_post_norms() {
            assert_mentions(&message(patch), &["norm after each branch"]);
            continue;
        }
        patch.unwrap().dtype(Dtype::F32).write(scratch.path("out")).unwrap();
        let expected = logits(&source.without_direction(unit.view()).unwrap(), Pass::new());
        assert_close(fingerprint(scratch.path("out").to_str().unwrap()), expected, 1e-4);
    }
}

#[test]
fn a_hook_on_an_expert_sees_its_own_tokens_and_changes_only_those() {
    let (model, batch) = (decoder("mixtral"), Batch::new(&[long()]).unwrap());
    let output = |hooks: &mut Hooks| {
        values(model.body().forward(&batch, Pass::new().hooks(hooks).stop_at(Site::MlpOutput(0))).unwrap())
    };
    let (plain, mut seen) = (output(&mut Hooks::new()), 0);
    for expert in 0..4 {
        let mut positions = Vec::new();
        let silenced = output(&mut Hooks::new().replace(Site::ExpertActivations(0, expert), |x, own| {
            positions = own.positions();
            x * 0.0
        }));
        let changed = (0..long().len()).filter(|token| plain[16 * token..][..16] != silenced[16 * token..][..16]);
        assert_eq!(changed.collect::<Vec<_>>(), positions);
        seen += positions.len();
    }
    assert_eq!(seen, 2 * long().len());
    for (site, cause) in [(Site::MlpProduct(0), "mixture"), (Site::ExpertActivations(0, 1), "within an expert")] {
        assert_mentions(&message(model.body().forward(&batch, Pass::new().stop_at(site))), &[cause]);
    }
}

#[test]
fn a_report_lists_the_edits_before_it_from_memory_and_from_the_disk_without_their_texts() {
    let scratch = Scratch::new("gpt2");
    let first = json!({ "format": "example.first/1", "strength": 2.0, "word": "secret" });
    decoder("gpt2").noting(first).patch().unwrap().write(scratch.path("once")).unwrap();
    let once = CausalLm::load(scratch.path("once").to_str().unwrap(), LoadOptions::default()).unwrap();
    once.noting(json!({ "format": "example.second/1" })).patch().unwrap().write(scratch.path("twice")).unwrap();
    let edits = read_json(scratch.path("twice/trimtab-report.json"))["provenance"]["earlier_edits"].clone();
    let formats: Vec<&Value> = edits.as_array().unwrap().iter().map(|edit| &edit["format"]).collect();
    assert_eq!(formats, ["example.first/1", "trimtab.patch/1", "example.second/1"]);
    assert_eq!(edits[0], json!({ "format": "example.first/1", "strength": 2.0, "word": "(private)" }));
}

#[test]
fn a_written_head_is_measured_on_the_sources_body_only_if_that_is_unchanged() {
    let (scratch, model) = (Scratch::new("llama"), decoder("llama"));
    let patch = || model.patch_with_head(|_, mut rows| rows *= 1.01).unwrap();
    for (out, dtype) in [("kept", Dtype::Keep), ("wide", Dtype::F32)] {
        patch().dtype(dtype).write(scratch.path(out)).unwrap();
        let out = scratch.path(out).display().to_string();
        let head = model.head_of(&open(&out, &mut Silent).unwrap(), &mut Silent).unwrap();
        assert_eq!(logits(&model.with_head(&head), Pass::new()), fingerprint(&out));
    }
    patch().map("model.norm.weight", |mut weight| weight *= 2.0).write(scratch.path("more")).unwrap();
    let written = open(scratch.path("more").to_str().unwrap(), &mut Silent).unwrap();
    assert_mentions(&message(model.head_of(&written, &mut Silent)), &["model.norm.weight", "only the head"]);
}
