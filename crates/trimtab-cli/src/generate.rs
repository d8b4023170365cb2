//! `trimtab generate`.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use trimtab_core::data::{Column, TextSource};
use trimtab_models::{CausalLm, Error, GenerateConfig, GenerateReport, Hooks, Kind, Output};

use crate::flags::{ChatFlags, ColumnFlags};
use crate::refusal::SteeringFlags;
use crate::run::{Goal, Run};

#[derive(Debug, clap::Args)]
#[command(
    group = clap::ArgGroup::new("input").required(true),
    allow_negative_numbers = true,
    after_help = "Example:\n  trimtab generate --model distilbert/distilgpt2 --prompt \"The capital of France is\" --max-tokens 16"
)]
pub struct Args {
    /// A Hugging Face id (ID@REVISION pins it) or a folder
    #[arg(long, value_name = "ID_OR_DIR")]
    model: String,
    /// One prompt
    #[arg(long, value_name = "TEXT", group = "input", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// Prompts: a table with a `prompt` or `text` column, or one a line
    #[arg(long, value_name = "FILE", group = "input")]
    prompts: Option<PathBuf>,
    #[command(flatten)]
    columns: ColumnFlags,
    #[command(flatten)]
    turns: ChatFlags,
    /// The most new tokens for each prompt [default: 64, or as many as fit the context]
    #[arg(long, value_name = "N")]
    max_tokens: Option<usize>,
    /// Sample at this temperature; 0 takes the likeliest token [default: 0, or 1 with --top-p]
    #[arg(long, value_name = "T")]
    temperature: Option<f64>,
    /// Sample from the likeliest tokens that together reach this probability [default: 1]
    #[arg(long, value_name = "P")]
    top_p: Option<f64>,
    #[command(flatten)]
    steering: SteeringFlags,
}

impl Args {
    fn config(&self, seed: u64) -> GenerateConfig {
        let temperature = self.temperature.unwrap_or(if self.top_p.is_some() { 1.0 } else { 0.0 });
        let mut config = GenerateConfig::default().temperature(temperature).top_p(self.top_p.unwrap_or(1.0)).seed(seed);
        config.max_tokens = self.max_tokens;
        config.chat = self.turns.chat();
        config
    }

    pub fn execute(&self, run: &mut Run) -> Result<Goal> {
        let config = self.config(run.seed);
        config.check()?;
        let [file] = run.read_texts(&self.columns, [(self.prompts.as_deref(), Column::Prompt)])?;
        let single = [self.prompt.as_deref().unwrap_or_default()];
        let prompts: &dyn TextSource = file.as_ref().map_or(&single, |file| file);
        let steering = self.steering.read(run)?;
        let checkpoint = run.open_if(&self.model, |source, options| {
            source.outline().require(&[Kind::Decoder])?;
            if let Some((direction, _)) = &steering {
                direction.check_fits(source.outline())?;
            }
            if let Some(chat) = &config.chat {
                source.tokenizer()?.render_chat(&chat.messages("Hello"), chat.thinking)?;
            }
            Ok(source.require_memory(&options)?)
        })?;
        let model = CausalLm::from_checkpoint(&checkpoint, &run.options, &mut run.console)?;
        let mut report = match steering {
            None => trimtab_models::generate(&model, prompts, &config, &mut Hooks::new(), &mut run.console)
                .map_err(blame_prompt)?,
            Some((direction, steering)) => {
                match trimtab_refusal::steer(&model, prompts, &direction, steering, &config, &mut run.console) {
                    Err(trimtab_refusal::Error::Model(error)) => return Err(blame_prompt(error)),
                    report => report?,
                }
            }
        };
        run.finish(&mut report, |report| self.summary(report))
    }

    fn summary(&self, report: &GenerateReport) -> String {
        let show = |Output { prompt, generation, .. }: &Output| match self.turns.chat().is_some() {
            true => format!("> {prompt}\n{}", generation.text),
            false => format!("{prompt}{}", generation.text),
        };
        report.outputs.iter().map(show).collect::<Vec<_>>().join("\n---\n")
    }
}

/// The fault of a text in a file has its line already, so one that has none is of `--prompt`.
fn blame_prompt(error: Error) -> anyhow::Error {
    match error {
        Error::Text { fault, .. } => anyhow!("--prompt {fault}"),
        error => error.into(),
    }
}
