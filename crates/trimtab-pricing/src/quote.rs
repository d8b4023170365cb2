//! What each seller can charge, and who then buys.

use std::time::Instant;

use serde::{Deserialize, Serialize};
use serde_json::json;
use trimtab_core::data::excerpt;
use trimtab_core::progress::{Progress, Step};
use trimtab_core::report::{Header, Provenance};

use crate::bundles::{Wants, exceeds, sums};
use crate::{Error, Market};

/// A seller's outcome.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SellerQuote {
    /// Its name.
    pub name: String,
    /// The most that each buyer would pay it when it entered; `None` if its price was given.
    pub thresholds: Option<Vec<f64>>,
    /// The price that earned most then; `None` if none covered its cost.
    pub price: Option<f64>,
    /// The buyers who take its data in the end.
    pub sales: usize,
    /// What they pay, less its cost; 0 without sales.
    pub profit: f64,
}

/// A buyer's outcome.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BuyerQuote {
    /// Its name.
    pub name: String,
    /// The sellers whose data it takes, in the market's order.
    pub buys: Vec<String>,
    /// The sum of their prices.
    pub spent: f64,
    /// What their data is worth to it.
    pub utility: f64,
    /// The difference.
    pub surplus: f64,
}

/// Prices and purchases, in the market's order.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Quote {
    /// Each seller.
    pub sellers: Vec<SellerQuote>,
    /// Each buyer.
    pub buyers: Vec<BuyerQuote>,
}

/// The result of [`quote`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct QuoteReport {
    /// The format is `trimtab.pricing-quote/1`.
    #[serde(flatten)]
    pub header: Header,
    /// The prices and purchases.
    #[serde(flatten)]
    pub quote: Quote,
}

trimtab_core::impl_report!(QuoteReport);

/// Lets each seller without a price enter in turn, at the price that earns it most, and then lets each buyer choose.
///
/// ```
/// use trimtab_pricing::{Buyer, Market, Seller, Silent, quote};
///
/// let market = Market::new([Seller::new("notes")], [Buyer::new("lab", 10.0).value("notes", 9.0)])?;
/// assert_eq!(quote(&market, &mut Silent)?.quote.sellers[0].price, Some(9.0));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// `progress` cancels the call.
pub fn quote(market: &Market, progress: &mut dyn Progress) -> Result<QuoteReport, Error> {
    let started = Instant::now();
    let buyers = market.buyers.len();
    let mut wants = Vec::new();
    for buyer in &market.buyers {
        progress.update(Step::new("Listing bundles", wants.len(), buyers))?;
        wants.push(Wants::new(buyer, market));
    }
    let unsold = |seller: &crate::Seller| SellerQuote {
        name: seller.name.clone(),
        thresholds: None,
        price: seller.price,
        sales: 0,
        profit: 0.0,
    };
    let mut sellers: Vec<_> = market.sellers.iter().map(unsold).collect();
    let (mut offer, entrants): (Vec<_>, Vec<_>) = (0..sellers.len()).partition(|&place| sellers[place].price.is_some());
    let costs_of =
        |offer: &[usize], sellers: &[SellerQuote]| sums(offer.iter().flat_map(|&place| sellers[place].price));

    let mut expected_sales = vec![0; sellers.len()];
    for entrant in entrants {
        progress.update(Step::new("Pricing", entrant, sellers.len()))?;
        let costs = costs_of(&offer, &sellers);
        let thresholds: Vec<_> = wants.iter().map(|wants| wants.threshold(&offer, &costs, entrant)).collect();
        if let Some((price, sales)) = fair_price(&thresholds, &wants, market.sellers[entrant].cost) {
            sellers[entrant].price = Some(price);
            expected_sales[entrant] = sales;
            offer.push(entrant);
        }
        sellers[entrant].thresholds = Some(thresholds);
    }

    let costs = costs_of(&offer, &sellers);
    let mut purchases = Vec::new();
    for (buyer, wants) in market.buyers.iter().zip(&wants) {
        progress.update(Step::new("Choosing", purchases.len(), buyers))?;
        let (bundle, utility) = wants.choice(&offer, &costs);
        let mut bought: Vec<_> = (0..offer.len()).filter(|bit| bundle >> bit & 1 == 1).map(|bit| offer[bit]).collect();
        bought.sort_unstable();
        bought.iter().for_each(|&place| sellers[place].sales += 1);
        let buys = bought.iter().map(|&place| sellers[place].name.clone()).collect();
        purchases.push(BuyerQuote {
            name: buyer.name.clone(),
            buys,
            spent: costs[bundle],
            utility,
            surplus: utility - costs[bundle],
        });
    }

    let mut header = Header::new("trimtab.pricing-quote/1", 0, started, Provenance::new(market.inputs(), &json!({})));
    for ((seller, own), expected) in sellers.iter_mut().zip(&market.sellers).zip(expected_sales) {
        if let (Some(price), 1..) = (seller.price, seller.sales) {
            seller.profit = price * seller.sales as f64 - own.cost;
        }
        if seller.sales < expected {
            let (name, sales) = (excerpt(&seller.name), seller.sales);
            header.warn([format!(
                "{name} was displaced by a later seller: it was priced for {expected} sales, and has {sales}"
            )]);
        }
    }
    Ok(QuoteReport { header, quote: Quote { sellers, buyers: purchases } })
}

/// The threshold that brings the most revenue, the lowest of equals, with its sales. `None` if that is below the cost.
fn fair_price(thresholds: &[f64], wants: &[Wants], cost: f64) -> Option<(f64, usize)> {
    let mut limits: Vec<_> =
        thresholds.iter().zip(wants).filter(|(own, _)| **own > 0.0).map(|(own, wants)| own + wants.slack).collect();
    limits.sort_unstable_by(f64::total_cmp);
    let sales = |price: f64| limits.len() - limits.partition_point(|&limit| limit < price);
    let revenue = |price: f64| price * sales(price) as f64;
    let most = thresholds.iter().map(|&price| revenue(price)).fold(0.0, f64::max);
    let price = thresholds.iter().copied().filter(|&price| !exceeds(most, revenue(price))).reduce(f64::min)?;
    (most > 0.0 && !exceeds(cost, most)).then(|| (price, sales(price)))
}
