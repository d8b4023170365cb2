//! An additive model: `score = intercept + Σ main(feature) + Σ pair(feature, feature)`.

mod ebm;
mod json;
mod plain;
mod spline;

use std::path::Path;
use std::sync::Arc;

use trimtab_core::data::{excerpt, list_columns, read_limited};
use trimtab_core::report::InputFile;

use crate::{Error, Missing};
pub(crate) use spline::Spline;

const MAX_FILE_BYTES: usize = 2 << 30;
/// The cell of a missing value. Those of numbers or categories follow, and after the categories that of an unseen one.
pub(crate) const MISSING: usize = 0;

/// Where a feature is. The score is constant on a cell.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Spot {
    Cell(usize),
    /// The value of a smooth feature.
    At(f64),
}

#[derive(Debug, Clone)]
pub(crate) enum Kind {
    /// Cell `k` holds the numbers from cut `k - 2` up to cut `k - 1`. The range is that of training.
    Numeric {
        cuts: Vec<f64>,
        range: [f64; 2],
    },
    Categorical(Vec<String>),
    Smooth(Spline),
}

#[derive(Debug, Clone)]
pub(crate) struct Feature {
    pub(crate) name: String,
    pub(crate) kind: Kind,
    /// Its main term, `[cells, scores]`.
    main: Vec<f64>,
    /// Each cell's bin in pair terms, which are coarser.
    bins: Vec<usize>,
    /// Each cell's share of the training rows, if that is known.
    pub(crate) training: Option<Vec<f64>>,
    /// Whether some training row lacked it.
    was_missing: bool,
    /// The pairs that it is in, and its axis in each.
    pub(crate) pairs: Vec<(usize, usize)>,
}

#[derive(Debug, Clone)]
pub(crate) struct Pair {
    pub(crate) features: [usize; 2],
    pub(crate) bins: [usize; 2],
    /// `[bins, bins, scores]`.
    scores: Vec<f64>,
    width: usize,
}

impl Pair {
    /// One score, with the feature on `axis` in the bin `own`.
    #[inline]
    pub(crate) fn score(&self, axis: usize, own: usize, other: usize, class: usize) -> f64 {
        let (row, column) = if axis == 0 { (own, other) } else { (other, own) };
        self.scores[(row * self.bins[1] + column) * self.width + class]
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Link {
    Logit,
    /// One score for each class.
    Largest,
    Identity,
    Log,
}

/// Shared by a model, its clones, and the rows and chances that it made. Their cells mean nothing to another model.
#[derive(Debug, Clone, Default)]
pub(crate) struct Identity(Arc<()>);

impl Identity {
    /// Refuses `what` if its `owner` is another model.
    pub(crate) fn check(&self, owner: &Self, what: &str) -> Result<(), Error> {
        if Arc::ptr_eq(&self.0, &owner.0) { Ok(()) } else { Err(Error::data(what, "they were made by another `Gam`")) }
    }
}

/// A generalised additive model, with terms of one feature or of two.
#[derive(Debug, Clone)]
pub struct Gam {
    pub(crate) identity: Identity,
    pub(crate) link: Link,
    pub(crate) classes: Vec<String>,
    /// One for each score.
    pub(crate) intercept: Vec<f64>,
    pub(crate) features: Vec<Feature>,
    pub(crate) pairs: Vec<Pair>,
    /// Whether it has scores for missing values and unseen categories.
    pub(crate) takes_anything: bool,
    pub(crate) input: Option<InputFile>,
}

impl Feature {
    fn new(name: String, kind: Kind, width: usize) -> Self {
        let cells = match &kind {
            Kind::Numeric { cuts, .. } => cuts.len() + 2,
            Kind::Categorical(categories) => categories.len() + 2,
            Kind::Smooth(_) => 0,
        };
        Self {
            name,
            kind,
            main: vec![0.0; cells * width],
            bins: vec![0; cells],
            training: None,
            was_missing: false,
            pairs: Vec::new(),
        }
    }

    #[inline]
    pub(crate) fn bin(&self, spot: Spot) -> usize {
        if let Spot::Cell(cell) = spot { self.bins[cell] } else { 0 }
    }

    pub(crate) fn is_smooth(&self) -> bool {
        matches!(self.kind, Kind::Smooth(_))
    }

    /// The ends of a cell of numbers, which holds the lower and not the upper. Both are infinite for any other spot.
    pub(crate) fn bounds(&self, spot: Spot) -> [f64; 2] {
        match (&self.kind, spot) {
            (Kind::Numeric { cuts, .. }, Spot::Cell(cell @ 1..)) => [
                cell.checked_sub(2).map_or(f64::NEG_INFINITY, |place| cuts[place]),
                cuts.get(cell - 1).copied().unwrap_or(f64::INFINITY),
            ],
            _ => [f64::NEG_INFINITY, f64::INFINITY],
        }
    }
}

impl Gam {
    /// Reads what InterpretML's `to_json` wrote, or a model in the plain form `trimtab.gam/1`.
    ///
    /// # Errors
    /// A term of three features or of the wrong shape, another link, a score that is not finite, unsorted cuts, or a spline
    /// with a jump.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        let (text, input) = read_limited(path.as_ref(), MAX_FILE_BYTES)?;
        Ok(Self { input: Some(input.clone()), ..Self::parse_from(&text, &input.name)? })
    }

    /// The same from a text.
    ///
    /// # Errors
    /// As for [`read`](Self::read).
    pub fn parse(text: &str) -> Result<Self, Error> {
        Self::parse_from(text, "the model")
    }

    fn parse_from(text: &str, origin: &str) -> Result<Self, Error> {
        let document = json::parse(text).map_err(|(line, cause)| Error::data(format!("{origin}:{line}"), cause))?;
        let document = json::Node::root(&document);
        let gam = match document.optional("ebm") {
            Some(ebm) => ebm::model(&ebm),
            None => plain::model(&document),
        };
        gam.and_then(Self::checked).map_err(|cause| Error::data(origin, cause))
    }

    fn checked(self) -> Result<Self, String> {
        let mut seen = std::collections::HashSet::new();
        if let Some(feature) = self.features.iter().find(|feature| !seen.insert(&feature.name)) {
            return Err(format!("the feature {} is repeated", excerpt(&feature.name)));
        }
        let fits = match self.link {
            Link::Logit => self.width() == 1 && self.classes.len() == 2,
            Link::Largest => self.width() >= 2 && self.classes.len() == self.width(),
            Link::Identity | Link::Log => self.width() == 1,
        };
        match (fits, self.features.len()) {
            (false, _) => {
                Err(format!("{} scores and {} classes do not fit the link", self.width(), self.classes.len()))
            }
            (true, 0) => Err("there are no features".into()),
            (true, _) => Ok(self),
        }
    }

    /// The names of the features, in the model's order.
    pub fn feature_names(&self) -> Vec<String> {
        self.features.iter().map(|feature| feature.name.clone()).collect()
    }

    pub(crate) fn origin(&self) -> &str {
        self.input.as_ref().map_or("the model", |input| &input.name)
    }

    /// How many scores it has.
    pub(crate) fn width(&self) -> usize {
        self.intercept.len()
    }

    /// For each feature, whether it is among the `names` that a setting gives.
    pub(crate) fn among(&self, names: &[String], setting: &'static str) -> Result<Vec<bool>, Error> {
        if let Some(name) = names.iter().find(|name| self.features.iter().all(|feature| feature.name != **name)) {
            let expected = format!("features of the model ({})", list_columns(&self.feature_names()));
            return Err(Error::setting(setting, expected, excerpt(name)));
        }
        Ok(self.features.iter().map(|feature| names.contains(&feature.name)).collect())
    }

    #[inline]
    pub(crate) fn main(&self, feature: usize, spot: Spot, class: usize) -> f64 {
        match (spot, &self.features[feature]) {
            (Spot::Cell(cell), feature) => feature.main[cell * self.width() + class],
            (Spot::At(x), Feature { kind: Kind::Smooth(spline), .. }) => spline.at(x),
            (Spot::At(_), _) => unreachable!("only a smooth feature is at a value"),
        }
    }

    /// A pair's bins at a row.
    pub(crate) fn bins(&self, pair: &Pair, row: &[Spot]) -> [usize; 2] {
        pair.features.map(|feature| self.features[feature].bin(row[feature]))
    }

    /// A feature's main term and its pairs, with it at `spot` and the others as in `row`.
    pub(crate) fn terms_of(&self, feature: usize, spot: Spot, row: &[Spot], class: usize) -> f64 {
        let own = &self.features[feature];
        let of_pair = |&(pair, axis): &(usize, usize)| {
            let pair = &self.pairs[pair];
            pair.score(axis, own.bin(spot), self.bins(pair, row)[1 - axis], class)
        };
        self.main(feature, spot, class) + own.pairs.iter().map(of_pair).sum::<f64>()
    }

    pub(crate) fn scores(&self, row: &[Spot]) -> Vec<f64> {
        let score = |(class, &intercept): (usize, &f64)| {
            let mains =
                row.iter().enumerate().fold(intercept, |sum, (feature, &spot)| sum + self.main(feature, spot, class));
            self.pairs.iter().fold(mains, |sum, pair| {
                let [first, second] = self.bins(pair, row);
                sum + pair.score(0, first, second, class)
            })
        };
        self.intercept.iter().enumerate().map(score).collect()
    }

    /// For each feature, where it may go when it is set free. A smooth one has its extremes among its knots and turning
    /// points.
    pub(crate) fn allowed(&self, missing: Missing) -> Vec<Vec<Spot>> {
        let of_feature = |feature: &Feature| {
            let may_lack =
                self.takes_anything && (missing == Missing::Always || missing == Missing::Seen && feature.was_missing);
            let cells = |count: usize| (1..=count).chain(may_lack.then_some(MISSING)).map(Spot::Cell).collect();
            match &feature.kind {
                Kind::Numeric { cuts, .. } => cells(cuts.len() + 1),
                Kind::Categorical(categories) => cells(categories.len()),
                Kind::Smooth(spline) => spline.landmarks().into_iter().map(Spot::At).collect(),
            }
        };
        self.features.iter().map(of_feature).collect()
    }
}
