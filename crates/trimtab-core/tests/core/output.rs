//! What may be replaced, and what a folder gives away.

use std::fs;
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use serde::{Deserialize, Serialize};
use serde_json::json;
use trimtab_core::Error;
use trimtab_core::checkpoint::{Checkpoint, Patch, Staged};
use trimtab_core::output::Destination;
use trimtab_core::progress::Silent;
use trimtab_core::report::{Header, InputFile, Provenance};
use trimtab_fixtures::{Scratch, assert_opens_whole, listing, read_json};

/// An outsider's report, of a format that trimtab has never heard of.
#[derive(Serialize, Deserialize)]
pub struct Report {
    #[serde(flatten)]
    header: Header,
}

trimtab_core::impl_report!(Report);

pub fn report(inputs: &[InputFile]) -> Report {
    Report { header: Header::new("outsider.test/1", 0, Instant::now(), Provenance::new(inputs, &())) }
}

fn stage(scratch: &Scratch, patch: impl FnOnce(Patch) -> Patch, force: bool) -> Staged {
    let patch = patch(Patch::new(&Checkpoint::open(scratch.model()).unwrap()));
    patch.stage(&Destination::new(scratch.path("out")).force(force), &mut Silent).unwrap()
}

#[test]
fn a_stored_patch_report_opens_whole() {
    assert_opens_whole::<Header>(include_str!("../stored/patch-1.json"));
}

#[test]
fn of_two_writers_at_once_one_is_refused_unless_both_are_forced() {
    for force in [false, true].repeat(20) {
        let scratch = Scratch::new("gpt2");
        let barrier = Barrier::new(2);
        let write = |run: usize| {
            let staged = stage(&scratch, |patch| patch.config("run", run), force);
            barrier.wait();
            staged.commit(&report(&[]))
        };
        let results = std::thread::scope(|scope| {
            [0, 1].map(|run| scope.spawn(move || write(run))).map(|run| run.join().unwrap())
        });
        let winner = read_json(scratch.path("out/config.json"))["run"].as_u64().unwrap() as usize;
        assert!(results[winner].is_ok());
        assert!(if force {
            results[1 - winner].is_ok()
        } else {
            matches!(results[1 - winner], Err(Error::OutputExists { .. }))
        });
        assert_eq!(listing(scratch.path("")), ["model", "out"]);
    }
}

/// Whatever a reader can see at some moment is what a kill at that moment would leave.
#[cfg(target_os = "linux")]
#[test]
fn a_folder_that_is_being_replaced_is_never_absent() {
    let scratch = Scratch::new("gpt2");
    let replace = || stage(&scratch, |patch| patch, true).commit(&report(&[]));
    replace().unwrap();
    let (out, done) = (scratch.path("out"), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let watcher = scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                assert!(out.exists());
            }
        });
        let replaced = (0..60).try_for_each(|_| replace());
        done.store(true, Ordering::Relaxed);
        watcher.join().unwrap();
        replaced.unwrap();
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_mount_point_is_refused_before_the_work() {
    let checked = Destination::new("/proc").force(true).check("absent".as_ref(), &[]);
    assert!(matches!(checked, Err(Error::OutputIsMountPoint { .. })), "{checked:?}");
}

#[test]
fn the_inputs_that_a_report_lists_are_neither_replaced_nor_copied() {
    let scratch = Scratch::new("gpt2");
    let input = |name| InputFile::new(&scratch.write(name, "private"), b"private");
    let inputs = [input("model/NOTICE.txt"), input("model/README.md")];
    stage(&scratch, |patch| patch.notice("Edited."), false).commit(&report(&inputs)).unwrap();
    assert!(!scratch.path("out/NOTICE.txt").exists());
    assert!(!fs::read_to_string(scratch.path("out/README.md")).unwrap().contains("private"));

    let inputs = [input("out/forget.txt")];
    let result = stage(&scratch, |patch| patch, true).commit(&report(&inputs));
    assert!(matches!(result, Err(Error::OutputIsInput { .. })) && inputs[0].path().exists());
}

#[test]
fn paths_that_transformers_left_in_a_local_source_are_not_passed_on() {
    let scratch = Scratch::new("gpt2").config(json!({ "_name_or_path": "/home/a/run" }));
    let scratch =
        scratch.json("tokenizer_config.json", json!({ "name_or_path": "/home/a/run", "model_max_length": 7 }));
    stage(&scratch, |patch| patch, false).commit(&report(&[])).unwrap();
    let [config, tokenizer] =
        ["config", "tokenizer_config"].map(|name| read_json(scratch.path(&format!("out/{name}.json"))));
    assert!(!format!("{config}{tokenizer}").contains("/home/a") && tokenizer["model_max_length"] == 7);
}
