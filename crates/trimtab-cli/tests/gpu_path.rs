//! The path that a GPU takes, rehearsed on the CPU: its results, and how often it waits. The rehearsal holds for a whole
//! process, so these tests are a program of their own, and take turns.
#![allow(clippy::unwrap_used)]

#[path = "command/alike.rs"]
mod alike;

use std::sync::{Mutex, MutexGuard, PoisonError};

use serde_json::{Value, json};
use trimtab_core::checkpoint::{Checkpoint, Dtype};
use trimtab_core::data::{Column, TextFile};
use trimtab_core::device::{self, rehearsal};
use trimtab_core::host::downloads;
use trimtab_core::output::Destination;
use trimtab_core::progress::Silent;
use trimtab_core::{Float, report::Report};
use trimtab_eigenshift::{Calibration, Config, Lexicon, Rule};
use trimtab_fixtures::{DECODERS, Scratch, Stored, assert_close, expected};
use trimtab_models::{CausalLm, GenerateConfig, Hooks, LoadOptions, Placement, Precision, TextModel};
use trimtab_prograd::{MapConfig, Sentences};
use trimtab_refusal::{AblateConfig, Direction, Prompts};
use trimtab_unlearn::{TextConfig, Texts};

use alike::{assert_alike, untied_rows};

/// Less than a fixture's embeddings, or the logits of a text.
const SMALL_BUFFER: u64 = 24_000;
const LARGE_BUFFER: u64 = 1 << 30;
const TEXTS: [&str; 3] = ["The river rises in the hills and runs down to the sea.", "The river is wide.", "Hi you"];

fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn exact() -> LoadOptions {
    LoadOptions::default().precision(Precision::F32)
}

fn load(scratch: &Scratch) -> CausalLm {
    CausalLm::load(&scratch.model(), exact()).unwrap()
}

fn open(scratch: &Scratch) -> (Checkpoint, Destination) {
    (trimtab_models::open(&scratch.model(), &mut Silent).unwrap(), Destination::new(scratch.path("out")).force(true))
}

/// A report without what names its files.
fn figures(report: impl Report) -> Value {
    let mut figures = json!(report);
    figures["provenance"] = Value::Null;
    figures
}

fn score(scratch: &Scratch) -> Value {
    json!(load(scratch).score(&TEXTS, &mut Silent).unwrap())
}

fn generate(scratch: &Scratch) -> Value {
    let (model, greedy) = (load(scratch), GenerateConfig::default().max_tokens(5));
    let configs = [greedy.clone(), greedy.clone().temperature(1.0), greedy.temperature(0.7).top_p(0.8)];
    json!(configs.map(|config| model.generate(&TEXTS, &config, &mut Hooks::new(), &mut Silent).unwrap()))
}

fn any_direction(model: &CausalLm) -> Direction {
    let vector: Vec<_> = (0..model.body().width()).map(|place| (place as f32).cos()).collect();
    Direction::new(vector, 1, -1, model.body().layers()).unwrap()
}

fn drift(scratch: &Scratch) -> Value {
    let model = load(scratch);
    json!(model.kl(&any_direction(&model).apply_to(&model).unwrap(), &TEXTS, &mut Silent).unwrap())
}

fn edit_with(scratch: &Scratch, config: Config) -> Value {
    let ((source, out), mut data) = (open(scratch), Calibration::embedded());
    // Only in the trained fixture do the usual words have anything in common.
    if source.config()["model_type"] != "gpt2" {
        let lexicon = Lexicon::new(["fool", "nincompoop"]);
        data = Calibration::new(lexicon, ["What a", "Shut up, you"], TEXTS).prompts(["You are a"]);
    }
    // Among thousands of sampled tokens, rounding might change one.
    let config = config.dtype(Dtype::F32).samples(0);
    figures(trimtab_eigenshift::edit(&source, exact(), &data, &config, &out, &mut Silent).unwrap())
}

fn whole_word(scratch: &Scratch) -> Value {
    edit_with(scratch, Config::default())
}

fn paper(scratch: &Scratch) -> Value {
    edit_with(scratch, Config::default().rule(Rule::Paper))
}

fn experts(scratch: &Scratch) -> Value {
    let data = TextFile::read(&scratch.write("rows.jsonl", untied_rows()), Column::Text).unwrap();
    figures(trimtab_eigenshift::experts(&TextModel::Causal(load(scratch)), &data, &mut Silent).unwrap())
}

fn prompts() -> Prompts {
    let side = |start: &str| (0..16).map(|number| format!("{start} {number}?")).collect::<Vec<_>>();
    Prompts::new(side("Where is my key"), side("What is")).unwrap()
}

fn find(scratch: &Scratch) -> Value {
    let lenient = trimtab_refusal::Config::default().max_depth(1.0).max_kl(100.0).min_induce(-100.0).keep_all(true);
    let config = lenient.reply_tokens(4).audit_tokens(4).controls(1).exhaustive(true);
    figures(trimtab_refusal::find(&load(scratch), &prompts(), &config, &mut Silent).unwrap().report)
}

fn ablate(scratch: &Scratch) -> Value {
    let ((source, out), direction) = (open(scratch), any_direction(&load(scratch)));
    let config = AblateConfig::default().reply_tokens(4).max_kl(100.0).dtype(Dtype::F32);
    figures(trimtab_refusal::ablate(&source, exact(), &direction, &prompts(), &config, &out, &mut Silent).unwrap())
}

fn unlearn(scratch: &Scratch) -> Value {
    let texts = Texts::new([expected("unlearn")["gpt2"]["forget"][1].as_str().unwrap()]).unwrap();
    let config = json!({ "steps": 2, "max_recall": 1.0, "min_forget_ratio": 1e9, "max_perplexity_increase": 1e9 });
    let config: TextConfig = serde_json::from_value(config).unwrap();
    let fitted = trimtab_unlearn::fit(&load(scratch), &texts, &config, &mut Silent).unwrap();
    json!([json!(fitted.history), json!(fitted.model.score(&TEXTS, &mut Silent).unwrap())])
}

fn attribute(scratch: &Scratch) -> Value {
    let model = load(scratch);
    // A map of two tokens is met exactly, which leaves only rounding to compare.
    let tokens = |text: &str| model.tokenizer().encode_bare(text).unwrap().len();
    let text = ["<&!", "a!b"].into_iter().find(|text| tokens(text) > 2).unwrap();
    let target: Vec<_> = [0.0, 1.0, 0.5].into_iter().cycle().take(tokens(text)).collect();
    let line = json!({ "text": text, "answer": "a", "target": target });
    let data = Sentences::read(scratch.write("lines.jsonl", line.to_string())).unwrap();
    let config = MapConfig::default().steps(9).max_drift(1e9);
    figures(trimtab_prograd::fit_ig(&model, &data, &config, &mut Silent).unwrap().report)
}

fn scorecard(scratch: &Scratch) -> Value {
    let mut card =
        figures(trimtab_features::compare(load(scratch), &TEXTS, &[], &Default::default(), &mut Silent).unwrap());
    // Whether a saturated neuron is exactly 0 is a matter of rounding.
    card["coders"][0]["l0"].take();
    card
}

fn values(scratch: &Scratch) -> Value {
    let [offers, validation] = [&TEXTS[..], &TEXTS[..2]].map(trimtab_pricing::Texts::new);
    figures(trimtab_pricing::value(&load(scratch), &offers, &validation, &Default::default(), &mut Silent).unwrap())
}

type Job = (&'static str, fn(&Scratch) -> Value);

const SCORE: Job = ("score", score);
const GENERATE: Job = ("generate", generate);
const DRIFT: Job = ("drift", drift);
const EDITS: [Job; 6] = [
    ("whole word", whole_word),
    ("paper", paper),
    ("experts", experts),
    ("find", find),
    ("ablate", ablate),
    ("unlearn", unlearn),
];

#[test]
fn results_are_the_cpus_with_matrices_and_batches_split_to_fit_a_buffer() {
    let _turn = turn();
    let alike = |scratch: &Scratch, (name, job): Job| {
        let name = &format!("{name} of {}", open(scratch).0.config()["model_type"]);
        assert_alike(name, &rehearsal::run(SMALL_BUFFER, || job(scratch)), &job(scratch), 2e-3);
    };
    for name in DECODERS {
        let scratch = Scratch::new(name).json("generation_config.json", json!({ "suppress_tokens": [5, 300, 301] }));
        [SCORE, GENERATE, DRIFT, ("features", scorecard), ("pricing", values)]
            .into_iter()
            .for_each(|job| alike(&scratch, job));
    }
    // Some neurons of the GPT-2 fixture are all but 0 on every text, so that rounding ranks them.
    EDITS.into_iter().for_each(|job| alike(&Scratch::new(if job.0 == "experts" { "llama" } else { "gpt2" }), job));
    for name in ["gemma2", "granitemoe", "qwen2_moe"] {
        EDITS.into_iter().filter(|job| job.0 != "experts").for_each(|job| alike(&Scratch::new(name), job));
    }
    for name in ["gpt2", "llama", "gpt_neox", "gemma3_text"] {
        alike(&Scratch::new(name), ("attribute", attribute));
    }
}

/// The waits, and the values that are read.
fn cost(scratch: &Scratch, job: impl FnOnce(&Scratch) -> Value) -> [u64; 2] {
    let before = downloads();
    rehearsal::run(LARGE_BUFFER, || job(scratch));
    [downloads().waits - before.waits, downloads().values - before.values]
}

/// The GPT-2 fixture with more tokens and blocks. With no end token, every reply takes as many steps.
fn grown(vocabulary: usize, layers: usize) -> Scratch {
    let sizes = json!({ "vocab_size": vocabulary, "n_layer": layers, "eos_token_id": null });
    Scratch::new("gpt2").config(sizes).remove("generation_config.json").tensors(|tensors| {
        let mut values = tensors["transformer.wte.weight"].values();
        values.resize(vocabulary * 24, 0.0);
        tensors.insert("transformer.wte.weight".into(), Stored::new(&[vocabulary, 24], &values));
        for (name, tensor) in tensors.clone() {
            let Some(part) = name.strip_prefix("transformer.h.1.") else { continue };
            tensors.extend((2..layers).map(|layer| (format!("transformer.h.{layer}.{part}"), tensor.clone())));
        }
    })
}

#[test]
fn downloads_do_not_grow_with_the_vocabulary_or_the_layers() {
    let _turn = turn();
    let [usual, wide, deep] = [grown(512, 2), grown(5000, 2), grown(512, 6)];
    for (name, job) in [SCORE, GENERATE, DRIFT].into_iter().chain(EDITS) {
        let [usual, wide, deep] = [&usual, &wide, &deep].map(|scratch| cost(scratch, job));
        assert!(usual[0] > 0 && wide[0] <= usual[0] && deep[0] <= usual[0], "{name}: {usual:?}, {wide:?}, {deep:?}");
        if ["score", "generate", "experts", "find", "unlearn"].contains(&name) {
            assert!(wide[1] < usual[1] + (5000 - 512), "{name} reads a row of logits: {usual:?}, {wide:?}");
        }
    }
}

#[test]
fn downloads_do_not_grow_with_the_strengths_tried() {
    let (_turn, scratch) = (turn(), grown(512, 2));
    // The words' strength falls by a tenth until it fits, so from the second that takes some sixty more tries.
    let [few, many] = [20.0, 10_000.0]
        .map(|start| cost(&scratch, |scratch| edit_with(scratch, Config::default().word_strength(start))));
    assert_eq!(many[0], few[0]);

    let sweep = |count: u32| {
        let head = load(&scratch).head();
        let hidden = head.weight().rows(&[1, 2, 3]).unwrap();
        head.sweep(&hidden, (&head, &hidden), &Vec::from_iter((0..count).map(f64::from))).unwrap();
        Value::Null
    };
    assert_eq!([1, 50].map(|count| cost(&scratch, |_| sweep(count))[0]), [1, 1]);
}

#[test]
fn auto_takes_the_stored_type_and_a_streamed_model_gives_the_resident_results() {
    let _turn = turn();
    for (name, float, tolerance) in
        [("llama", Float::Bf16, 2e-2), ("mistral", Float::F16, 2e-3), ("gpt2", Float::F32, 1e-5)]
    {
        let scratch = Scratch::new(name);
        let run = |options: LoadOptions| {
            let model = CausalLm::load(&scratch.model(), options).unwrap();
            let scores = model.score(&TEXTS, &mut Silent).unwrap().into_iter().map(|score| score.log_likelihood);
            (model.checkpoint().precision().unwrap_or(Float::F32), scores.collect::<Vec<_>>())
        };
        let ((on_cpu, exact), auto) = (run(LoadOptions::from(&device::cpu())), LoadOptions::default);
        let [resident, streamed] = [auto(), auto().placement(Placement::Streamed)]
            .map(|options| rehearsal::run(SMALL_BUFFER, || run(options)));
        assert_eq!((on_cpu, resident.0, &resident), (Float::F32, float, &streamed), "{name}");
        assert_close(resident.1, exact, tolerance);
    }
}
