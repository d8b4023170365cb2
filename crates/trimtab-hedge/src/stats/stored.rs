//! The JSON form of [`Stats`], and files that hold either that or a table.

use std::path::Path;

use ndarray::{Array1, Array2};
use serde::{Deserialize, Serialize};
use trimtab_core::output::OutputFile;
use trimtab_core::progress::Progress;

use super::sums::{FOLDS, Fold, Sums};
use super::{Seen, Shape, Stats};
use crate::grid::Grid;
use crate::report::Parameter;
use crate::{Columns, Config, Error, MAX_SCORE, Method, Table};

const FORMAT: &str = "trimtab.hedge.stats/1";
/// Counts beyond this come from no log, and their sums could overflow.
const MAX_COUNT: u64 = 1 << 48;

/// What one file holds.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Shard {
    /// A log of candidates.
    Table(Table),
    /// Stored statistics.
    Stats(Box<Stats>),
}

impl Shard {
    /// Reads a log or stored statistics, telling them apart by content. `columns` apply to a log.
    ///
    /// # Errors
    /// The file cannot be read or is not of that form; the error names it, and any line.
    pub fn read(path: impl AsRef<Path>, columns: &Columns, progress: &mut dyn Progress) -> Result<Self, Error> {
        let path = path.as_ref();
        let mut file = crate::log::open(path)?;
        let is_ours = |format: Option<&str>| format.is_some_and(|format| format.starts_with("trimtab."));
        let Some((value, input)) = file.document(is_ours)? else {
            return Table::from_file(file, columns, progress).map(Self::Table);
        };
        let fault = |cause: String| trimtab_core::Error::file(path, cause);
        check_format(value["format"].as_str().unwrap_or_default()).map_err(fault)?;
        let mut stats =
            Stats::deserialize(value).map_err(|error| fault(format!("the statistics are damaged: {error}")))?;
        stats.sources.inputs.push(input);
        Ok(Self::Stats(stats.into()))
    }
}

impl Stats {
    /// Where [`write`](Self::write) would write, for checking before a long run.
    pub fn output(path: impl AsRef<Path>) -> OutputFile {
        #[derive(Deserialize)]
        struct Format {
            format: String,
        }
        OutputFile::new(path.as_ref()).replacing("stored statistics", |file| {
            serde_json::from_reader(file).is_ok_and(|stored: Format| stored.format == FORMAT)
        })
    }

    /// Writes the statistics as JSON, whose numbers read back exactly. [`Shard::read`] opens the file. It replaces
    /// earlier statistics or an empty file, and nothing else.
    ///
    /// # Errors
    /// The path may not be replaced, or the write fails.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let text = serde_json::to_string(self).expect("statistics have a JSON form") + "\n";
        Ok(Self::output(path).write(text.as_bytes())?)
    }
}

fn check_format(format: &str) -> Result<(), String> {
    if format == FORMAT {
        return Ok(());
    }
    Err(format!("the format is {format:?}, but stored statistics have {FORMAT:?}"))
}

#[derive(Serialize, Deserialize)]
pub(super) struct Stored {
    format: String,
    method: Method,
    n: usize,
    grid: Vec<Parameter>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    smaller_n: bool,
    prompts: usize,
    candidates: usize,
    prompts_dropped: usize,
    rows_skipped: usize,
    binary: bool,
    #[serde(rename = "true")]
    truth: Vec<f64>,
    squares: Vec<f64>,
    proxy: Vec<f64>,
    kl: Vec<f64>,
    comoments: Vec<Vec<f64>>,
    folds: [StoredFold; FOLDS],
    #[serde(skip_serializing_if = "Option::is_none")]
    shape: Option<Shape>,
    #[serde(flatten)]
    seen: Seen,
}

#[derive(Serialize, Deserialize)]
struct StoredFold {
    prompts: usize,
    #[serde(rename = "true")]
    truth: Vec<f64>,
}

impl From<Stats> for Stored {
    fn from(Stats { curves, sums, seen, .. }: Stats) -> Self {
        Self {
            format: FORMAT.into(),
            method: curves.grid.method,
            n: curves.grid.n,
            grid: curves.grid.values.into_iter().map(Parameter).collect(),
            smaller_n: !curves.grid.smaller.is_empty(),
            shape: sums.shape,
            seen,
            prompts: sums.prompts,
            candidates: sums.candidates,
            prompts_dropped: sums.prompts_dropped,
            rows_skipped: sums.rows_skipped,
            binary: sums.binary,
            truth: sums.truth.to_vec(),
            squares: sums.squares.to_vec(),
            proxy: sums.proxy.to_vec(),
            kl: sums.kl.to_vec(),
            comoments: sums.comoments.rows().into_iter().map(|row| row.to_vec()).collect(),
            folds: sums.folds.map(|fold| StoredFold { prompts: fold.prompts, truth: fold.truth.to_vec() }),
        }
    }
}

/// A stored list of `length` numbers, each from `low` to `high`.
fn checked(key: &str, values: Vec<f64>, length: usize, [low, high]: [f64; 2]) -> Result<Array1<f64>, String> {
    match values.iter().find(|&value| !(low..=high).contains(value)) {
        Some(value) => Err(format!("`{key}` holds {value:e}, which no table gives")),
        None if values.len() != length => Err(format!("`{key}` has {} values, not {length}", values.len())),
        None => Ok(values.into()),
    }
}

impl TryFrom<Stored> for Stats {
    type Error = String;

    fn try_from(stored: Stored) -> Result<Self, String> {
        check_format(&stored.format)?;
        let grid: Vec<_> = stored.grid.iter().map(|value| value.0).collect();
        let mut config = Config::default().method(stored.method).n(stored.n);
        config.grid = (stored.method != Method::BestOfN).then(|| grid.clone());
        let mut policies = Grid::new(&config).map_err(|error| error.to_string())?;
        if !stored.smaller_n {
            policies.smaller.clear();
        }
        let empty = Stats::empty(policies, &config);
        if empty.curves.grid.values != grid {
            return Err("`grid` must run from 1 to `n` for bon".into());
        }
        let Stored { prompts, candidates, prompts_dropped, rows_skipped, binary, .. } = stored;
        if [prompts, candidates, prompts_dropped, rows_skipped].iter().any(|&count| count as u64 > MAX_COUNT) {
            return Err(format!("a count is over {MAX_COUNT}"));
        }
        if stored.folds.iter().try_fold(prompts, |left, fold| left.checked_sub(fold.prompts)) != Some(0) {
            return Err("the `prompts` of the `folds` do not add up to `prompts`".into());
        }
        let (points, tested) = (empty.curves.grid.points(), empty.test_points.len());
        let mean = |key, values| checked(key, values, points, [-2.0 * MAX_SCORE, 2.0 * MAX_SCORE]);
        let widest = 16.0 * MAX_SCORE * MAX_SCORE * prompts as f64;
        let mut comoments = Array2::zeros((0, tested));
        for row in stored.comoments {
            comoments
                .push_row(checked("comoments", row, tested, [-widest, widest])?.view())
                .expect("the length is checked");
        }
        if comoments.nrows() != tested || comoments.diag().iter().any(|&square| square < 0.0) {
            return Err(format!("`comoments` must have {tested} rows, and no negative value on its diagonal"));
        }
        let mut folds = empty.sums.folds.clone();
        for (fold, stored) in folds.iter_mut().zip(stored.folds) {
            *fold = Fold { prompts: stored.prompts, truth: mean("folds", stored.truth)? };
        }
        let (truth, proxy, kl) = (mean("true", stored.truth)?, mean("proxy", stored.proxy)?, mean("kl", stored.kl)?);
        let squares = checked("squares", stored.squares, points, [0.0, widest])?;
        if let Some(Shape { lowest, highest, variance, third, fourth }) = stored.shape {
            checked("shape", vec![lowest, highest, third], 3, [-4.0 * MAX_SCORE, 4.0 * MAX_SCORE])?;
            checked("shape", vec![variance, fourth], 2, [0.0, widest])?;
        }
        let sums = Sums {
            shape: stored.shape,
            prompts,
            candidates,
            prompts_dropped,
            rows_skipped,
            binary,
            truth,
            squares,
            proxy,
            kl,
            comoments,
            folds,
        };
        Ok(Self { sums, seen: stored.seen, ..empty })
    }
}
