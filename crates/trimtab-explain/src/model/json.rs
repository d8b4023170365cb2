//! A model's JSON, whose faults name their place. It is read by jiter, which takes every number exactly: a cut that is one
//! bit off would put a value into the wrong bin.

use std::borrow::Cow;
use std::sync::Arc;

use jiter::{Jiter, JiterError, JsonValue, Peek};
use trimtab_core::data::{MAX_NUMBER, excerpt};

use super::Link;

/// Keys of an export that are not needed, and can be most of it.
const SKIPPED: [&str; 5] =
    ["bagged_scores", "standard_deviations", "histogram_weights", "bagged_intercept", "breakpoint_iteration"];
/// Those lie no deeper than this.
const SKIPPING_DEPTH: usize = 4;

/// The error is a line and a cause.
pub(super) fn parse(text: &str) -> Result<JsonValue<'_>, (usize, String)> {
    let mut reader = Jiter::new(text.as_bytes()).with_allow_inf_nan();
    let document = reader
        .peek()
        .and_then(|peek| value(&mut reader, peek, 0))
        .and_then(|document| reader.finish().map(|()| document));
    document.map_err(|error| (reader.error_position(error.index).line, format!("invalid JSON: {}", error.error_type)))
}

fn value<'a>(reader: &mut Jiter<'a>, peek: Peek, depth: usize) -> Result<JsonValue<'a>, JiterError> {
    if depth < SKIPPING_DEPTH && peek == Peek::Object {
        let mut entries = Vec::new();
        let mut key = reader.known_object()?.map(String::from);
        while let Some(name) = key {
            let peek = reader.peek()?;
            match SKIPPED.contains(&name.as_str()) {
                true => reader.known_skip(peek)?,
                false => entries.push((Cow::Owned(name), value(reader, peek, depth + 1)?)),
            }
            key = reader.next_key()?.map(String::from);
        }
        return Ok(JsonValue::Object(Arc::new(entries)));
    }
    if depth < SKIPPING_DEPTH && peek == Peek::Array {
        let mut items = Vec::new();
        let mut next = reader.known_array()?;
        while let Some(peek) = next {
            items.push(value(reader, peek, depth + 1)?);
            next = reader.array_step()?;
        }
        return Ok(JsonValue::Array(Arc::new(items)));
    }
    reader.known_value(peek)
}

/// A value with its place. Its methods give a fault as that place and a cause.
#[derive(Clone)]
pub(super) struct Node<'a> {
    value: &'a JsonValue<'a>,
    place: String,
}

fn number_in(value: &JsonValue) -> Option<f64> {
    match value {
        JsonValue::Int(number) => Some(*number as f64),
        JsonValue::Float(number) => Some(*number).filter(|number| number.abs() <= MAX_NUMBER),
        _ => None,
    }
}

impl<'a> Node<'a> {
    pub(super) fn root(value: &'a JsonValue<'a>) -> Self {
        Self { value, place: String::new() }
    }

    pub(super) fn fault(&self, cause: impl std::fmt::Display) -> String {
        if self.place.is_empty() {
            cause.to_string()
        } else {
            format!("{}: {cause}", self.place.trim_start_matches('.'))
        }
    }

    pub(super) fn entries(&self) -> Result<Vec<(&'a str, Self)>, String> {
        let JsonValue::Object(entries) = self.value else { return Err(self.fault("expected an object")) };
        Ok(entries
            .iter()
            .map(|(key, value)| (key.as_ref(), Self { value, place: format!("{}.{key:.40}", self.place) }))
            .collect())
    }

    pub(super) fn optional(&self, key: &str) -> Option<Self> {
        let found = self
            .entries()
            .ok()?
            .into_iter()
            .find(|(name, node)| *name == key && !matches!(node.value, JsonValue::Null));
        found.map(|(_, node)| node)
    }

    pub(super) fn get(&self, key: &str) -> Result<Self, String> {
        self.optional(key).ok_or_else(|| self.fault(format!("`{key}` is missing")))
    }

    pub(super) fn items(&self) -> Result<Vec<Self>, String> {
        let JsonValue::Array(items) = self.value else { return Err(self.fault("expected a list")) };
        Ok(items
            .iter()
            .enumerate()
            .map(|(index, value)| Self { value, place: format!("{}[{index}]", self.place) })
            .collect())
    }

    /// A list of anything that `read` reads.
    pub(super) fn list<T>(&self, read: impl Fn(&Self) -> Result<T, String>) -> Result<Vec<T>, String> {
        self.items()?.iter().map(read).collect()
    }

    /// A name, which for a class may be a number or a boolean.
    pub(super) fn text(&self) -> Result<String, String> {
        match self.value {
            JsonValue::Str(text) => Ok(text.to_string()),
            JsonValue::Int(number) => Ok(number.to_string()),
            JsonValue::Float(number) => Ok(format!("{number:?}")),
            JsonValue::Bool(flag) => Ok(flag.to_string()),
            _ => Err(self.fault("expected a string")),
        }
    }

    pub(super) fn number(&self) -> Result<f64, String> {
        number_in(self.value).ok_or_else(|| self.fault("expected a finite number"))
    }

    pub(super) fn rising(&self) -> Result<Vec<f64>, String> {
        let numbers = self.list(Self::number)?;
        if numbers.is_sorted_by(|a, b| a < b) {
            Ok(numbers)
        } else {
            Err(self.fault("the numbers must be sorted, each above the last"))
        }
    }

    /// The numbers of nested lists of this shape, in row order.
    pub(super) fn tensor(&self, shape: &[usize]) -> Result<Vec<f64>, String> {
        fn gather(value: &JsonValue, shape: &[usize], numbers: &mut Vec<f64>) -> Result<(), bool> {
            match (value, shape) {
                (JsonValue::Array(items), [length, rest @ ..]) if items.len() == *length => {
                    items.iter().try_for_each(|item| gather(item, rest, numbers))
                }
                (JsonValue::Array(_), _) | (_, [_, ..]) => Err(true),
                (value, []) => number_in(value).map(|number| numbers.push(number)).ok_or(false),
            }
        }
        let mut numbers = Vec::new();
        match gather(self.value, shape, &mut numbers) {
            Ok(()) => Ok(numbers),
            Err(true) => Err(self.fault(format!("the shape must be {shape:?}"))),
            Err(false) => Err(self.fault("a value is not a finite number")),
        }
    }

    pub(super) fn link(&self) -> Result<Link, String> {
        match self.text()?.as_str() {
            "logit" => Ok(Link::Logit),
            "mlogit" | "vlogit" => Ok(Link::Largest),
            "identity" => Ok(Link::Identity),
            "log" => Ok(Link::Log),
            other => Err(self.fault(format!(
                "the link {} is not supported; those are logit, mlogit, vlogit, identity and log",
                excerpt(other)
            ))),
        }
    }
}
