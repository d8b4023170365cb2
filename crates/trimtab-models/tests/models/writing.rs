use burn::module::{Module, ModuleMapper, Param};
use burn::tensor::Tensor;
use trimtab_core::progress::Silent;
use trimtab_fixtures::{Scratch, assert_close, read_json, read_tensors};
use trimtab_models::{CausalLm, diff, open};

use crate::decoder;

#[test]
fn editing_a_tied_head_unties_it_and_leaves_the_embeddings() {
    let (scratch, model) = (Scratch::new("gpt2"), decoder("gpt2"));
    CausalLm::head_patch(model.checkpoint(), |mut head| head.row_mut(3).fill(0.0))
        .unwrap()
        .write(scratch.path("out"))
        .unwrap();
    assert_eq!(read_json(scratch.path("out/config.json"))["tie_word_embeddings"], false);
    let (old, mut new) =
        (read_tensors(scratch.path("model/model.safetensors")), read_tensors(scratch.path("out/model.safetensors")));
    let (head, mut expected) = (new.remove("lm_head.weight").unwrap().values(), old["transformer.wte.weight"].values());
    assert_eq!(new, old);
    let size = |values: &[f32]| values.iter().map(|value| value * value).sum::<f32>().sqrt();
    let change = size(&expected[72..96]) / size(&expected);
    expected[72..96].fill(0.0);
    assert_eq!(head, expected);

    let edited = CausalLm::load(scratch.path("out").to_str().unwrap(), &trimtab_core::device::cpu()).unwrap();
    assert_eq!(crate::values(edited.head().weight().tensor().unwrap()), expected);
    let diff = diff(edited.checkpoint(), model.checkpoint(), &mut Silent).unwrap();
    assert_eq!((diff.changed[0].name.as_str(), diff.changed.len(), diff.added.len()), ("lm_head.weight", 1, 0));
    assert_close([diff.changed[0].relative_change], [change], 1e-6);
}

/// Adds 1 to the weight from input 1 to output 0 of one matrix.
struct Nudge(CausalLm, &'static str);

impl ModuleMapper for Nudge {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        if self.0.tensor_name(param.id) != Some(self.1) {
            return param;
        }
        param.map(|weight| {
            let mut data = weight.to_data();
            data.as_mut_slice::<f32>().unwrap()[1] += 1.0;
            Tensor::from_data(data, &weight.device())
        })
    }
}

#[test]
fn a_square_matrix_is_written_back_in_the_sources_layout() {
    for (name, tensor, index) in
        [("gpt2", "transformer.h.0.attn.c_proj.weight", 24), ("qwen2", "model.layers.0.self_attn.o_proj.weight", 1)]
    {
        let (scratch, model) = (Scratch::new(name), decoder(name));
        model.clone().map(&mut Nudge(model, tensor)).patch().unwrap().write(scratch.path("out")).unwrap();
        let scratch = scratch.values(tensor, |values| values[index] += 1.0);
        assert_eq!(
            read_tensors(scratch.path("out/model.safetensors")),
            read_tensors(scratch.path("model/model.safetensors"))
        );
    }
}

#[test]
fn diff_matches_names_across_prefixes_and_lists_the_rest() {
    let scratch = Scratch::new("gpt2").tensors(|all| {
        *all = all.iter().map(|(name, tensor)| (name.replace("transformer.", ""), tensor.clone())).collect();
        all.insert("extra".into(), all["ln_f.bias"].clone());
    });
    let diff = diff(decoder("gpt2").checkpoint(), &open(&scratch.model(), &mut Silent).unwrap(), &mut Silent).unwrap();
    assert_eq!((diff.changed.len(), diff.added.len(), diff.unchanged, diff.removed), (0, 0, 28, vec!["extra".into()]));
}
