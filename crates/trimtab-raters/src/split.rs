//! Splitting the raters into groups, and their ratings into strata.

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use serde::{Deserialize, Serialize};
use serde_json::json;
use trimtab_core::data::{excerpt, list_columns, lookalike_warning, same_name};
use trimtab_core::report::{Header, InputFile, Provenance};

use crate::input::Rating;
use crate::{Config, Error, Profiles, Ratings};

/// A test on fewer raters finds only a huge difference.
const FEW_RATERS: usize = 10;

/// The raters who share the value of an attribute, or of several.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Group {
    /// The attributes, joined by commas.
    pub by: String,
    /// Their values, likewise.
    pub name: String,
    /// How many they are.
    pub raters: usize,
}

/// The size of the table that a report is of.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Counts {
    /// The ratings.
    pub ratings: usize,
    /// The items with one.
    pub items: usize,
    /// The raters who gave one.
    pub raters: usize,
    /// The cells that were no rating.
    pub skipped: usize,
}

/// One way to group the raters. Those whose attributes are not all known take no part.
pub(crate) struct Split {
    /// The groups that are large enough to list.
    pub(crate) groups: Vec<Group>,
    /// Each rater's group. It is one past the listed ones for a rater who is only ever in the rest.
    pub(crate) seats: Vec<usize>,
    /// The raters who take part, in the blocks within which groups are dealt anew.
    pub(crate) blocks: Vec<Vec<usize>>,
    /// The ratings that take part, with their stratum as their `item`, and sorted by that.
    pub(crate) ratings: Vec<Rating>,
    warning: Option<String>,
}

impl Split {
    pub(crate) fn strata(&self) -> impl Iterator<Item = &[Rating]> {
        self.ratings.chunk_by(|a, b| a.item == b.item)
    }
}

/// What every call works on.
pub(crate) struct Study<'a> {
    pub(crate) ratings: &'a Ratings,
    profiles: &'a Profiles,
    config: &'a Config,
    started: Instant,
}

/// Numbers the distinct keys, where `None` stays.
fn numbered<K: std::hash::Hash + Eq>(keys: impl Iterator<Item = Option<K>>) -> Vec<Option<usize>> {
    let mut numbers = HashMap::new();
    let mut number = |key| {
        let next = numbers.len();
        *numbers.entry(key).or_insert(next)
    };
    keys.map(|key| key.map(&mut number)).collect()
}

/// How ratings are stratified, and raters blocked. `None` leaves one out.
struct Strata {
    of_ratings: Vec<Option<usize>>,
    of_raters: Vec<Option<usize>>,
}

impl<'a> Study<'a> {
    pub(crate) fn new(ratings: &'a Ratings, profiles: &'a Profiles, config: &'a Config) -> Result<Self, Error> {
        config.check()?;
        Ok(Self { ratings, profiles, config, started: Instant::now() })
    }

    /// Each rater's value of an attribute, from the profiles or else from the file of ratings.
    fn attribute(&self, name: &str, setting: &'static str) -> Result<Vec<Option<&'a str>>, Error> {
        let Self { ratings, profiles, .. } = *self;
        if let Some(place) = profiles.place(name) {
            if !ratings.raters.all.iter().any(|rater| profiles.by_rater.contains_key(rater)) {
                let first = excerpt(&ratings.raters.all[0]);
                let cause =
                    format!("none of its raters, such as {first}, has a profile; do both files use the same ids?");
                return Err(Error::data(ratings.origin(), cause));
            }
            return Ok(ratings
                .raters
                .all
                .iter()
                .map(|rater| Some(profiles.by_rater.get(rater)?.get(&place)?.as_str()))
                .collect());
        }
        let Some(column) = ratings.column(name) else {
            let in_profiles = (!profiles.by_rater.is_empty())
                .then(|| format!("in the profiles, {}; ", list_columns(&profiles.attributes.all)));
            let columns = format!(
                "{}in {}, {}",
                in_profiles.unwrap_or_default(),
                ratings.origin(),
                list_columns(&ratings.column_names)
            );
            return Err(trimtab_core::Error::UnknownColumn { setting, name: name.into(), columns }.into());
        };
        ratings.by_rater(column).map_err(|(line, cause)| Error::data(format!("{}:{line}", ratings.origin()), cause))
    }

    fn strata(&self, columns: &[String]) -> Result<Strata, Error> {
        let Self { ratings, profiles, .. } = *self;
        let mut strata =
            Strata { of_ratings: vec![Some(0); ratings.all.len()], of_raters: vec![Some(0); ratings.raters.all.len()] };
        let refined = |coarse: &[Option<usize>], finer: &[Option<usize>]| {
            numbered(coarse.iter().zip(finer).map(|(a, b)| a.zip(*b)))
        };
        for name in columns {
            let varying = ratings
                .column(name)
                .filter(|column| profiles.place(name).is_none() && ratings.by_rater(column).is_err());
            let cells = if same_name(name, "item") {
                ratings.all.iter().map(|rating| Some(rating.item)).collect()
            } else if let Some(column) = varying {
                column.cells.clone()
            } else {
                let of_raters = numbered(self.attribute(name, "strata")?.into_iter());
                strata.of_raters = refined(&strata.of_raters, &of_raters);
                ratings.all.iter().map(|rating| of_raters[rating.rater]).collect()
            };
            strata.of_ratings = refined(&strata.of_ratings, &cells);
        }
        Ok(strata)
    }

    /// Each of the config's ways to group the raters, with ratings in the strata of `columns`.
    pub(crate) fn splits(&self, columns: &[String]) -> Result<Vec<Split>, Error> {
        let strata = self.strata(columns)?;
        self.config.by.iter().map(|by| self.split(by, &strata)).collect()
    }

    /// The same with each item as a stratum, in their own numbers.
    pub(crate) fn splits_by_item(&self) -> Result<Vec<Split>, Error> {
        self.splits(&["item".into()])
    }

    /// All raters as one group.
    pub(crate) fn everyone(&self) -> Split {
        let (mut ratings, raters) = (self.ratings.all.clone(), self.ratings.raters.all.len());
        ratings.sort_by_key(|rating| rating.item);
        Split {
            groups: vec![Group { by: String::new(), name: String::new(), raters }],
            seats: vec![0; raters],
            blocks: Vec::new(),
            ratings,
            warning: None,
        }
    }

    fn split(&self, attributes: &[String], strata: &Strata) -> Result<Split, Error> {
        let by = attributes.join(",");
        let values: Vec<_> = attributes.iter().map(|name| self.attribute(name, "by")).collect::<Result<_, _>>()?;
        let (mut members, mut blocks) = (BTreeMap::<_, Vec<usize>>::new(), BTreeMap::<_, Vec<usize>>::new());
        let mut takes_part = vec![false; strata.of_raters.len()];
        for (rater, block) in strata.of_raters.iter().enumerate() {
            let own: Option<Vec<_>> = values.iter().map(|values| values[rater]).collect();
            let Some((own, block)) = own.zip(*block) else { continue };
            members.entry((own.join(","), own)).or_default().push(rater);
            blocks.entry(block).or_default().push(rater);
            takes_part[rater] = true;
        }
        let origin = format!("the setting `by` of {}", excerpt(&by));
        if members.len() == 1 {
            return Err(Error::data(origin, "all raters for whom it is known are in one group, so there is no rest"));
        }
        let warning = lookalike_warning(members.keys().map(|(name, _)| name.as_str()), "groups");
        members.retain(|_, raters| raters.len() >= self.config.min_raters);
        if members.is_empty() {
            return Err(Error::data(
                origin,
                format!("no group has as many raters as the setting `min_raters` of {}", self.config.min_raters),
            ));
        }

        let mut seats = vec![members.len(); takes_part.len()];
        members.values().enumerate().for_each(|(seat, raters)| raters.iter().for_each(|&rater| seats[rater] = seat));
        let stratified = self.ratings.all.iter().zip(&strata.of_ratings).filter(|(rating, _)| takes_part[rating.rater]);
        let mut ratings: Vec<_> =
            stratified.flat_map(|(rating, stratum)| Some(Rating { item: (*stratum)?, ..*rating })).collect();
        ratings.sort_by_key(|rating| rating.item);
        let groups =
            members.into_iter().map(|((name, _), raters)| Group { by: by.clone(), name, raters: raters.len() });
        Ok(Split { groups: groups.collect(), seats, blocks: blocks.into_values().collect(), ratings, warning })
    }

    pub(crate) fn counts(&self) -> Counts {
        let ratings = self.ratings;
        Counts {
            ratings: ratings.all.len(),
            items: ratings.items.all.len(),
            raters: ratings.raters.all.len(),
            skipped: ratings.skipped,
        }
    }

    pub(crate) fn header(&self, verb: &str, splits: &[Split], scores: Option<&InputFile>) -> Header {
        let Self { ratings, profiles, config, .. } = *self;
        let inputs: Vec<_> = ratings.input.iter().chain(&profiles.input).chain(scores).cloned().collect();
        let mut settings = json!(config);
        settings["layout"] = json!(ratings.layout);
        let mut header = Header::new(
            &format!("trimtab.raters-{verb}/1"),
            config.seed,
            self.started,
            Provenance::new(&inputs, &settings),
        );
        let unknown: Vec<_> =
            ratings.raters.all.iter().filter(|rater| !profiles.by_rater.contains_key(*rater)).collect();
        if let Some(first) = unknown.first().filter(|_| !profiles.by_rater.is_empty()) {
            header.warn([format!(
                "raters without a profile, who are in no group: {}, the first {}",
                unknown.len(),
                excerpt(first)
            )]);
        }
        let small: Vec<_> =
            splits.iter().flat_map(|split| &split.groups).filter(|group| group.raters < FEW_RATERS).collect();
        if let Some(first) = small.first() {
            let (count, first) = (small.len(), excerpt(&first.name));
            header.warn([format!("groups of fewer than {FEW_RATERS} raters, in which only a large difference can show: {count}, the first {first}")]);
        }
        header.warn(splits.iter().flat_map(|split| split.warning.clone()));
        header
    }
}
