//! What templates use of Python and minijinja lacks: `json.dumps`, and some methods of strings and lists.

use minijinja::value::{Kwargs, ValueKind, from_args};
use minijinja::{Error, ErrorKind, State, Value};

/// No template indents further, and a huge indent would fill the memory.
const MAX_INDENT: usize = 64;
/// A template can build a namespace that holds itself.
const MAX_DEPTH: usize = 64;

pub(super) fn failure(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.into())
}

/// The options of `json.dumps`.
struct Dumps {
    ensure_ascii: bool,
    sort_keys: bool,
    indent: Option<String>,
    between_items: String,
    after_key: String,
}

/// The filter `tojson(ensure_ascii=False, indent=None, separators=None, sort_keys=False)`.
pub(super) fn to_json(
    value: &Value,
    ensure_ascii: Option<Value>,
    indent: Option<Value>,
    named: Kwargs,
) -> Result<String, Error> {
    let argument = |positional: Option<Value>, name| named.get::<Option<Value>>(name).map(|named| positional.or(named));
    let indent = match argument(indent, "indent")? {
        Some(indent) if indent.as_str().is_some_and(|indent| indent.len() <= MAX_INDENT) => Some(indent.to_string()),
        Some(indent) => Some(" ".repeat(usize::try_from(indent)?.min(MAX_INDENT))),
        None => None,
    };
    let [between_items, after_key] = match argument(None, "separators")? {
        Some(pair) => [pair.get_item_by_index(0)?.to_string(), pair.get_item_by_index(1)?.to_string()],
        None => [if indent.is_some() { "," } else { ", " }.into(), ": ".into()],
    };
    let ensure_ascii = argument(ensure_ascii, "ensure_ascii")?.is_some_and(|flag| flag.is_true());
    let sort_keys = argument(None, "sort_keys")?.is_some_and(|flag| flag.is_true());
    named.assert_all_used()?;
    Dumps { ensure_ascii, sort_keys, indent, between_items, after_key }.value(value, 0)
}

impl Dumps {
    fn value(&self, value: &Value, depth: usize) -> Result<String, Error> {
        match value.kind() {
            _ if depth > MAX_DEPTH => Err(failure("the value is nested too deeply for JSON")),
            ValueKind::None => Ok("null".into()),
            ValueKind::Bool => Ok(value.is_true().to_string()),
            ValueKind::Number => Ok(value.to_string()),
            ValueKind::String => Ok(self.string(&value.to_string())),
            ValueKind::Seq | ValueKind::Iterable => {
                let items = value.try_iter()?.map(|item| self.value(&item, depth + 1));
                Ok(format!("[{}]", self.joined(&items.collect::<Result<Vec<_>, _>>()?, depth)))
            }
            ValueKind::Map => {
                let mut keys: Vec<_> = value.try_iter()?.collect();
                if self.sort_keys {
                    keys.sort();
                }
                let pair = |key: &Value| {
                    let name = if key.kind() == ValueKind::String { key.to_string() } else { self.value(key, depth)? };
                    Ok([self.string(&name), self.value(&value.get_item(key)?, depth + 1)?].join(&self.after_key))
                };
                Ok(format!("{{{}}}", self.joined(&keys.iter().map(pair).collect::<Result<Vec<_>, Error>>()?, depth)))
            }
            kind => Err(failure(format!("a value of the kind {kind} is not JSON"))),
        }
    }

    fn joined(&self, items: &[String], depth: usize) -> String {
        let line = |depth| self.indent.as_ref().map_or(String::new(), |indent| format!("\n{}", indent.repeat(depth)));
        let between = self.between_items.clone() + &line(depth + 1);
        if items.is_empty() { String::new() } else { line(depth + 1) + &items.join(&between) + &line(depth) }
    }

    fn string(&self, text: &str) -> String {
        let quoted = serde_json::Value::from(text).to_string();
        if !self.ensure_ascii {
            return quoted;
        }
        let escaped = |unit: u16| if unit < 0x7f { char::from(unit as u8).into() } else { format!("\\u{unit:04x}") };
        quoted.encode_utf16().map(escaped).collect()
    }
}

/// Calls a method of Python's strings, lists or dictionaries.
pub(super) fn call_method(state: &mut State, value: &Value, method: &str, arguments: &[Value]) -> Result<Value, Error> {
    let common = |state: &mut State, method| {
        minijinja_contrib::pycompat::unknown_method_callback(state, value, method, arguments)
    };
    match (value.as_str(), method) {
        (Some(_), "index" | "rindex") => {
            let place = common(state, if method == "index" { "find" } else { "rfind" })?;
            Some(place).filter(|place| *place != Value::from(-1)).ok_or_else(|| failure("substring not found"))
        }
        (Some(text), "removeprefix") => {
            Ok(text.strip_prefix(from_args::<(&str,)>(arguments)?.0).unwrap_or(text).into())
        }
        (Some(text), "removesuffix") => {
            Ok(text.strip_suffix(from_args::<(&str,)>(arguments)?.0).unwrap_or(text).into())
        }
        (Some(text), "partition" | "rpartition") => {
            let (separator,): (&str,) = from_args(arguments)?;
            let parts = match method {
                "partition" => {
                    text.split_once(separator).map_or([text, "", ""], |(start, end)| [start, separator, end])
                }
                _ => text.rsplit_once(separator).map_or(["", "", text], |(start, end)| [start, separator, end]),
            };
            Ok(minijinja::value::Tuple::from(parts.map(Value::from)).into())
        }
        (Some(text), "title") => Ok(title(text).into()),
        (Some(text), "split" | "rsplit") => split(text, method == "rsplit", arguments),
        (None, "index") if value.kind() == ValueKind::Seq => {
            let (wanted,): (&Value,) = from_args(arguments)?;
            value
                .try_iter()?
                .position(|item| item == *wanted)
                .map(Value::from)
                .ok_or_else(|| failure("it is not in the list"))
        }
        _ => common(state, method),
    }
}

/// Python starts a new word after anything that is no letter, even an apostrophe.
fn title(text: &str) -> String {
    let (mut titled, mut is_in_word) = (String::new(), false);
    for letter in text.chars() {
        if is_in_word {
            titled.extend(letter.to_lowercase());
        } else {
            titled.extend(letter.to_uppercase());
        }
        is_in_word = letter.is_lowercase() || letter.is_uppercase();
    }
    titled
}

/// The filter `escape`, with the entities that MarkupSafe writes.
pub(super) fn escape(text: &Value) -> String {
    let entities = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('\'', "&#39;"), ('"', "&#34;")];
    entities.iter().fold(text.to_string(), |text, (sign, entity)| text.replace(*sign, entity))
}

/// `split(sep=None, maxsplit=-1)`, or `rsplit`, which is `split` in a mirror.
fn split(text: &str, from_right: bool, arguments: &[Value]) -> Result<Value, Error> {
    let (separator, limit, named): (Option<&str>, Option<i64>, Kwargs) = from_args(arguments)?;
    let limit = limit.or(named.get("maxsplit")?).and_then(|limit| usize::try_from(limit).ok()).unwrap_or(usize::MAX);
    let separator = separator.or(named.get("sep")?);
    named.assert_all_used()?;
    let mirrored = |text: &str| if from_right { text.chars().rev().collect() } else { text.to_owned() };
    let text = mirrored(text);
    let mut parts: Vec<_> = match separator.map(mirrored) {
        Some(separator) if separator.is_empty() => return Err(failure("empty separator")),
        Some(separator) => text.splitn(limit.saturating_add(1), &separator).collect(),
        None => words(&text, limit),
    };
    if from_right {
        parts.reverse();
    }
    Ok(parts.into_iter().map(mirrored).collect())
}

/// Up to `limit` words, and then the rest of the text in one piece.
fn words(text: &str, limit: usize) -> Vec<&str> {
    let (mut words, mut rest) = (Vec::new(), text.trim_start());
    while words.len() < limit
        && let Some((word, after)) = rest.split_once(char::is_whitespace)
    {
        words.push(word);
        rest = after.trim_start();
    }
    words.extend(Some(rest).filter(|rest| !rest.is_empty()));
    words
}
