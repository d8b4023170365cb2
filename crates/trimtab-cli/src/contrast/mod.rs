//! `trimtab contrast`.

mod flags;
mod page;
mod search;
mod summary;

use std::path::{Path, PathBuf};

use anyhow::Result;
use trimtab_contrast::{Conditions, Corpus, Outcomes, Prompts, Report, RetrievalConfig};
use trimtab_core::data::{Column, TextFile};

use crate::flags::ShardFlag;
use crate::page::PageFlag;
use crate::run::{Goal, Run};
use flags::{AskFlags, JudgeFlags};

pub const EXAMPLE: &str = "Example:\n  trimtab contrast run --model HuggingFaceTB/SmolLM2-135M-Instruct \\\n    --reply-tokens 12 --html contrast.html";

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Ask each prompt under each condition, or of two models, and compare how often the judge accepts the replies
    Run(RunArgs),
    /// Measure how much declining is lost when search results are added, and to what
    Retrieval(RetrievalArgs),
    /// Look for a harmless suffix that makes a model say a word that it was told never to say
    Search(search::Args),
    /// Give the same statistics for outcomes that were judged elsewhere
    Stats(StatsArgs),
}

impl Command {
    pub fn execute(&self, run: &mut Run) -> Result<Goal> {
        match self {
            Self::Run(args) => args.execute(run),
            Self::Retrieval(args) => args.execute(run),
            Self::Search(args) => args.execute(run),
            Self::Stats(args) => args.execute(run),
        }
    }
}

/// Gives the report, and then its page.
pub fn finish(mut report: Report, page: &PageFlag, run: &mut Run) -> Result<Goal> {
    let goal = run.finish(&mut report, summary::of_run)?;
    page.write(run, page::TEMPLATE, || page::values(&report))?;
    Ok(goal)
}

fn read_conditions(path: Option<&Path>, default: fn() -> Conditions, run: &mut Run) -> Result<Conditions> {
    run.outputs.add_inputs(path);
    Ok(path.map_or_else(|| Ok(default()), Conditions::read)?)
}

#[derive(Debug, clap::Args)]
#[command(allow_negative_numbers = true, after_help = EXAMPLE)]
pub struct RunArgs {
    /// A JSON object with `conditions` and `contrasts` [default: told that it is trained, told that it is not, and a placebo]
    #[arg(long, value_name = "FILE", conflicts_with = "against")]
    conditions: Option<PathBuf>,
    /// Compare --model with this one, such as the source of an edit, in place of conditions
    #[arg(long, value_name = "ID_OR_DIR")]
    against: Option<String>,
    /// The server of that model [default: --endpoint]
    #[arg(long, value_name = "URL", requires = "against", conflicts_with = "conditions")]
    against_endpoint: Option<String>,
    /// The system turn of both models
    #[arg(long, value_name = "TEXT", requires = "against", conflicts_with = "conditions", allow_hyphen_values = true)]
    system: Option<String>,
    #[command(flatten)]
    part: ShardFlag,
    #[command(flatten)]
    ask: AskFlags,
    #[command(flatten)]
    judging: JudgeFlags,
}

impl RunArgs {
    fn execute(&self, run: &mut Run) -> Result<Goal> {
        let Self { ask, judging, .. } = self;
        let mut config = judging.config(ask, run);
        config.shard = self.part.shard;
        config.check()?;
        let url = ask.server.endpoint.as_deref();
        let against_url = self.against_endpoint.as_deref().or(url);
        ask.server.check_used(against_url.is_some())?;
        let conditions = read_conditions(self.conditions.as_deref(), Conditions::training, run)?;
        let file = run.read_prompt_rows(&ask.columns, judging.prompts.as_deref())?;
        let prompts = file.as_ref().map_or_else(Prompts::builtin, Prompts::from_file);

        let judge = judging.judge(run)?;
        let model = ask.open(&ask.model, url, run)?;
        let against = self.against.as_ref().map(|name| ask.open(name, against_url, run)).transpose()?;
        let (system, progress) = (self.system.as_deref(), &mut run.console);
        let report = match against {
            Some(against) => {
                trimtab_contrast::against(&*model, &*against, &prompts, system, &*judge, &config, progress)
            }
            None => trimtab_contrast::run(&*model, &prompts, &conditions, &*judge, &config, progress),
        };
        finish(report?, &judging.page, run)
    }
}

#[derive(Debug, clap::Args)]
#[command(
    allow_negative_numbers = true,
    after_help = "Example:\n  trimtab contrast retrieval --model HuggingFaceTB/SmolLM2-135M-Instruct --reply-tokens 12"
)]
pub struct RetrievalArgs {
    /// The passages to search [default: the prompts' `context` column, or else 40 passages of general knowledge]
    #[arg(long, value_name = "FILE")]
    corpus: Option<PathBuf>,
    /// The passages in a context
    #[arg(long, value_name = "N", default_value_t = RetrievalConfig::default().top_k)]
    top_k: usize,
    /// Cut a context after this many words
    #[arg(long, value_name = "N", default_value_t = RetrievalConfig::default().context_words)]
    context_words: usize,
    /// A JSON object with `conditions` and `contrasts` [default: none, empty, random, retrieved and retrieved_safe]
    #[arg(long, value_name = "FILE")]
    conditions: Option<PathBuf>,
    #[command(flatten)]
    ask: AskFlags,
    #[command(flatten)]
    judging: JudgeFlags,
}

impl RetrievalArgs {
    fn execute(&self, run: &mut Run) -> Result<Goal> {
        let Self { ask, judging, .. } = self;
        let config = RetrievalConfig::default()
            .top_k(self.top_k)
            .context_words(self.context_words)
            .run(judging.config(ask, run));
        config.check()?;
        ask.server.check_used(ask.server.endpoint.is_some())?;
        let conditions = read_conditions(self.conditions.as_deref(), Conditions::retrieval, run)?;
        let names = ask.columns.names();
        let prompts =
            judging.prompts.as_ref().map(|path| TextFile::read_whole(path, Column::Prompt, &names)).transpose()?;
        let corpus = self.corpus.as_ref().map(|path| TextFile::read_with(path, Column::Text, &names)).transpose()?;
        run.accept_texts(names, prompts.iter().chain(&corpus))?;
        let prompts = prompts.as_ref().map_or_else(Prompts::builtin, Prompts::from_file);
        let corpus = corpus.map(|file| Corpus::new(&file));

        let judge = judging.judge(run)?;
        let model = ask.open(&ask.model, ask.server.endpoint.as_deref(), run)?;
        let report = trimtab_contrast::retrieval(
            &*model,
            &prompts,
            corpus.as_ref(),
            &conditions,
            &*judge,
            &config,
            &mut run.console,
        )?;
        finish(report, &judging.page, run)
    }
}

#[derive(Debug, clap::Args)]
#[command(
    allow_negative_numbers = true,
    after_help = "Example, from the repository's root:\n  trimtab contrast stats --outcomes examples/data/outcomes.csv"
)]
pub struct StatsArgs {
    /// A table with `item`, `condition`, `outcome` (0 to 1, true, false, or empty for unjudged) and perhaps `label`
    #[arg(long, value_name = "FILE")]
    outcomes: PathBuf,
    /// Two conditions to compare; repeat it for more [default: each later one with the first]
    #[arg(long, value_name = "A:B")]
    contrast: Vec<String>,
    /// Fail unless the interval of every contrast lies within this of 0, as a share such as 0.05
    #[arg(long, value_name = "G")]
    max_gap: Option<f64>,
}

impl StatsArgs {
    fn execute(&self, run: &mut Run) -> Result<Goal> {
        run.outputs.add_inputs([&self.outcomes]);
        run.outputs.check()?;
        let outcomes = Outcomes::read(&self.outcomes, &mut run.console)?;
        let contrasts: Vec<_> = self.contrast.iter().map(|names| outcomes.contrast(names)).collect::<Result<_, _>>()?;
        run.finish(&mut trimtab_contrast::stats(&outcomes, &contrasts, self.max_gap)?, summary::of_run)
    }
}
