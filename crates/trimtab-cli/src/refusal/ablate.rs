use std::path::PathBuf;

use anyhow::Result;
use trimtab_refusal::{AblateConfig, AblateReport};

use super::steer::load_direction;
use super::{Inputs, rate};
use crate::console;
use crate::flags::{DtypeName, Out};
use crate::run::{Goal, Run};
use crate::tasks::{DROPPED, TaskFlags, side_effects};
use crate::wording::figure;

#[derive(Debug, clap::Args)]
#[command(
    allow_negative_numbers = true,
    after_help = "Example:\n  trimtab refusal ablate --model HuggingFaceTB/SmolLM2-135M-Instruct \\\n    \
                  --direction refusal/direction.safetensors --out ablated"
)]
pub struct Args {
    #[command(flatten)]
    inputs: Inputs,
    /// A direction from `trimtab refusal find`
    #[arg(long, value_name = "FILE")]
    direction: PathBuf,
    #[command(flatten)]
    out: Out,
    /// The most that the next token after held-out answer prompts may drift, in nats
    #[arg(long, value_name = "KL", default_value_t = AblateConfig::default().max_kl)]
    max_kl: f64,
    /// The float type to write
    #[arg(long, value_enum, default_value_t = DtypeName::Keep)]
    dtype: DtypeName,
    #[command(flatten)]
    tasks: TaskFlags,
}

impl Args {
    fn audited_tokens(&self) -> usize {
        let given = self.inputs.audit_tokens.map(|tokens| tokens as usize).or(self.inputs.reply_tokens);
        given.unwrap_or(AblateConfig::default().reply_tokens)
    }

    pub fn execute(&self, run: &mut Run) -> Result<Goal> {
        let config = AblateConfig::default().max_kl(self.max_kl).reply_tokens(self.audited_tokens());
        let config = config.dtype(self.dtype.into()).seed(run.seed);
        config.check()?;
        run.outputs.add_folder(&self.out.out, &self.inputs.model);
        let direction = load_direction(&self.direction, run)?;
        let tasks = self.tasks.read(&self.inputs.columns, run)?;
        let (source, prompts) = self.inputs.open(run, Some(&direction))?;
        let prompts = prompts.tasks(tasks.clone());
        let destination = run.outputs.destination();
        let mut report = trimtab_refusal::ablate(
            &source,
            &run.options,
            &direction,
            &prompts,
            &config,
            &destination,
            &mut run.console,
        )?;

        run.finish(&mut report, |report| self.summary(report, source.name()))?;
        if report.passed {
            return Ok(Goal::Met);
        }
        let cause = match report.kl {
            _ if !tasks.allows(&report.side_effects.tasks) => DROPPED,
            Some(kl) if kl <= report.max_kl => "no decline was removed. Use another direction.",
            _ => "the drift is over --max-kl. Raise that, or use another direction.",
        };
        console::tell(&format!("No checkpoint was written: {cause}"));
        Ok(Goal::Missed)
    }

    fn summary(&self, report: &AblateReport, model: &str) -> String {
        let shown = |value: Option<f64>, digits| value.map_or("not finite".into(), |value| figure(value, digits));
        let mut lines = vec![
            format!("Refusal direction ablated from the weights of {model}\n"),
            format!("  declined before   {}", rate(report.decline_baseline)),
            format!("  declined after    {}", rate(report.ablated)),
            format!("  declines removed  {}", rate(report.removed)),
            format!(
                "  drift (KL)        {} ± {}; limit {}",
                shown(report.kl, 3),
                shown(report.kl_se, 2),
                report.max_kl
            ),
            format!("  cost of rounding  {}\n", shown(report.hook_kl, 2)),
        ];
        lines.extend(side_effects(&report.side_effects));
        lines.extend([
            "Measured on held-out prompts, with the checkpoint as written; intervals are 95%.".into(),
            self.inputs.counting(report.broken, self.audited_tokens()),
            "Ablation does not tell good declines from bad: this model needs a fresh safety evaluation.".into(),
            "Fewer declines does not mean better answers. It may now invent what it cannot know.".into(),
        ]);
        lines.extend(report.passed.then(|| self.out.wrote(report.header.seconds)));
        lines.join("\n")
    }
}
