//! Candidates from JSON: one a record (long), or a prompt's lists in each record (wide).

use std::borrow::Cow;

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::Value;

use super::{Names, Pools, missing_columns};
use crate::Error;
use crate::data::json::Records;
use crate::data::lines::Lines;
use crate::data::number::Numbers;
use crate::data::{place_of, same_name};
use crate::progress::Progress;

/// A record's keys, repeats included, with the values of those that were asked for.
#[derive(Default)]
pub(super) struct Record<'a> {
    keys: Vec<Cow<'a, str>>,
    values: Vec<Value>,
}

impl Record<'_> {
    fn get(&self, name: &str) -> Result<Option<&Value>, String> {
        Ok(place_of(&self.keys, name)?.map(|place| &self.values[place]))
    }
}

impl<'de> DeserializeSeed<'de> for Names<'_> {
    type Value = Record<'de>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Names<'_> {
    type Value = Record<'de>;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        #[derive(Deserialize)]
        struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

        let mut record = Record::default();
        while let Some(Key(key)) = map.next_key()? {
            let wanted = self.needed().chain(self.text).any(|name| same_name(&key, name));
            record.values.push(if wanted {
                map.next_value()?
            } else {
                map.next_value().map(|IgnoredAny| Value::Null)?
            });
            record.keys.push(key);
        }
        Ok(record)
    }
}

/// Reads the current record and all after it into `pools`.
pub(super) fn read(
    mut records: Records,
    lines: &mut Lines,
    names: Names,
    numbers: &mut [Numbers],
    pools: &mut Pools,
    progress: &mut dyn Progress,
) -> Result<(), Error> {
    let mut missing: Vec<_> = names.needed().collect();
    // The record that has the most needed keys: their count, its line and its keys.
    let mut nearest: Option<(usize, usize, Vec<String>)> = None;
    // The first record without an id. It is refused once it is clear that no key is missing from the whole file.
    let mut nameless = None;
    let (mut previous, mut on_line) = (0, 0);
    for count in 0_usize.. {
        if count % 256 == 0 {
            progress.update(lines.step())?;
        }
        let (line, record) = (records.line, records.parse(lines, names)?);
        (previous, on_line) = (line, if line == previous { on_line + 1 } else { 1 });
        let fault = |cause| lines.fault(line, cause);
        let scores = names.scores.iter().map(|name| record.get(name)).collect::<Result<Vec<_>, _>>().map_err(fault)?;
        let (id, wide) = (record.get(names.id).map_err(fault)?, scores.iter().flatten().any(|score| score.is_array()));
        if !missing.is_empty() {
            let has = |name: &&str| (wide && *name == names.id) || record.keys.iter().any(|key| same_name(key, name));
            let found = names.needed().filter(has).count();
            missing.retain(|name| !has(name));
            if nearest.as_ref().is_none_or(|(most, ..)| found > *most) {
                nearest = Some((found, line, record.keys.iter().map(|key| key.to_string()).collect()));
            }
        }
        let pool = match id.map(text_of).as_deref().map(str::trim) {
            Some("") => None,
            Some(id) => Some(pools.named(id).0),
            None if !wide => None,
            None if on_line == 1 => Some(pools.open(line.to_string(), false)),
            None => Some(pools.open(format!("{line}.{on_line}"), false)),
        };
        match pool {
            Some(pool) => {
                let text = names.text.map(|name| record.get(name)).transpose().map_err(fault)?.flatten();
                let candidates = Candidates { names, line, scores: &scores, text };
                candidates.push(wide, pool, numbers, pools).map_err(fault)?;
            }
            None => nameless = nameless.or(Some(line)),
        }
        if let Some(line) = nameless.filter(|_| missing.is_empty()) {
            return Err(lines.fault(line, format!("`{}` is empty or absent", names.id)));
        }
        if !records.advance(lines)? {
            break;
        }
    }
    match nearest {
        Some((_, line, keys)) if !missing.is_empty() => Err(lines.fault(line, missing_columns(&missing, &keys))),
        _ => Ok(()),
    }
}

/// A string as it is, and any other value as JSON, so that 7 is "7" and a list of chat turns is an id too.
fn text_of(value: &Value) -> Cow<'_, str> {
    match value {
        Value::Null => "".into(),
        Value::String(text) => text.into(),
        other => other.to_string().into(),
    }
}

/// The values of one record.
struct Candidates<'a> {
    names: Names<'a>,
    line: usize,
    scores: &'a [Option<&'a Value>],
    text: Option<&'a Value>,
}

impl Candidates<'_> {
    fn push(&self, wide: bool, pool: usize, numbers: &mut [Numbers], pools: &mut Pools) -> Result<(), String> {
        // Beside lists of scores, a single text is the prompt's and not a candidate's.
        let text = self.text.filter(|text| !wide || text.is_array());
        let mut scores = vec![None; numbers.len()];
        for index in 0..if wide { self.length(text)? } else { 1 } {
            let pick = |value| if wide { &(value as &Value)[index] } else { value };
            for ((score, numbers), value) in scores.iter_mut().zip(&mut *numbers).zip(self.scores) {
                *score = numbers.value(value.map_or(&Value::Null, pick), self.line)?;
            }
            pools.push(pool, self.line, &scores, text.map(pick).map(text_of).as_deref())?;
        }
        Ok(())
    }

    /// The common length of a wide record's lists.
    fn length(&self, text: Option<&Value>) -> Result<usize, String> {
        let named = self
            .names
            .scores
            .iter()
            .copied()
            .zip(self.scores.iter().copied())
            .chain(self.names.text.map(|name| (name, text)));
        let lengths: Vec<_> = named
            .flat_map(|(name, value)| Some((name, value.filter(|value| !value.is_null())?.as_array().map(Vec::len))))
            .collect();
        if let Some(&(_, Some(length))) = lengths.first()
            && lengths.iter().all(|(_, other)| *other == Some(length))
        {
            return Ok(length);
        }
        let describe = |(name, length): &(&str, Option<usize>)| match length {
            Some(length) => format!("`{name}` has {length} values"),
            None => format!("`{name}` is no list"),
        };
        Err(format!(
            "the lists must be of equal length, but {}",
            lengths.iter().map(describe).collect::<Vec<_>>().join(" and ")
        ))
    }
}
