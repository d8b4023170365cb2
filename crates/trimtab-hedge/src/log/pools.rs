//! The candidates of a log, as they are read.

use std::collections::HashMap;

use trimtab_core::data::{Numbers, excerpt, list_columns};

/// The most candidates that one prompt may have.
pub const MAX_CANDIDATES: usize = 100_000;

/// The columns to read.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Names<'a> {
    pub(crate) id: &'a str,
    pub(crate) scores: &'a [&'a str],
    /// The first of these that the file has is kept as each candidate's text.
    pub(crate) texts: &'a [&'a str],
    /// Whether each candidate's whole row is kept.
    pub(crate) keeps_rows: bool,
}

impl<'a> Names<'a> {
    /// The id, and then the scores.
    pub(super) fn needed(self) -> impl Iterator<Item = &'a str> {
        std::iter::once(self.id).chain(self.scores.iter().copied())
    }
}

pub(super) fn missing_columns(missing: &[&str], found: &[impl AsRef<str>]) -> String {
    format!("no `{}` column; {}", missing.join("` or `"), list_columns(found))
}

/// One prompt's usable candidates, in the order of the file.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Pool {
    pub(crate) id: String,
    /// Whether the file gives the id. If not, it is a line number.
    pub(crate) named: bool,
    /// For each score column, one finite number a candidate.
    pub(crate) scores: Vec<Vec<f64>>,
    /// One text a candidate if a text column was asked for and the file has it; else empty.
    pub(crate) texts: Vec<String>,
    /// The first score of each candidate that has it, but lacks another.
    pub(crate) ungraded: Vec<f64>,
    /// Each candidate's row as JSON text, which is far smaller than its values, if rows are kept; else empty.
    pub(crate) rows: Vec<String>,
}

impl Pool {
    fn size(&self) -> usize {
        self.scores[0].len()
    }
}

/// The candidates so far.
#[derive(Debug)]
pub(super) struct Pools<'a> {
    /// The parser of each score column.
    pub(super) numbers: Vec<Numbers<'a>>,
    /// The scores of the candidate that is being read.
    pub(super) scores: Vec<Option<f64>>,
    /// Its row, if rows are kept.
    pub(super) row: Option<String>,
    pools: Vec<Pool>,
    places: HashMap<String, usize>,
    has_text: bool,
    pub(super) skipped: usize,
    pub(super) first_skipped: Option<usize>,
}

impl<'a> Pools<'a> {
    pub(super) fn new(names: Names<'a>) -> Self {
        Self {
            numbers: names.scores.iter().map(|name| Numbers::new(name)).collect(),
            scores: vec![None; names.scores.len()],
            row: None,
            pools: Vec::new(),
            places: HashMap::new(),
            has_text: false,
            skipped: 0,
            first_skipped: None,
        }
    }

    /// The place of the pool of this id, and whether it is new.
    pub(super) fn named(&mut self, id: &str) -> (usize, bool) {
        if let Some(&place) = self.places.get(id) {
            return (place, false);
        }
        self.places.insert(id.into(), self.pools.len());
        (self.open(id.into(), true), true)
    }

    pub(super) fn open(&mut self, id: String, named: bool) -> usize {
        // Pools are often of one size.
        let expected = self.pools.last().map_or(0, Pool::size);
        let scores = self.scores.iter().map(|_| Vec::with_capacity(expected)).collect();
        self.pools.push(Pool { id, named, scores, texts: Vec::new(), ungraded: Vec::new(), rows: Vec::new() });
        self.pools.len() - 1
    }

    /// Adds the candidate in `scores` to a pool, or counts it as skipped if it lacks one.
    #[inline(always)]
    pub(super) fn push(&mut self, place: usize, line: usize, text: Option<&str>) -> Result<(), String> {
        let pool = &mut self.pools[place];
        if self.scores.iter().any(Option::is_none) {
            self.skipped += 1;
            pool.ungraded.extend(self.scores[0]);
            self.first_skipped.get_or_insert(line);
            return Ok(());
        }
        if pool.size() == MAX_CANDIDATES {
            return Err(format!("prompt {} is over the limit of {MAX_CANDIDATES} candidates", excerpt(&pool.id)));
        }
        if let Some(text) = text {
            self.has_text = true;
            pool.texts.resize(pool.size(), String::new());
            pool.texts.push(text.into());
        }
        if let Some(row) = self.row.take() {
            pool.rows.push(row);
        }
        pool.scores.iter_mut().zip(&self.scores).for_each(|(column, score)| column.push(score.unwrap_or_default()));
        Ok(())
    }

    /// The pools that have a candidate. It is a fault if none has a usable one.
    pub(super) fn finish(mut self, names: Names) -> Result<Vec<Pool>, String> {
        self.pools.retain(|pool| pool.size() > 0 || !pool.ungraded.is_empty());
        if self.has_text {
            self.pools.iter_mut().for_each(|pool| pool.texts.resize(pool.size(), String::new()));
        }
        match self.skipped {
            _ if self.pools.iter().any(|pool| pool.size() > 0) => Ok(self.pools),
            0 => Err("no rows of candidates".into()),
            count => Err(format!("no usable rows: `{}` is empty or null in all {count}", names.scores.join("` or `"))),
        }
    }
}
