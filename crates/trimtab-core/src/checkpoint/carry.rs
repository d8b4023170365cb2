//! The files besides the weights that go from a source into a written checkpoint.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde_json::{Map, Value};

use super::card;
use super::files::{CARD, SIDE_FILES, is_licence, is_side_file};
use super::json::{json_text, read_json};
use super::open::Checkpoint;
use crate::Error;
use crate::output::{Draft, TEMPLATES_FOLDER};

/// The keys under which `transformers` has stored paths of the machine that saved a model. No loader needs them.
const PATH_KEYS: [&str; 6] =
    ["_name_or_path", "name_or_path", "tokenizer_file", "special_tokens_map_file", "vocab_file", "merges_file"];

/// Removes those paths from a config, and says whether it had any.
pub(super) fn remove_paths(config: &mut Map<String, Value>) -> bool {
    let before = config.len();
    config.retain(|key, value| !(PATH_KEYS.contains(&key.as_str()) && value.is_string()));
    config.len() < before
}

fn plain_files(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().filter(|entry| entry.path().is_file());
    entries.flat_map(|entry| entry.file_name().into_string()).collect()
}

/// The names of the files in `folder` that the model needs to run.
pub(super) fn side_files(folder: &Path) -> Vec<String> {
    let present = SIDE_FILES.iter().filter(|name| folder.join(name).is_file()).map(|&name| name.into());
    let templates = plain_files(&folder.join(TEMPLATES_FOLDER)).into_iter();
    let templates = templates.map(|name| format!("{TEMPLATES_FOLDER}/{name}")).filter(|path| is_side_file(path));
    present.chain(templates).collect()
}

pub(super) fn licences(folder: &Path) -> Vec<String> {
    plain_files(folder).into_iter().filter(|name| is_licence(name)).collect()
}

fn read(path: &Path) -> Result<Vec<u8>, Error> {
    fs::read(path).map_err(Error::read(path))
}

/// Copies the side files. What came from the hub is public already; local files lose their paths.
pub(super) fn copy_side_files(source: &Checkpoint, draft: &mut Draft) -> Result<(), Error> {
    for (name, folder) in source.side_files() {
        if source.is_local()
            && name == "tokenizer_config.json"
            && let Ok(mut settings) = read_json(&folder.join(&name))
            && remove_paths(&mut settings)
        {
            draft.write_bytes(&name, json_text(&settings.into(), true).as_bytes())?;
        } else {
            draft.write_bytes(&name, &read(&folder.join(&name))?)?;
        }
    }
    Ok(())
}

/// Copies the licences, and the card if it has or gets a notice. Neither is copied if the run read it as data. Of an
/// adapter it takes the licences and notices, and the rest from the base.
pub(super) fn copy_terms(source: &Checkpoint, notice: Option<&str>, draft: &mut Draft) -> Result<(), Error> {
    let mut folders = source.paths();
    folders.dedup();
    let named = folders.iter().flat_map(|folder| licences(folder).into_iter().map(move |name| (name, folder)));
    // Two licences of one name are both kept, in one file.
    let mut terms = BTreeMap::<_, Vec<_>>::new();
    for (name, folder) in named.filter(|(name, folder)| !draft.destination.is_input(&folder.join(name))) {
        terms.entry(name.clone()).or_default().push(read(&folder.join(name))?);
    }
    for (name, mut texts) in terms {
        texts.dedup();
        draft.write_bytes(&name, &texts.join(&b"\n\n"[..]))?;
    }

    let path = folders.pop().expect("a checkpoint has a path").join(CARD);
    let old = read_card(&path)?;
    let earlier = card::notices(&old);
    let mut new = Vec::from_iter(notice.map(String::from));
    for adapter in folders {
        new.extend(Some(card::notices(&read_card(&adapter.join(CARD))?)).filter(|notices| !earlier.contains(notices)));
    }
    if !new.is_empty() || !earlier.is_empty() {
        let kept = card::with_notice(if draft.destination.is_input(&path) { &earlier } else { &old }, None);
        let card = new.iter().rev().fold(kept, |card, notice| card::with_notice(&card, Some(notice)));
        draft.write_bytes(CARD, card.as_bytes())?;
    }
    Ok(())
}

fn read_card(path: &Path) -> Result<String, Error> {
    let bytes = if path.is_file() { read(path)? } else { Vec::new() };
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into())
}
