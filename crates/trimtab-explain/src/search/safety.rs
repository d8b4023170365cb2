//! Whether a set of features can change the decision. Local search finds most such changes. The bound that rules them out
//! is MPLP's (Globerson and Jaakkola, "Fixing Max-Product"), with branching where it is not tight.

use super::harm::{Choice, Harm};
use super::{MARGIN, Search, Spent};

const SWEEPS: usize = 5;
/// A gain below this is rounding, and following it could go round in circles.
const LEAST_GAIN: f64 = 1e-13;

/// For each feature, the options that are still open. One outside the set has none.
type Domains = Vec<Vec<usize>>;

/// Moves of the features in `set` that change the decision, if there are any.
pub(super) fn breach(search: &Search, harm: &Harm, set: &[usize]) -> Result<Option<Choice>, Spent> {
    let (mut choice, mut domains) = (vec![None; search.own.len()], vec![Vec::new(); search.own.len()]);
    for &feature in set {
        choice[feature] = Some(0);
        domains[feature] = (0..harm.options[feature].len()).collect();
    }
    if let Some(found) = improved(search, harm, set, choice) {
        return Ok(Some(found));
    }
    let mut pending = vec![domains];
    while let Some(mut domains) = pending.pop() {
        let Some(beliefs) = beliefs(harm, set, &domains) else { continue };
        let mut choice = vec![None; domains.len()];
        for &feature in set {
            let mut ranked: Vec<_> = domains[feature].iter().copied().zip(&beliefs[feature]).collect();
            ranked.sort_by(|a, b| b.1.total_cmp(a.1));
            domains[feature] = ranked.into_iter().map(|(option, _)| option).collect();
            choice[feature] = Some(domains[feature][0]);
        }
        if let Some(found) = improved(search, harm, set, choice) {
            return Ok(Some(found));
        }
        if let Some(&widest) =
            set.iter().filter(|&&feature| domains[feature].len() > 1).max_by_key(|&&feature| domains[feature].len())
        {
            search.spend_node()?;
            let (mut worse, half) = (domains.clone(), domains[widest].len() / 2);
            worse[widest] = domains[widest].split_off(half);
            pending.extend([worse, domains]);
        }
    }
    Ok(None)
}

/// Improves one feature at a time for as long as that helps. The result is the choice, if it then changes the decision.
fn improved(search: &Search, harm: &Harm, set: &[usize], mut choice: Choice) -> Option<Choice> {
    let mut has_moved = true;
    while std::mem::take(&mut has_moved) {
        for &feature in set {
            let (option, added) = harm.best_move(feature, &choice);
            let current = choice[feature].map_or(0.0, |current| harm.added(feature, current, &choice));
            if added > current + LEAST_GAIN * added.abs().max(1.0) {
                choice[feature] = Some(option);
                has_moved = true;
            }
        }
    }
    (harm.total(&choice) >= harm.room - MARGIN && search.changes_decision(&harm.row(search.own, &choice)))
        .then_some(choice)
}

fn largest(values: impl Iterator<Item = f64>) -> f64 {
    values.fold(f64::NEG_INFINITY, f64::max)
}

/// Each open option's share of the loss, such that the best shares add up to a bound on it. `None` once that bound shows
/// that no choice within the domains changes the decision.
fn beliefs(harm: &Harm, set: &[usize], domains: &Domains) -> Option<Vec<Vec<f64>>> {
    let own_losses = |(domain, options): (&Vec<usize>, &Vec<super::harm::Destination>)| {
        domain.iter().map(|&option| options[option].loss).collect()
    };
    let mut beliefs: Vec<Vec<f64>> = domains.iter().zip(&harm.options).map(own_losses).collect();
    let mut edges = Vec::new();
    for &feature in set {
        for tie in harm.ties[feature].iter().filter(|tie| tie.partner > feature && !domains[tie.partner].is_empty()) {
            edges.push((feature, tie, [feature, tie.partner].map(|end| vec![0.0; domains[end].len()])));
        }
    }
    for _ in 0..SWEEPS {
        for (feature, tie, messages) in &mut edges {
            let ends = [*feature, tie.partner];
            let without = [0, 1].map(|end| {
                beliefs[ends[end]]
                    .iter()
                    .zip(&messages[end])
                    .map(|(belief, message)| belief - message)
                    .collect::<Vec<_>>()
            });
            let mut best = [0, 1].map(|end| vec![f64::NEG_INFINITY; without[end].len()]);
            for (row, &own) in domains[ends[0]].iter().enumerate() {
                for (column, &other) in domains[ends[1]].iter().enumerate() {
                    let total = tie.at(own, other) + without[0][row] + without[1][column];
                    best[0][row] = best[0][row].max(total);
                    best[1][column] = best[1][column].max(total);
                }
            }
            for end in 0..2 {
                beliefs[ends[end]] = best[end].iter().map(|total| total / 2.0).collect();
                messages[end] =
                    beliefs[ends[end]].iter().zip(&without[end]).map(|(belief, without)| belief - without).collect();
            }
        }
        if set.iter().map(|&feature| largest(beliefs[feature].iter().copied())).sum::<f64>() < harm.room - MARGIN {
            return None;
        }
    }
    Some(beliefs)
}
