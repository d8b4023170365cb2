//! The names of the files in a checkpoint's folder.

use crate::output::TEMPLATES_FOLDER;

/// The model's configuration.
pub const CONFIG: &str = "config.json";
/// The weights of a checkpoint in one file.
pub const WEIGHTS: &str = "model.safetensors";
/// The list of a sharded checkpoint's files.
pub const INDEX: &str = "model.safetensors.index.json";
/// The configuration of a PEFT adapter.
pub const ADAPTER_CONFIG: &str = "adapter_config.json";
/// Its weights.
pub const ADAPTER_WEIGHTS: &str = "adapter_model.safetensors";
/// The model card. It describes the source, so a written checkpoint has one only to carry a
/// [notice](super::Patch::notice).
pub const CARD: &str = "README.md";
/// The files of the tokenizer, the chat template, generation and image processing, which a written checkpoint needs to run.
pub const SIDE_FILES: &[&str] = &[
    "tokenizer.json",
    "tokenizer_config.json",
    "tokenizer.model",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "vocab.txt",
    "merges.txt",
    "chat_template.jinja",
    "chat_template.json",
    "sentencepiece.bpe.model",
    "generation_config.json",
    "preprocessor_config.json",
    "processor_config.json",
];
/// A folder with any of these has a tokenizer.
pub(super) const VOCABULARIES: [&str; 3] = ["tokenizer.json", "vocab.txt", "vocab.json"];
/// The usual names of a model's terms. These are the ones to ask for where a hub does not list its files.
pub const LICENCES: &[&str] = &["LICENSE", "LICENSE.md", "LICENSE.txt", "NOTICE", "USE_POLICY.md"];

/// Whether a path within a checkpoint is one of [`SIDE_FILES`] or a further chat template.
pub fn is_side_file(path: &str) -> bool {
    match path.split_once('/') {
        Some((folder, name)) => {
            folder == TEMPLATES_FOLDER && name.ends_with(".jinja") && !name.contains(['/', '\\', ':'])
        }
        None => SIDE_FILES.contains(&path),
    }
}

/// Whether a side file belongs to the tokenizer or its chat template.
pub(super) fn is_tokenizer_file(name: &str) -> bool {
    name != "generation_config.json" && !name.ends_with("processor_config.json")
}

/// Whether a file is a licence or a notice by its whole name, such as `LICENSE-MODEL`, `NOTICE.txt` or
/// `COPYING.LESSER`. A name that only starts like one, such as `license_key.txt`, may be anything.
pub fn is_licence(name: &str) -> bool {
    const KINDS: [&str; 7] = ["license", "licence", "licenses", "notice", "notices", "copying", "copyright"];
    const QUALIFIERS: [&str; 24] = [
        "model",
        "weights",
        "code",
        "data",
        "agreement",
        "third",
        "party",
        "lesser",
        "lib",
        "mit",
        "apache",
        "bsd",
        "gpl",
        "lgpl",
        "cc",
        "by",
        "nc",
        "sa",
        "openrail",
        "llama",
        "qwen",
        "gemma",
        "deepseek",
        "community",
    ];
    let name = name.to_lowercase();
    let stem = [".txt", ".md", ".rst"].iter().find_map(|end| name.strip_suffix(end)).unwrap_or(&name);
    let words = || stem.split(['-', '_', '.', ' ']);
    let is_qualifier = |word: &str| {
        // A version may follow a name, as in `llama3`, or stand alone, as in `Apache-2.0`.
        let name = word.trim_end_matches(|c: char| c.is_ascii_digit());
        word.len() - name.len() <= 1 && (name.is_empty() || QUALIFIERS.contains(&name))
    };
    stem == "use_policy"
        || (words().any(|word| KINDS.contains(&word))
            && words().all(|word| KINDS.contains(&word) || is_qualifier(word)))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_licence_is_known_by_its_whole_name() {
        let licences = "LICENSE LICENCE.md LICENSE-MODEL NOTICE.txt COPYING COPYING.LESSER LICENSE-APACHE-2.0.txt \
                        MODEL_LICENSE THIRD_PARTY_NOTICES.md LICENSE.llama3 USE_POLICY.md";
        let others = "licensed_excerpts.txt license_key.env license_key.txt notices_from_customers.csv LICENSE.env \
                      notice-2024.txt license.json licenses.csv copying_log.txt model.txt data.txt";
        for name in licences.split_whitespace().chain(super::LICENCES.iter().copied()) {
            assert!(super::is_licence(name), "{name}");
        }
        for name in others.split_whitespace() {
            assert!(!super::is_licence(name), "{name}");
        }
    }
}
