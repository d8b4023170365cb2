//! `trimtab pricing quote` and `simulate`.

use std::path::PathBuf;

use anyhow::Result;
use trimtab_pricing::{
    BuyerQuote, Market, Outcome, PolicyKind, Quote, SellerQuote, SimulationConfig, SimulationReport,
};

use super::EXAMPLE;
use crate::plot::{Chart, Scale, Series};
use crate::run::{Goal, Run};
use crate::wording::{excerpt, figure, table};

/// A longer curve is drawn through about this many of its points.
const PLOTTED_ROUNDS: usize = 500;

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct QuoteArgs {
    /// A JSON object with up to 20 `sellers`, and `buyers` with what each one's data is worth to them
    #[arg(long, value_name = "FILE")]
    market: PathBuf,
}

impl QuoteArgs {
    fn read(&self, run: &mut Run) -> Result<Market> {
        let market = Market::read(&self.market)?;
        run.outputs.add_inputs(market.inputs().iter().map(|input| input.path()));
        run.outputs.check()?;
        Ok(market)
    }

    pub fn execute(&self, run: &mut Run) -> Result<Goal> {
        let mut report = trimtab_pricing::quote(&self.read(run)?, &mut run.console)?;
        run.finish(&mut report, |report| prices(&report.quote))
    }
}

#[derive(Debug, clap::Args)]
#[command(
    allow_negative_numbers = true,
    after_help = "Example, from the repository's root:\n  trimtab pricing simulate --market examples/data/market.json --plot pay.svg"
)]
pub struct SimulateArgs {
    #[command(flatten)]
    quote: QuoteArgs,
    /// Try paying each of these shares of the fair price
    #[arg(long, value_name = "F[,F]", value_delimiter = ',', default_values_t = SimulationConfig::default().pay)]
    pay: Vec<f64>,
    /// Also try paying no seller more than this
    #[arg(long, value_name = "PRICE")]
    flat: Option<f64>,
    /// The rounds, in each of which the sellers who are left offer fresh data
    #[arg(long, value_name = "N", default_value_t = SimulationConfig::default().rounds)]
    rounds: usize,
    /// What money of the next round is worth in this one
    #[arg(long, value_name = "D", default_value_t = SimulationConfig::default().discount)]
    discount: f64,
    /// A seller stays with the share of the fair price that it got, to this power
    #[arg(long, value_name = "S", default_value_t = SimulationConfig::default().sensitivity)]
    sensitivity: f64,
    /// Draw the buyers' running total under each policy
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
}

impl SimulateArgs {
    pub fn execute(&self, run: &mut Run) -> Result<Goal> {
        let mut config = SimulationConfig::default()
            .pay(self.pay.clone())
            .rounds(self.rounds)
            .discount(self.discount)
            .sensitivity(self.sensitivity);
        config.flat = self.flat;
        run.outputs.add_plot(self.plot.as_deref());
        let mut report = trimtab_pricing::simulate(&self.quote.read(run)?, &config, &mut run.console)?;
        let goal = run.finish(&mut report, futures)?;
        run.outputs.write_plot(false, || chart(&report, self.discount).svg())?;
        Ok(goal)
    }
}

fn money(amount: f64) -> String {
    figure(amount, 6)
}

fn prices(quote: &Quote) -> String {
    let seller = |seller: &SellerQuote| {
        let given = if seller.thresholds.is_none() { " (given)" } else { "" };
        let price = seller.price.map_or("none covers its cost".into(), |price| money(price) + given);
        [excerpt(&seller.name), price, seller.sales.to_string(), money(seller.profit)]
    };
    let buyer = |buyer: &BuyerQuote| {
        let names: Vec<_> = buyer.buys.iter().map(|name| excerpt(name)).collect();
        [
            excerpt(&buyer.name),
            money(buyer.spent),
            money(buyer.surplus),
            if names.is_empty() { "nothing".into() } else { names.join(", ") },
        ]
    };
    let sellers =
        [["seller", "price", "sales", "profit"].map(String::from)].into_iter().chain(quote.sellers.iter().map(seller));
    let buyers =
        [["buyer", "spent", "surplus", "buys"].map(String::from)].into_iter().chain(quote.buyers.iter().map(buyer));
    format!("{}\n\n{}", table(sellers), table(buyers))
}

fn name(policy: &Outcome) -> String {
    match (policy.kind, policy.value) {
        (PolicyKind::Pay, Some(share)) => format!("pay {}", figure(share, 3)),
        (PolicyKind::Flat, Some(price)) => format!("flat {}", figure(price, 3)),
        _ => "fair".into(),
    }
}

fn futures(report: &SimulationReport) -> String {
    let row = |policy: &Outcome| {
        let overtaken = policy.overtaken.map_or("-".into(), |round| format!("from round {round}"));
        [name(policy), figure(policy.buyer_total, 4), figure(policy.seller_total, 4), overtaken]
    };
    let heading = ["policy", "buyers' total", "sellers' total", "fair pay is ahead"].map(String::from);
    format!(
        "{}\n\n{}\n\nThis follows from the assumed rule of leaving, and is no evidence about real people.",
        prices(&report.quote),
        table([heading].into_iter().chain(report.policies.iter().map(row)))
    )
}

fn chart(report: &SimulationReport, discount: f64) -> Chart {
    let series = |policy: &Outcome| {
        let totals = policy.running_totals(discount);
        let (step, last) = (totals.len().div_ceil(PLOTTED_ROUNDS), totals.len() - 1);
        let rounds = (0..last).step_by(step).chain([last]);
        Series { name: name(policy), points: rounds.map(|round| (round as f64, totals[round])).collect() }
    };
    Chart {
        title: "What the buyers get under each policy of pay".into(),
        x_label: "Round",
        y_label: "Discounted surplus so far",
        x_scale: Scale::Counting,
        y_base: Some(0.0),
        series: report.policies.iter().map(series).collect(),
        ..Chart::default()
    }
}
