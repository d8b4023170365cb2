//! From texts to prices: values three sellers' texts for a model that should learn recipes, and asks what each can charge.
//!
//! `cargo run --release --example pricing -- [MODEL]`

use std::path::Path;

use trimtab_core::data::{Column, TextColumns, TextFile};
use trimtab_models::{CausalLm, LoadOptions};
use trimtab_pricing::{Buyer, Config, Market, Seller, Silent, Texts, quote, value};

/// What one unit of value is worth in money. Only the buyer can say.
const RATE: f64 = 0.1;

fn main() -> anyhow::Result<()> {
    let name = std::env::args().nth(1).unwrap_or("distilbert/distilgpt2".into());
    let model = CausalLm::load(&name, LoadOptions::default())?;
    let data = Path::new(env!("CARGO_MANIFEST_DIR")).join("data");
    let read = |name: &str| TextFile::read_whole(&data.join(name), Column::Text, &TextColumns::default());
    let offers = Texts::with_sellers(&read("offers.jsonl")?, None)?;
    let validation = Texts::from_file(&read("validation.txt")?)?;
    let values = value(&model, &offers, &validation, &Config::default(), &mut Silent)?;

    let sellers = values.sellers.iter().map(|seller| Seller::new(&seller.seller).cost(1.0));
    let buyer = values
        .sellers
        .iter()
        .fold(Buyer::new("lab", 100.0), |buyer, seller| buyer.value(&seller.seller, RATE * seller.value));
    let prices = quote(&Market::new(sellers, [buyer])?, &mut Silent)?.quote;
    for (valued, quoted) in values.sellers.iter().zip(prices.sellers) {
        println!("{}: value {:.1}, price {:.2?}", valued.seller, valued.value, quoted.price);
    }
    Ok(())
}
