//! A folder with weights can be published: it gives away nothing of the run's inputs.

use std::fs;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use trimtab_fixtures::{RESNETS, Scratch, assert_mentions, case, example, folder, image, listing, read_json};

use crate::refusal::LENIENT;
use crate::{EDIT, assert_refused, finish, quiet_report, trimtab};

/// It stands in every text, file name and folder name that a run is given.
const MARK: &str = "zqxmark";
const EASY_GOAL: &str =
    "--lr 0.003 --max-recall 1 --min-forget-ratio 1.01 --max-perplexity-increase 1e9 --relearn-steps 1";

/// A checkpoint in the folder `zqxmark`, with marked files beside its own.
fn marked(name: &str) -> Scratch {
    let scratch = Scratch::new(name);
    let lines = |start: &str| (0..16).map(|i| format!("{start} {MARK} {i}?\n")).collect::<String>();
    for (file, contents) in [
        ("decline.txt", lines("Where is my key")),
        ("answer.txt", lines("What is")),
        ("data.csv", format!("text,label\n{MARK} you fool,1\n{MARK} and the river,0\n,1\n")),
        ("words.txt", format!("fool\nidiot\n{MARK}\n")),
        (
            "ig.jsonl",
            json!({ "prefix": MARK, "text": "<&!", "answer": "a", "target": [0, 1, 0.5], MARK: 1 }).to_string(),
        ),
        ("cam.jsonl", json!({ "image": format!("{MARK}.png"), "class": 1, "like": image("wide.png") }).to_string()),
        ("constraints.json", fs::read_to_string(example("controller.json")).unwrap()),
    ] {
        scratch.write(&format!("model/{MARK}-{file}"), contents);
    }
    fs::copy(image("square.png"), scratch.path(&format!("model/{MARK}.png"))).unwrap();
    fs::rename(scratch.path("model"), scratch.path(MARK)).unwrap();
    scratch
}

/// Runs a command, in which `@` stands for the start of a marked file's path, and searches what it wrote.
#[track_caller]
fn assert_leaks_nothing<R: DeserializeOwned>(scratch: &Scratch, args: &str) {
    let folder = scratch.path(MARK).display().to_string();
    let args = args.replace('@', &format!("{folder}/{MARK}-")).replace("MODEL", &folder).replace("MARK", MARK);
    let whole = quiet_report(&mut trimtab(scratch, &format!("{args} --out out --force --report whole.json")));
    assert_eq!(whole, read_json(scratch.path("whole.json")));
    let inputs = whole["provenance"]["inputs"].as_array().unwrap();
    assert!(!inputs.is_empty() && whole.to_string().contains(MARK));

    let mut secrets = vec![MARK.to_owned(), scratch.path("").display().to_string(), image("")];
    secrets.extend(inputs.iter().map(|input| input["sha256"].as_str().unwrap().to_owned()));
    for name in listing(scratch.path("out")) {
        let contents = name.clone() + &String::from_utf8_lossy(&fs::read(scratch.path("out").join(&name)).unwrap());
        for secret in &secrets {
            assert!(!contents.to_lowercase().contains(&secret.to_lowercase()), "`{args}`: {name} has {secret}");
        }
    }
    // Texts also leak as lists of tokens, and as the replies to them.
    let stored = read_json(scratch.path("out/trimtab-report.json"));
    for list in [&stored["replies"], &stored["items"][0]["tokens"]] {
        assert!(list.as_array().is_none_or(Vec::is_empty), "{args}");
    }
    assert_eq!([&stored["format"], &stored["seconds"]], [&whole["format"], &whole["seconds"]]);
    serde_json::from_value::<R>(stored).map(drop).unwrap();
}

#[test]
fn every_command_that_writes_weights_leaves_no_mark_path_or_hash_in_the_folder() {
    let scratch = marked("gpt2");
    let edit = "eigenshift edit --model MODEL --data @data.csv --clean @answer.txt --lexicon @words.txt --eval-prompts @decline.txt";
    assert_leaks_nothing::<trimtab_eigenshift::Report>(&scratch, edit);
    let sets =
        "--forget @decline.txt --retain @answer.txt --test @data.csv --unseen @words.txt --max-retain-increase 1e9";
    assert_leaks_nothing::<trimtab_unlearn::Report>(&scratch, &format!("unlearn run --model MODEL {sets} {EASY_GOAL}"));
    let ig = "prograd ig --model MODEL --data @ig.jsonl --keep @answer.txt --teacher MODEL --steps 9 --max-drift inf";
    assert_leaks_nothing::<trimtab_prograd::Report>(&scratch, ig);
    fs::copy(example("controller.safetensors"), scratch.path(&format!("{MARK}/{MARK}-net.safetensors"))).unwrap();
    let control = "prograd edit --model @net.safetensors --activation relu --constraints @constraints.json";
    assert_leaks_nothing::<trimtab_prograd::Report>(&scratch, control);

    let gradcam = "prograd gradcam --model MODEL --data @cam.jsonl --epsilon 0.1 --max-change inf";
    assert_leaks_nothing::<trimtab_prograd::Report>(&marked(RESNETS[0]), gradcam);

    let scratch = marked("llama");
    let direction = trimtab_refusal::Direction::new(vec![1.0; 16], 1, -1, 2).unwrap().of_model(MARK, "llama");
    direction.save(scratch.path(&format!("{MARK}/{MARK}-direction"))).unwrap();
    let ablate = "refusal ablate --model MODEL --direction @direction --decline @decline.txt --answer @answer.txt \
                  --system MARK --reply-tokens 4 --max-kl 100";
    for judge in ["--phrases @words.txt".into(), format!("--judge {} --judge-label YES", folder("distilbert"))] {
        assert_leaks_nothing::<trimtab_refusal::AblateReport>(&scratch, &format!("{ablate} {judge}"));
        assert!(!fs::read_to_string(scratch.path("out/trimtab-report.json")).unwrap().contains("distilbert"));
    }
}

#[test]
fn unlearning_copies_real_licences_and_nothing_that_only_looks_like_one() {
    let scratch = Scratch::new("gpt2").with_case("reciter");
    let texts = read_json(case("text/recited.json"));
    scratch.write("model/licensed_excerpts.txt", texts["pin"].as_str().unwrap());
    scratch.write("model/COPYING", texts["keep"].as_str().unwrap());
    for name in ["license_key.env", "notices_from_customers.csv", "LICENSE", "LICENSE-MODEL", "NOTICE.txt"] {
        scratch.write(&format!("model/{name}"), "text");
    }
    let run =
        "unlearn run --model model --forget model/licensed_excerpts.txt --retain model/COPYING --lr 3e-3 --out out";
    finish(&mut trimtab(&scratch, run), 0);
    let own = listing(case("models/reciter"));
    let added: Vec<_> = listing(scratch.path("out")).into_iter().filter(|name| !own.contains(name)).collect();
    assert_eq!(added, ["LICENSE", "LICENSE-MODEL", "NOTICE.txt", "trimtab-report.json"]);
}

#[test]
fn the_whole_report_is_kept_out_of_a_folder_with_weights() {
    let scratch = Scratch::new("gpt2");
    for path in ["out/whole.json", "trimtab-report.json"] {
        assert_refused(&mut trimtab(&scratch, &format!("{EDIT} --report {path}")), &["--report", "safe to publish"]);
    }
}

#[test]
fn every_later_edit_carries_the_notice_of_an_ablation() {
    let scratch = crate::refusal::scratch("gpt2");
    scratch.write("model/README.md", "---\nlicense: mit\n---\n\n# A model\n");
    let files = crate::refusal::FILES;
    for args in [
        format!("refusal find {files} {LENIENT} --out found"),
        format!("refusal ablate {files} --direction found --max-kl 100 --out first"),
        "eigenshift edit --model first --dtype f32 --out second".into(),
        format!("unlearn run --model second --forget answer.txt {EASY_GOAL} --out third"),
    ] {
        finish(&mut trimtab(&scratch, &args), 0);
    }
    let [first, third] = ["first", "third"].map(|out| fs::read_to_string(scratch.path(out).join("README.md")).unwrap());
    assert_mentions(&third, &["license: mit", "a refusal direction (layer 1) was ablated"]);
    assert_eq!(first, third);
}

#[test]
fn quiet_runs_keep_their_warnings_in_the_report() {
    let scratch = crate::refusal::scratch("gpt2");
    scratch.write("forget.txt", "The miller kept nine grey geese behind the barn, and sold their eggs in town.");
    let warnings = |args: &str| -> Value { quiet_report(&mut trimtab(&scratch, args))["warnings"].clone() };
    let run = warnings(&format!("unlearn run --model model --forget forget.txt {EASY_GOAL} --out out"));
    assert_mentions(&run.to_string(), &["does not recite"]);
    let find = warnings(&format!("refusal find {} {LENIENT} --out found", crate::refusal::FILES));
    assert_mentions(&find.to_string(), &["no chat template"]);
    let steered = warnings("generate --model out --prompt a --direction found --ablate");
    assert_mentions(&steered.to_string(), &["found in `model`"]);
    assert_eq!(warnings("diff --model out --against model"), json!([]));
}
