//! The largest safe set.

use std::collections::VecDeque;

use super::harm::{Choice, Harm};
use super::safety::breach;
use super::{MARGIN, Search, Spent};

/// The harmful rows that are kept to prune with.
const WITNESSES: usize = 16;

/// A move for every free feature, some of which together were found to change the decision.
struct Witness<'a> {
    harm: &'a Harm,
    moves: Choice,
}

impl Witness<'_> {
    /// Whether its moves change the decision, whichever `more` of the `open` features join the `set`.
    fn rules_out(&self, set: &[usize], open: &[usize], more: usize) -> bool {
        let (mut chosen, mut is_open) = (vec![None; self.moves.len()], vec![false; self.moves.len()]);
        set.iter().for_each(|&feature| chosen[feature] = self.moves[feature]);
        open.iter().for_each(|&feature| is_open[feature] = true);
        let least_added = |&feature: &usize| {
            let option = self.moves[feature].expect("a witness moves every free feature");
            let ties = self.harm.ties[feature].iter().filter(|tie| is_open[tie.partner]);
            let relief: f64 = ties.flat_map(|tie| Some(tie.at(option, self.moves[tie.partner]?).min(0.0))).sum();
            self.harm.added(feature, option, &chosen) + relief / 2.0
        };
        let mut added: Vec<_> = open.iter().map(least_added).collect();
        added.sort_unstable_by(f64::total_cmp);
        self.harm.total(&chosen) + added[..more].iter().sum::<f64>() > self.harm.room + MARGIN
    }
}

struct Freeing<'a> {
    search: &'a Search<'a>,
    witnesses: VecDeque<Witness<'a>>,
}

impl Freeing<'_> {
    fn is_safe(&mut self, set: &[usize]) -> Result<bool, Spent> {
        for harm in &self.search.harms {
            let Some(found) = breach(self.search, harm, set)? else { continue };
            let mut moves = found.clone();
            for &feature in self.search.free {
                moves[feature].get_or_insert_with(|| harm.best_move(feature, &found).0);
            }
            self.witnesses.truncate(WITNESSES - 1);
            self.witnesses.push_front(Witness { harm, moves });
            return Ok(false);
        }
        Ok(true)
    }

    /// Whether `more` of the `open` features can join the safe `set`. If so, they have.
    fn extend(&mut self, set: &mut Vec<usize>, mut open: &[usize], more: usize) -> Result<bool, Spent> {
        if more == 0 {
            return Ok(true);
        }
        while open.len() >= more && !self.witnesses.iter().any(|witness| witness.rules_out(set, open, more)) {
            self.search.spend_node()?;
            set.push(open[0]);
            open = &open[1..];
            if self.is_safe(set)? && self.extend(set, open, more - 1)? {
                return Ok(true);
            }
            set.pop();
        }
        Ok(false)
    }
}

/// A safe set, and whether there is no larger one.
pub(super) fn largest_safe_set(search: &Search) -> (Vec<usize>, bool) {
    // A feature is harmless by the share of a rival's room that it can take by itself.
    let threat = |feature: usize| {
        search.harms.iter().map(|harm| harm.options[feature][0].loss / harm.room.max(MARGIN)).fold(0.0, f64::max)
    };
    let mut order = search.free.to_vec();
    order.sort_by(|&a, &b| threat(a).total_cmp(&threat(b)));
    let mut freeing = Freeing { search, witnesses: VecDeque::new() };
    let mut best = Vec::new();
    for &feature in &order {
        best.push(feature);
        if !matches!(freeing.is_safe(&best), Ok(true)) {
            best.pop();
        }
    }
    loop {
        let mut larger = Vec::new();
        match freeing.extend(&mut larger, &order, best.len() + 1) {
            Ok(true) => best = larger,
            outcome => return (best, outcome.is_ok()),
        }
    }
}
