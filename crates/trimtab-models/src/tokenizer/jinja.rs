//! Jinja as `transformers` sets it up. A template is a stranger's program, so its size, its running time and its output
//! are all limited.

use std::fmt::Write;
use std::sync::LazyLock;
use std::{io, thread};

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, ErrorKind, Value};
use regex::Regex;

use super::python::{self, failure};

const MAX_TEMPLATE_BYTES: usize = 64 << 10;
const MAX_INSTRUCTIONS: u64 = 10_000_000;
/// minijinja recurses once for each link of a chain such as `1+1+1`, so the stack must grow with the template.
const STACK_PER_TEMPLATE_BYTE: usize = if cfg!(debug_assertions) { 8 << 10 } else { 1 << 10 };
const MIN_STACK_BYTES: usize = 8 << 20;

/// Renders `source` to at most `limit` bytes, or says why it cannot.
pub(super) fn render(source: &str, variables: &serde_json::Value, limit: usize) -> Result<String, String> {
    if source.len() > MAX_TEMPLATE_BYTES {
        return Err(format!("it is over the limit of {} KiB", MAX_TEMPLATE_BYTES >> 10));
    }
    let mut output = Capped { bytes: Vec::new(), limit };
    let run = || {
        environment()?.template_from_str(&plain(source))?.render_captured_to(Serde(variables), &mut output).map(drop)
    };
    thread::scope(|scope| {
        let builder = thread::Builder::new().stack_size(MIN_STACK_BYTES + STACK_PER_TEMPLATE_BYTE * source.len());
        let runner = builder.spawn_scoped(scope, run).map_err(|error| error.to_string())?;
        runner.join().map_err(|_| "it cannot be run")?.map_err(|error| match std::error::Error::source(&error) {
            Some(cause) if error.kind() == ErrorKind::WriteFailure => cause.to_string(),
            _ => error.to_string(),
        })
    })?;
    String::from_utf8(output.bytes).map_err(|error| error.to_string())
}

/// Jinja reads every line end as LF. The `generation` block only marks text for training.
fn plain(source: &str) -> String {
    static GENERATION: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(\{%[-+]?)\s*(end)?generation\s*([-+]?%\})").expect("a valid pattern"));
    let source = source.replace("\r\n", "\n").replace('\r', "\n");
    GENERATION.replace_all(&source, "${1} ${2}with ${3}").into()
}

fn environment() -> Result<Environment<'static>, minijinja::Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_unknown_method_callback(python::call_method);
    environment.set_fuel(Some(MAX_INSTRUCTIONS));
    environment.add_filter("tojson", python::to_json);
    environment.add_filter("escape", python::escape);
    environment.add_filter("e", python::escape);
    environment.add_test("iterable", |value: Value| !value.is_none() && value.try_iter().is_ok());
    // To Jinja, whatever has a length and items is a sequence.
    environment.add_test("sequence", |value: Value| value.is_undefined() || value.len().is_some());
    environment.add_function("raise_exception", |message: String| Err::<String, _>(failure(message)));
    environment.add_function("strftime_now", |format: String| {
        let mut now = String::new();
        let written = write!(now, "{}", chrono::Local::now().format(&format));
        written.map(|()| now).map_err(|_| failure(format!("bad date format {format:?}")))
    });
    Ok(environment)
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
