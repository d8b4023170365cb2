#![doc = include_str!("../README.md")]

mod bundles;
mod credit;
mod error;
mod market;
#[cfg(feature = "models")]
mod models;
mod quote;
mod simulate;

pub use credit::{Credited, SellerValue, Status, Validation, ValueReport, Valued, credit};
pub use error::Error;
pub use market::{Bundle, Buyer, MAX_SELLERS, Market, Seller};
#[cfg(feature = "models")]
pub use models::{Config, MAX_TOKENS, Texts, value};
pub use quote::{BuyerQuote, Quote, QuoteReport, SellerQuote, quote};
pub use simulate::{Outcome, PolicyKind, Round, SimulationConfig, SimulationReport, simulate};

pub use trimtab_core::{self, progress::Silent};
#[cfg(feature = "models")]
pub use trimtab_models;
