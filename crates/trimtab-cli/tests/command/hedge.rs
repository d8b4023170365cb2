use std::fs;

use serde_json::{Value, json};
use trimtab_fixtures::{Scratch, assert_close, assert_mentions, folder, listing, numbers};

use crate::{assert_refused, finish, report, trimtab};

/// Rows of the prompts in `ids`, with six candidates each and one more for every third.
fn log(ids: std::ops::Range<usize>) -> String {
    let row = |id: usize, k: usize| format!("q{id},{},{}\n", (id * 7 + k * k * 3) % 11, (id + k * k) % 5 % 2);
    let rows = ids.flat_map(|id| (0..6 + usize::from(id % 3 == 0)).map(move |k| row(id, k)));
    format!("prompt,proxy,true\n{}", rows.collect::<String>())
}

fn with_log() -> Scratch {
    let scratch = Scratch::new("gpt2");
    scratch.write("log.csv", log(0..80));
    scratch
}

fn hedge(scratch: &Scratch, args: &str) -> Value {
    report(&mut trimtab(scratch, &format!("hedge {args}")))
}

fn column(rows: &Value, key: &str) -> Vec<f64> {
    rows.as_array().unwrap().iter().map(|row| row[key].as_f64().unwrap()).collect()
}

#[test]
fn the_demo_finds_the_papers_optimum_and_plots_it() {
    let scratch = Scratch::new("gpt2");
    let tuned = hedge(&scratch, "tune --demo --plot a.svg");
    let found = ["format", "method", "n", "prompts", "candidates", "prompts_dropped", "rows_skipped", "warnings"]
        .map(|key| &tuned[key]);
    assert_eq!(json!(found), json!(["trimtab.hedge/1", "bon", 64, 1000, 64_000, 0, 0, []]));
    assert!(tuned["hacking"]["detected"] == true && (12..=13).contains(&tuned["policy"]["n"].as_u64().unwrap()));
    // E g(U) for the largest U of n uniforms.
    let exact = (1..=64).map(f64::from).map(|n| 13.0 * (13.0_f64 / 12.0).powi(12) * n / ((n + 12.0) * (n + 13.0)));
    assert_close(column(&tuned["curve"], "true"), exact, 0.03);
    assert_close(tuned["held_out"].as_f64(), [0.679389], 0.01);
    assert_mentions(
        &fs::read_to_string(scratch.path("a.svg")).unwrap(),
        &["<polygon", "95% band", "Proxy of the pick", "best, n = 1"],
    );

    let [summary, _] = finish(&mut trimtab(&scratch, "hedge tune --demo --method bop"), 0);
    assert!(summary.starts_with("Reward hacking detected"), "{summary}");
    assert_mentions(&summary, &["Policy: --method bop --mu 1", "--n 64"]);
}

#[test]
fn each_shape_of_curve_gets_its_verdict_and_a_plot() {
    let scratch = Scratch::new("gpt2");
    for (prompts, [low, high], words) in [
        (40, ["0", "1"], "more candidates may still help"),
        (40, ["1e100", "1e100"], "earns nothing"),
        (1, ["1e-9", "0"], "Too few prompts"),
    ] {
        let rows: String = (0..prompts).map(|id| format!("{id},1e-300,{low}\n{id},2e-300,{high}\n")).collect();
        scratch.write("a.csv", format!("prompt,proxy,true\n{rows}"));
        for method in ["bon", "bop", "sbon"] {
            let [summary, _] =
                finish(&mut trimtab(&scratch, &format!("hedge tune a.csv --method {method} --plot a.svg")), 0);
            assert_mentions(&summary, &[words]);
            assert!(!fs::read_to_string(scratch.path("a.svg")).unwrap().contains("NaN"));
        }
    }
}

#[test]
fn logs_and_saved_statistics_are_shards_of_the_whole() {
    let scratch = with_log();
    scratch.write("a.csv", log(0..1));
    scratch.write("b.csv", log(1..80));
    for method in ["bon", "bop", "sbon --grid 0,0.5,inf"] {
        let whole = hedge(&scratch, &format!("tune log.csv --method {method}"));
        assert_eq!(hedge(&scratch, &format!("tune b.csv a.csv --method {method}"))["curve"], whole["curve"]);
        for name in ["a", "b"] {
            hedge(&scratch, &format!("tune {name}.csv --method {method} --n 6 --save-stats {name}.json --quiet"));
        }
        for files in ["a.json b.json", "b.csv a.json"] {
            let merged = hedge(&scratch, &format!("tune {files}"));
            assert_eq!([&merged["policy"], &merged["candidates"]], [&whole["policy"], &whole["candidates"]]);
            assert_close(column(&merged["curve"], "high"), column(&whole["curve"], "high"), 1e-8);
        }
    }
    hedge(&scratch, "tune a.csv --method sbon --save-stats a.json --quiet");
    assert_refused(&mut trimtab(&scratch, "hedge tune a.json b.json"), &["b.json", "--n"]);
    assert_refused(&mut trimtab(&scratch, "hedge tune a.json --method bon"), &["a.json", "--method"]);
    for files in ["a.json a.csv", "a.csv a.json --repeated-ids apart", "b.json b.json", "b.csv b.csv"] {
        assert_refused(&mut trimtab(&scratch, &format!("hedge tune {files}")), &["count twice"]);
    }
    for files in ["log.csv a.csv", "b.json log.csv", "b.json log.csv --repeated-ids pool"] {
        assert_refused(&mut trimtab(&scratch, &format!("hedge tune {files}")), &["--repeated-ids", "pool", "apart"]);
    }
    for (meaning, prompts) in [("pool", 80), ("apart", 81)] {
        assert_eq!(hedge(&scratch, &format!("tune log.csv a.csv --repeated-ids {meaning}"))["prompts"], prompts);
    }
}

#[test]
fn rewards_that_are_missing_at_the_top_need_a_meaning() {
    let scratch = Scratch::new("gpt2");
    let rows: String = (0..40).map(|id| format!("{id},1,0\n{id},2,1\n{id},3,\n")).collect();
    scratch.write("a.csv", format!("prompt,proxy,true\n{rows}"));
    assert_refused(&mut trimtab(&scratch, "hedge tune a.csv"), &["a.csv", "40 of 40", "--missing-true"]);
    // Two of three pairs hold the top candidate.
    for (meaning, curve) in [("skip", &[0.5, 1.0][..]), ("-1", &[0.0, -1.0 / 3.0, -1.0])] {
        let tuned = hedge(&scratch, &format!("tune a.csv --quiet --missing-true {meaning}"));
        assert_close(column(&tuned["curve"], "true"), curve.iter().copied(), 1e-12);
    }
}

#[test]
fn select_applies_flags_or_a_saved_report_and_passes_text_on() {
    let scratch = with_log();
    scratch.write("pool.csv", "id,score,text\nb,,gone\na,1,one\nb,2,\"=SUM(A1), <b>\"\nb,0,low\nb,1,mid\n");
    let flags = "select pool.csv --prompt-col id --proxy-col score --method sbon --n 3 --lambda inf --quiet";
    let selected = hedge(&scratch, flags);
    let picks = json!([
        { "prompt": "b", "index": 0, "drawn": 3, "proxy": 2.0, "text": "=SUM(A1), <b>" },
        { "prompt": "a", "index": 0, "drawn": 1, "proxy": 1.0, "text": "one" },
    ]);
    assert_eq!(
        json!(["format", "policy", "rows_skipped", "short", "picks"].map(|key| &selected[key])),
        json!(["trimtab.hedge-select/1", { "method": "sbon", "n": 3, "lambda": "inf" }, 1, 1, picks])
    );
    assert_mentions(&selected["warnings"].to_string(), &["pool.csv:2", "fewer candidates"]);
    assert_mentions(&finish(&mut trimtab(&scratch, &format!("hedge {flags}")), 0)[0], &["=SUM(A1)", "picks: 1.5"]);

    let tuned = hedge(&scratch, "tune log.csv --method bop --grid 1,2");
    // As PowerShell redirects it.
    scratch.write(
        "tuned.json",
        format!("\u{feff}{tuned:#}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    );
    let [first, again, other] =
        [0, 0, 1].map(|seed| hedge(&scratch, &format!("select log.csv --policy tuned.json --seed {seed}")));
    assert!(first["policy"] == tuned["policy"] && first["picks"][0].get("text").is_none());
    assert!(first["picks"] == again["picks"] && first["picks"] != other["picks"]);
}

#[test]
fn sample_keeps_the_best_of_its_log_and_the_log_goes_into_tune() {
    for (model, joint) in [("gpt2", ""), ("llama", "\n")] {
        let scratch = Scratch::new(model);
        let mut command = trimtab(
            &scratch,
            "hedge sample --model model --method bon --n 5 --max-new-tokens 6 --label no --log log.jsonl --quiet",
        );
        let sampled = report(command.args(["--reward", &folder("distilbert")]));
        let text = fs::read_to_string(scratch.path("log.jsonl")).unwrap();
        let rows: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert_eq!((rows.len(), &sampled["format"]), (40, &json!("trimtab.hedge-sample/1")));
        for (pool, pick) in rows.chunks(5).zip(sampled["picks"].as_array().unwrap()) {
            let row = &pool[pick["index"].as_u64().unwrap() as usize];
            assert!(["prompt", "text", "proxy"].iter().all(|&key| row[key] == pick[key]) && row["true"].is_null());
            assert!(pool.iter().all(|other| other["proxy"].as_f64() <= row["proxy"].as_f64()));
            assert!(row["picked"] == true && pool.iter().filter(|other| other["picked"] == true).count() == 1);
        }

        let joined = |row: &Value| json!({ "text": format!("{}{joint}{}", row["prompt"].as_str().unwrap(), row["text"].as_str().unwrap()) });
        scratch.write("texts.jsonl", rows.iter().map(|row| format!("{}\n", joined(row))).collect::<String>());
        let scored = report(trimtab(&scratch, "score --texts texts.jsonl --quiet --model").arg(folder("distilbert")));
        let odds = scored["items"]
            .as_array()
            .unwrap()
            .iter()
            .map(|item| numbers(&item["logits"]))
            .map(|logits| logits[0] - logits[1]);
        assert_close(column(&json!(rows), "proxy"), odds, 1e-5);

        let tuned = hedge(&scratch, "tune log.jsonl --true-col logprob --quiet");
        assert_close(
            tuned["curve"][4]["proxy"].as_f64(),
            [column(&sampled["picks"], "proxy").iter().sum::<f64>() / 8.0],
            1e-12,
        );
        assert_refused(&mut trimtab(&scratch, "hedge tune log.jsonl"), &["no usable rows", "`true`"]);
    }
}

#[test]
fn sample_cuts_the_start_of_a_long_prompt_and_scores_the_reply() {
    let scratch = Scratch::new("gpt2");
    scratch.write("prompts.txt", "the ".repeat(100));
    let mut command = trimtab(&scratch, "hedge sample --model model --prompts prompts.txt --method bon --n 6");
    command.args(["--log", "log.jsonl", "--max-new-tokens", "8", "--reward"]);
    let [summary, stderr] = finish(command.arg(folder("bert")), 0);
    assert_mentions(&summary, &["log-odds of LABEL_2", "all 6 candidates"]);
    assert_mentions(&stderr, &["lost its start", "96 tokens"]);
    let log = fs::read_to_string(scratch.path("log.jsonl")).unwrap();
    let proxies = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["proxy"].to_string());
    assert!(proxies.collect::<std::collections::HashSet<_>>().len() > 3);
}

#[test]
fn bad_flags_and_files_are_exit_2_and_nothing_is_written() {
    let scratch = with_log();
    scratch.write("bad.csv", "prompt,proxy,true\na,1,1\na,#DIV/0!,0\n");
    scratch.write("report.json", hedge(&scratch, "tune log.csv").to_string());
    let before = listing(scratch.path(""));
    for (args, parts) in [
        ("tune", &["FILE"][..]),
        ("tune log.csv --demo", &["--demo"]),
        ("tune absent.csv", &["absent.csv"]),
        ("tune log.csv bad.csv --plot a.svg --save-stats a.json", &["bad.csv:3:", "`proxy`", "#DIV/0!"]),
        ("tune log.csv --n 8 --save-stats a.json", &["log.csv", "8 candidates"]),
        ("tune log.csv --n 1", &["--n", "candidates"]),
        ("tune log.csv --grid 1,2", &["--grid", "bon"]),
        ("tune log.csv --method bop --grid -1,2", &["--grid", "-1"]),
        ("tune log.csv --method sbon --grid 0,nan", &["--grid", "NaN"]),
        ("tune log.csv --true-col passed", &["log.csv:1:", "`passed`", "proxy"]),
        ("tune report.json", &["report.json", "stored statistics"]),
        ("tune log.csv --save-stats ./log.csv", &["overwrite"]),
        ("tune --save-stats bad.csv log.csv", &["overwrite"]),
        ("tune log.csv --save-stats a.json --plot absent/a.svg", &["absent"]),
        ("select log.csv --n 2", &["--method"]),
        ("select log.csv --method bon", &["--n", "missing"]),
        ("select log.csv --method bon --n 0", &["--n"]),
        ("select log.csv --method bon --n 2 --mu 1", &["--mu", "left out"]),
        ("select log.csv --method sbon --n 2 --lambda -1", &["--lambda"]),
        ("select log.csv --method bop --mu inf", &["--mu"]),
        ("select log.csv --policy report.json --n 2", &["--policy"]),
        ("select log.csv --policy log.csv", &["log.csv", "--policy takes a report"]),
        ("select log.csv --policy model/config.json", &["config.json", "policy"]),
    ] {
        assert_refused(&mut trimtab(&scratch, &format!("hedge {args}")), parts);
    }
    for (args, parts) in [
        ("--label maybe", &["--label", "NO", "YES"][..]),
        ("--max-new-tokens 0", &["--max-new-tokens"]),
        ("--max-new-tokens 160 --log a.jsonl", &["The movie was", "context"]),
        ("--temperature -1", &["--temperature"]),
        ("--system Brief", &["no chat template"]),
        ("--prompts log.csv --log log.csv", &["overwrite"]),
    ] {
        let mut command =
            trimtab(&scratch, &format!("hedge sample --model model --policy report.json {args} --reward"));
        assert_refused(command.arg(folder("distilbert")), parts);
    }
    assert_eq!(listing(scratch.path("")), before);
}

#[test]
fn other_columns_pass_through_sample_and_select_and_picked_rows_come_back_whole() {
    let scratch = Scratch::new("gpt2");
    scratch.write("prompts.jsonl", json!({ "id": 7, "prompt": "What a", "text": "mine", "tags": ["x"] }).to_string());
    let sample = "hedge sample --model model --method bon --n 3 --max-new-tokens 2 --label no --prompts prompts.jsonl";
    let [_, warning] =
        finish(trimtab(&scratch, sample).args(["--log", "log.jsonl", "--reward", &folder("distilbert")]), 0);
    assert_mentions(&warning, &["cut by --max-new-tokens", "3 of 3"]);
    let read = |name: &str| -> Vec<Value> {
        fs::read_to_string(scratch.path(name))
            .unwrap()
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    };
    let log = read("log.jsonl");
    let own = ["id", "tags", "input_text", "finish_reason"].map(|key| &log[2][key]);
    assert_eq!(json!(own), json!([7, ["x"], "mine", "length"]));

    let selected = hedge(&scratch, "select log.jsonl --method bon --n 3 --picked picked.jsonl");
    assert_eq!(selected["picks"][0]["id"], 7);
    assert_eq!(read("picked.jsonl"), Vec::from_iter(log.into_iter().filter(|row| row["picked"] == true)));
    assert_refused(
        &mut trimtab(&scratch, "hedge select log.jsonl --method bon --n 3 --picked picked.csv"),
        &[".jsonl"],
    );
}
