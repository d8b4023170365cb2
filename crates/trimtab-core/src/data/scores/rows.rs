//! Candidates from CSV and TSV, without an allocation for each row.

use super::{Names, Pools, missing_columns};
use crate::Error;
use crate::data::lines::Lines;
use crate::data::number::Numbers;
use crate::data::table::Table;
use crate::data::{place_of, same_name, tidy};
use crate::progress::Progress;

/// Reads every row into `pools`, and gives the file's delimiter.
pub(super) fn read(
    lines: &mut Lines,
    names: Names,
    numbers: &mut [Numbers],
    pools: &mut Pools,
    progress: &mut dyn Progress,
) -> Result<Option<u8>, Error> {
    let missing = |found: &[String]| -> Vec<_> {
        names.needed().filter(|name| !found.iter().any(|found| same_name(found, name))).collect()
    };
    let needed = names.needed().count();
    let mut table = Table::find_header(lines, needed, |found| needed - missing(found).len())?;
    let place = |name| place_of(&table.names, name).map_err(|cause| lines.fault(table.line, cause));
    let Some(places) = names.needed().map(place).collect::<Result<Option<Vec<_>>, _>>()? else {
        return Err(lines.fault(table.line, missing_columns(&missing(&table.names), &table.names)));
    };
    let text = names.text.map(place).transpose()?.flatten();

    let mut ids = Ids { column: names.id, ..Ids::default() };
    let mut scores = vec![None; numbers.len()];
    for row in 0_usize.. {
        if row % 8192 == 0 {
            progress.update(lines.step())?;
        }
        let Some(line) = table.advance(lines)? else { break };
        let (pool, new) = match ids.same(table.bytes(places[0])) {
            Some(pool) => (pool, false),
            None => ids.pool(table.cell(places[0]), line, pools, lines)?,
        };
        if new {
            table.refuse_totals(lines, line)?;
        }
        for ((score, numbers), &place) in scores.iter_mut().zip(&mut *numbers).zip(&places[1..]) {
            *score = match numbers.usual(table.bytes(place)) {
                None => numbers.cell(table.cell(place), line).map_err(|cause| lines.fault(line, cause))?,
                usual => usual,
            };
        }
        pools
            .push(pool, line, &scores, text.map(|place| table.cell(place)))
            .map_err(|cause| lines.fault(line, cause))?;
    }
    Ok(table.delimiter)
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
    fn same(&self, id: &[u8]) -> Option<usize> {
        // For short ids, this loop beats a call of memcmp.
        let equal =
            id.len() == self.last.len() && id.iter().zip(self.last.bytes()).fold(0, |bits, (a, b)| bits | (a ^ b)) == 0;
        self.pool.filter(|_| equal && self.repeated.is_some())
    }

    /// The pool of the row at `line`, and whether it is new.
    fn pool(&mut self, id: &str, line: usize, pools: &mut Pools, lines: &Lines) -> Result<(usize, bool), Error> {
        let (id, mut new) = (id.trim(), false);
        if id.is_empty() {
            self.empty.get_or_insert(line);
        } else {
            if id != self.last {
                let pool;
                (pool, new) = if id.is_ascii() { pools.named(id) } else { pools.named(&tidy(id)) };
                self.pool = Some(pool);
                id.clone_into(&mut self.last);
            }
            if !new {
                self.repeated.get_or_insert(line);
            }
        }
        let fault = |line, reason: String| lines.fault(line, format!("the `{}` cell is empty, {reason}", self.column));
        match (self.pool, self.empty.zip(self.repeated)) {
            (Some(pool), None) => Ok((pool, new)),
            (None, _) => Err(fault(line, "and no prompt stands above it".into())),
            (_, Some((empty, repeated))) => {
                Err(fault(empty, format!("and is no merged cell, since line {repeated} repeats an id")))
            }
        }
    }
}
