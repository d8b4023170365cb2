//! `trimtab generate`.

use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;
use trimtab_core::data::Column;
use trimtab_core::report::Header;
use trimtab_models::{CausalLm, Chat, Error, GenerateConfig, Generation, Tokenizer};

use crate::Goal;
use crate::refusal::Steering;
use crate::run::{Run, bad_flag, locate};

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
    /// Prompts: JSON Lines, CSV or TSV with a `prompt` or `text` column, or one a line
    #[arg(long, value_name = "FILE", group = "input")]
    prompts: Option<PathBuf>,
    /// Send each prompt as a user turn in the model's chat template
    #[arg(long)]
    chat: bool,
    /// The system turn
    #[arg(long, value_name = "TEXT", requires = "chat", allow_hyphen_values = true)]
    system: Option<String>,
    /// Let a reasoning model think before it replies
    #[arg(long, requires = "chat")]
    thinking: bool,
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
    steering: Steering,
}

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    header: Header,
    outputs: Vec<Output<'a>>,
}

#[derive(Serialize)]
struct Output<'a> {
    prompt: &'a str,
    #[serde(flatten)]
    generation: Generation,
}

impl Args {
    fn config(&self, seed: u64) -> Result<GenerateConfig> {
        let temperature = self.temperature.unwrap_or(if self.top_p.is_some() { 1.0 } else { 0.0 });
        let mut config = GenerateConfig::default().temperature(temperature).top_p(self.top_p.unwrap_or(1.0)).seed(seed);
        let mut chat = Chat::default().thinking(self.thinking);
        chat.system.clone_from(&self.system);
        (config.max_tokens, config.chat) = (self.max_tokens, self.chat.then_some(chat));
        match config.check() {
            Err(Error::Setting { name, expected, found }) => Err(bad_flag(name, &expected, &found)),
            checked => Ok(checked.map(|()| config)?),
        }
    }

    pub fn execute(&self, run: &mut Run) -> Result<Goal> {
        let config = self.config(run.seed)?;
        let file = self.prompts.as_ref().map(|path| run.read(path, Column::Prompt)).transpose()?;
        let prompts = file.as_ref().map_or_else(|| self.prompt.as_deref().into_iter().collect(), |file| file.texts());
        let direction = self.steering.read()?;
        let checkpoint = run.open(&self.model)?;
        if let Some(chat) = &config.chat {
            // A missing or broken template is found before the weights are read.
            Tokenizer::from_checkpoint(&checkpoint)?.render_chat(&chat.messages(prompts[0]), chat.thinking)?;
        }
        let model = CausalLm::from_checkpoint(&checkpoint, &run.device, &mut run.console)?;
        let inputs: Vec<_> = file.iter().map(|file| file.input.clone()).collect();
        let mut provenance = checkpoint.provenance(&inputs, &config);
        let hooks =
            direction.map(|direction| self.steering.hooks(run, &direction, &model, &mut provenance)).transpose()?;
        let generations = model
            .generate(&prompts, &config, &mut hooks.unwrap_or_default(), &mut run.console)
            .map_err(|error| locate(error, file.as_ref()))?;

        let report = Report {
            header: run.header("trimtab.generate/1", provenance),
            outputs: prompts
                .into_iter()
                .zip(generations)
                .map(|(prompt, generation)| Output { prompt, generation })
                .collect(),
        };
        let show = |Output { prompt, generation }: &Output| match self.chat {
            true => format!("> {prompt}\n{}", generation.text),
            false => format!("{prompt}{}", generation.text),
        };
        run.print(&report, || report.outputs.iter().map(show).collect::<Vec<_>>().join("\n---\n"))?;
        Ok(Goal::Met)
    }
}
