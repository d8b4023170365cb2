//! Chat templates, rendered as `transformers` renders them.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::files::{fault, optional_json, read};
use super::jinja;
use super::settings::Settings;
use crate::Error;

/// One turn of a conversation.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Message {
    /// `system`, `user` or `assistant`.
    pub role: String,
    /// The text.
    pub content: String,
}

impl Message {
    /// A turn of `role`.
    pub fn new(role: &str, content: &str) -> Self {
        Self { role: role.into(), content: content.into() }
    }
}

/// How a prompt becomes a conversation of one user turn.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Chat {
    /// A system turn. Default `None`, which leaves it to the template.
    pub system: Option<String>,
    /// The template's `enable_thinking`. Default false.
    pub thinking: bool,
}

impl Chat {
    trimtab_core::setters!(system: String, thinking: bool);

    /// The conversation for one prompt.
    pub fn messages(&self, prompt: &str) -> Vec<Message> {
        self.system.iter().map(|system| Message::new("system", system)).chain([Message::new("user", prompt)]).collect()
    }
}

/// A template may write this much of its own, and each message a few times over.
const MAX_OWN_OUTPUT_BYTES: usize = 1 << 20;
const MAX_MESSAGE_REPEATS: usize = 4;

pub(super) struct Template {
    path: PathBuf,
    source: String,
}

impl Template {
    pub(super) fn find(folder: &Path, settings: &Settings) -> Result<Option<Self>, Error> {
        const KEY: &str = "chat_template";
        let files = ["additional_chat_templates/default.jinja", "chat_template.jinja"].map(|name| folder.join(name));
        if let Some(path) = files.into_iter().find(|path| path.exists()) {
            return Ok(Some(Self { source: read(&path)?, path }));
        }
        let pick = |path: &Path, templates: Option<&Value>| {
            let source = match templates? {
                Value::Array(named) => &named.iter().find(|template| template["name"] == "default")?["template"],
                Value::Object(named) => named.get("default")?,
                source => source,
            };
            Some(Self { path: path.into(), source: source.as_str()?.into() })
        };
        let (config, separate) = (settings.config(), folder.join("chat_template.json"));
        Ok(pick(&config.path, config.get(KEY)).or(pick(&separate, optional_json(&separate)?.get(KEY))))
    }

    pub(super) fn mentions(&self, text: &str) -> bool {
        self.source.contains(text)
    }

    /// With `opens_reply`, it ends where the next turn of the assistant begins.
    pub(super) fn render(
        &self,
        messages: &[Message],
        thinking: bool,
        opens_reply: bool,
        settings: &Settings,
    ) -> Result<String, Error> {
        let mut variables = json!({
            "messages": messages, "add_generation_prompt": opens_reply, "enable_thinking": thinking, "tools": null, "documents": null,
        });
        for (key, token) in settings.named_tokens() {
            variables[key] = token.content.into();
        }
        let message_bytes: usize = messages.iter().map(|message| message.content.len()).sum();
        jinja::render(&self.source, &variables, MAX_OWN_OUTPUT_BYTES + MAX_MESSAGE_REPEATS * message_bytes)
            .map_err(|cause| fault(&self.path, format!("the chat template failed: {cause}")))
    }
}
