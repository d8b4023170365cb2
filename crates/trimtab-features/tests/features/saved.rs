//! Autoencoders as `sae-lens` saved them, with what it computes from them.

use ndarray::Array2;
use serde_json::{Value, json};
use trimtab_features::Sae;
use trimtab_fixtures::{Scratch, Stored, assert_close, assert_mentions, message, numbers, read_json};

fn folder(name: &str) -> String {
    format!("{}/tests/data/{name}", env!("CARGO_MANIFEST_DIR"))
}

fn assert_codes(sae: &Sae, name: &str) {
    let expected = read_json(folder("expected.json"));
    let output = Array2::from_shape_vec((5, 24), numbers(&expected["output"])).unwrap().mapv(|value| value as f32);
    let coded = sae.apply(output.view());
    let features = (0..5 * 40).map(|place| coded.codes.get(place / 40, place % 40));
    assert_close(features, numbers(&expected[name]["features"]), 1e-4);
    assert_close(coded.rebuilt, numbers(&expected[name]["rebuilt"]), 1e-4);
}

fn copy(name: &str, changes: Value) -> Scratch {
    let scratch = Scratch::new("gpt2");
    for file in ["cfg.json", "sae_weights.safetensors"] {
        scratch.write(&format!("model/{file}"), std::fs::read(folder(&format!("{name}/{file}"))).unwrap());
    }
    scratch.json("cfg.json", changes)
}

#[test]
fn each_kind_gives_the_features_and_the_output_of_sae_lens() {
    for name in ["standard", "jumprelu", "topk", "rescaled"] {
        assert_codes(&Sae::load(folder(name)).unwrap(), name);
    }
}

#[test]
fn an_old_config_has_its_keys_at_the_top() {
    let old = json!({ "metadata": null, "architecture": null, "k": null, "hook_point": "blocks.1.hook_mlp_out",
                      "activation_fn_str": "topk", "activation_fn_kwargs": { "k": 6 } });
    let ones = |tensors: &mut std::collections::BTreeMap<_, _>| {
        _ = tensors.insert("scaling_factor".into(), Stored::new(&[40], &[1.0; 40]))
    };
    let sae = Sae::load(copy("topk", old).tensors_of("model/sae_weights.safetensors", ones).model()).unwrap();
    assert_eq!(sae.layer(), Some(1));
    assert_codes(&sae, "topk");
}

#[test]
fn an_autoencoder_of_centred_outputs_passes_their_mean_by() {
    let metadata = json!({ "hook_name": "blocks.1.hook_mlp_out", "model_from_pretrained_kwargs": { "center_writing_weights": true } });
    let centring = Sae::load(copy("topk", json!({ "metadata": metadata })).model()).unwrap();
    let mut output = crate::random(1, 24, 0);
    output -= output.sum() / 24.0;
    let plain = Sae::load(folder("topk")).unwrap().apply(output.view()).rebuilt;
    assert_close(centring.apply((output + 3.0).view()).rebuilt, plain + 3.0, 1e-5);
}

#[test]
fn what_is_not_supported_is_refused_by_name() {
    for (changes, parts) in [
        (json!({ "metadata": { "hook_name": "blocks.1.hook_resid_post" } }), ["hook_resid_post", "hook_mlp_out"]),
        (json!({ "architecture": "gated" }), ["gated", "jumprelu"]),
        (json!({ "normalize_activations": "expected_average_only_in" }), ["expected_average_only_in", "layer_norm"]),
        (json!({ "k": 41 }), ["`k`", "from 1 to 40"]),
        (json!({ "d_sae": 41 }), ["W_enc", "shape"]),
        (json!({ "architecture": "jumprelu" }), ["threshold", "missing"]),
    ] {
        assert_mentions(&message(Sae::load(copy("topk", changes).model())), &parts);
    }
    for (name, value, part) in
        [("b_mag", 0.0, "b_mag"), ("scaling_factor", 2.0, "all ones"), ("b_enc", f32::NAN, "non-finite")]
    {
        let scratch = copy("topk", json!({})).tensors_of("model/sae_weights.safetensors", |tensors| {
            tensors.insert(name.into(), Stored::new(&[40], &[value; 40]));
        });
        assert_mentions(&message(Sae::load(scratch.model())), &[part]);
    }
}
