//! Trains a classifier, forgets one class, and sets UAM beside the baselines and a model retrained without that class.
//!
//! `cargo run --release --example unlearn -- [CSV] [CLASS]`
//!
//! The CSV has a header, columns of numbers, and last a class from 0. Without one, ten noisy patterns are drawn.

use anyhow::{Context, Result, ensure};
use burn::module::Module;
use burn::nn::{Linear, LinearConfig};
use burn::tensor::{Tensor, activation::relu};
use rand::RngExt;
use rand::seq::SliceRandom;
use trimtab_core::ndarray::Array2;
use trimtab_core::{data::read_text, device, host, progress::Silent, streams::stream};
use trimtab_unlearn::{
    ClassifierConfig, Config, Examples, Method, accuracy, cross_entropy, sgd, train, unlearn_classifier,
};

type Row = (Vec<f32>, u32);

#[derive(Module, Debug)]
struct Network {
    hidden: Linear,
    head: Linear,
}

impl Network {
    fn logits(&self, rows: &[&Row]) -> (Tensor<2>, Vec<u32>) {
        let x = Array2::from_shape_fn((rows.len(), rows[0].0.len()), |(row, column)| rows[row].0[column]);
        let x = host::tensor(x, &self.hidden.weight.device());
        (self.head.forward(relu(self.hidden.forward(x))), rows.iter().map(|row| row.1).collect())
    }

    fn percent_right(&self, rows: &[&Row]) -> f64 {
        let (logits, labels) = self.logits(rows);
        100.0 * accuracy(&logits, &labels).expect("there are rows")
    }
}

/// The losses on batches of up to 64, shuffled anew for each pass, as a data loader gives them.
fn losses<'a>(rows: &'a [&Row], seed: u64) -> impl Fn(&Network, usize) -> Tensor<1> + Copy + 'a {
    move |network, step| {
        let (mut order, batches) = (rows.to_vec(), rows.len().div_ceil(64));
        order.shuffle(&mut stream(seed, (step / batches) as u64));
        let (logits, labels) = network.logits(order.chunks(64).nth(step % batches).expect("a batch of this pass"));
        cross_entropy(logits, &labels)
    }
}

fn patterns() -> Vec<Row> {
    let mut rng = stream(0, 0);
    let patterns = [(); 10].map(|()| [(); 64].map(|()| f32::from(rng.random_bool(0.3))));
    let noisy =
        |row: usize| (patterns[row / 180].map(|x| 0.5 * x + rng.random_range(0.0..0.9)).to_vec(), row as u32 / 180);
    (0..1800).map(noisy).collect()
}

/// The rows of a file, scaled so that no value is above 1 in size.
fn read(path: &str) -> Result<Vec<Row>> {
    let (text, mut rows) = (read_text(path.as_ref())?.0, Vec::<Row>::new());
    for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty()).skip(1) {
        let cell = |cell: &str| cell.trim().trim_matches('"').parse().ok().filter(|value: &f32| value.is_finite());
        let cells: Option<Vec<f32>> = line.split(',').map(cell).collect();
        let mut cells = cells.with_context(|| format!("{path}:{number}: give numbers, separated by commas"))?;
        let class = cells.pop().filter(|class| class.fract() == 0.0 && (0.0..1000.0).contains(class));
        let class = class.with_context(|| format!("{path}:{number}: the last cell must be a class from 0 to 999"))?;
        ensure!(
            !cells.is_empty() && rows.first().is_none_or(|row| row.0.len() == cells.len()),
            "{path}:{number}: wrong number of cells"
        );
        rows.push((cells, class as u32));
    }
    let largest = rows.iter().flat_map(|row| &row.0).fold(f32::MIN_POSITIVE, |largest, x| x.abs().max(largest));
    rows.iter_mut().flat_map(|row| &mut row.0).for_each(|x| *x /= largest);
    Ok(rows)
}

fn main() -> Result<()> {
    let mut args = std::env::args().skip(1);
    let rows = args.next().map_or_else(|| Ok(patterns()), |path| read(&path))?;
    let class: u32 = args.next().map_or(Ok(0), |class| class.parse()).context("CLASS must be a number")?;
    let pick = |held_out: bool, keep: &dyn Fn(u32) -> bool| -> Vec<&Row> {
        rows.iter().enumerate().filter(|(i, row)| (i % 5 == 0) == held_out && keep(row.1)).map(|(_, row)| row).collect()
    };
    let (all, forget) = (pick(false, &|_| true), pick(false, &|label| label == class));
    let (retain, test) = (pick(false, &|label| label != class), pick(true, &|label| label != class));
    ensure!(
        ![&forget, &retain, &test].iter().any(|set| set.is_empty()),
        "there are too few rows in or outside class {class}"
    );

    let (device, classes) = (device::cpu().autodiff(), rows.iter().fold(0, |top, row| row.1.max(top)) as usize + 1);
    device.seed(0);
    let layer = |inputs, outputs| LinearConfig::new(inputs, outputs).init(&device);
    let blank = Network { hidden: layer(rows[0].0.len(), 64), head: layer(64, classes) };
    // Fine-tuning is plain training on the second loss.
    let learning = Config::default().method(Method::Finetune).lr(0.1).steps(700);
    let learn = |rows| {
        train(&blank, sgd(), losses(rows, 1), losses(rows, 1), &learning, &mut Silent).map(|trained| trained.model)
    };
    let source = learn(&all)?;
    let unlearn = |config: &Config| train(&source, sgd(), losses(&forget, 2), losses(&retain, 3), config, &mut Silent);

    println!(
        "{:<24}{:>8}{:>8}{:>8}  (% right; test is on the other classes)",
        format!("class {class}"),
        "forget",
        "retain",
        "test"
    );
    let show_on = |name: &str, network: &Network, test: &[&Row]| {
        let [forget, retain, test] = [&forget, &retain, test].map(|rows| network.percent_right(rows));
        println!("{name:<24}{forget:>8.1}{retain:>8.1}{test:>8.1}");
    };
    let show = |name: &str, network: &Network| show_on(name, network, &test);
    show("source", &source);
    show("retrained", &learn(&retain)?);
    for (name, method) in [
        ("UAM", Method::Uam),
        ("fine-tuning", Method::Finetune),
        ("NegGrad", Method::Neggrad),
        ("NegGrad+", Method::NeggradPlus),
        ("NPO", Method::Npo),
    ] {
        let trained = unlearn(&Config::default().method(method))?;
        show(&trained.stopped.map_or(name.into(), |status| format!("{name} ({status:?})")), &trained.model);
    }

    // On other data the default rate and radius may not fit, so this call searches for them. The search looks at
    // half of the test rows, so its line in the table has the other half.
    let [steering, fresh] = [0, 1].map(|first| Vec::from_iter(test.iter().copied().skip(first).step_by(2)));
    ensure!(!fresh.is_empty(), "there are too few rows for a search");
    let [forget_rows, retain_rows, unseen_rows] =
        [&forget[..], &retain, &steering].map(|rows| rows.iter().map(|&row| (row, row.1)).collect::<Vec<_>>());
    let examples = Examples::new(&forget_rows, &retain_rows, &unseen_rows);
    let logits = |network: &Network, rows: &[&&Row]| network.logits(&Vec::from_iter(rows.iter().map(|row| **row))).0;
    let searched = unlearn_classifier(&source, logits, &examples, &ClassifierConfig::default(), &mut Silent)?;
    searched.model.iter().for_each(|model| show_on("UAM, searched", model, &fresh));
    println!("the search: {:?} after {} trials", searched.report.status, searched.report.trials.len());
    Ok(())
}
