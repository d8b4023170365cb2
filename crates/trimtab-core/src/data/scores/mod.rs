//! Logs of scored candidates, grouped by the prompt that they answer.

mod records;
mod rows;

use std::collections::HashMap;
use std::marker::PhantomData;
use std::path::Path;

use serde_json::Value;

use super::json::{self, Records};
use super::lines::Lines;
use super::number::Numbers;
use super::{excerpt, list_columns};
use crate::Error;
use crate::progress::Progress;
use crate::report::InputFile;

/// The longest line or record of a file of scores, in bytes. One line may hold all of a prompt's answers.
pub const MAX_SCORE_RECORD_BYTES: usize = 64 << 20;
/// The most candidates that one prompt may have.
pub const MAX_CANDIDATES: usize = 100_000;

/// One prompt's usable candidates, in the order of the file.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Pool {
    /// The prompt's id.
    pub id: String,
    /// Whether the file gives the id. If not, it is a line number.
    pub named: bool,
    /// For each score column, one finite number a candidate.
    pub scores: Vec<Vec<f64>>,
    /// One text a candidate if a text column was asked for and the file has it; else empty.
    pub texts: Vec<String>,
}

/// A whole file of scores.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ScoreFile {
    /// The prompts that have a usable candidate, in order of first appearance; at least one.
    pub pools: Vec<Pool>,
    /// The candidates that were left out because a score is empty, absent or null.
    pub rows_skipped: usize,
    /// The line of the first of those.
    pub first_skipped: Option<usize>,
    /// The file's name and hash, for a report.
    pub input: InputFile,
}

/// Reads CSV, TSV or JSON Lines with one candidate a row, or JSON Lines with one prompt a line and lists of scores.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("log.csv");
/// use trimtab_core::{data::ScoreReader, progress::Silent};
///
/// std::fs::write(&path, "Prompt;Reward\r\na;0,5\r\nb;2\r\na;TRUE\r\n")?;
/// let file = ScoreReader::open(&path)?.read("prompt", &["reward"], None, &mut Silent)?;
/// assert_eq!(file.pools[0].scores, [[0.5, 1.0]]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct ScoreReader {
    lines: Lines,
    /// At the first record, if the file is JSON.
    records: Option<Records>,
}

impl ScoreReader {
    /// Opens a file and works out its encoding and format.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let mut lines = Lines::open(path, MAX_SCORE_RECORD_BYTES)?;
        let empty = || Error::file(path, "the file is empty");
        let first = lines.next_filled()?.ok_or_else(empty)?;
        let opens_object = first.text.trim_start().starts_with('{');
        lines.put_back(first);
        let is_json = opens_object || json::has_extension(path) || json::is_next(&mut lines)?;
        let mut records = is_json.then(Records::default);
        if let Some(records) = &mut records
            && !records.advance(&mut lines)?
        {
            return Err(empty());
        }
        Ok(Self { lines, records })
    }

    /// The file as one JSON object, if it starts with an object that `accept` accepts. This tells a stored report
    /// from a log in one pass, so that both can come through a pipe. After `None`, the file can still be read.
    pub fn document(&mut self, accept: impl FnOnce(&Value) -> bool) -> Result<Option<(Value, InputFile)>, Error> {
        let Some(records) = &mut self.records else { return Ok(None) };
        let value = records.parse(&self.lines, PhantomData::<Value>)?;
        if !accept(&value) {
            return Ok(None);
        }
        if records.advance(&mut self.lines)? {
            return Err(self.lines.fault(records.line, "a second JSON object follows, but this file must hold one"));
        }
        Ok(Some((value, self.lines.input())))
    }

    /// Reads the columns named by `scores`, grouped by column `id`. Column `text` is kept too, if the file has it.
    pub fn read(
        mut self,
        id: &str,
        scores: &[&str],
        text: Option<&str>,
        progress: &mut dyn Progress,
    ) -> Result<ScoreFile, Error> {
        let names = Names { id, scores, text };
        let mut numbers: Vec<_> = scores.iter().map(|name| Numbers::new(name)).collect();
        let mut pools = Pools { columns: scores.len(), ..Pools::default() };
        // Spreadsheets separate cells with semicolons where the comma is their decimal mark.
        let mut commas_are_decimal = false;
        match self.records {
            Some(records) => records::read(records, &mut self.lines, names, &mut numbers, &mut pools, progress)?,
            None => {
                commas_are_decimal =
                    rows::read(&mut self.lines, names, &mut numbers, &mut pools, progress)? == Some(b';')
            }
        }
        if !commas_are_decimal && let Some((line, cause)) = numbers.iter().flat_map(Numbers::ambiguity).min() {
            return Err(self.lines.fault(line, cause));
        }
        pools.finish(&self.lines, names)
    }
}

/// The columns that a caller asked for.
#[derive(Debug, Clone, Copy)]
struct Names<'a> {
    id: &'a str,
    scores: &'a [&'a str],
    text: Option<&'a str>,
}

impl<'a> Names<'a> {
    /// The id, and then the scores.
    fn needed(self) -> impl Iterator<Item = &'a str> {
        std::iter::once(self.id).chain(self.scores.iter().copied())
    }
}

fn missing_columns(missing: &[&str], found: &[String]) -> String {
    format!("no `{}` column; {}", missing.join("` or `"), list_columns(found))
}

/// The candidates so far.
#[derive(Debug, Default)]
struct Pools {
    columns: usize,
    pools: Vec<Pool>,
    /// Each pool's count of usable candidates.
    sizes: Vec<usize>,
    places: HashMap<String, usize>,
    has_text: bool,
    skipped: usize,
    first_skipped: Option<usize>,
}

impl Pools {
    /// The place of the pool of this id, and whether it is new.
    fn named(&mut self, id: &str) -> (usize, bool) {
        if let Some(&place) = self.places.get(id) {
            return (place, false);
        }
        self.places.insert(id.into(), self.pools.len());
        (self.open(id.into(), true), true)
    }

    fn open(&mut self, id: String, named: bool) -> usize {
        // Pools are often of one size.
        let scores = (0..self.columns).map(|_| Vec::with_capacity(self.sizes.last().copied().unwrap_or(0))).collect();
        self.pools.push(Pool { id, named, scores, texts: Vec::new() });
        self.sizes.push(0);
        self.pools.len() - 1
    }

    /// Adds a candidate, or counts it as skipped if it lacks a score.
    #[inline(always)]
    fn push(&mut self, place: usize, line: usize, scores: &[Option<f64>], text: Option<&str>) -> Result<(), String> {
        let pool = &mut self.pools[place];
        if scores.iter().any(Option::is_none) {
            self.skipped += 1;
            self.first_skipped.get_or_insert(line);
            return Ok(());
        }
        if self.sizes[place] == MAX_CANDIDATES {
            return Err(format!("prompt {} is over the limit of {MAX_CANDIDATES} candidates", excerpt(&pool.id)));
        }
        pool.scores.iter_mut().zip(scores).for_each(|(column, score)| column.push(score.unwrap_or_default()));
        if let Some(text) = text {
            self.has_text = true;
            pool.texts.resize(self.sizes[place], String::new());
            pool.texts.push(text.into());
        }
        self.sizes[place] += 1;
        Ok(())
    }

    fn finish(self, lines: &Lines, names: Names) -> Result<ScoreFile, Error> {
        let mut pools = Vec::new();
        for (mut pool, size) in self.pools.into_iter().zip(self.sizes).filter(|(_, size)| *size > 0) {
            pool.texts.resize(if self.has_text { size } else { 0 }, String::new());
            pools.push(pool);
        }
        if pools.is_empty() {
            let cause = match self.skipped {
                0 => "no rows of candidates".into(),
                count => format!("no usable rows: `{}` is empty or null in all {count}", names.scores.join("` or `")),
            };
            return Err(Error::file(&lines.path, cause));
        }
        Ok(ScoreFile { pools, rows_skipped: self.skipped, first_skipped: self.first_skipped, input: lines.input() })
    }
}
