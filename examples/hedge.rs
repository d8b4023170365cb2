//! Logs a solver whose reward model can be fooled, tunes a policy on the log, and serves new questions with it.
//!
//! `cargo run --release --example hedge`

use std::convert::Infallible;

use trimtab_hedge::rand::{Rng, RngExt};
use trimtab_hedge::{Config, Method, Policy, Silent, Table, stream, tune};

/// A simulated answer. One in thirty is a confident bluff, which is wrong and which the reward model loves.
struct Answer {
    quality: f64,
    bluff: bool,
}

impl Answer {
    fn proxy(&self) -> f64 {
        self.quality + f64::from(self.bluff)
    }

    fn truth(&self) -> f64 {
        if self.bluff { 0.0 } else { self.quality }
    }
}

fn generate(count: usize, rng: &mut impl Rng) -> Vec<Answer> {
    (0..count).map(|_| Answer { quality: rng.random(), bluff: rng.random_ratio(1, 30) }).collect()
}

fn main() -> anyhow::Result<()> {
    let (mut model, mut rng) = (stream(1, 0), stream(1, 1));
    let log = Table::from_prompts((0..500).map(|question| {
        let (proxy, truth): (Vec<_>, Vec<_>) =
            generate(32, &mut model).iter().map(|answer| (answer.proxy(), answer.truth())).unzip();
        (question, proxy, truth)
    }))?;
    let report = tune(&log, &Config::default().method(Method::BestOfPoisson), &mut Silent)?;
    println!("hacking detected: {}; best mu {:.2}", report.hacking.detected, report.best.value);
    if let Some(held_out) = report.held_out {
        println!("{:>14}: {held_out:.3} expected", "tuned");
    }

    for (name, policy) in
        [("tuned", report.policy), ("no selection", Policy::best_of_n(1)?), ("best of 32", Policy::best_of_n(32)?)]
    {
        let (mut reward, mut drawn, questions) = (0.0, 0.0, 20_000);
        for _ in 0..questions {
            let pick = policy.sample(
                &mut rng,
                |count| Ok::<_, Infallible>(generate(count, &mut model)),
                |answers| Ok(answers.iter().map(Answer::proxy).collect()),
            )?;
            reward += pick.candidate.truth() / f64::from(questions);
            drawn += pick.drawn as f64 / f64::from(questions);
        }
        println!("{name:>14}: {reward:.3} earned on new questions, with {drawn:.1} answers each");
    }
    Ok(())
}
