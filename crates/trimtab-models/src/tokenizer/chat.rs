//! Chat templates, rendered as `transformers` renders them.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, ErrorKind};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{NAMED_TOKENS, Tokenizer, content, fault, optional_json, read};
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

pub(super) struct Template {
    path: PathBuf,
    source: String,
}

impl Template {
    pub(super) fn find(folder: &Path, settings: &Map<String, Value>) -> Result<Option<Self>, Error> {
        let [jinja, json, config] =
            ["chat_template.jinja", "chat_template.json", "tokenizer_config.json"].map(|name| folder.join(name));
        if jinja.exists() {
            let source = read(&jinja)?;
            return Ok(Some(Self { path: jinja, source }));
        }
        let pick = |path, values: &Map<String, Value>| {
            let source = match values.get("chat_template")? {
                Value::Array(named) => &named.iter().find(|template| template["name"] == "default")?["template"],
                source => source,
            };
            Some(Self { path, source: source.as_str()?.into() })
        };
        let separate = optional_json(&json)?;
        Ok(pick(config, settings).or_else(|| pick(json, &separate)))
    }

    fn render(&self, variables: &Value) -> Result<String, minijinja::Error> {
        let mut environment = Environment::new();
        environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        // A template is a stranger's program; this ends one that loops for too long.
        environment.set_fuel(Some(10_000_000));
        let failure = |message: String| minijinja::Error::new(ErrorKind::InvalidOperation, message);
        environment.add_function("raise_exception", move |message: String| Err::<String, _>(failure(message)));
        environment.add_function("strftime_now", move |format: String| {
            let mut now = String::new();
            write!(now, "{}", chrono::Local::now().format(&format))
                .map(|()| now)
                .map_err(|_| failure(format!("bad date format {format:?}")))
        });
        // Jinja reads every line end as LF. The `generation` block only marks text for training.
        let mut source = self.source.replace("\r\n", "\n");
        for open in ["{% ", "{%- "] {
            source = source.replace(&format!("{open}generation "), &format!("{open}if true "));
            source = source.replace(&format!("{open}endgeneration "), &format!("{open}endif "));
        }
        environment.render_str(&source, Serde(variables))
    }
}

impl Tokenizer {
    /// Whether the checkpoint has a chat template.
    pub fn has_chat_template(&self) -> bool {
        self.template.is_some()
    }

    /// Renders a conversation, up to where the assistant's reply begins.
    pub fn render_chat(&self, messages: &[Message], thinking: bool) -> Result<String, Error> {
        let folder = || self.path.parent().unwrap_or(&self.path).into();
        let template = self.template.as_ref().ok_or_else(|| Error::NoChatTemplate { folder: folder() })?;
        let mut variables = json!({ "messages": messages, "add_generation_prompt": true, "enable_thinking": thinking, "tools": null, "documents": null });
        for key in NAMED_TOKENS {
            if let Some(token) = self.settings.get(key).and_then(content) {
                variables[key] = token.into();
            }
        }
        template.render(&variables).map_err(|error| fault(&template.path, format!("the chat template failed: {error}")))
    }

    /// Encodes a rendered conversation. No special tokens are added, since the template writes its own.
    pub fn encode_chat(&self, messages: &[Message], thinking: bool) -> Result<Vec<u32>, Error> {
        self.encode_bare(&self.render_chat(messages, thinking)?)
    }
}
