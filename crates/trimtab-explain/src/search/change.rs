//! The smallest set that is not safe.

use super::harm::Harm;
use super::safety::breach;
use super::{MARGIN, Search, Spent};
use crate::model::Spot;

/// A row with another decision, if one was found, and whether none differs from the row in fewer features.
pub(super) fn smallest_change(search: &Search) -> (Option<Vec<Spot>>, bool) {
    let size = |row: &Vec<Spot>| row.iter().zip(search.own).filter(|(new, own)| new != own).count();
    let mut best = search.harms.iter().flat_map(|harm| greedy(search, harm)).min_by_key(size);
    for harm in &search.harms {
        loop {
            let found = match &best {
                None => {
                    breach(search, harm, search.free).map(|choice| choice.map(|choice| harm.row(search.own, &choice)))
                }
                Some(best) => extend(search, harm, &mut Vec::new(), search.free.to_vec(), size(best) - 1),
            };
            match found {
                Ok(Some(smaller)) => best = Some(smaller),
                Ok(None) => break,
                Err(Spent) => return (best, false),
            }
        }
    }
    (best, true)
}

/// Adds the most harmful move until the decision changes.
fn greedy(search: &Search, harm: &Harm) -> Option<Vec<Spot>> {
    let mut choice = vec![None; search.own.len()];
    loop {
        let moves = search
            .free
            .iter()
            .filter(|&&feature| choice[feature].is_none())
            .map(|&feature| (feature, harm.best_move(feature, &choice)));
        let (feature, (option, _)) = moves.min_by(|(_, a), (_, b)| b.1.total_cmp(&a.1))?;
        choice[feature] = Some(option);
        let row = harm.row(search.own, &choice);
        if search.changes_decision(&row) {
            return Some(row);
        }
    }
}

/// A row with another decision, in which only the `set` and up to `more` of the `open` features have moved.
fn extend(
    search: &Search,
    harm: &Harm,
    set: &mut Vec<usize>,
    mut open: Vec<usize>,
    more: usize,
) -> Result<Option<Vec<Spot>>, Spent> {
    if more == 0 {
        open.clear();
    }
    loop {
        let mut roles = vec![Role::Fixed; search.own.len()];
        set.iter().for_each(|&feature| roles[feature] = Role::Chosen);
        open.iter().for_each(|&feature| roles[feature] = Role::Open);
        let mut gains: Vec<_> =
            open.iter().map(|&feature| (feature, most_added(harm, feature, &roles, more - 1))).collect();
        gains.sort_by(|a, b| b.1.total_cmp(&a.1));
        let chosen: f64 = set.iter().map(|&feature| most_added(harm, feature, &roles, more)).sum();
        if chosen + gains.iter().take(more).map(|(_, gain)| gain).sum::<f64>() < harm.room - MARGIN {
            return Ok(None);
        }
        if open.len() <= more {
            let choice = breach(search, harm, &[&set[..], &open].concat())?;
            return Ok(choice.map(|choice| harm.row(search.own, &choice)));
        }
        search.spend_node()?;
        open = gains[1..].iter().map(|(feature, _)| *feature).collect();
        set.push(gains[0].0);
        let found = extend(search, harm, set, open.clone(), more - 1)?;
        set.pop();
        if found.is_some() {
            return Ok(found);
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Fixed,
    Chosen,
    Open,
}

/// A bound on a feature's part of the loss, with half of each pair: those with chosen partners, and the worst `joining`
/// of those with open ones.
fn most_added(harm: &Harm, feature: usize, roles: &[Role], joining: usize) -> f64 {
    let mut with_open = Vec::new();
    let mut of_option = |option: usize| {
        let with = |role| {
            harm.ties[feature].iter().filter(move |tie| roles[tie.partner] == role).map(move |tie| tie.most[option])
        };
        with_open.clear();
        with_open.extend(with(Role::Open));
        with_open.sort_unstable_by(|a, b| b.total_cmp(a));
        let further = with(Role::Chosen).chain(with_open.iter().copied().take(joining)).sum::<f64>();
        harm.options[feature][option].loss + further / 2.0
    };
    (0..harm.options[feature].len()).map(&mut of_option).fold(0.0, f64::max)
}
