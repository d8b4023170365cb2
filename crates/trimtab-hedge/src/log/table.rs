//! Candidates from CSV and TSV, without an allocation for each row.

use trimtab_core::Error;
use trimtab_core::data::{Rows, tidy};
use trimtab_core::progress::Progress;

use super::pools::{Names, Pools, missing_columns};

const ROWS_BETWEEN_REPORTS: usize = 8192;

/// Reads every row into `pools`.
pub(super) fn read(rows: &mut Rows, names: Names, pools: &mut Pools, progress: &mut dyn Progress) -> Result<(), Error> {
    let path = rows.path().to_owned();
    let places = places(rows, names)?;
    let text = names.texts.iter().find_map(|name| rows.place(name).transpose()).transpose()?;
    let mut ids = Ids { column: names.id, ..Ids::default() };
    for count in 0_usize.. {
        if count % ROWS_BETWEEN_REPORTS == 0 {
            progress.update(rows.step())?;
        }
        let Some(row) = rows.next_row()? else { break };
        let fault = |cause| Error::line(&path, row.line, cause);
        let id = row.at(places[0]);
        let pool = match ids.same(id) {
            Some(pool) => pool,
            None => ids.pool(id, row.line, pools).map_err(|(line, cause)| Error::line(&path, line, cause))?,
        };
        for ((score, numbers), &place) in pools.scores.iter_mut().zip(&mut pools.numbers).zip(&places[1..]) {
            let cell = row.at(place);
            *score = match numbers.usual(cell.as_bytes()) {
                None => numbers.text(cell, row.line).map_err(fault)?,
                usual => usual,
            };
        }
        if names.keeps_rows {
            pools.row = Some(row.whole().to_json().to_string());
        }
        pools.push(pool, row.line, text.map(|place| row.at(place))).map_err(fault)?;
    }
    Ok(())
}

/// The places of the id and of the scores in the header.
fn places(rows: &Rows, names: Names) -> Result<Vec<usize>, Error> {
    let (mut places, mut missing) = (Vec::new(), Vec::new());
    for name in names.needed() {
        match rows.place(name)? {
            Some(place) => places.push(place),
            None => missing.push(name),
        }
    }
    match rows.header().filter(|_| !missing.is_empty()) {
        Some((line, found)) => Err(Error::line(rows.path(), line, missing_columns(&missing, found))),
        None => Ok(places),
    }
}

/// Follows the id column. An empty cell continues the prompt above, as merged cells do, unless an id is written twice:
/// such a file does not merge cells, so the id was lost.
#[derive(Default)]
struct Ids<'a> {
    column: &'a str,
    /// The last id as it was written, and its pool.
    last: String,
    pool: Option<usize>,
    /// The first line with an empty id, and the first with one that stands above too.
    empty: Option<usize>,
    repeated: Option<usize>,
}

impl Ids<'_> {
    /// The pool of the row above, if `id` repeats its id and there is nothing to note about that.
    #[inline(always)]
    fn same(&self, id: &str) -> Option<usize> {
        // For short ids, this loop beats a call of memcmp.
        let differences = || id.bytes().zip(self.last.bytes()).fold(0, |bits, (a, b)| bits | (a ^ b));
        self.pool.filter(|_| id.len() == self.last.len() && differences() == 0 && self.repeated.is_some())
    }

    /// The pool of the row at `line`, or the line and the cause of a fault.
    fn pool(&mut self, id: &str, line: usize, pools: &mut Pools) -> Result<usize, (usize, String)> {
        let id = id.trim();
        if id.is_empty() {
            self.empty.get_or_insert(line);
        } else {
            let (pool, is_new) = if id.is_ascii() { pools.named(id) } else { pools.named(&tidy(id)) };
            self.pool = Some(pool);
            id.clone_into(&mut self.last);
            if !is_new {
                self.repeated.get_or_insert(line);
            }
        }
        let fault = |line, reason: String| (line, format!("the `{}` cell is empty, {reason}", self.column));
        match (self.pool, self.empty.zip(self.repeated)) {
            (Some(pool), None) => Ok(pool),
            (None, _) => Err(fault(line, "and no prompt stands above it".into())),
            (_, Some((empty, repeated))) => {
                Err(fault(empty, format!("and is no merged cell, since line {repeated} repeats an id")))
            }
        }
    }
}
