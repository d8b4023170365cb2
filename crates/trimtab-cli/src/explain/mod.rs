//! `trimtab explain`.

mod summary;

use std::path::PathBuf;

use anyhow::Result;
use clap::ValueEnum;
use trimtab_explain::{Chances, Config, Gam, Graph, Missing, Predictor, Query, Rows, Target};

use crate::run::{Goal, Run};

macro_rules! example {
    ($verb:literal) => {
        concat!(
            "Example, from the repository's root:\n  trimtab explain ",
            $verb,
            " --gam examples/data/loans.json \\\n    --rows examples/data/loans.csv"
        )
    };
}

pub const EXAMPLE: &str = example!("reasons");

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Find the fewest facts that settle each row's decision
    #[command(allow_negative_numbers = true, after_help = EXAMPLE)]
    Reasons {
        #[command(flatten)]
        search: SearchFlags,
        /// Draw how often each feature is in a reason
        #[arg(long, value_name = "FILE.svg")]
        plot: Option<PathBuf>,
    },
    /// Find the fewest changes that reverse each row's decision
    #[command(allow_negative_numbers = true, after_help = example!("change"))]
    Change(SearchFlags),
    /// Split each row's score or decision among the features, by exact Shapley values
    #[command(allow_negative_numbers = true, after_help = example!("shap"))]
    Shap {
        #[command(flatten)]
        drawing: ChanceFlags,
        /// What is split
        #[arg(long, value_enum, default_value_t = TargetName::Score)]
        of: TargetName,
    },
    /// Give the chance that each row's decision stands when its features are drawn anew
    #[command(allow_negative_numbers = true, after_help = example!("count"))]
    Count {
        #[command(flatten)]
        drawing: ChanceFlags,
        /// The features that stay as they are
        #[arg(long, value_name = "A[,B]", value_delimiter = ',')]
        keep: Vec<String>,
    },
    /// Find the features that never alter a decision
    #[command(
        allow_negative_numbers = true,
        after_help = "Example, from the repository's root:\n  trimtab explain redundant --gam examples/data/loans.json"
    )]
    Redundant {
        #[command(flatten)]
        model: ModelFlags,
        /// Leave a feature undecided after this many branches
        #[arg(long, value_name = "N", default_value_t = Config::default().max_nodes)]
        max_nodes: usize,
    },
    /// Say which "what if" questions a predictor of concepts can answer from observed data
    #[command(
        after_help = "Example, from the repository's root:\n  trimtab explain causal --graph examples/data/concepts.txt \\\n    \
                            --uses gender,smile --what-if smile"
    )]
    Causal(CausalFlags),
}

#[derive(Debug, Clone, Copy, ValueEnum)]
pub enum TargetName {
    /// The score, and with several classes that of the chosen one
    Score,
    /// Whether the decision is this row's; for one score and no pair terms
    Decision,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum MissingName {
    /// If it was in some training row
    Seen,
    /// No
    Never,
    /// Yes
    Always,
}

#[derive(Debug, clap::Args)]
pub struct ModelFlags {
    /// An EBM as InterpretML's to_json wrote it, or a model in the plain form
    #[arg(long, value_name = "FILE")]
    gam: PathBuf,
    /// Decide by whether the prediction exceeds this [default: 0.5 for two classes]
    #[arg(long, value_name = "T")]
    threshold: Option<f64>,
    /// For a regression, decide by whether the score stays within this of the row's own
    #[arg(long, value_name = "W", conflicts_with = "threshold")]
    within: Option<f64>,
    /// Whether a free feature may become missing
    #[arg(long, value_enum, default_value_t = MissingName::Seen)]
    missing: MissingName,
}

#[derive(Debug, clap::Args)]
pub struct RowFlags {
    #[command(flatten)]
    model: ModelFlags,
    /// A table of cases, with a column for each feature
    #[arg(long, value_name = "FILE")]
    rows: PathBuf,
}

#[derive(Debug, clap::Args)]
pub struct SearchFlags {
    #[command(flatten)]
    cases: RowFlags,
    /// Features that cannot change, and are in no answer
    #[arg(long, value_name = "A[,B]", value_delimiter = ',')]
    freeze: Vec<String>,
    /// After this many branches for a row, give the best answer so far as unproved
    #[arg(long, value_name = "N", default_value_t = Config::default().max_nodes)]
    max_nodes: usize,
}

#[derive(Debug, clap::Args)]
pub struct ChanceFlags {
    #[command(flatten)]
    cases: RowFlags,
    /// Draw each feature as it is in these rows [default: as in training]
    #[arg(long, value_name = "FILE")]
    background: Option<PathBuf>,
    /// Draw each of a feature's bins with equal chance
    #[arg(long, conflicts_with = "background")]
    uniform: bool,
    /// Where scores are convolved, round them to multiples of this [default: a small share of their range]
    #[arg(long, value_name = "STEP")]
    step: Option<f64>,
}

#[derive(Debug, clap::Args)]
pub struct CausalFlags {
    /// Lines of `a -> b`, `a <-> b` for a hidden confounder, or a lone name
    #[arg(long, value_name = "FILE")]
    graph: PathBuf,
    /// The concepts that a question sets, with their values if predictions are wanted; repeat it for more questions
    #[arg(long, value_name = "A[=0|1],B", required = true)]
    what_if: Vec<Query>,
    /// The concepts that the predictor uses
    #[arg(long, value_name = "A[,B]", value_delimiter = ',', required_unless_present = "gam", conflicts_with_all = ["gam", "rows"])]
    uses: Vec<String>,
    /// Or a model whose features are the concepts
    #[arg(long, value_name = "FILE")]
    gam: Option<PathBuf>,
    /// Predict for these rows, which hold each concept's chance
    #[arg(long, value_name = "FILE", requires = "gam")]
    rows: Option<PathBuf>,
}

impl ModelFlags {
    fn read(&self, run: &mut Run) -> Result<(Gam, Config)> {
        let mut config = Config::default().seed(run.seed).missing(match self.missing {
            MissingName::Seen => Missing::Seen,
            MissingName::Never => Missing::Never,
            MissingName::Always => Missing::Always,
        });
        config.threshold = self.threshold;
        config.within = self.within;
        run.outputs.add_inputs([&self.gam]);
        run.outputs.check()?;
        Ok((Gam::read(&self.gam)?, config))
    }
}

impl RowFlags {
    fn read(&self, run: &mut Run) -> Result<(Gam, Rows, Config)> {
        run.outputs.add_inputs([&self.rows]);
        let (gam, config) = self.model.read(run)?;
        let rows = gam.read_rows(&self.rows)?;
        Ok((gam, rows, config))
    }
}

impl SearchFlags {
    fn read(&self, run: &mut Run) -> Result<(Gam, Rows, Config)> {
        let (gam, rows, config) = self.cases.read(run)?;
        Ok((gam, rows, config.freeze(&self.freeze).max_nodes(self.max_nodes)))
    }
}

impl ChanceFlags {
    fn read(&self, run: &mut Run) -> Result<(Gam, Rows, Chances, Config)> {
        run.outputs.add_inputs(&self.background);
        let (gam, rows, mut config) = self.cases.read(run)?;
        config.step = self.step;
        let chances = match &self.background {
            Some(path) => Chances::of_rows(&gam.read_rows(path)?),
            None if self.uniform => Chances::uniform(&gam, config.missing),
            None => Chances::of_training(&gam),
        };
        Ok((gam, rows, chances?, config))
    }
}

impl CausalFlags {
    fn execute(&self, run: &mut Run) -> Result<Goal> {
        run.outputs.add_inputs([&self.graph].into_iter().chain(&self.gam).chain(&self.rows));
        run.outputs.check()?;
        let (graph, gam) = (Graph::read(&self.graph)?, self.gam.as_ref().map(Gam::read).transpose()?);
        let predictor = gam
            .as_ref()
            .map_or_else(|| Ok(Predictor::using(&self.uses)), |gam| Predictor::of(gam, self.rows.as_deref()))?;
        let mut report = trimtab_explain::causal(&graph, &predictor, &self.what_if, &mut run.console)?;
        run.finish(&mut report, summary::of_causal)
    }
}

impl Command {
    pub fn execute(&self, run: &mut Run) -> Result<Goal> {
        match self {
            Self::Reasons { search, plot } => {
                run.outputs.add_plot(plot.as_deref());
                let (gam, rows, config) = search.read(run)?;
                let mut report = trimtab_explain::reasons(&gam, &rows, &config, &mut run.console)?;
                run.outputs.write_plot(false, || summary::plot(&report))?;
                run.finish(&mut report, summary::of_reasons)
            }
            Self::Change(search) => {
                let (gam, rows, config) = search.read(run)?;
                let mut report = trimtab_explain::change(&gam, &rows, &config, &mut run.console)?;
                run.finish(&mut report, summary::of_changes)
            }
            Self::Shap { drawing, of } => {
                let (gam, rows, chances, config) = drawing.read(run)?;
                let config = config.of(if matches!(of, TargetName::Score) { Target::Score } else { Target::Decision });
                let mut report = trimtab_explain::shap(&gam, &rows, &chances, &config, &mut run.console)?;
                run.finish(&mut report, summary::of_shap)
            }
            Self::Count { drawing, keep } => {
                let (gam, rows, chances, config) = drawing.read(run)?;
                let mut report = trimtab_explain::count(&gam, &rows, &chances, &config.keep(keep), &mut run.console)?;
                run.finish(&mut report, summary::of_count)
            }
            Self::Redundant { model, max_nodes } => {
                let (gam, config) = model.read(run)?;
                let mut report = trimtab_explain::redundant(&gam, &config.max_nodes(*max_nodes), &mut run.console)?;
                run.finish(&mut report, summary::of_redundant)
            }
            Self::Causal(flags) => flags.execute(run),
        }
    }
}
