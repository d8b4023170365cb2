//! The features that never alter a decision, by depth-first search for two rows that show otherwise.

use std::collections::BTreeMap;
use std::time::Instant;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use trimtab_core::progress::{Progress, Step};
use trimtab_core::report::{Header, Provenance};

use crate::model::{MISSING, Spot};
use crate::rule::Rule;
use crate::search::{MARGIN, Spent, value_in};
use crate::{Config, Error, Gam, Value};

const BISECTIONS: usize = 100;

/// Whether one feature can matter.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Redundancy {
    /// Its name.
    pub feature: String,
    /// Whether it never alters the decision; `None` if the nodes were used up first.
    pub redundant: Option<bool>,
    /// Two rows that differ only in it, and in their decisions.
    pub witness: Option<[BTreeMap<String, Value>; 2]>,
}

/// The result of [`redundant`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RedundantReport {
    /// The format is `trimtab.explain-redundant/1`.
    #[serde(flatten)]
    pub header: Header,
    /// Their names, in the model's order.
    pub features: Vec<String>,
    /// One for each.
    pub results: Vec<Redundancy>,
}

trimtab_core::impl_report!(RedundantReport, goal_met: |report| report.results.iter().all(|result| result.redundant.is_some()));

/// The least and the greatest that something can be.
type Span = [f64; 2];

fn span_of(spans: impl Iterator<Item = Span>) -> Span {
    spans.fold([f64::INFINITY, f64::NEG_INFINITY], |all, one| [all[0].min(one[0]), all[1].max(one[1])])
}

fn sum(spans: impl Iterator<Item = Span>) -> Span {
    spans.fold([0.0; 2], |sum, one| [sum[0] + one[0], sum[1] + one[1]])
}

/// What each term can be over the allowed cells.
struct Bounds<'a> {
    gam: &'a Gam,
    cut: f64,
    /// Of cells that score alike in every term, one.
    allowed: Vec<Vec<Spot>>,
    mains: Vec<Span>,
    /// For each pair and each of its axes, at each bin there.
    at_bins: Vec<[Vec<Span>; 2]>,
    pairs: Vec<Span>,
}

impl<'a> Bounds<'a> {
    fn new(gam: &'a Gam, cut: f64, mut allowed: Vec<Vec<Spot>>) -> Self {
        for (feature, spots) in allowed.iter_mut().enumerate() {
            let (own, mut seen) = (&gam.features[feature], std::collections::HashSet::new());
            spots.retain(|&spot| {
                seen.insert(((!own.pairs.is_empty()).then(|| own.bin(spot)), gam.main(feature, spot, 0).to_bits()))
            });
            spots.extend(spots.is_empty().then_some(Spot::Cell(MISSING)));
        }
        let bins_of = |feature: usize| {
            allowed[feature]
                .iter()
                .map(|&spot| gam.features[feature].bin(spot))
                .collect::<std::collections::BTreeSet<_>>()
        };
        let mains = allowed
            .iter()
            .enumerate()
            .map(|(feature, spots)| span_of(spots.iter().map(|&spot| [gam.main(feature, spot, 0); 2])));
        let at_bins = gam.pairs.iter().map(|pair| {
            [0, 1].map(|axis| {
                let others = bins_of(pair.features[1 - axis]);
                (0..pair.bins[axis])
                    .map(|own| span_of(others.iter().map(|&other| [pair.score(axis, own, other, 0); 2])))
                    .collect::<Vec<_>>()
            })
        });
        let at_bins: Vec<_> = at_bins.collect();
        let pairs = gam
            .pairs
            .iter()
            .zip(&at_bins)
            .map(|(pair, spans)| span_of(bins_of(pair.features[0]).into_iter().map(|bin| spans[0][bin])));
        Self { gam, cut, mains: mains.collect(), pairs: pairs.collect(), at_bins, allowed }
    }

    fn of_pair(&self, place: usize, row: &[Option<Spot>]) -> Span {
        let pair = &self.gam.pairs[place];
        match pair.features.map(|feature| row[feature].map(|spot| self.gam.features[feature].bin(spot))) {
            [Some(first), Some(second)] => [pair.score(0, first, second, 0); 2],
            [Some(bin), None] => self.at_bins[place][0][bin],
            [None, Some(bin)] => self.at_bins[place][1][bin],
            [None, None] => self.pairs[place],
        }
    }

    fn of_main(&self, feature: usize, row: &[Option<Spot>]) -> Span {
        row[feature].map_or(self.mains[feature], |spot| [self.gam.main(feature, spot, 0); 2])
    }

    /// Of a feature's main term and its pairs.
    fn of_terms(&self, feature: usize, row: &[Option<Spot>]) -> Span {
        sum(self.gam.features[feature]
            .pairs
            .iter()
            .map(|&(pair, _)| self.of_pair(pair, row))
            .chain([self.of_main(feature, row)]))
    }

    fn of_score(&self, row: &[Option<Spot>]) -> Span {
        let mains = (0..row.len()).map(|feature| self.of_main(feature, row));
        sum(mains.chain((0..self.pairs.len()).map(|pair| self.of_pair(pair, row))).chain([[self.gam.intercept[0]; 2]]))
    }

    /// Whether a feature's terms are the same at all its cells, once its partners are set.
    fn is_flat(&self, feature: usize, row: &mut [Option<Spot>]) -> bool {
        let mut at = |&spot: &Spot| {
            row[feature] = Some(spot);
            self.of_terms(feature, row)
        };
        let [low, high] = span_of(self.allowed[feature].iter().map(&mut at));
        row[feature] = None;
        low == high
    }
}

/// The search for one feature.
struct Hunt<'a> {
    bounds: &'a Bounds<'a>,
    feature: usize,
    /// The others with cells: its partners, and then the rest by falling range.
    order: Vec<usize>,
    row: Vec<Option<Spot>>,
    nodes_left: usize,
}

impl<'a> Hunt<'a> {
    fn new(bounds: &'a Bounds, feature: usize, max_nodes: usize) -> Self {
        let (gam, row) = (bounds.gam, vec![None; bounds.gam.features.len()]);
        let is_partner = |other: usize| {
            gam.features[feature].pairs.iter().any(|&(pair, axis)| gam.pairs[pair].features[1 - axis] == other)
        };
        let range = |other: usize| bounds.of_terms(other, &row)[1] - bounds.of_terms(other, &row)[0];
        let mut order: Vec<_> =
            (0..row.len()).filter(|&other| other != feature && !gam.features[other].is_smooth()).collect();
        order.sort_by(|&a, &b| is_partner(b).cmp(&is_partner(a)).then(range(b).total_cmp(&range(a))));
        Self { bounds, feature, order, row, nodes_left: max_nodes }
    }

    fn descend(&mut self, depth: usize) -> Result<Option<[Vec<Spot>; 2]>, Spent> {
        let bounds = self.bounds;
        if depth <= bounds.gam.features[self.feature].pairs.len() && bounds.is_flat(self.feature, &mut self.row) {
            return Ok(None);
        }
        let Some(&next) = self.order.get(depth) else { return Ok(self.witness()) };
        let (whole, own) = (bounds.of_score(&self.row), bounds.of_terms(next, &self.row));
        let mut branches = Vec::new();
        for &spot in &bounds.allowed[next] {
            self.row[next] = Some(spot);
            let terms = bounds.of_terms(next, &self.row);
            let [low, high] = [0, 1].map(|end| whole[end] - own[end] + terms[end] - bounds.cut);
            branches.extend((low <= MARGIN && high >= -MARGIN).then_some((spot, (low + high).abs())));
        }
        branches.sort_by(|a, b| a.1.total_cmp(&b.1));
        for (spot, _) in branches {
            self.nodes_left = self.nodes_left.checked_sub(1).ok_or(Spent)?;
            self.row[next] = Some(spot);
            if let Some(witness) = self.descend(depth + 1)? {
                return Ok(Some(witness));
            }
        }
        self.row[next] = None;
        Ok(None)
    }

    /// With all cells set, only smooth features are left. Going together from their lowest to their highest, they pass
    /// through every sum between, so bisection centres the feature's two extremes on the threshold.
    fn witness(&self) -> Option<[Vec<Spot>; 2]> {
        let Bounds { gam, allowed, cut, .. } = self.bounds;
        let set: Vec<_> = self.row.iter().zip(allowed).map(|(spot, spots)| spot.unwrap_or(spots[0])).collect();
        let extremes = |feature: usize| {
            let by_terms =
                |a: &Spot, b: &Spot| gam.terms_of(feature, *a, &set, 0).total_cmp(&gam.terms_of(feature, *b, &set, 0));
            let spots = || allowed[feature].iter().copied();
            [spots().min_by(by_terms), spots().max_by(by_terms)].map(|spot| spot.expect("a feature has a cell"))
        };
        let unset: Vec<_> = (0..set.len())
            .filter(|&feature| self.row[feature].is_none())
            .map(|feature| (feature, extremes(feature)))
            .collect();
        let rows_at = |share: f64| {
            [0, 1].map(|end| {
                let mut row = set.clone();
                for &(feature, ends) in &unset {
                    row[feature] = match ends {
                        [Spot::At(low), Spot::At(high)] if feature != self.feature => {
                            Spot::At((low + share * (high - low)).clamp(low.min(high), low.max(high)))
                        }
                        ends => ends[end],
                    };
                }
                row
            })
        };
        let (mut shares, tries) = ([0.0_f64, 1.0], if unset.len() > 1 { BISECTIONS } else { 1 });
        for attempt in 0..tries {
            // The ends come first, since bisection never reaches them.
            let share = shares.get(attempt).copied().filter(|_| attempt < 2).unwrap_or(shares[0].midpoint(shares[1]));
            let rows = rows_at(share);
            match rows.each_ref().map(|row| gam.scores(row)[0] > *cut) {
                [false, true] => return Some(rows),
                [is_above, _] if attempt >= 2 => shares[usize::from(is_above)] = share,
                _ => {}
            }
        }
        None
    }
}

/// Finds the features that never alter the decision, wherever the others are.
///
/// # Errors
/// The model must have one score, and the rule one threshold.
pub fn redundant(gam: &Gam, config: &Config, progress: &mut dyn Progress) -> Result<RedundantReport, Error> {
    let started = Instant::now();
    let Rule::Above(cut) = Rule::required(gam, config)? else {
        return Err(Error::data(gam.origin(), "finding redundant features needs one score and one threshold"));
    };
    let bounds = Bounds::new(gam, cut, gam.allowed(config.missing));
    let named = |row: Vec<Spot>| {
        gam.features
            .iter()
            .zip(row)
            .map(|(feature, spot)| (feature.name.clone(), value_in(feature, spot, &Value::Missing)))
            .collect()
    };
    let result = |&feature: &usize| {
        let found = Hunt::new(&bounds, feature, config.max_nodes).descend(0).ok();
        Redundancy {
            feature: gam.features[feature].name.clone(),
            redundant: found.as_ref().map(Option::is_none),
            witness: found.flatten().map(|rows| rows.map(named)),
        }
    };
    let mut results = Vec::new();
    for some in Vec::from_iter(0..gam.features.len()).chunks(rayon::current_num_threads()) {
        progress.update(Step::new("Searching", results.len(), gam.features.len()))?;
        results.par_extend(some.par_iter().map(result));
    }
    let header =
        Header::new("trimtab.explain-redundant/1", config.seed, started, Provenance::new(gam.input.as_slice(), config));
    Ok(RedundantReport { header, features: gam.feature_names(), results })
}
