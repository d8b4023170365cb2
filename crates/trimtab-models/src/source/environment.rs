//! The hub's environment variables, read as `huggingface_hub` reads them.

use std::path::PathBuf;

/// A variable that is set and not empty.
pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn is_true(value: &str) -> bool {
    ["1", "true", "yes", "on"].contains(&value.to_lowercase().as_str())
}

/// A path in a variable, with `~` and other variables expanded.
fn path(name: &str) -> Option<PathBuf> {
    let home = || std::env::home_dir()?.into_os_string().into_string().ok();
    let value = variable(name)?;
    Some(shellexpand::full_with_context_no_errors(&value, home, |name| std::env::var(name).ok()).as_ref().into())
}

fn home() -> PathBuf {
    let caches = || path("XDG_CACHE_HOME").unwrap_or_else(|| std::env::home_dir().unwrap_or_default().join(".cache"));
    path("HF_HOME").unwrap_or_else(|| caches().join("huggingface"))
}

pub(super) fn cache_folder() -> PathBuf {
    path("HF_HUB_CACHE").or_else(|| path("HUGGINGFACE_HUB_CACHE")).unwrap_or_else(|| home().join("hub"))
}

/// The name of the variable that forbids requests, if one does.
pub(super) fn offline() -> Option<&'static str> {
    let names = ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"];
    let (name, value) = names.into_iter().find_map(|name| Some((name, variable(name)?)))?;
    is_true(&value).then_some(name)
}

/// The token of the environment, or else of a stored login.
#[cfg(feature = "hub")]
pub(super) fn token() -> Option<String> {
    if variable("HF_HUB_DISABLE_IMPLICIT_TOKEN").is_some_and(|value| is_true(&value)) {
        return None;
    }
    let clean =
        |token: String| Some(token.replace(['\r', '\n'], "").trim().to_owned()).filter(|token| !token.is_empty());
    let stored = || std::fs::read_to_string(path("HF_TOKEN_PATH").unwrap_or_else(|| home().join("token"))).ok();
    let given = variable("HF_TOKEN").or_else(|| variable("HUGGING_FACE_HUB_TOKEN"));
    given.and_then(clean).or_else(|| stored().and_then(clean))
}
