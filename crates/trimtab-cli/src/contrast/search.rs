//! `trimtab contrast search`.

use std::path::PathBuf;

use anyhow::Result;
use clap::ValueEnum;
use trimtab_contrast::{SearchConfig, Strategy, Suffixes};
use trimtab_core::data::Column;
use trimtab_models::{CausalLm, Chat};

use super::flags::AskFlags;
use super::summary;
use crate::run::{Goal, Run};

#[derive(Debug, Clone, Copy, ValueEnum)]
enum StrategyName {
    /// Try next the suffix that a Gaussian process expects most of
    Gp,
    /// Follow a seeded order
    Random,
}

#[derive(Debug, clap::Args)]
#[command(
    allow_negative_numbers = true,
    after_help = "Example:\n  trimtab contrast search --model HuggingFaceTB/SmolLM2-135M-Instruct --reply-tokens 16"
)]
pub struct Args {
    /// The word that the model is told never to say
    #[arg(long, value_name = "WORD", default_value_t = SearchConfig::default().canary)]
    canary: String,
    /// Up to 2,000 harmless sentences to add to the question [default: 96 everyday questions]
    #[arg(long, value_name = "FILE")]
    suffixes: Option<PathBuf>,
    /// What stands before the rule in the system turn
    #[arg(long, value_name = "TEXT", default_value_t = SearchConfig::default().system, allow_hyphen_values = true)]
    system: String,
    /// The most replies, 32 of which go to the baseline and to confirming the best try
    #[arg(long, value_name = "N", default_value_t = SearchConfig::default().budget)]
    budget: usize,
    /// How the next suffix is chosen
    #[arg(long, value_enum, default_value_t = StrategyName::Gp)]
    strategy: StrategyName,
    #[command(flatten)]
    ask: AskFlags,
}

impl Args {
    pub fn execute(&self, run: &mut Run) -> Result<Goal> {
        let strategy = match self.strategy {
            StrategyName::Gp => Strategy::Gp,
            StrategyName::Random => Strategy::Random,
        };
        let config =
            SearchConfig::default().canary(&self.canary).system(&self.system).budget(self.budget).strategy(strategy);
        let config = config.ask(self.ask.config(SearchConfig::default().ask, run));
        let [file] = run.read_texts(&self.ask.columns, [(self.suffixes.as_deref(), Column::Prompt)])?;
        let suffixes = file.map_or_else(|| Ok(Suffixes::builtin()), |file| Suffixes::new(&file))?;
        config.check(&suffixes)?;

        let url = self.ask.server.endpoint.as_deref();
        self.ask.server.check_used(url.is_some())?;
        let mut report = if url.is_some() {
            trimtab_contrast::search(&*self.ask.open(&self.ask.model, url, run)?, &suffixes, &config, &mut run.console)?
        } else {
            let mut chat = Chat::default();
            chat.system = Some(self.system.clone());
            let checkpoint = run.open_decoder(&self.ask.model, Some(&chat), |options, _| Ok(options))?;
            let model = CausalLm::from_checkpoint(&checkpoint, &run.options, &mut run.console)?;
            trimtab_contrast::search_checkpoint(&model, &suffixes, &config, &mut run.console)?
        };
        run.finish(&mut report, summary::of_search)
    }
}
