//! Our side of the jobs in `cargo xtask compare` and `parity` that the command does not expose.
//!
//! `probe JOB MODEL THREADS SEQUENCES.json [bf16 | wgpu[:N]]`, where the file holds lists of token ids. The job `image` takes an image,
//! `unlearn` an architecture and a folder, and `change` an EBM and its rows. `limits` reads only the threads.

mod classifiers;
mod limits;

use std::io::Write;
use std::time::Instant;

use anyhow::{Result, bail};
use serde_json::json;
use trimtab_core::{device, host::Matrix, progress::Silent};
use trimtab_models::{Batch, CausalLm, GenerateConfig, Hooks, LoadOptions, Pass, Precision, ResNet};

/// Runs `work` twice, and prints the seconds of each run and the result.
fn time(work: impl Fn() -> Result<serde_json::Value>) -> Result<()> {
    let timed = || {
        let started = Instant::now();
        work().map(|result| (started.elapsed().as_secs_f64(), result))
    };
    let ((first_seconds, _), (seconds, result)) = (timed()?, timed()?);
    println!("{}", json!({ "first_seconds": first_seconds, "seconds": seconds, "result": result }));
    Ok(())
}

fn write(logits: &burn::Tensor<2>) -> Result<()> {
    let bytes: Vec<_> = Matrix::new(logits).view().iter().flat_map(|logit| logit.to_le_bytes()).collect();
    Ok(std::io::stdout().write_all(&bytes)?)
}

fn main() -> Result<()> {
    let mut args: Vec<_> = std::env::args().skip(1).collect();
    let precision = args.pop_if(|last| last == "bf16").map_or(Precision::Auto, |_| Precision::Bf16);
    let device = match args.pop_if(|last| last.starts_with("wgpu")) {
        Some(name) => device::wgpu_at(name.strip_prefix("wgpu:").map_or(Ok(0), str::parse)?)?,
        None => device::cpu(),
    };
    let [job, model, threads, sequences] = &args[..] else {
        bail!(
            "usage: probe score|decode|logits|image|unlearn|change|limits MODEL THREADS SEQUENCES.json [bf16 | wgpu[:N]]"
        )
    };
    rayon::ThreadPoolBuilder::new().num_threads(threads.parse()?).use_current_thread().build_global()?;
    if job == "limits" {
        println!("{}", limits::measure());
        return Ok(());
    }
    if job == "unlearn" {
        return classifiers::run(model, sequences.as_ref());
    }
    if job == "change" {
        let gam = trimtab_explain::Gam::read(model)?;
        let rows = gam.read_rows(sequences)?;
        return time(|| {
            let report = trimtab_explain::change(&gam, &rows, &Default::default(), &mut Silent)?;
            Ok(report.rows.iter().map(|row| row.found.size).collect())
        });
    }
    if job == "image" {
        let model = ResNet::load(model, &device::cpu())?;
        return write(&model.logits(model.features(model.read_image(sequences.as_ref())?.pixels)));
    }
    let sequences: Vec<Vec<u32>> = serde_json::from_slice(&std::fs::read(sequences)?)?;
    let model = CausalLm::load(model, LoadOptions::from(&device).precision(precision))?;
    match job.as_str() {
        "score" => {
            time(|| Ok(model.score_tokens(&sequences, &mut Silent)?.iter().map(|score| score.log_likelihood).collect()))
        }
        "decode" => time(|| {
            let outputs = model.generate_tokens(
                &sequences,
                &GenerateConfig::default().max_tokens(64),
                &mut Hooks::new(),
                &mut Silent,
            )?;
            Ok(json!(outputs[0].token_ids))
        }),
        "logits" => write(&model.logits(model.body().forward(&Batch::new(&sequences)?, Pass::new())?)),
        _ => bail!("unknown job {job}"),
    }
}
