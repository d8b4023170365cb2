//! Hub ids, against a mock. Each outcome is that of `huggingface_hub` 2.8.0, or a stricter one where that goes on in silence.

mod access;
mod mock;
mod transfers;

use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use trimtab_fixtures::{Scratch, expected, listing};

use crate::{assert_refused, finish, quiet_report, report, trimtab};
use mock::{Hub, Response, TOKEN, commit};

const REPOSITORY: &str = "home/hub/models--team--tiny";
const STORED_DIRECTION: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../trimtab-refusal/tests/stored/direction-1.safetensors");

/// A model, a hub that serves it, and an empty cache.
struct Setup {
    scratch: Scratch,
    hub: Hub,
}

impl Setup {
    fn new(scratch: Scratch) -> Self {
        Self { hub: Hub::start(&scratch), scratch }
    }

    /// `qwen3`, with a template file that wins over the one in its config.
    fn usual() -> Self {
        let scratch = Scratch::new("qwen3");
        scratch.write("model/chat_template.jinja", "Question: {{ messages[0].content }} Answer:");
        Self::new(scratch)
    }

    fn command(&self, args: &str) -> Command {
        let mut command = trimtab(&self.scratch, args);
        command.env_remove("HF_HUB_OFFLINE").env("HF_ENDPOINT", &self.hub.endpoint);
        command.env("HF_TOKEN", TOKEN).env("NO_PROXY", "127.0.0.1");
        command
    }

    fn chat(&self, model: &str) -> Command {
        self.command(&format!("generate --model {model} --chat --max-tokens 6 --prompt river"))
    }

    /// Asserts that a [`chat`](Self::chat) gives what the folder gives, and returns its commit.
    #[track_caller]
    fn assert_right(&self, command: &mut Command) -> Value {
        let printed = report(command);
        assert_eq!(printed["outputs"], report(&mut self.chat("model"))["outputs"]);
        printed["provenance"]["commit"].clone()
    }

    fn cached(&self, name: &str) -> PathBuf {
        self.scratch.path(&format!("{REPOSITORY}/snapshots/{}/{name}", commit(0)))
    }

    /// Whether a request since the last call fetched weights.
    fn fetched_weights(&self) -> bool {
        self.hub.take_requests().iter().any(|request| request.is("GET", ".safetensors"))
    }
}

fn without_listing(request: &mock::Request, response: &mut Response) {
    if request.path.starts_with("/api") {
        *response = Response::new(404, "");
    }
}

#[test]
fn a_sharded_model_is_downloaded_once_and_then_works_pinned_offline_and_with_the_hub_down() {
    for has_listing in [true, false] {
        let scratch = Scratch::new("llama");
        scratch.write("model/consolidated.safetensors", "a second copy, for another program");
        let setup = Setup::new(scratch);
        if !has_listing {
            setup.hub.fail(without_listing);
        }
        let check = |model: &str, offline: &str| {
            let mut command = setup.command(&format!("generate --model {model} --max-tokens 12 --prompt"));
            let printed = report(command.arg("the river").env("HF_HUB_OFFLINE", offline));
            assert_eq!(printed["outputs"][0]["token_ids"], expected("llama")["texts"][0]["greedy"]);
            assert_eq!(printed["provenance"]["model"], "team/tiny");
            assert_eq!(printed["provenance"]["commit"], commit(0));
            setup.hub.take_requests()
        };
        check("team/tiny", "0");
        assert!(setup.cached("chat_template.jinja").exists() && !setup.cached("consolidated.safetensors").exists());
        let again = check("team/tiny@refs/pr/12", "0");
        assert!(again.iter().all(|request| request.method == "HEAD" || request.path.starts_with("/api")));
        assert!(check("team/tiny@refs/pr/12", "1").is_empty());
        for status in [0, 503, 429] {
            setup.hub.fail(move |_, response| *response = Response::new(status, ""));
            assert_eq!([check(&format!("team/tiny@{}", commit(0)), "0").len(), check("team/tiny", "0").len()], [1, 1]);
        }
    }
}

#[test]
fn new_weights_under_the_same_config_are_fetched() {
    let mut setup = Setup::usual();
    setup.assert_right(&mut setup.chat("team/tiny"));
    setup.scratch = setup.scratch.values("lm_head.weight", <[f32]>::reverse);
    setup.hub.publish(&setup.scratch);
    assert_eq!(setup.assert_right(&mut setup.chat("team/tiny")), commit(1));
    assert_eq!(setup.assert_right(setup.chat("team/tiny").env("HF_HUB_OFFLINE", "1")), commit(1));
}

#[test]
fn a_new_commit_that_cannot_be_fetched_and_a_deleted_tag_are_errors_that_spoil_nothing() {
    let setup = Setup::usual();
    setup.assert_right(&mut setup.chat("team/tiny"));
    setup.assert_right(&mut setup.chat("team/tiny@v1"));
    setup.hub.publish(&Scratch::new("mistral"));
    setup.hub.fail(|request, response| {
        if request.path.ends_with(".safetensors") {
            *response = Response::new(403, "");
        } else if request.path.contains("/v1/") {
            *response = Response::new(404, "").with("X-Error-Code", "RevisionNotFound");
        }
    });
    assert_refused(
        &mut setup.command("generate --model team/tiny --prompt a"),
        &["model.safetensors", "denies access"],
    );
    assert_refused(&mut setup.chat("team/tiny@v1"), &["team/tiny@v1", "no such revision"]);
    assert_eq!(setup.assert_right(setup.chat("team/tiny").env("HF_HUB_OFFLINE", "1")), commit(0));
}

#[test]
fn a_proxys_404_is_not_remembered() {
    for has_listing in [true, false] {
        let setup = Setup::usual();
        setup.hub.fail(move |request, response| {
            if request.path.ends_with(".jinja") || !has_listing && request.path.starts_with("/api") {
                *response = Response::new(404, "Not Found");
            }
        });
        // Without a listing, nothing tells this from a model that has no such file.
        finish(&mut setup.chat("team/tiny"), if has_listing { 2 } else { 0 });
        assert!(!setup.scratch.path(REPOSITORY).join(".no_exist").exists());
        setup.hub.mend();
        setup.assert_right(&mut setup.chat("team/tiny"));
    }
}

#[test]
fn a_false_absence_in_the_cache_is_mended_and_a_wrong_file_is_named() {
    let setup = Setup::usual();
    let mark = setup.scratch.write(&format!("{REPOSITORY}/.no_exist/{}/chat_template.jinja", commit(0)), "");
    setup.assert_right(&mut setup.chat("team/tiny"));
    assert!(!mark.exists());
    std::fs::write(setup.cached("chat_template.jinja"), "Service Unavailable").unwrap();
    assert_refused(&mut setup.chat("team/tiny"), &["chat_template.jinja", "19 bytes", "delete it"]);
    std::fs::remove_file(setup.cached("chat_template.jinja")).unwrap();
    setup.assert_right(&mut setup.chat("team/tiny"));
}

#[test]
fn an_edit_by_id_carries_the_terms_and_every_template() {
    let scratch = Scratch::new("gpt2");
    let names = ["LICENSE-MODEL", "LICENCE", "Notice", "additional_chat_templates/tool_use.jinja"];
    for name in names {
        scratch.write(&format!("model/{name}"), name);
    }
    let setup = Setup::new(scratch);
    quiet_report(&mut setup.command("eigenshift edit --model team/tiny --out out"));
    for name in names {
        assert_eq!(std::fs::read_to_string(setup.scratch.path("out").join(name)).unwrap(), name);
    }
}

#[test]
fn a_listing_cannot_name_a_file_outside_the_snapshot() {
    let setup = Setup::usual();
    setup.hub.fail(|request, response| {
        if request.path.ends_with("cursor=2") {
            let mut entries: Vec<Value> = serde_json::from_slice(&response.body).unwrap();
            let paths = ["../../LICENSE", "additional_chat_templates/../../../a.jinja"];
            entries.extend(paths.map(|path| json!({ "type": "file", "path": path })));
            *response = Response::new(200, json!(entries).to_string());
        }
        response.headers.entry("ETag").and_modify(|etag| *etag = "../../outside".into());
    });
    setup.assert_right(&mut setup.chat("team/tiny"));
    assert!(setup.hub.take_requests().iter().all(|request| !request.path.contains("..")));
    assert_eq!(listing(setup.scratch.path("home/hub")), [".locks", "models--team--tiny"]);
}

#[test]
fn an_adapter_is_downloaded_alone_or_beside_its_base_and_then_works_offline() {
    let base = json!({ "base_model_name_or_path": trimtab_fixtures::folder("qwen3") });
    let beside = || Scratch::new("qwen3").with_case("adapter").json("adapter_config.json", base.clone());
    let without_weights = || beside().remove("model.safetensors");
    for has_listing in [true, false] {
        for setup in [beside(), without_weights(), without_weights().remove("config.json")].map(Setup::new) {
            if !has_listing {
                setup.hub.fail(without_listing);
            }
            assert_eq!(setup.assert_right(&mut setup.chat("team/tiny")), commit(0));
            assert!(setup.fetched_weights() && setup.cached("adapter_model.safetensors").exists());
            setup.assert_right(&mut setup.chat("team/tiny"));
            setup.assert_right(setup.chat("team/tiny").env("HF_HUB_OFFLINE", "1"));
            assert!(!setup.fetched_weights());
        }
    }
}

#[test]
fn an_adapter_exported_against_a_pinned_id_asks_for_that_revision() {
    let setup = Setup::new(Scratch::new("gpt2"));
    quiet_report(&mut setup.command("eigenshift edit --model model --out edited --samples 0"));
    quiet_report(&mut setup.command(&format!("export lora --model edited --base team/tiny@{} --out lora", commit(0))));
    let config = trimtab_fixtures::read_json(setup.scratch.path("lora/adapter_config.json"));
    assert_eq!(json!([config["base_model_name_or_path"], config["revision"]]), json!(["team/tiny", commit(0)]));
    setup.hub.publish(&Scratch::new("qwen3"));
    let generated = report(&mut setup.command("generate --model lora --prompt a --max-tokens 1"));
    assert_eq!(generated["provenance"]["base"], json!({ "model": "team/tiny", "commit": commit(0) }));
}

#[test]
fn what_the_config_and_the_sizes_rule_out_is_refused_before_the_weights_are_fetched() {
    let direction = format!("generate --prompt a --ablate --direction {STORED_DIRECTION}");
    let huge = || Scratch::new("gpt2").config(json!({ "n_embd": 24_000, "n_layer": 1000 }));
    let unlearning = format!("unlearn run --out out --forget {}", trimtab_fixtures::example("forget.txt"));
    for (scratch, args, cause) in [
        (Scratch::new("gpt2").config(json!({ "model_type": "t5" })), "generate --prompt a", "not supported"),
        (Scratch::new("qwen3").config(json!({ "is_causal": false })), "generate --prompt a", "`is_causal`"),
        (
            Scratch::new("qwen3").with_case("adapter").json("adapter_config.json", json!({ "use_dora": true })),
            "generate --prompt a",
            "`use_dora`",
        ),
        (Scratch::new("bert"), "eigenshift edit --out out", "is a classifier"),
        (Scratch::new("gpt2"), "generate --chat --prompt a", "no chat template"),
        (Scratch::new("qwen3"), &direction, "width"),
        (huge(), "generate --prompt a --max-memory 1GB", "even a block at a time"),
        (huge(), "eigenshift edit --out out --max-memory 1GB", "--max-memory is 1000 MB"),
        (huge(), &unlearning, "with all its weights in memory"),
        (
            Scratch::new("qwen3"),
            &direction.replace("generate --prompt a --ablate", "refusal ablate --out out"),
            "width",
        ),
    ] {
        let setup = Setup::new(scratch);
        assert_refused(&mut setup.command(&format!("{args} --model team/tiny")), &[cause]);
        assert!(!setup.fetched_weights());
    }
    let setup = Setup::new(Scratch::new("llama"));
    setup.hub.fail(|request, response| {
        if request.is("HEAD", "00002-of-00002.safetensors") {
            response.headers.insert("X-Linked-Size", (1_u64 << 60).to_string());
        }
    });
    assert_refused(&mut setup.chat("team/tiny"), &["not enough disk space", "HF_HUB_CACHE"]);
    assert!(!setup.fetched_weights());
}

#[test]
fn a_hundred_runs_share_one_cache_from_empty_and_from_full() {
    let setup = Setup::usual();
    let expected = report(&mut setup.chat("model"))["outputs"].clone();
    let four_at_once = || {
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| assert_eq!(report(&mut setup.chat("team/tiny"))["outputs"], expected));
            }
        });
        setup.hub.take_requests().iter().filter(|request| request.is("GET", ".safetensors")).count()
    };
    for _ in 0..25 {
        let _ = std::fs::remove_dir_all(setup.scratch.path("home"));
        assert_eq!(four_at_once(), 1);
    }
    for _ in 0..25 {
        assert_eq!(four_at_once(), 0);
    }
}
