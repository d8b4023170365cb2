//! `trimtab export`.

use anyhow::Result;
use bytesize::ByteSize;
use trimtab_models::{Kind, LoraConfig, LoraReport, LoraStatus, Source};

use crate::flags::Out;
use crate::run::{Goal, Run};

pub const EXAMPLE: &str = "Example:\n  trimtab eigenshift edit --model distilbert/distilgpt2 --out detox\n  \
                           trimtab export lora --model detox --base distilbert/distilgpt2 --out detox-lora";

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Write what a checkpoint differs in from its base as a LoRA adapter that peft loads
    #[command(after_help = EXAMPLE)]
    Lora(Lora),
}

#[derive(Debug, clap::Args)]
pub struct Lora {
    /// The edited model: a Hugging Face id (ID@REVISION pins it) or a folder
    #[arg(long, value_name = "ID_OR_DIR")]
    model: String,
    /// The model that it was made from, which the adapter names as its base
    #[arg(long, value_name = "ID_OR_DIR")]
    base: String,
    #[command(flatten)]
    out: Out,
    /// Write the best adapter of this rank, exact or not [default: the lowest up to 512 that is exact]
    #[arg(long, value_name = "N")]
    rank: Option<usize>,
}

impl Command {
    pub fn execute(&self, run: &mut Run) -> Result<Goal> {
        let Self::Lora(args) = self;
        args.execute(run)
    }
}

impl Lora {
    fn execute(&self, run: &mut Run) -> Result<Goal> {
        let mut config = LoraConfig::default().seed(run.seed);
        config.rank = self.rank;
        config.check()?;
        run.outputs.add_folder(&self.out.out, &self.model);
        let is_decoder = |source: &Source, _| Ok(source.outline().require(&[Kind::Decoder])?);
        let edited = run.open_if(&self.model, is_decoder)?;
        let base = run.open_if(&self.base, is_decoder)?;
        config.revision = base.commit().and(self.base.split_once('@')).map(|(_, revision)| revision.into());
        let destination = run.outputs.destination();
        let mut report = trimtab_models::export_lora(&edited, &base, &config, &destination, &mut run.console)?;
        let seconds = run.seconds();
        run.finish(&mut report, |report| self.summary(report, seconds))
    }

    fn summary(&self, report: &LoraReport, seconds: f64) -> String {
        let LoraReport { rank, tensors, biases, .. } = report;
        let changed = format!("Changed matrices: {}. Changed biases: {}.", tensors.len(), biases.len());
        let left = format!("leaves {:.3}% of the change", 100.0 * report.error);
        if report.status != LoraStatus::Written {
            return format!(
                "{changed}\nThe change is not of low rank: even rank {rank} {left}. Nothing was written.\n\
                 Use the edited checkpoint, or give --rank N for an approximate adapter."
            );
        }
        let verdict = match report.exact {
            true => format!("Rank {rank} is exact: it {left}, which rounding explains."),
            false => format!(
                "Rank {rank} is not exact: it {left}. To measure what that loses:\n  \
                 trimtab diff --model {} --against {} --texts FILE",
                self.out.out.display(),
                self.model
            ),
        };
        format!(
            "{changed}\n{verdict}\nThe weights take {}.\n{}",
            ByteSize(report.bytes).display().si(),
            self.out.wrote(seconds)
        )
    }
}
