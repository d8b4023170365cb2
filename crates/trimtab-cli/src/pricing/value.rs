//! `trimtab pricing value`.

use std::path::PathBuf;

use anyhow::Result;
use trimtab_core::data::{Column, TextFile};
use trimtab_models::{CausalLm, Placement};
use trimtab_pricing::{Config, Credited, SellerValue, Status, Texts, ValueReport};

use crate::flags::ColumnFlags;
use crate::run::{Goal, Run};
use crate::wording::{excerpt, figure, table};

const SHOWN_TEXTS: usize = 5;

#[derive(Debug, clap::Args)]
#[command(
    allow_negative_numbers = true,
    after_help = "Example, from the repository's root:\n  trimtab pricing value --model distilbert/distilgpt2 --budget 100 \\\n    \
                  --data examples/data/offers.jsonl --validation examples/data/validation.txt"
)]
pub struct Args {
    /// A language model: a Hugging Face id (ID@REVISION pins it) or a folder
    #[arg(long, value_name = "ID_OR_DIR")]
    model: String,
    /// The texts on offer, perhaps with a `seller`; of a row with a `completion`, only that is scored
    #[arg(long, value_name = "FILE")]
    data: PathBuf,
    /// Texts of the task that you care about; keep them secret from the sellers
    #[arg(long, value_name = "FILE")]
    validation: PathBuf,
    /// The column that names each text's seller [default: seller]
    #[arg(long, value_name = "NAME")]
    seller_col: Option<String>,
    /// Value a step on the MLP output matrices of this many last blocks [default: all]
    #[arg(long, value_name = "N")]
    layers: Option<usize>,
    /// Money to split among the sellers by their shares
    #[arg(long, value_name = "B")]
    budget: Option<f64>,
    #[command(flatten)]
    columns: ColumnFlags,
}

impl Args {
    pub fn execute(&self, run: &mut Run) -> Result<Goal> {
        let mut config = Config::default();
        config.layers = self.layers;
        config.budget = self.budget;
        let names = self.columns.names();
        let data = TextFile::read_whole(&self.data, Column::Text, &names)?;
        let held = TextFile::read_whole(&self.validation, Column::Text, &names)?;
        run.accept_texts(names, [&data, &held].into_iter())?;
        let (offers, validation) = (Texts::with_sellers(&data, self.seller_col.as_deref())?, Texts::from_file(&held)?);

        run.options.placement = Placement::Resident;
        let checkpoint =
            run.open_decoder(&self.model, None, |options, outline| Ok(config.check(outline).map(|()| options)?))?;
        let model = CausalLm::from_checkpoint(&checkpoint, &run.options, &mut run.console)?;
        let mut report = trimtab_pricing::value(&model, &offers, &validation, &config, &mut run.console)?;
        run.finish(&mut report, |report| summary(report, &data.texts()))
    }
}

fn summary(report: &ValueReport, texts: &[&str]) -> String {
    let mut sellers: Vec<_> = report.sellers.iter().collect();
    sellers.sort_by(|a, b| b.value.total_cmp(&a.value));
    let row = |seller: &SellerValue| {
        [
            excerpt(&seller.seller),
            seller.texts.to_string(),
            figure(seller.value, 4),
            seller.halves.map_or("-".into(), |halves| halves.map(|half| figure(half, 3)).join(", ")),
            format!("{:.1}%", 100.0 * seller.share),
            seller.pay.map_or("-".into(), |pay| format!("{pay:.2}")),
        ]
    };
    let heading = ["seller", "texts", "value", "by each half", "share", "pay"].map(String::from);
    let (count, loss) = (report.validation.texts, report.validation.loss);
    let mut parts = vec![format!(
        "The loss on {count} validation texts is {loss:.3}.\n{}",
        table([heading].into_iter().chain(sellers.into_iter().map(row)))
    )];

    for (title, sign) in [("Most helpful", 1.0), ("Most harmful", -1.0)] {
        let mut ranked: Vec<_> = report.items.iter().zip(texts).filter(|(item, _)| sign * item.value > 0.0).collect();
        ranked.sort_by(|a, b| (sign * b.0.value).total_cmp(&(sign * a.0.value)));
        let row = |(item, text): &(&Credited, &&str)| {
            let copy =
                if item.status == Status::Ok { String::new() } else { format!(" ({:?})", item.status).to_lowercase() };
            [figure(item.value, 4), format!("line {}{copy}", item.line), excerpt(text)]
        };
        parts.extend(
            (!ranked.is_empty()).then(|| format!("{title}:\n{}", table(ranked.iter().take(SHOWN_TEXTS).map(row)))),
        );
    }
    parts.push(
        "A seller can game these values, which reward surface likeness. Only exact copies are caught.\n\
         Keep the validation set secret, and read samples before you pay."
            .into(),
    );
    parts.join("\n\n")
}
