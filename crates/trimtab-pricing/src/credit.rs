//! From the values of texts to the shares of their sellers, which exact copies cannot inflate.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use serde::{Deserialize, Serialize};
use trimtab_core::report::Header;

use crate::Error;

pub(crate) const VALUE_FORMAT: &str = "trimtab.pricing-value/1";

/// One offered text with its value, from this crate or from any other tool.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Valued<K> {
    /// What makes it the text that it is. Equal keys are copies.
    pub key: K,
    /// Who offers it.
    pub seller: String,
    /// How much training on it would help.
    pub value: f64,
    /// The same by each half of the validation set. Default `None`.
    pub halves: Option<[f64; 2]>,
    /// Its line in a file. Default 0.
    pub line: usize,
    /// Its scored tokens. Default 0.
    pub tokens: usize,
    /// Their mean loss. Default 0.
    pub loss: f64,
}

impl<K> Valued<K> {
    /// A text of which only the value is known.
    pub fn new(key: K, seller: &str, value: f64) -> Self {
        Self { key, seller: seller.into(), value, halves: None, line: 0, tokens: 0, loss: 0.0 }
    }
}

/// How much of its value a text is credited with. The first that applies counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// None, as it is in the validation set.
    Leaked,
    /// None, as its seller has offered it before.
    Repeat,
    /// An equal part for each seller who offers it.
    Shared,
    /// All.
    Ok,
}

/// One text in a report.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Credited {
    /// Its line in the file.
    pub line: usize,
    /// Who offers it.
    pub seller: String,
    /// Its scored tokens.
    pub tokens: usize,
    /// Their mean loss.
    pub loss: f64,
    /// One gradient step of rate `r` on it lowers the validation loss by about `r` times this.
    pub value: f64,
    /// Whether it is a copy.
    pub status: Status,
    /// The part of the value that counts for its seller.
    pub credit: f64,
}

/// One seller in a report.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SellerValue {
    /// Its name.
    pub seller: String,
    /// All its texts, copies included.
    pub texts: usize,
    /// Their scored tokens.
    pub tokens: usize,
    /// The mean loss of those.
    pub loss: f64,
    /// The sum of its credits.
    pub value: f64,
    /// The same by the odd and by the even validation texts, counted from 1.
    pub halves: Option<[f64; 2]>,
    /// Its value over the sum of all positive ones, or 0 if its own is not positive.
    pub share: f64,
    /// That share of the budget, if there is one.
    pub pay: Option<f64>,
}

/// The validation set in a report.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Validation {
    /// Its texts.
    pub texts: usize,
    /// Their scored tokens.
    pub tokens: usize,
    /// The mean loss of those.
    pub loss: f64,
}

/// What each text and each seller is worth.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ValueReport {
    /// The format is `trimtab.pricing-value/1`.
    #[serde(flatten)]
    pub header: Header,
    /// What the values are measured on.
    pub validation: Validation,
    /// In the order of the texts.
    pub items: Vec<Credited>,
    /// In the order of first appearance.
    pub sellers: Vec<SellerValue>,
}

trimtab_core::impl_report!(ValueReport);

pub(crate) fn check_budget(budget: Option<f64>) -> Result<(), Error> {
    match budget {
        Some(budget) if !(budget >= 0.0 && budget.is_finite()) => {
            Err(Error::setting("budget", "finite and at least 0", budget))
        }
        _ => Ok(()),
    }
}

/// Credits each text, and splits any `budget` among the sellers. `validation` has the keys of the validation texts.
///
/// # Errors
/// The budget is out of range, or a value is not finite.
pub fn credit<K: Hash + Eq>(
    texts: &[Valued<K>],
    validation: &[K],
    budget: Option<f64>,
) -> Result<(Vec<Credited>, Vec<SellerValue>), Error> {
    check_budget(budget)?;
    if let Some(place) = texts.iter().position(|text| !(text.value + text.loss).is_finite()) {
        return Err(Error::data(format!("text {place}"), "its loss or its value is not finite"));
    }
    let leaked: HashSet<_> = validation.iter().collect();
    let mut offers: HashMap<_, HashSet<_>> = HashMap::new();
    let are_first: Vec<_> =
        texts.iter().map(|text| offers.entry(&text.key).or_default().insert(&text.seller)).collect();

    let (mut items, mut sellers, mut places) = (Vec::new(), Vec::new(), HashMap::new());
    for (text, is_first) in texts.iter().zip(are_first) {
        let (status, part) = match offers[&text.key].len() {
            _ if leaked.contains(&text.key) => (Status::Leaked, 0.0),
            _ if !is_first => (Status::Repeat, 0.0),
            1 => (Status::Ok, 1.0),
            sharing => (Status::Shared, 1.0 / sharing as f64),
        };
        let place = *places.entry(&text.seller).or_insert(sellers.len());
        if place == sellers.len() {
            sellers.push(SellerValue { seller: text.seller.clone(), halves: Some([0.0; 2]), ..SellerValue::default() });
        }
        sellers[place].add(text, part);
        let Valued { line, tokens, loss, value, .. } = *text;
        // Adding 0 turns the -0 of a harmful copy into 0.
        items.push(Credited {
            line,
            seller: text.seller.clone(),
            tokens,
            loss,
            value,
            status,
            credit: part * value + 0.0,
        });
    }

    let positive: f64 = sellers.iter().map(|seller| seller.value.max(0.0)).sum();
    for seller in &mut sellers {
        seller.loss /= seller.tokens.max(1) as f64;
        seller.share = if seller.value > 0.0 { seller.value / positive } else { 0.0 };
        seller.pay = budget.map(|budget| budget * seller.share);
    }
    Ok((items, sellers))
}

impl SellerValue {
    /// Counts a `part` of a text's value. The loss is a sum until all are added.
    fn add<K>(&mut self, text: &Valued<K>, part: f64) {
        self.texts += 1;
        self.tokens += text.tokens;
        self.loss += text.loss * text.tokens as f64;
        self.value += part * text.value;
        self.halves = self.halves.zip(text.halves).map(|(sum, own)| [0, 1].map(|half| sum[half] + part * own[half]));
    }
}
