//! Chat templates, rendered as `transformers` renders them.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{io, thread};

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, ErrorKind};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::files::{NAMED_TOKENS, content, fault, optional_json, read};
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

// A template is a stranger's program, so its size, its running time and its output are all limited.
const MAX_TEMPLATE_BYTES: usize = 64 << 10;
const MAX_INSTRUCTIONS: u64 = 10_000_000;
/// A template may write this much of its own, and each message a few times over.
const MAX_OWN_OUTPUT_BYTES: usize = 1 << 20;
const MAX_MESSAGE_REPEATS: usize = 4;
/// minijinja recurses once for each link of a chain such as `1+1+1`, so the stack must grow with the template.
const STACK_PER_TEMPLATE_BYTE: usize = if cfg!(debug_assertions) { 8 << 10 } else { 1 << 10 };
const MIN_STACK_BYTES: usize = 8 << 20;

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

    /// `settings` are the tokenizer's, which name its special tokens.
    pub(super) fn render(
        &self,
        messages: &[Message],
        thinking: bool,
        settings: &Map<String, Value>,
    ) -> Result<String, Error> {
        let failed = |cause: &dyn std::fmt::Display| fault(&self.path, format!("the chat template failed: {cause}"));
        if self.source.len() > MAX_TEMPLATE_BYTES {
            return Err(failed(&format!("it is over the limit of {} KiB", MAX_TEMPLATE_BYTES >> 10)));
        }
        let mut variables = json!({
            "messages": messages, "add_generation_prompt": true, "enable_thinking": thinking, "tools": null, "documents": null,
        });
        for key in NAMED_TOKENS {
            if let Some(token) = settings.get(key).and_then(content) {
                variables[key] = token.into();
            }
        }
        let message_bytes: usize = messages.iter().map(|message| message.content.len()).sum();
        let mut output =
            Capped { bytes: Vec::new(), limit: MAX_OWN_OUTPUT_BYTES + MAX_MESSAGE_REPEATS * message_bytes };
        let stack = MIN_STACK_BYTES + STACK_PER_TEMPLATE_BYTE * self.source.len();
        thread::scope(|scope| {
            let runner =
                thread::Builder::new().stack_size(stack).spawn_scoped(scope, || self.run(&variables, &mut output));
            let result = runner.map_err(|error| failed(&error))?.join().map_err(|_| failed(&"it cannot be run"))?;
            result.map_err(|error| match std::error::Error::source(&error) {
                Some(cause) if error.kind() == ErrorKind::WriteFailure => failed(cause),
                _ => failed(&error),
            })
        })?;
        String::from_utf8(output.bytes).map_err(|error| failed(&error))
    }

    fn run(&self, variables: &Value, output: &mut Capped) -> Result<(), minijinja::Error> {
        let mut environment = Environment::new();
        environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.set_fuel(Some(MAX_INSTRUCTIONS));
        // In Jinja2, `none is iterable` is false.
        environment.add_test("iterable", |value: minijinja::Value| !value.is_none() && value.try_iter().is_ok());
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
        environment.template_from_str(&source)?.render_captured_to(Serde(variables), output).map(drop)
    }
}

/// Output that fails once it is past a limit.
struct Capped {
    bytes: Vec<u8>,
    limit: usize,
}

impl io::Write for Capped {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.bytes.len() + bytes.len() > self.limit {
            return Err(io::Error::other(format!("it writes more than its limit of {} bytes", self.limit)));
        }
        self.bytes.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
