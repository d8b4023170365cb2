//! How much of a row's lead over one rival is lost when features move: the sum of each move's own loss, and of a further
//! loss for each pair of which both move.

use crate::Gam;
use crate::model::Spot;
use crate::rule::Rival;

/// For each feature, the place of its move among its options, if it moves.
pub(super) type Choice = Vec<Option<usize>>;

#[derive(Debug, Clone, Copy)]
pub(super) struct Destination {
    pub(super) spot: Spot,
    bin: usize,
    pub(super) loss: f64,
}

/// A pair as one of its features sees it.
pub(super) struct Tie {
    pub(super) partner: usize,
    /// The further loss, `[own options, partner's options]`.
    further: Vec<f64>,
    columns: usize,
    /// For each own option, the most that can be, and at least 0.
    pub(super) most: Vec<f64>,
}

impl Tie {
    #[inline]
    pub(super) fn at(&self, own: usize, partners: usize) -> f64 {
        self.further[own * self.columns + partners]
    }
}

pub(super) struct Harm {
    pub(super) room: f64,
    /// For each feature, the moves that can matter, the most harmful by itself first.
    pub(super) options: Vec<Vec<Destination>>,
    pub(super) ties: Vec<Vec<Tie>>,
}

impl Harm {
    pub(super) fn new(gam: &Gam, row: &[Spot], allowed: &[Vec<Spot>], rival: Rival) -> Self {
        let options: Vec<_> =
            (0..row.len()).map(|feature| options_of(gam, row, feature, &allowed[feature], rival)).collect();
        let tie = |feature: usize, &(pair, axis): &(usize, usize)| {
            let pair = &gam.pairs[pair];
            let (partner, bins) = (pair.features[1 - axis], gam.bins(pair, row));
            let gain = |own, other| rival.gain(|class| pair.score(axis, own, other, class));
            let (here, there) = (bins[axis], bins[1 - axis]);
            let both = |own: usize, other: usize| {
                (gain(own, other) - gain(own, there)) - (gain(here, other) - gain(here, there))
            };
            let further: Vec<_> = options[feature]
                .iter()
                .flat_map(|own| options[partner].iter().map(|other| both(own.bin, other.bin)))
                .collect();
            let columns = options[partner].len();
            Tie {
                partner,
                most: further.chunks(columns).map(|row| row.iter().copied().fold(0.0, f64::max)).collect(),
                further,
                columns,
            }
        };
        let ties = gam
            .features
            .iter()
            .enumerate()
            .map(|(feature, own)| own.pairs.iter().map(|pair| tie(feature, pair)).collect());
        Self { room: rival.room, ties: ties.collect(), options }
    }

    /// What one move adds to the others of a choice.
    pub(super) fn added(&self, feature: usize, option: usize, choice: &Choice) -> f64 {
        let further = self.ties[feature].iter().flat_map(|tie| Some(tie.at(option, choice[tie.partner]?)));
        self.options[feature][option].loss + further.sum::<f64>()
    }

    /// A feature's most harmful move beside the others of a choice, and what it adds.
    pub(super) fn best_move(&self, feature: usize, choice: &Choice) -> (usize, f64) {
        let moves = (0..self.options[feature].len()).map(|option| (option, self.added(feature, option, choice)));
        moves.min_by(|a, b| b.1.total_cmp(&a.1)).expect("a feature can stay")
    }

    pub(super) fn total(&self, choice: &Choice) -> f64 {
        // Each pair is met from both sides.
        let own = |(feature, option): (usize, usize)| {
            self.options[feature][option].loss.midpoint(self.added(feature, option, choice))
        };
        choice.iter().enumerate().flat_map(|(feature, option)| Some((feature, (*option)?))).map(own).sum()
    }

    pub(super) fn row(&self, own: &[Spot], choice: &Choice) -> Vec<Spot> {
        own.iter()
            .zip(choice)
            .zip(&self.options)
            .map(|((&spot, option), options)| option.map_or(spot, |option| options[option].spot))
            .collect()
    }
}

/// Of the cells in one bin of the pairs, only the most harmful matters. Of those, one is dropped if the best of all does
/// at least as much harm wherever its partners go.
fn options_of(gam: &Gam, row: &[Spot], feature: usize, allowed: &[Spot], rival: Rival) -> Vec<Destination> {
    let own = &gam.features[feature];
    let main = |spot| rival.gain(|class| gam.main(feature, spot, class));
    let mut by_bin: Vec<Option<(Spot, f64)>> = Vec::new();
    for &spot in [&row[feature]].into_iter().chain(allowed) {
        let (bin, gain) = (if own.pairs.is_empty() { 0 } else { own.bin(spot) }, main(spot));
        by_bin.resize(by_bin.len().max(bin + 1), None);
        if by_bin[bin].is_none_or(|(_, best)| gain > best) {
            by_bin[bin] = Some((spot, gain));
        }
    }
    let all_terms = |spot| rival.gain(|class| gam.terms_of(feature, spot, row, class));
    let staying = all_terms(row[feature]);
    let option = |(spot, _)| Destination { spot, bin: own.bin(spot), loss: all_terms(spot) - staying };
    let mut options: Vec<_> = by_bin.into_iter().flatten().map(option).collect();
    options.sort_by(|a, b| b.loss.total_cmp(&a.loss));

    let best = options[0];
    let can_beat_the_best = |option: &Destination| {
        let mut lead = option.loss - best.loss;
        own.pairs.iter().any(|&(pair, axis)| {
            let pair = &gam.pairs[pair];
            let gap = |other| {
                rival
                    .gain(|class| pair.score(axis, option.bin, other, class) - pair.score(axis, best.bin, other, class))
            };
            lead += (0..pair.bins[1 - axis]).map(gap).fold(f64::NEG_INFINITY, f64::max)
                - gap(gam.bins(pair, row)[1 - axis]);
            lead > 0.0
        })
    };
    [best].into_iter().chain(options[1..].iter().copied().filter(can_beat_the_best)).collect()
}
