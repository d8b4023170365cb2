//! Tokens, variables, and the messages for a model that cannot be had.

use trimtab_fixtures::Scratch;

use super::mock::{Response, TOKEN};
use super::{Setup, without_listing};
use crate::assert_refused;

#[test]
fn the_token_is_found_wherever_python_finds_it() {
    let cases: [&[(&str, &str)]; 6] = [
        &[("HF_TOKEN", "secret\r\n")],
        &[("HF_TOKEN", " secret")],
        &[("HUGGING_FACE_HUB_TOKEN", TOKEN)],
        &[("HF_HOME", "~/x")],
        &[("HF_TOKEN_PATH", "$HOME/x/token")],
        &[("HF_TOKEN", TOKEN), ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "0")],
    ];
    for variables in cases {
        let setup = Setup::usual();
        setup.scratch.write("user/x/token", "secret\n");
        let mut command = setup.chat("team/tiny");
        setup.assert_right(
            command.env_remove("HF_TOKEN").env("HOME", setup.scratch.path("user")).envs(variables.iter().copied()),
        );
    }
    let setup = Setup::usual();
    assert_refused(setup.chat("team/tiny").env("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1"), &["gated", "HF_TOKEN"]);
}

#[test]
fn either_offline_variable_stops_all_requests_and_the_cache_path_is_expanded() {
    let setup = Setup::usual();
    for name in ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"] {
        assert_refused(setup.chat("team/tiny").env(name, "true"), &["not in the cache", name]);
    }
    assert!(setup.hub.take_requests().is_empty());
    setup.assert_right(setup.chat("team/tiny").env("HOME", setup.scratch.path("user")).env("HF_HUB_CACHE", "$HOME/c"));
    assert!(setup.scratch.path("user/c/models--team--tiny/refs/main").exists());
}

#[test]
fn each_reason_for_not_getting_a_model_has_its_own_message() {
    let setup = Setup::usual();
    assert_refused(&mut setup.chat("team/other"), &["team/other", "no such model"]);
    assert_refused(&mut setup.chat("team/tiny@v2"), &["team/tiny@v2", "no such revision"]);
    assert_refused(setup.chat("team/tiny").env_remove("HF_TOKEN"), &["team/tiny", "set HF_TOKEN"]);
    setup.hub.fail(|_, response| *response = Response::new(403, "").with("X-Error-Code", "GatedRepo"));
    assert_refused(&mut setup.chat("team/tiny"), &["has no access", "request access"]);
    setup.hub.fail(|_, response| *response = Response::new(200, "<html>"));
    assert_refused(&mut setup.chat("team/tiny"), &["not a hub's", "HF_ENDPOINT"]);
    setup.hub.fail(|_, response| response.status = 0);
    assert_refused(&mut setup.chat("team/tiny"), &["team/tiny", "cannot be reached"]);

    let no_config = || Scratch::new("qwen3").remove("config.json");
    assert_refused(&mut Setup::new(no_config()).chat("team/tiny"), &["on the hub has no config.json"]);
    assert_refused(&mut Setup::new(no_config().with_case("adapter")).chat("team/tiny"), &["base_model_name_or_path"]);

    let pickled = Scratch::new("qwen3").remove("model.safetensors");
    pickled.write("model/pytorch_model.bin", "PK");
    let setup = Setup::new(pickled);
    assert_refused(&mut setup.chat("team/tiny"), &["convert pytorch_model.bin to safetensors"]);
    setup.hub.fail(without_listing);
    assert_refused(&mut setup.chat("team/tiny"), &["convert pytorch_model.bin to safetensors"]);
}
