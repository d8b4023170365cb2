//! The value of a cell, and how a dotted name finds one inside a record.

use std::borrow::Cow;

use jiter::JsonValue;
use serde_json::{Map, Value};

use super::names::{cuts, excerpt, place_of};

/// What a row holds under one name. A cell of a CSV file is always `Text`, or `Null` if it is empty.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Cell<'a> {
    /// No value.
    Null,
    /// True or false.
    Bool(bool),
    /// A whole number. One too large for this is `Text`.
    Integer(i64),
    /// Any other number. Python's `NaN` and `Infinity` are read, so it need not be finite.
    Float(f64),
    /// A string.
    Text(Cow<'a, str>),
    /// A list.
    List(Vec<Cell<'a>>),
    /// Keys and their values.
    Object(Vec<(&'a str, Cell<'a>)>),
}

impl<'a> Cell<'a> {
    pub(super) fn new(value: &'a JsonValue<'a>) -> Self {
        match value {
            JsonValue::Null => Self::Null,
            JsonValue::Bool(flag) => Self::Bool(*flag),
            JsonValue::Int(number) => Self::Integer(*number),
            JsonValue::BigInt(number) => Self::Text(number.to_string().into()),
            JsonValue::Float(number) => Self::Float(*number),
            JsonValue::Str(text) => Self::Text(text.as_ref().into()),
            JsonValue::Array(items) => Self::List(items.iter().map(Self::new).collect()),
            JsonValue::Object(entries) => {
                Self::Object(entries.iter().map(|(key, value)| (key.as_ref(), Self::new(value))).collect())
            }
        }
    }

    /// Follows a dotted path. A key with that very name wins; a number picks from a list; and a name after a list is
    /// looked up in each of its items. Anything inside a null is null.
    pub(super) fn find(value: &'a JsonValue<'a>, path: &str) -> Result<Option<Self>, String> {
        let descend = |value, rest| match rest {
            Some(rest) => Self::find(value, rest),
            None => Ok(Some(Self::new(value))),
        };
        match value {
            JsonValue::Null => Ok(Some(Self::Null)),
            JsonValue::Object(entries) => {
                for (key, rest) in cuts(path) {
                    if let Some(place) = place_of(entries.iter().map(|(key, _)| key.as_ref()), key)?
                        && let Some(found) = descend(&entries[place].1, rest)?
                    {
                        return Ok(Some(found));
                    }
                }
                Ok(None)
            }
            JsonValue::Array(items) => {
                let (first, rest) = path.split_once('.').map_or((path, None), |(first, rest)| (first, Some(rest)));
                if let Ok(index) = first.parse::<usize>() {
                    return items.get(index).map_or(Ok(None), |item| descend(item, rest));
                }
                let found = items.iter().map(|item| Self::find(item, path)).collect::<Result<Vec<_>, _>>()?;
                let is_absent = !found.is_empty() && found.iter().all(Option::is_none);
                Ok((!is_absent).then(|| Self::List(found.into_iter().map(|cell| cell.unwrap_or(Self::Null)).collect())))
            }
            _ => Ok(None),
        }
    }

    /// The string, if this is one.
    pub fn as_str(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// The items, if this is a list.
    pub fn as_list(&self) -> Option<&[Self]> {
        if let Self::List(items) = self { Some(items) } else { None }
    }

    /// The value of a key, in any case, if this is an object that has it.
    pub fn get(&self, key: &str) -> Option<&Self> {
        let Self::Object(entries) = self else { return None };
        entries.iter().find(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| value)
    }

    /// A string as it is, a null as the empty string, and any other value as JSON.
    pub fn to_text(&self) -> Cow<'_, str> {
        match self {
            Self::Null => "".into(),
            Self::Text(text) => text.as_ref().into(),
            Self::Float(number) if !number.is_finite() => number.to_string().into(),
            other => other.to_json().to_string().into(),
        }
    }

    /// The value for serde. JSON has no non-finite number, so one becomes a string, which no numeric field accepts.
    pub fn to_json(&self) -> Value {
        match self {
            Self::Null => Value::Null,
            Self::Bool(flag) => (*flag).into(),
            Self::Integer(number) => (*number).into(),
            Self::Float(number) if number.is_finite() => (*number).into(),
            Self::Float(number) => number.to_string().into(),
            Self::Text(text) => text.as_ref().into(),
            Self::List(items) => items.iter().map(Self::to_json).collect(),
            Self::Object(entries) => entries.iter().map(|(key, value)| (*key, value.to_json())).collect(),
        }
    }

    /// The keys and values of an object. Given an index and a length, each list of that length stands for a column,
    /// and gives its item at that index.
    pub fn record(&self, item: Option<(usize, usize)>) -> Map<String, Value> {
        let Self::Object(entries) = self else { return Map::new() };
        let value = |cell: &Self| match (cell, item) {
            (Self::List(items), Some((index, length))) if items.len() == length => items[index].to_json(),
            _ => cell.to_json(),
        };
        entries.iter().map(|(key, cell)| (key.to_string(), value(cell))).collect()
    }

    /// The start of the value, for a message.
    pub fn excerpt(&self) -> String {
        excerpt(&self.to_text())
    }
}
