//! Checked reads from a JSON config. Every fault names the file and the key, and so does a warning for the keys
//! that nothing asked for.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::rc::Rc;

use serde_json::{Map, Value};
use trimtab_core::checkpoint::json_text;
use trimtab_core::kernels::Activation;

use crate::Error;

/// Limits, far above any real model's, that turn an absurd size into an error before it can overflow or allocate.
pub(crate) const MAX_LAYERS: usize = 1 << 10;
pub(crate) const MAX_HEADS: usize = 1 << 12;
pub(crate) const MAX_EXPERTS: usize = 1 << 10;
pub(crate) const MAX_WIDTH: usize = 1 << 20;
pub(crate) const MAX_TOKENS: usize = 1 << 24;

#[derive(Debug, Clone)]
pub(crate) struct Config<'a> {
    pub(crate) path: PathBuf,
    /// The keys that lead to this object, each with a dot.
    prefix: String,
    values: &'a Map<String, Value>,
    account: Rc<RefCell<Account>>,
}

/// What has been asked of a config, by whole dotted keys.
#[derive(Debug, Default)]
struct Account {
    known: BTreeSet<String>,
    /// The keys of the sections that were opened.
    nested: BTreeSet<String>,
}

/// Names for a message, in backticks. A long list is cut.
pub(crate) fn listed(names: &[impl AsRef<str>]) -> String {
    const SHOWN: usize = 12;
    let shown: Vec<_> = names.iter().take(SHOWN).map(|name| format!("`{:.120}`", name.as_ref())).collect();
    let rest = names.len() - shown.len();
    if rest > 0 { format!("{} and {rest} more", shown.join(", ")) } else { shown.join(", ") }
}

impl<'a> Config<'a> {
    pub(crate) fn new(path: PathBuf, values: &'a Map<String, Value>) -> Self {
        Self { path, prefix: String::new(), values, account: Rc::default() }
    }

    /// A null counts as absent.
    pub(crate) fn get(&self, key: &str) -> Option<&'a Value> {
        let value = self.values.get(key)?;
        self.account.borrow_mut().known.insert(format!("{}{key}", self.prefix));
        Some(value).filter(|value| !value.is_null())
    }

    /// Accounts for keys that need not be read. White space parts them.
    pub(crate) fn without_effect(&self, keys: &str) {
        for key in keys.split_whitespace() {
            self.get(key);
        }
    }

    /// Which of two names for a setting to read. In `transformers` the `alias` wins.
    pub(crate) fn spelling<'k>(&self, own: &'k str, alias: &'k str) -> &'k str {
        self.without_effect(own);
        if self.get(alias).is_some() { alias } else { own }
    }

    /// A warning about the keys of `model` that were not accounted for, if any has a value.
    pub(crate) fn warning(&self, model: &str) -> Option<String> {
        let account = self.account.borrow();
        let unknown: Vec<_> =
            self.set_keys().chain(account.nested.clone()).filter(|key| !account.known.contains(key)).collect();
        let file = self.path.file_name().unwrap_or_default().display();
        (!unknown.is_empty()).then(|| {
            format!("`{model}`: {file} has keys that trimtab does not know, and runs without: {}", listed(&unknown))
        })
    }

    /// The whole names of the keys that are not null.
    fn set_keys(&self) -> impl Iterator<Item = String> {
        self.values.iter().filter(|(_, value)| !value.is_null()).map(|(key, _)| format!("{}{key}", self.prefix))
    }

    pub(crate) fn is_null(&self, key: &str) -> bool {
        self.values.get(key).is_some_and(Value::is_null)
    }

    /// The error for a key whose value is not `expected`.
    pub(crate) fn fault(&self, key: &str, expected: &str) -> Error {
        let found = self
            .values
            .get(key)
            .map_or("missing".into(), |value| json_text(value, false).chars().take(80).collect::<String>());
        let cause = format!("must be {expected}, but is {found}");
        Error::Config { path: self.path.clone(), key: format!("{}{key}", self.prefix), cause }
    }

    fn read<T>(
        &self,
        key: &str,
        default: Option<T>,
        expected: &str,
        parse: impl Fn(&'a Value) -> Option<T>,
    ) -> Result<T, Error> {
        self.get(key).map_or(default, parse).ok_or_else(|| self.fault(key, expected))
    }

    pub(crate) fn integer(
        &self,
        key: &str,
        default: Option<usize>,
        range: std::ops::RangeInclusive<usize>,
    ) -> Result<usize, Error> {
        let expected = format!("a whole number from {} to {}", range.start(), range.end());
        self.read(key, default, &expected, |value| {
            value.as_u64()?.try_into().ok().filter(|value| range.contains(value))
        })
    }

    pub(crate) fn size(&self, key: &str, max: usize) -> Result<usize, Error> {
        self.integer(key, None, 1..=max)
    }

    pub(crate) fn size_or(&self, key: &str, default: usize, max: usize) -> Result<usize, Error> {
        self.integer(key, Some(default), 1..=max)
    }

    /// A number of heads, which must divide `total`.
    pub(crate) fn divisor(
        &self,
        key: &str,
        default: Option<usize>,
        (total_key, total): (&str, usize),
    ) -> Result<usize, Error> {
        let value = self.integer(key, default, 1..=MAX_HEADS)?;
        if total % value != 0 {
            return Err(self.fault(key, &format!("a divisor of `{total_key}` ({total})")));
        }
        Ok(value)
    }

    pub(crate) fn positive(&self, key: &str, default: Option<f64>) -> Result<f64, Error> {
        self.read(key, default, "a number above 0 that fits f32", |value| {
            value.as_f64().filter(|&x| (x as f32).is_normal() && x > 0.0)
        })
    }

    /// A soft cap. Here a null is not as if absent, but turns it off.
    pub(crate) fn cap(&self, key: &str, default: Option<f64>) -> Result<Option<f32>, Error> {
        let is_on = self.get(key).is_some() || (default.is_some() && !self.is_null(key));
        is_on.then(|| Ok(self.positive(key, default)? as f32)).transpose()
    }

    /// A list, if there is one. `item` describes what `parse` accepts.
    pub(crate) fn list<T>(
        &self,
        key: &str,
        item: &str,
        parse: impl Fn(&Value) -> Option<T>,
    ) -> Result<Option<Vec<T>>, Error> {
        self.read(key, Some(None), &format!("a list of {item}"), |list| {
            list.as_array()?.iter().map(&parse).collect::<Option<_>>().map(Some)
        })
    }

    pub(crate) fn epsilon(&self, key: &str, default: f64) -> Result<f64, Error> {
        self.read(key, Some(default), "a number from 0 to 1", |value| {
            value.as_f64().filter(|x| (0.0..=1.0).contains(x))
        })
    }

    pub(crate) fn flag(&self, key: &str, default: bool) -> Result<bool, Error> {
        self.read(key, Some(default), "true or false", Value::as_bool)
    }

    pub(crate) fn text(&self, key: &str, default: Option<&'a str>) -> Result<&'a str, Error> {
        self.read(key, default, "a string", Value::as_str)
    }

    /// A nested object, unless it is absent or empty.
    pub(crate) fn section(&self, key: &str) -> Result<Option<Self>, Error> {
        let values = self.read(key, Some(None), "an object", |value| value.as_object().map(Some))?;
        let Some(values) = values.filter(|values| !values.is_empty()) else { return Ok(None) };
        let section = Self { prefix: format!("{}{key}.", self.prefix), values, ..self.clone() };
        self.account.borrow_mut().nested.extend(section.set_keys());
        Ok(Some(section))
    }

    /// Refuses an option that would change the results and is not implemented.
    pub(crate) fn require(&self, key: &str, supported: impl Into<Value>) -> Result<(), Error> {
        let supported = supported.into();
        match self.get(key) {
            Some(value)
                if *value != supported && (value.as_f64().is_none() || value.as_f64() != supported.as_f64()) =>
            {
                Err(self.fault(key, &format!("{supported}, the only supported value")))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn activation(&self, key: &str, default: &'a str) -> Result<Activation, Error> {
        match self.text(key, Some(default))? {
            "gelu" => Ok(Activation::Gelu),
            "gelu_new" | "gelu_fast" | "gelu_pytorch_tanh" => Ok(Activation::GeluTanh),
            "silu" | "swish" => Ok(Activation::Silu),
            "relu" => Ok(Activation::Relu),
            _ => Err(self.fault(key, "gelu, gelu_new, gelu_fast, gelu_pytorch_tanh, silu, swish or relu")),
        }
    }

    /// One token id or a list of them.
    pub(crate) fn token_ids(&self, key: &str) -> Result<Vec<u32>, Error> {
        self.read(key, Some(Vec::new()), "a token id or a list of them", |value| {
            let ids = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            ids.iter().map(|id| id.as_u64()?.try_into().ok()).collect()
        })
    }
}
