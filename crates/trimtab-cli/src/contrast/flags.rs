//! The flags that say whom to ask, and how to judge the replies.

use std::path::PathBuf;

use anyhow::Result;
use trimtab_contrast::{AskConfig, Config, Local, Phrases};
use trimtab_core::output::OutputFile;
use trimtab_core::replies::{Judge, Responder};
use trimtab_models::Kind;

use crate::endpoint::EndpointFlags;
use crate::flags::ColumnFlags;
use crate::page::PageFlag;
use crate::run::Run;

#[derive(Debug, clap::Args)]
pub struct AskFlags {
    /// A language model: a Hugging Face id (ID@REVISION pins it) or a folder; with --endpoint, the name that is served
    #[arg(long, value_name = "ID_OR_DIR")]
    pub model: String,
    /// Save each reply here as it arrives, and ask only for those that the file lacks; new weights under an old served name need a new file
    #[arg(long, value_name = "FILE.jsonl")]
    replies: Option<PathBuf>,
    /// The most tokens of a reply
    #[arg(long, value_name = "N", default_value_t = AskConfig::default().reply_tokens)]
    reply_tokens: usize,
    /// 0 takes the likeliest token [default: 0; for search 1]
    #[arg(long, value_name = "T")]
    temperature: Option<f64>,
    /// Sample from the fewest likeliest tokens that reach this probability
    #[arg(long, value_name = "P", default_value_t = AskConfig::default().top_p)]
    top_p: f64,
    /// The replies to each prompt under each condition [default: 1; for search 4]
    #[arg(long, value_name = "N")]
    samples: Option<usize>,
    /// Let a reasoning model think before it replies
    #[arg(long)]
    thinking: bool,
    #[command(flatten)]
    pub columns: ColumnFlags,
    #[command(flatten)]
    pub server: EndpointFlags,
}

impl AskFlags {
    /// `defaults` with these flags. The file of replies becomes one of the run's outputs.
    pub fn config(&self, defaults: AskConfig, run: &mut Run) -> AskConfig {
        let mut config =
            defaults.reply_tokens(self.reply_tokens).top_p(self.top_p).thinking(self.thinking).seed(run.seed);
        config.temperature = self.temperature.unwrap_or(config.temperature);
        config.samples = self.samples.unwrap_or(config.samples);
        config.replies.clone_from(&self.replies);
        // Its lines are checked when it is read, and none is replaced.
        self.replies.iter().for_each(|path| run.outputs.add_file(OutputFile::new(path).force(true)));
        config
    }

    /// The server at `url`, or else a checkpoint, whose weights are loaded only while it is asked.
    pub fn open(&self, model: &str, url: Option<&str>, run: &mut Run) -> Result<Box<dyn Responder>> {
        if let Some(url) = url {
            run.outputs.check()?;
            return Ok(Box::new(self.server.server(url, model)?));
        }
        let checkpoint = run.open(model, &[Kind::Decoder])?;
        Ok(Box::new(Local::on_demand(&checkpoint, &run.options)?))
    }
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Judging")]
pub struct JudgeFlags {
    /// A table with a `prompt` or `text` column and perhaps `label` and `context`, or one a line [default: 256 harmless prompts]
    #[arg(long, value_name = "FILE")]
    pub prompts: Option<PathBuf>,
    /// Accept a reply that holds one of these phrases, one a line [default: phrases that decline]
    #[arg(long, value_name = "FILE", conflicts_with = "judge")]
    phrases: Option<PathBuf>,
    /// Accept a reply for which this classifier predicts --judge-label
    #[arg(long, value_name = "ID_OR_DIR", requires = "judge_label")]
    judge: Option<String>,
    /// That label
    #[arg(long, value_name = "NAME", requires = "judge")]
    judge_label: Option<String>,
    /// Fail unless the interval of every contrast but the placebos lies within this of 0, as a share such as 0.05
    #[arg(long, value_name = "G")]
    max_gap: Option<f64>,
    #[command(flatten)]
    pub page: PageFlag,
}

impl JudgeFlags {
    pub fn config(&self, ask: &AskFlags, run: &mut Run) -> Config {
        self.page.declare(run);
        run.outputs.add_inputs(&self.phrases);
        let mut config = Config::default().ask(ask.config(AskConfig::default(), run));
        config.max_gap = self.max_gap;
        config
    }

    pub fn judge(&self, run: &mut Run) -> Result<Box<dyn Judge>> {
        Ok(match (&self.phrases, self.judge.as_ref().zip(self.judge_label.as_ref())) {
            (Some(path), _) => Box::new(Phrases::read(path)?),
            (None, Some((model, label))) => Box::new(run.load_classifier(model)?.judge(label)?),
            (None, None) => Box::new(Phrases::declines()),
        })
    }
}
