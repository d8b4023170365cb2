use ndarray::s;
use serde_json::json;
use trimtab_core::host::{self, Matrix};
use trimtab_core::output::Destination;
use trimtab_features::{
    Config, FitConfig, Reading, Sae, ShowConfig, Silent, TrainConfig, TrainStatus, compare, show, train,
};
use trimtab_fixtures::{DECODERS, Scratch, assert_close, assert_mentions, folder, listing, message, read_json};
use trimtab_models::{Batch, CausalLm, Hooks, LoadOptions, Pass, Placement, Site, Transformer};

const TEXTS: [&str; 3] = ["The river rises in the hills and runs down to the sea.", "The river is wide.", "Hi you"];

fn load(name: &str) -> CausalLm {
    CausalLm::load(&folder(name), LoadOptions::default()).unwrap()
}

fn at(body: &Transformer, ids: &[u32], site: Site) -> Matrix {
    Matrix::new(&body.forward(&Batch::new(&[ids]).unwrap(), Pass::new().stop_at(site)).unwrap())
}

/// The loss of one text, with the last block's output zeroed after its first token.
fn zeroed_loss(model: &CausalLm, ids: &[u32]) -> f64 {
    let mut hooks = Hooks::new().replace(Site::MlpOutput(1), |output, _| {
        let mut values = Matrix::new(&output).view().to_owned();
        values.slice_mut(s![1.., ..]).fill(0.0);
        host::tensor(values, &output.device())
    });
    let hidden = model.body().forward(&Batch::new(&[ids]).unwrap(), Pass::new().hooks(&mut hooks)).unwrap();
    let predictions = model.head().predict(&hidden, &Vec::from_iter(0..ids.len() - 1), &ids[1..]).unwrap();
    -predictions.iter().map(|one| one.log_probability).sum::<f64>() / predictions.len() as f64
}

#[test]
fn in_every_family_all_the_neurons_rebuild_the_output_and_the_losses_are_the_models() {
    for name in DECODERS {
        let model = load(name);
        let ids = model.tokenizer().encode(TEXTS[0]).unwrap();
        let config = Config::default()
            .reading(Reading::default().layer(1))
            .top_neurons(model.outline().neurons)
            .normalize(true)
            .loss_tokens(1);
        let report = compare(model.clone(), &TEXTS, &[], &config, &mut Silent).unwrap();
        let clean = -model.score(&TEXTS[..1], &mut Silent).unwrap()[0].log_likelihood / (ids.len() - 1) as f64;
        let [neurons, all, control] = &report.coders[..] else { panic!("{name}") };
        println!("{name}");
        assert_close(
            [report.loss_clean, all.loss, report.loss_zero].map(Option::unwrap),
            [clean, clean, zeroed_loss(&model, &ids)],
            1e-5,
        );
        assert_close([all.measured.explained_variance], [1.0], 1e-6);
        assert!(
            control.measured.variance != neurons.measured.variance
                && (control.width, control.loss) == (neurons.width, None)
        );
    }
}

#[test]
fn a_streamed_model_gives_the_same_scorecard_and_windows_run_alone() {
    let config = Config::default().reading(Reading::default().layer(0).window(4));
    let streamed = CausalLm::load(&folder("gpt2"), LoadOptions::default().placement(Placement::Streamed)).unwrap();
    let model = load("gpt2");
    let report = compare(model.clone(), &[TEXTS[0], "T"], &[], &config, &mut Silent).unwrap();
    assert_eq!(compare(streamed, &[TEXTS[0], "T"], &[], &config, &mut Silent).unwrap().coders, report.coders);
    let windows: Vec<_> = model
        .tokenizer()
        .encode(TEXTS[0])
        .unwrap()
        .chunks(4)
        .map(|ids| at(model.body(), ids, Site::MlpOutput(0)))
        .collect();
    let counted: Vec<_> = windows.iter().map(|window| window.view().slice_move(s![1.., ..])).collect();
    let outputs = ndarray::concatenate(ndarray::Axis(0), &counted).unwrap();
    assert_eq!((report.tokens, report.skipped), (outputs.nrows(), 1));
    assert_close([report.coders[0].measured.variance], [outputs.var_axis(ndarray::Axis(0), 0.0).sum()], 1e-5);
}

#[test]
fn an_untrained_model_has_small_normal_weights_and_plain_norms() {
    for name in ["gpt2", "gemma2"] {
        let untrained =
            |seed| Transformer::untrained(load(name).checkpoint(), 1, seed, LoadOptions::default()).unwrap();
        let readout = untrained(0).mlp_readout(0).unwrap();
        assert_close([readout.rows().unwrap().std(0.0)], [0.02], 0.1);
        assert!(
            readout.bias().unwrap().iter().all(|&bias| bias == 0.0)
                && readout.gain().unwrap().iter().all(|&gain| gain == 1.0)
        );
        assert_ne!(readout.rows().unwrap(), untrained(1).mlp_readout(0).unwrap().rows().unwrap());
    }
}

#[test]
fn contexts_are_each_texts_peak_and_effects_follow_the_final_norm() {
    let model = load("gpt2");
    let config = ShowConfig::default().reading(Reading::default().layer(1)).feature(&Vec::from_iter(0..96)).top(2);
    let features = show(&model, &TEXTS, None, &config, &mut Silent).unwrap().features;
    let feature = features.iter().max_by(|a, b| a.density.total_cmp(&b.density)).unwrap();
    let peak = |(item, text): (usize, &&str)| {
        let neurons = at(model.body(), &model.tokenizer().encode(text).unwrap(), Site::MlpActivations(1));
        let values = neurons.view().column(feature.feature).to_vec();
        values
            .into_iter()
            .enumerate()
            .skip(1)
            .max_by(|a, b| a.1.total_cmp(&b.1))
            .map(|(position, value)| (item, position, value))
    };
    let mut peaks: Vec<_> = TEXTS.iter().enumerate().flat_map(peak).filter(|peak| peak.2 > 0.0).collect();
    peaks.sort_by(|a, b| b.2.total_cmp(&a.2));
    assert_eq!(
        feature.contexts.iter().map(|one| (one.item, one.position, one.activation)).collect::<Vec<_>>(),
        peaks[..2]
    );
    for context in &feature.contexts {
        let shown = format!("{}{}{}", context.before, context.token, context.after);
        assert!(
            TEXTS[context.item].contains(&shown)
                && shown == context.shades.iter().map(|shade| shade.text.as_str()).collect::<String>()
        );
    }

    let tensor = |name: &str| model.checkpoint().values(&format!("transformer.{name}.weight")).unwrap();
    let row: ndarray::Array1<f32> = tensor("h.1.mlp.c_proj").slice(s![feature.feature, ..]).to_owned();
    let read: ndarray::Array1<f32> = (&row - row.mean().unwrap()) * tensor("ln_f").slice(s![..]);
    let mut logits = tensor("wte").into_dimensionality::<ndarray::Ix2>().unwrap().dot(&read).to_vec();
    logits.sort_by(f32::total_cmp);
    assert_close(
        [feature.suppresses[0].weight, feature.promotes[0].weight],
        [logits[0], logits[logits.len() - 1]],
        1e-5,
    );
}

#[test]
fn a_trained_autoencoder_is_written_only_if_it_meets_its_goal_and_names_no_path() {
    let (scratch, model) = (Scratch::new("gpt2"), load("llama"));
    let texts: Vec<_> = (0..30).map(|number| format!("{} {number}", TEXTS[number % 3])).collect();
    let config = TrainConfig::default().fit(FitConfig::default().k(8).steps(200).batch(32));
    let write = |config: &TrainConfig| {
        train(&model, &texts[..], config, &mut Silent).unwrap().write(&Destination::new(scratch.path("sae"))).unwrap()
    };
    assert_eq!(write(&config.clone().min_explained(1.0)).status, TrainStatus::BelowGoal);
    assert!(!scratch.path("sae").exists());
    let report = write(&config);
    assert_eq!(listing(scratch.path("sae")), ["cfg.json", "sae_weights.safetensors", "trimtab-report.json"]);
    assert_eq!(read_json(scratch.path("sae/cfg.json"))["metadata"]["model_name"], json!(null));

    let saes = [Sae::load(scratch.path("sae")).unwrap()];
    let card =
        compare(model.clone(), &[&texts[9], &texts[19], &texts[29]], &saes, &Config::default(), &mut Silent).unwrap();
    assert_eq!((card.layer, card.tokens), (report.layer, report.held_out_tokens));
    assert_close([card.coders[2].measured.explained_variance], report.explained_variance, 1e-5);
    assert_mentions(&message(train(&model, &texts[..9], &config, &mut Silent)), &["needs 10 windows"]);
    let elsewhere = Config::default().reading(Reading::default().layer(0));
    assert_mentions(&message(elsewhere.check(model.outline(), &saes)), &["of layer 1, but the run's is 0"]);
}
