//! Builds a tokenizer from a folder, in the steps of `AutoTokenizer.from_pretrained`.

use std::path::Path;

use serde_json::{Map, Value};
use tokenizers::{AddedToken, PostProcessorWrapper};
use trimtab_core::checkpoint::{Checkpoint, files, json_text};

use super::Tokenizer;
use super::chat::Template;
use super::class::{CLASS_KEY, Class};
use super::files::guarded;
use super::settings::Settings;
use super::vocab::Vocabulary;
use crate::Error;
use crate::config::Config;

impl Tokenizer {
    /// Reads `tokenizer.json`, or else `vocab.txt`, or else `vocab.json` with `merges.txt`. As in `transformers`, the
    /// tokenizer's class and `tokenizer_config.json` decide the rest.
    ///
    /// # Errors
    /// The tokenizer's files are missing, damaged or of an unsupported class.
    pub fn from_checkpoint(checkpoint: &Checkpoint) -> Result<Self, Error> {
        Self::read(checkpoint.tokenizer_folder(), checkpoint.config())
    }

    pub(crate) fn read(folder: &Path, config: &Map<String, Value>) -> Result<Self, Error> {
        let config = Config::new(folder.join(files::CONFIG), config);
        let mut settings = Settings::read(folder)?;
        settings.config().require("fast_tokenizer_files", Value::Null)?;
        let named = settings.config().get(CLASS_KEY).or(config.get(CLASS_KEY)).or(config.get("model_type"));
        let is_bert = |name: &str| name.to_lowercase().replace("roberta", "").contains("bert");
        let vocabulary = Vocabulary::read(folder, !named.and_then(Value::as_str).is_some_and(is_bert))?;
        let class = Class::of(&config, &settings, &vocabulary)?;
        let added = settings.added_tokens(vocabulary.added_tokens())?;
        settings.set_defaults(class.usual_tokens());

        let (path, is_whole) = (vocabulary.path.clone(), vocabulary.is_whole());
        let description = json_text(&class.describe(&settings, vocabulary)?, false);
        let mut inner: tokenizers::Tokenizer = guarded(&path, || description.parse())?;
        guarded(&path, || add_tokens(&mut inner, class, added, settings.special_tokens()))?;
        if let Some(processor) = class.post_processor(&settings, is_whole, |token| inner.token_to_id(token))? {
            let processor: PostProcessorWrapper = guarded(&path, || Ok(serde_json::from_str(&processor.to_string())?))?;
            inner.with_post_processor(Some(processor));
        }
        inner.set_encode_special_tokens(settings.config().flag("split_special_tokens", false)?);
        refuse_mistral_patch(&config, &settings, inner.get_vocab_size(false))?;
        Ok(Self { inner, path, template: Template::find(folder, &settings)?, settings })
    }
}

fn add_tokens(
    tokenizer: &mut tokenizers::Tokenizer,
    class: Class,
    added: Vec<AddedToken>,
    mut special: Vec<AddedToken>,
) -> tokenizers::Result<usize> {
    tokenizer.add_tokens(added)?;
    if class == Class::Qwen2 {
        // This class adds them all again, and so drops their options.
        special = special.into_iter().map(|token| AddedToken::from(token.content, true)).collect();
    } else {
        special.retain(|token| !tokenizer.get_added_vocabulary().get_vocab().contains_key(&token.content));
    }
    // One token can have several names. A repeat must not undo the options that it has under another.
    let mut distinct = Vec::new();
    for token in special {
        if !distinct.contains(&token) {
            distinct.push(token);
        }
    }
    tokenizer.add_tokens(distinct)
}

/// With `fix_mistral_regex`, `transformers` splits words by a rule of its own, but only in the large tokenizers of
/// Mistral checkpoints that its version 4 saved.
fn refuse_mistral_patch(config: &Config, settings: &Settings, tokens: usize) -> Result<(), Error> {
    const LARGE: usize = 100_000;
    let is_old =
        config.get("transformers_version").and_then(Value::as_str).is_none_or(|version| version.starts_with("4."));
    if tokens > LARGE && is_old && config.text("model_type", Some(""))? == "mistral" {
        settings.config().require("fix_mistral_regex", false)?;
    }
    Ok(())
}
