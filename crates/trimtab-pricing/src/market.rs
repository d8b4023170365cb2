//! Sellers and buyers, and the file that lists them.

use std::collections::HashSet;
use std::fmt;
use std::path::{Path, PathBuf};

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use trimtab_core::data::{MAX_NUMBER, excerpt, read_document};
use trimtab_core::report::InputFile;

use crate::Error;
use crate::credit::VALUE_FORMAT;

/// The most sellers in a market, since every bundle of them is listed.
pub const MAX_SELLERS: usize = 20;
const FORMAT: &str = "trimtab.market/1";

/// Someone who offers data, which every buyer can have at once.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Seller {
    /// Its name.
    pub name: String,
    /// What the data costs it, however many buy. Default 0.
    #[serde(default)]
    pub cost: f64,
    /// A price that is set already. Default `None`: one is found.
    pub price: Option<f64>,
}

impl Seller {
    /// A seller with no cost and no price.
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), cost: 0.0, price: None }
    }

    trimtab_core::setters!(cost: f64, price: f64);
}

/// What some sellers' data is worth together, beyond the sum of their values.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Bundle {
    /// Their names.
    pub sellers: Vec<String>,
    /// Above 0 for complements, and below for substitutes.
    pub extra: f64,
}

/// Someone who takes the affordable bundle of highest surplus.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Buyer {
    /// Its name.
    pub name: String,
    /// The most that it can spend.
    pub budget: f64,
    /// What each seller's data is worth to it, in money; 0 if it is not listed.
    pub values: Vec<(String, f64)>,
    /// What counts besides.
    pub bundles: Vec<Bundle>,
}

impl Buyer {
    /// A buyer to whom nothing is worth anything so far.
    pub fn new(name: &str, budget: f64) -> Self {
        Self { name: name.into(), budget, values: Vec::new(), bundles: Vec::new() }
    }

    /// Adds the value of a seller's data.
    #[must_use]
    pub fn value(mut self, seller: &str, value: f64) -> Self {
        self.values.push((seller.into(), value));
        self
    }

    /// Adds a bundle.
    #[must_use]
    pub fn bundle<'a>(mut self, sellers: impl IntoIterator<Item = &'a str>, extra: f64) -> Self {
        self.bundles.push(Bundle { sellers: sellers.into_iter().map(Into::into).collect(), extra });
        self
    }
}

/// Sellers and buyers that have been checked. Sellers without a price enter in their order.
#[derive(Debug, Clone)]
pub struct Market {
    pub(crate) sellers: Vec<Seller>,
    pub(crate) buyers: Vec<Buyer>,
    inputs: Vec<InputFile>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct MarketFile {
    format: Option<String>,
    sellers: Vec<Seller>,
    buyers: Vec<BuyerEntry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct BuyerEntry {
    name: String,
    budget: f64,
    values: Option<Entries>,
    #[serde(default)]
    bundles: Vec<Bundle>,
    report: Option<PathBuf>,
    rate: Option<f64>,
}

/// An object's entries. A map would hide a name that is repeated.
struct Entries(Vec<(String, f64)>);

impl<'de> Deserialize<'de> for Entries {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Entries {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object with a number for each seller")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(entry) = map.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}

/// What a market needs of a report of `value`.
#[derive(Deserialize)]
struct SavedValues {
    format: String,
    #[serde(default)]
    sellers: Vec<serde_json::Value>,
}

impl Market {
    /// Checks names and amounts.
    ///
    /// # Errors
    /// A name is repeated or unknown, an amount is out of range, or there are over [`MAX_SELLERS`] sellers.
    pub fn new(
        sellers: impl IntoIterator<Item = Seller>,
        buyers: impl IntoIterator<Item = Buyer>,
    ) -> Result<Self, Error> {
        let market = Self { sellers: Vec::from_iter(sellers), buyers: Vec::from_iter(buyers), inputs: Vec::new() };
        market.check().map_err(|cause| Error::data("the market", cause))?;
        Ok(market)
    }

    /// Reads a market's file, and the reports that it names.
    ///
    /// # Errors
    /// The file cannot be read or is not of that form; the error names it, and any line.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let fault = |cause: String| Error::data(path.display(), cause);
        let (file, input): (MarketFile, _) = read_document(path)?;
        if let Some(format) = file.format.filter(|format| format != FORMAT) {
            return Err(fault(format!("`format` must be {FORMAT:?}, but is {}", excerpt(&format))));
        }
        let mut market = Self { sellers: file.sellers, buyers: Vec::new(), inputs: vec![input] };
        for (place, entry) in file.buyers.into_iter().enumerate() {
            let values = match (entry.values, entry.report, entry.rate) {
                (Some(_), Some(_), _) => {
                    return Err(fault(format!("buyers[{place}]: give `values` or `report`, not both")));
                }
                (_, None, Some(_)) => return Err(fault(format!("buyers[{place}].rate: this needs a `report`"))),
                (values, None, None) => values.map(|values| values.0).unwrap_or_default(),
                (None, Some(report), rate) => {
                    check_amount(&format!("buyers[{place}].rate"), rate.unwrap_or(1.0)).map_err(fault)?;
                    market.saved_values(&path.with_file_name("").join(report), rate)?
                }
            };
            market.buyers.push(Buyer { name: entry.name, budget: entry.budget, values, bundles: entry.bundles });
        }
        market.check().map_err(fault)?;
        Ok(market)
    }

    /// The values in a report of those sellers that are in the market, in money.
    fn saved_values(&mut self, path: &Path, rate: Option<f64>) -> Result<Vec<(String, f64)>, Error> {
        let (report, input): (SavedValues, _) = read_document(path)?;
        let entry = |seller: &serde_json::Value| {
            Some((seller["seller"].as_str()?.to_owned(), seller["value"].as_f64()? * rate.unwrap_or(1.0)))
        };
        let values: Option<Vec<_>> = report.sellers.iter().map(entry).collect();
        let values = values.filter(|_| report.format == VALUE_FORMAT);
        let values = values.ok_or_else(|| Error::data(path.display(), "this is no report of `pricing value`"))?;
        let (known, unknown): (Vec<_>, Vec<_>) = values.into_iter().partition(|(name, _)| self.place(name).is_some());
        let ignored = unknown.first().map(|(name, _)| {
            format!(
                "{}: sellers that are not in the market were ignored: {}, the first {}",
                path.display(),
                unknown.len(),
                excerpt(name)
            )
        });
        let unscaled =
            rate.is_none().then(|| format!("{}: without a `rate`, its values are taken as money", path.display()));
        self.inputs.push(input.with_warnings(ignored.into_iter().chain(unscaled)));
        Ok(known)
    }

    /// The files that it was read from.
    pub fn inputs(&self) -> &[InputFile] {
        &self.inputs
    }

    pub(crate) fn place(&self, seller: &str) -> Option<usize> {
        self.sellers.iter().position(|own| own.name == seller)
    }

    /// The error is a place and a cause.
    fn check(&self) -> Result<(), String> {
        for (key, count) in [("sellers", self.sellers.len()), ("buyers", self.buyers.len())] {
            if count == 0 {
                return Err(format!("{key}: there are none"));
            }
        }
        if self.sellers.len() > MAX_SELLERS {
            let advice = "`pricing value --budget` splits a budget among any number";
            return Err(format!("sellers: there are {}, and the limit is {MAX_SELLERS}; {advice}", self.sellers.len()));
        }
        check_distinct(|place| format!("sellers[{place}].name"), self.sellers.iter().map(|seller| &seller.name))?;
        check_distinct(|place| format!("buyers[{place}].name"), self.buyers.iter().map(|buyer| &buyer.name))?;
        for (place, seller) in self.sellers.iter().enumerate() {
            check_amount(&format!("sellers[{place}].cost"), seller.cost)?;
            check_amount(&format!("sellers[{place}].price"), seller.price.unwrap_or(0.0))?;
        }
        self.buyers
            .iter()
            .enumerate()
            .try_for_each(|(place, buyer)| self.check_buyer(&format!("buyers[{place}]"), buyer))
    }

    fn check_buyer(&self, place: &str, buyer: &Buyer) -> Result<(), String> {
        check_amount(&format!("{place}.budget"), buyer.budget)?;
        self.check_names(&format!("{place}.values"), buyer.values.iter().map(|(name, _)| name))?;
        buyer.values.iter().try_for_each(|(_, value)| check_amount(&format!("{place}.values"), value.abs()))?;
        for (number, bundle) in buyer.bundles.iter().enumerate() {
            let place = format!("{place}.bundles[{number}]");
            if bundle.sellers.is_empty() {
                return Err(format!("{place}.sellers: there are none"));
            }
            self.check_names(&format!("{place}.sellers"), bundle.sellers.iter())?;
            check_amount(&format!("{place}.extra"), bundle.extra.abs())?;
        }
        Ok(())
    }

    fn check_names<'a>(&self, place: &str, names: impl Iterator<Item = &'a String> + Clone) -> Result<(), String> {
        match names.clone().find(|name| self.place(name).is_none()) {
            Some(name) => Err(format!("{place}: there is no seller {}", excerpt(name))),
            None => check_distinct(|_| place.into(), names),
        }
    }
}

fn check_amount(place: &str, amount: f64) -> Result<(), String> {
    match amount {
        0.0..=MAX_NUMBER => Ok(()),
        ..0.0 => Err(format!("{place}: this must not be negative, but is {amount}")),
        _ => Err(format!("{place}: this must be within ±{MAX_NUMBER:e}")),
    }
}

fn check_distinct<'a>(place: impl Fn(usize) -> String, names: impl Iterator<Item = &'a String>) -> Result<(), String> {
    let mut seen = HashSet::new();
    match names.enumerate().find(|(_, name)| !seen.insert(*name)) {
        Some((index, name)) => Err(format!("{}: the name {} is repeated", place(index), excerpt(name))),
        None => Ok(()),
    }
}
