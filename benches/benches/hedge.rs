//! The tuner on 100 prompts of 256 candidates, and the cost of one pick.

use criterion::Criterion;
use rand::RngExt;
use trimtab_hedge::{Columns, Config, Method, Policy, Silent, Stats, Table, stream};

fn main() -> anyhow::Result<()> {
    let mut rng = stream(0, 0);
    let scores: Vec<f64> = (0..100 * 256).map(|_| rng.random()).collect();
    let rows = scores.iter().enumerate().map(|(row, u)| format!("{},{u},{}\n", row / 256, u.powi(12) * (1.0 - u)));
    let path = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("hedge.csv");
    std::fs::write(&path, format!("prompt,proxy,true\n{}", rows.collect::<String>()))?;
    let read = || Table::read(&path, &Columns::default(), &mut Silent);
    let table = read()?;

    let mut criterion = Criterion::default().sample_size(10).configure_from_args();
    criterion.bench_function("read/csv", |bencher| bencher.iter(read));
    for method in [Method::BestOfN, Method::BestOfPoisson, Method::SoftBestOfN] {
        let gather = || Stats::gather(&table, &Config::default().method(method), &mut Silent);
        let stats = gather()?;
        criterion.bench_function(&format!("curves/{method}"), |bencher| bencher.iter(gather));
        criterion.bench_function(&format!("report/{method}"), |bencher| bencher.iter(|| stats.report(0)));
    }
    let policy = Policy::soft_best_of_n(16, 4.0)?;
    criterion.bench_function("choose/sbon-16", |bencher| bencher.iter(|| policy.choose(&scores[..16], &mut rng)));
    criterion.final_summary();
    Ok(())
}
