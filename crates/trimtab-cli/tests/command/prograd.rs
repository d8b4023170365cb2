use std::fs;

use serde_json::{Value, json};
use trimtab_fixtures::{RESNETS, Scratch, assert_mentions, image, listing, read_json};

use crate::{assert_refused, finish, report, trimtab, with_controller};

const INPUTS: &str = "--activation relu --constraints controller.json --model";

#[test]
fn verify_fails_the_original_and_passes_what_edit_wrote() {
    let scratch = with_controller();
    let [summary, _] = finish(&mut trimtab(&scratch, &format!("prograd verify {INPUTS} controller.safetensors")), 1);
    assert_mentions(&summary, &["Violated: 12 unmet", "groups[0].constraints[1] at points[2]"]);

    let edited = report(&mut trimtab(
        &scratch,
        &format!("prograd edit {INPUTS} controller.safetensors --out out --objective linf --margin 1e-3 --seed 4"),
    ));
    let stored = read_json(scratch.path("out/trimtab-report.json"));
    assert!(["status", "objective", "change", "certificate", "seconds"].iter().all(|&key| stored[key] == edited[key]));
    assert_eq!(
        json!(["format", "status", "seed", "violations"].map(|key| &edited[key])),
        json!(["trimtab.prograd/1", "edited", 4, []])
    );
    assert!(
        edited["objective"] == edited["change"]["linf"]
            && (edited["certificate"]["min_slack"].as_f64().unwrap() - 1e-3).abs() < 1e-6
    );
    let verified = report(&mut trimtab(&scratch, &format!("prograd verify {INPUTS} out")));
    assert!(verified["status"] == "verified" && verified["certificate"] == edited["certificate"]);

    let [summary, _] = finish(
        &mut trimtab(&scratch, &format!("prograd edit {INPUTS} controller.safetensors --out out --force --layer 2")),
        0,
    );
    assert_mentions(&summary, &["exact arithmetic", "listed inputs only", "Wrote out", "f32"]);
}

#[test]
fn infeasible_constraints_are_exit_1_with_the_clash_and_nothing_is_written() {
    let (scratch, args) =
        (with_controller(), format!("prograd edit {INPUTS} controller.safetensors --out out --max-change 0.01"));
    let before = listing(scratch.path(""));
    assert_mentions(
        &finish(&mut trimtab(&scratch, &args), 1)[0],
        &["Infeasible", "groups[0]", "no proof", "Nothing was written"],
    );
    let printed: Value = serde_json::from_str(&finish(trimtab(&scratch, &args).arg("--json"), 1)[0]).unwrap();
    assert!(printed["status"] == "infeasible" && printed["violations"][0]["shortfall"].as_f64() > Some(0.0));
    assert_eq!(listing(scratch.path("")), before);
}

#[test]
fn gradcam_and_ig_report_and_plot_their_maps_and_tokens_stay_text() {
    let scratch = Scratch::new(RESNETS[0]);
    scratch.write("data/photo.png", fs::read(image("square.png")).unwrap());
    scratch
        .write("data/lines.jsonl", json!({ "image": "photo.png", "class": 1, "like": image("wide.png") }).to_string());
    let args = "prograd gradcam --model model --data data/lines.jsonl --out out --plot out/maps.svg --epsilon 0.1 --max-change inf";
    let [summary, stderr] = finish(&mut trimtab(&scratch, args), 0);
    assert_mentions(&(summary + &stderr), &["all 9 map positions", "logit before", "0.0990", "top class"]);
    assert_eq!(fs::read_to_string(scratch.path("out/maps.svg")).unwrap().matches("<rect").count(), 1 + 3 * 9);

    let scratch = Scratch::new("gpt2");
    scratch.write("lines.jsonl", json!({ "text": "<&\u{1}", "answer": "a", "target": [0, 1, 0.5] }).to_string());
    scratch.write("keep.txt", "The river rises.\n");
    let args =
        "prograd ig --model model --data lines.jsonl --out out --plot maps.svg --keep keep.txt --steps 9 --quiet";
    let printed = report(&mut trimtab(&scratch, args));
    assert_eq!(
        json!([printed["certificate"]["steps"], printed["provenance"]["inputs"][1]["name"]]),
        json!([9, "keep.txt"])
    );
    let svg = fs::read_to_string(scratch.path("maps.svg")).unwrap();
    assert!(
        svg.contains("\n&lt;\n") && svg.contains("\n&amp;\n") && svg.contains("\nafter\n") && !svg.contains('\u{1}')
    );
    let [stdout, _] = finish(&mut trimtab(&scratch, &format!("{args} --force --max-change 1e-6 --json")), 1);
    assert_mentions(&stdout, &["\"violations\":[{\"line\":1,"]);
    assert!(!fs::read_to_string(scratch.path("maps.svg")).unwrap().contains("\nafter\n"));
}

#[test]
fn bad_flags_are_exit_2() {
    let scratch = with_controller();
    scratch.write("net.pt", b"PK\x03\x04 a zip archive");
    let edit = |flags: &str| format!("edit {INPUTS} {flags}");
    for (args, parts) in [
        (edit("controller.safetensors --out out --layer 1"), &["--layer", "[0, 2, 4]"][..]),
        (edit("controller.safetensors --out out --margin -1e-5"), &["--margin"]),
        (edit("controller.safetensors --out out --max-change nan"), &["--max-change"]),
        (edit("controller.safetensors --out model"), &["already exists"]),
        (edit("controller.safetensors --out . --force"), &["never modified"]),
        (edit("absent --out out"), &["absent"]),
        (edit("net.pt --out out"), &["net.pt", "save_file"]),
        (edit("model --out out"), &["model", "no linear layer"]),
        ("verify --activation elu --constraints controller.json --model model".into(), &["--activation", "gelu"]),
        ("gradcam --model model --data controller.json --out out --epsilon 1".into(), &["--epsilon"]),
        ("gradcam --model model --data controller.json --out out".into(), &["controller.json:1", "image"]),
        ("ig --model model --data controller.json --out out --steps 0".into(), &["--steps"]),
        ("ig --model model --data controller.json --out out --max-drift -1".into(), &["--max-drift"]),
        ("ig --model model --data controller.json --out out --plot a.png".into(), &["--plot"]),
    ] {
        assert_refused(&mut trimtab(&scratch, &format!("prograd {args}")), parts);
    }
    assert!(!scratch.path("out").exists());
}

#[test]
fn a_table_gives_the_constraints_and_faults_in_it_are_named() {
    let scratch = with_controller();
    let points = read_json(scratch.path("controller.json"))["groups"][0]["points"].clone();
    let rows: Vec<Vec<f64>> = serde_json::from_value(points).unwrap();
    let cells = |row: &Vec<f64>| Vec::from_iter(row.iter().map(f64::to_string)).join(",");
    let names = &["speed", "distance", "grip", "load"][..rows[0].len()].join(",");
    let body: String = rows.iter().map(|row| format!("{},{}\n", row[0] - row[1], cells(row))).collect();
    scratch.write("rows.csv", format!("y,{names}\n{body}"));
    let rule = "--activation relu --increasing speed --decreasing distance";
    let verify = |model: &str| {
        trimtab(&scratch, &format!("prograd verify {rule} --data rows.csv --inputs {names} --model {model}"))
    };
    assert_mentions(&finish(&mut verify("controller.safetensors"), 1)[0], &["Violated", "line ", "the slope in input"]);

    let edit = |flags: &str| {
        trimtab(&scratch, &format!("prograd edit {rule} --model controller.safetensors --out out --force {flags}"))
    };
    let labelled = "--data rows.csv --label-column y";
    let edited = report(&mut edit(&format!("{labelled} --test rows.csv")));
    assert_eq!([&edited["test"]["outputs"], &edited["test"]["r2_after"]], [&edited["outputs"], &edited["r2_after"]]);
    assert!(
        edited["test"]["violations_before"]["count"].as_u64() > Some(0)
            && edited["test"]["violations_after"]["count"] == 0
    );
    finish(&mut verify("out"), 0);
    assert_mentions(
        &finish(&mut edit(&format!("{labelled} --max-output-change 0")), 1)[0],
        &["Guard", "R²", "Nothing was written"],
    );
    assert_mentions(&finish(&mut edit(&format!("{labelled} --time-limit 1e-9")), 1)[0], &["Timed out", "--layer"]);

    scratch.write("trailing.csv", format!("y,{names}\n{body}").replace('\n', ",\n"));
    assert_eq!(report(&mut edit("--data trailing.csv --label-column y"))["objective"], edited["objective"]);

    scratch.write("hole.csv", format!("y,{names}\n{body},{}\n", cells(&rows[0])));
    scratch.write("indexed.csv", format!(",{names}\n{body}"));
    for (flags, parts) in [
        ("--data rows.csv", &["rows.csv", "--label-column", "--inputs"][..]),
        ("--data rows.csv --label-column z", &["rows.csv:2", "`z`"]),
        ("--data hole.csv --label-column y", &[&format!("hole.csv:{}", rows.len() + 2), "`y` is empty"]),
        ("--data indexed.csv", &["no name", "--inputs"]),
        ("--data rows.csv --label-column y --increasing distance", &["--decreasing", "only once"]),
        ("--data rows.csv --label-column y --increasing pace", &["--increasing", "pace", "speed"]),
        ("--data rows.csv --label-column y --step 0", &["--step"]),
        ("--data rows.csv --label-column y --output 9", &["--output"]),
        ("--constraints controller.json", &["--increasing", "cannot be used"]),
    ] {
        assert_refused(&mut edit(flags), parts);
    }
}
