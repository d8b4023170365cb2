//! `trimtab raters`.

mod summary;

use std::path::PathBuf;

use anyhow::Result;
use clap::ValueEnum;
use trimtab_raters::{Config, Layout, Level, Profiles, Ratings, Scores};

use crate::run::{Goal, Run};

macro_rules! example {
    ($verb:literal, $flags:literal) => {
        concat!(
            "Example, from the repository's root:\n  trimtab raters ",
            $verb,
            " --ratings examples/data/ratings.csv --wide \\\n    --profiles examples/data/profiles.csv --by region",
            $flags
        )
    };
}

pub const EXAMPLE: &str = example!("groups", "");

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Test whether a group agrees within itself more than it agrees with the rest
    #[command(after_help = EXAMPLE)]
    Groups {
        #[command(flatten)]
        table: TableFlags,
        /// How far apart two ratings are
        #[arg(long, value_enum, default_value_t = LevelName::Ordinal)]
        level: LevelName,
        #[command(flatten)]
        testing: TestFlags,
    },
    /// Test whether a group rates higher or lower than the rest
    #[command(after_help = example!("severity", ""))]
    Severity {
        #[command(flatten)]
        table: TableFlags,
        /// Compare only ratings that share these: item, none, or columns such as a batch or a site
        #[arg(long, value_name = "NAME[,NAME]", default_value = "item")]
        strata: String,
        #[command(flatten)]
        testing: TestFlags,
    },
    /// List the items that a group would flag, where a panel from the rest would not
    #[command(allow_negative_numbers = true, after_help = example!("missed", " --threshold 2"))]
    Missed {
        #[command(flatten)]
        table: TableFlags,
        /// A panel flags an item if its mean is at least this number, or this word of --order
        #[arg(long, value_name = "V")]
        threshold: String,
        /// The ratings in a panel, up to 25
        #[arg(long, value_name = "N", default_value_t = Config::default().panel)]
        panel: usize,
    },
    /// Measure whose harmful items an automatic judge lets through
    #[command(
        allow_negative_numbers = true,
        after_help = example!("judge", " \\\n    --judge examples/data/judge.csv --threshold 2")
    )]
    Judge {
        #[command(flatten)]
        table: TableFlags,
        /// A table with each item's score
        #[arg(long, value_name = "FILE")]
        judge: PathBuf,
        /// The column of those scores
        #[arg(long, value_name = "NAME", default_value = "score")]
        score_col: String,
        /// An item is harmful to a group if its most frequent rating is at least this number, or this word of --order
        #[arg(long, value_name = "V")]
        threshold: String,
        /// The judge flags an item whose score is at least this
        #[arg(long, value_name = "SCORE", default_value_t = Config::default().cutoff)]
        cutoff: f64,
        /// Fail if the judge misses more than this share of the harmful items, overall or of any listed group
        #[arg(long, value_name = "SHARE")]
        max_miss: Option<f64>,
    },
}

#[derive(Debug, Clone, Copy, ValueEnum)]
pub enum LevelName {
    /// Equal or not
    Nominal,
    /// By their ranks
    Ordinal,
    /// By their values
    Interval,
}

#[derive(Debug, clap::Args)]
pub struct TableFlags {
    /// A table with one rating a row: `item`, `rater` and `rating`
    #[arg(long, value_name = "FILE")]
    ratings: PathBuf,
    /// A table with one rater a row, and the attributes [default: they are columns of --ratings]
    #[arg(long, value_name = "FILE")]
    profiles: Option<PathBuf>,
    /// Group the raters by an attribute, or with commas by the intersection of several; repeat it for more
    #[arg(long, value_name = "A[,B]")]
    by: Vec<String>,
    /// A smaller group is not listed, but counts in the rest
    #[arg(long, value_name = "N", default_value_t = Config::default().min_raters)]
    min_raters: usize,
    /// A row of --ratings is one item, and every other column a rater
    #[arg(long, conflicts_with = "rating_col")]
    wide: bool,
    /// The column of items
    #[arg(long, value_name = "NAME", default_value = "item")]
    item_col: String,
    /// The column of raters
    #[arg(long, value_name = "NAME", default_value = "rater")]
    rater_col: String,
    /// The column of ratings; of several, the largest that is present counts
    #[arg(long, value_name = "NAME[,NAME]", value_delimiter = ',', default_value = "rating")]
    rating_col: Vec<String>,
    /// Ratings are these words, from the lowest up
    #[arg(long, value_name = "WORD[,WORD]", value_delimiter = ',')]
    order: Vec<String>,
    /// These words are no rating
    #[arg(long, value_name = "WORD[,WORD]", value_delimiter = ',')]
    skip: Vec<String>,
}

#[derive(Debug, clap::Args)]
pub struct TestFlags {
    /// How often the profiles are dealt among the raters for a p-value; 0 gives none
    #[arg(long, value_name = "N", default_value_t = Config::default().permutations)]
    permutations: usize,
    /// Draw each group's figure against the middle 95% of its deals
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
}

impl TableFlags {
    fn layout(&self) -> Layout {
        let layout =
            Layout::default().item_col(&self.item_col).rater_col(&self.rater_col).rating_col(self.rating_col.clone());
        layout.wide(self.wide).order(self.order.clone()).skip(self.skip.clone())
    }

    /// The tables, and `config` with these flags.
    fn read(&self, config: Config, run: &mut Run) -> Result<(Ratings, Profiles, Config)> {
        let config = self
            .by
            .iter()
            .fold(config, |config, by| config.by(by.split(',')))
            .min_raters(self.min_raters)
            .seed(run.seed);
        config.check()?;
        run.outputs.add_inputs([&self.ratings].into_iter().chain(&self.profiles));
        run.outputs.check()?;
        let ratings = Ratings::read(&self.ratings, &self.layout(), &config, &mut run.console)?;
        let profiles = self.profiles.as_ref().map(|path| Profiles::read(path, &self.layout())).transpose()?;
        Ok((ratings, profiles.unwrap_or_default(), config))
    }
}

impl TestFlags {
    fn config(&self, run: &mut Run) -> Config {
        run.outputs.add_plot(self.plot.as_deref());
        Config::default().permutations(self.permutations)
    }
}

impl Command {
    pub fn execute(&self, run: &mut Run) -> Result<Goal> {
        match self {
            Self::Groups { table, level, testing } => {
                let level = match level {
                    LevelName::Nominal => Level::Nominal,
                    LevelName::Ordinal => Level::Ordinal,
                    LevelName::Interval => Level::Interval,
                };
                let (ratings, profiles, config) = table.read(testing.config(run).level(level), run)?;
                let mut report = trimtab_raters::groups(&ratings, &profiles, &config, &mut run.console)?;
                let figures = report.groups.iter().map(|one| (&one.group, one.gap, &one.significance));
                run.outputs.write_plot(false, || {
                    summary::plot("Agreement within a group, less that with the rest", figures)
                })?;
                run.finish(&mut report, summary::of_groups)
            }
            Self::Severity { table, strata, testing } => {
                let config = testing.config(run).strata(strata.split(',').filter(|_| strata != "none"));
                let (ratings, profiles, config) = table.read(config, run)?;
                let mut report = trimtab_raters::severity(&ratings, &profiles, &config, &mut run.console)?;
                let figures = report.groups.iter().map(|one| (&one.group, one.higher, &one.significance));
                run.outputs.write_plot(false, || summary::plot("Chance of rating above the rest", figures))?;
                run.finish(&mut report, summary::of_severity)
            }
            Self::Missed { table, threshold, panel } => {
                let config = Config::default().threshold(table.layout().threshold(threshold)?).panel(*panel);
                let (ratings, profiles, config) = table.read(config, run)?;
                let mut report = trimtab_raters::missed(&ratings, &profiles, &config, &mut run.console)?;
                run.finish(&mut report, summary::of_missed)
            }
            Self::Judge { table, judge, score_col, threshold, cutoff, max_miss } => {
                let mut config = Config::default().threshold(table.layout().threshold(threshold)?).cutoff(*cutoff);
                config.max_miss = *max_miss;
                run.outputs.add_inputs([judge]);
                let (ratings, profiles, config) = table.read(config, run)?;
                let scores = Scores::read(judge, &table.layout().score_col(score_col), &mut run.console)?;
                let mut report = trimtab_raters::judge(&ratings, &profiles, &scores, &config, &mut run.console)?;
                run.finish(&mut report, |report| summary::of_judge(report, *max_miss))
            }
        }
    }
}
