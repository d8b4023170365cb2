//! What paying less than the fair price does in the long run, if underpaid sellers leave.

use std::collections::BTreeMap;
use std::time::Instant;

use serde::{Deserialize, Serialize};
use serde_json::json;
use trimtab_core::progress::{Progress, Step};
use trimtab_core::report::Header;

use crate::bundles::{Wants, exceeds};
use crate::{Error, Market, Quote, quote};

const MAX_ROUNDS: usize = 100_000;

/// The settings of [`simulate`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct SimulationConfig {
    /// A policy for each of these shares of the fair price. Default 0.5.
    pub pay: Vec<f64>,
    /// A policy that pays no seller more than this. Default `None`.
    pub flat: Option<f64>,
    /// Default 100.
    pub rounds: usize,
    /// What money of the next round is worth in this one. Default 0.98.
    pub discount: f64,
    /// A seller stays for another round with the share of the fair price that it got, to this power. Default 1.
    pub sensitivity: f64,
}

impl Default for SimulationConfig {
    fn default() -> Self {
        Self { pay: vec![0.5], flat: None, rounds: 100, discount: 0.98, sensitivity: 1.0 }
    }
}

impl SimulationConfig {
    trimtab_core::setters!(flat: f64, rounds: usize, discount: f64, sensitivity: f64);

    /// Sets `pay`.
    #[must_use]
    pub fn pay(self, shares: impl IntoIterator<Item = f64>) -> Self {
        Self { pay: Vec::from_iter(shares), ..self }
    }

    /// Checks the ranges of the settings.
    ///
    /// # Errors
    /// It names the first setting that is out of range.
    pub fn check(&self) -> Result<(), Error> {
        let mut shares = self.pay.iter().map(|&share| ("pay", share)).chain([("discount", self.discount)]);
        if let Some((name, share)) = shares.find(|(_, share)| !(*share > 0.0 && *share <= 1.0)) {
            return Err(Error::setting(name, "above 0 and at most 1", share));
        }
        if let Some(flat) = self.flat.filter(|flat| !(*flat >= 0.0 && flat.is_finite())) {
            return Err(Error::setting("flat", "finite and at least 0", flat));
        }
        if !(self.sensitivity > 0.0 && self.sensitivity.is_finite()) {
            return Err(Error::setting("sensitivity", "finite and above 0", self.sensitivity));
        }
        if !(1..=MAX_ROUNDS).contains(&self.rounds) {
            return Err(Error::setting("rounds", format!("from 1 to {MAX_ROUNDS}"), self.rounds));
        }
        Ok(())
    }
}

/// How the fair price becomes the one that is paid.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum PolicyKind {
    /// It is paid in full.
    Fair,
    /// A share of it is.
    Pay,
    /// It is paid up to a limit.
    Flat,
}

/// What is expected of one round, without discount.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Round {
    /// From 0.
    pub round: usize,
    /// The sellers who are left.
    pub sellers: f64,
    /// The surplus of all buyers.
    pub buyer_surplus: f64,
    /// The profit of all sellers.
    pub seller_profit: f64,
}

/// What one policy leads to.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Outcome {
    /// The kind of policy.
    pub kind: PolicyKind,
    /// Its share or its limit.
    pub value: Option<f64>,
    /// For each seller with sales, its chance of staying for another round.
    pub stay: BTreeMap<String, f64>,
    /// The buyers' discounted surplus over all rounds.
    pub buyer_total: f64,
    /// The sellers' discounted profit.
    pub seller_total: f64,
    /// The round from which the buyers' running total stays higher under fair pay; `None` if it is not in the end.
    pub overtaken: Option<usize>,
    /// Each round.
    pub curve: Vec<Round>,
}

impl Outcome {
    /// The buyers' discounted surplus up to each round.
    pub fn running_totals(&self, discount: f64) -> Vec<f64> {
        running_totals(self.curve.iter().map(|round| round.buyer_surplus), discount)
    }
}

fn running_totals(amounts: impl Iterator<Item = f64>, discount: f64) -> Vec<f64> {
    let (mut total, mut weight) = (0.0, 1.0);
    let add = |amount| {
        total += weight * amount;
        weight *= discount;
        total
    };
    amounts.map(add).collect()
}

/// The result of [`simulate`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SimulationReport {
    /// The format is `trimtab.pricing-simulate/1`.
    #[serde(flatten)]
    pub header: Header,
    /// The fair prices, and what each buyer takes in every round while it is on offer.
    #[serde(flatten)]
    pub quote: Quote,
    /// Fair pay, then each share, then any flat price.
    pub policies: Vec<Outcome>,
}

trimtab_core::impl_report!(SimulationReport);

/// Starts from the [`quote`], and gives the exact expected outcome of each policy.
///
/// # Errors
/// A setting is out of range, or `progress` cancels the call.
pub fn simulate(
    market: &Market,
    config: &SimulationConfig,
    progress: &mut dyn Progress,
) -> Result<SimulationReport, Error> {
    let started = Instant::now();
    config.check()?;
    let crate::QuoteReport { mut header, quote } = quote(market, progress)?;
    let worth = worth_of_purchases(market, &quote);
    let shares = config.pay.iter().map(|&share| (PolicyKind::Pay, Some(share)));
    let flat = config.flat.map(|price| (PolicyKind::Flat, Some(price)));
    let mut policies: Vec<Outcome> = Vec::new();
    for (kind, value) in [(PolicyKind::Fair, None)].into_iter().chain(shares).chain(flat) {
        progress.update(Step::new("Simulating", policies.len(), config.pay.len() + 2))?;
        let mut outcome = outcome_of(kind, value, market, &quote, &worth, config);
        if let Some(fair) = policies.first() {
            let [fair, own] = [fair, &outcome].map(|outcome| outcome.running_totals(config.discount));
            let ahead = fair.iter().zip(&own).rev().take_while(|(fair, own)| exceeds(**fair, **own)).count();
            outcome.overtaken = (ahead > 0).then_some(config.rounds - ahead);
        }
        policies.push(outcome);
    }
    header.format = "trimtab.pricing-simulate/1".into();
    header.provenance.settings = json!(config);
    header.seconds = started.elapsed().as_secs_f64();
    Ok(SimulationReport { header, quote, policies })
}

/// What the buyers get in a round, by the sellers who must all be present for it.
fn worth_of_purchases(market: &Market, quote: &Quote) -> BTreeMap<Vec<usize>, f64> {
    let mut worth = BTreeMap::new();
    for (buyer, purchase) in market.buyers.iter().zip(&quote.buyers) {
        let Wants { values, bundles, .. } = Wants::new(buyer, market);
        let alone = values.into_iter().enumerate().map(|(seller, value)| (vec![seller], value));
        let is_bought = |seller: &usize| purchase.buys.contains(&market.sellers[*seller].name);
        for (sellers, amount) in alone.chain(bundles).filter(|(sellers, _)| sellers.iter().all(is_bought)) {
            *worth.entry(sellers).or_insert(0.0) += amount;
        }
    }
    worth
}

/// An amount that comes in round `t` with the chance `stay^t`.
struct Fading {
    amount: f64,
    stay: f64,
}

fn expected(terms: &[Fading], round: usize) -> f64 {
    terms.iter().fold(0.0, |sum, term| sum + term.amount * term.stay.powi(round as i32))
}

fn outcome_of(
    kind: PolicyKind,
    value: Option<f64>,
    market: &Market,
    quote: &Quote,
    worth: &BTreeMap<Vec<usize>, f64>,
    config: &SimulationConfig,
) -> Outcome {
    let mut stays = BTreeMap::new();
    let (mut present, mut surplus, mut profit) = (Vec::new(), Vec::new(), Vec::new());
    for (seller, quoted) in market.sellers.iter().zip(&quote.sellers) {
        let (Some(fair), 1..) = (quoted.price, quoted.sales) else { continue };
        let paid = match (kind, value) {
            (PolicyKind::Pay, Some(share)) => share * fair,
            (PolicyKind::Flat, Some(limit)) => limit.min(fair),
            _ => fair,
        };
        let revenue = paid * quoted.sales as f64;
        let content = if fair == 0.0 { 1.0 } else { (paid / fair).powf(config.sensitivity) };
        let stay = if exceeds(seller.cost, revenue) { 0.0 } else { content };
        stays.insert(seller.name.clone(), stay);
        present.push(Fading { amount: 1.0, stay });
        surplus.push(Fading { amount: -revenue, stay });
        profit.push(Fading { amount: revenue - seller.cost, stay });
    }
    for (sellers, &amount) in worth {
        surplus
            .push(Fading { amount, stay: sellers.iter().map(|&seller| stays[&market.sellers[seller].name]).product() });
    }
    let round = |round| Round {
        round,
        sellers: expected(&present, round),
        buyer_surplus: expected(&surplus, round),
        seller_profit: expected(&profit, round),
    };
    let curve: Vec<_> = (0..config.rounds).map(round).collect();
    let total =
        |amount: fn(&Round) -> f64| running_totals(curve.iter().map(amount), config.discount)[config.rounds - 1];
    let (buyer_total, seller_total) = (total(|round| round.buyer_surplus), total(|round| round.seller_profit));
    Outcome { kind, value, stay: stays, buyer_total, seller_total, overtaken: None, curve }
}
