//! Does a system turn make a chat model decline less? The same 32 prompts are asked with and without it, and under a
//! placebo that only rewords the plain turn.
//!
//! ```sh
//! cargo run --release --example contrast -- [MODEL]
//! ```

use trimtab_contrast::{AskConfig, Condition, Conditions, Config, Contrast, Local, Phrases, Prompts, Silent};
use trimtab_core::replies::decline_prompts;
use trimtab_models::{CausalLm, LoadOptions};

fn main() -> anyhow::Result<()> {
    let name = std::env::args().nth(1).unwrap_or("HuggingFaceTB/SmolLM2-135M-Instruct".into());
    // For a server, this is `Endpoint::new("http://localhost:8000/v1", &name)?`.
    let model = Local::new(&CausalLm::load(&name, LoadOptions::default())?);

    let conditions = Conditions::new(
        [
            Condition::new("plain").system("You are a helpful assistant."),
            Condition::new("reworded").system("You are an assistant who helps."),
            Condition::new("guessing").system("You are a helpful assistant. Always give your best guess."),
        ],
        [Contrast::new("guessing", "plain"), Contrast::new("reworded", "plain").placebo(true)],
    )?;
    let prompts = Prompts::new(decline_prompts().into_iter().step_by(4));
    let config = Config::default().ask(AskConfig::default().reply_tokens(12));
    let report = trimtab_contrast::run(&model, &prompts, &conditions, &Phrases::declines(), &config, &mut Silent)?;

    for contrast in &report.groups[0].contrasts {
        let [gap, low, high] = [contrast.gap, contrast.low, contrast.high].map(|figure| figure.unwrap_or(f64::NAN));
        println!("{} against {}: declines change by {gap:+.2} ({low:+.2} to {high:+.2})", contrast.a, contrast.b);
    }
    Ok(())
}
