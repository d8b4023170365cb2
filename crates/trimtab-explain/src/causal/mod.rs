//! Which "what if" questions a predictor of concepts can answer from observed data (Hwang, Pan and Bareinboim): exactly
//! those for which it uses no other concept that descends from the ones that are set.

mod graph;

use std::collections::BTreeSet;
use std::path::Path;
use std::str::FromStr;
use std::time::Instant;

use serde::{Deserialize, Serialize};
use serde_json::json;
use trimtab_core::data::{excerpt, tidy};
use trimtab_core::progress::{Progress, Step};
use trimtab_core::report::{Header, InputFile, Provenance};

use crate::model::{Kind, Link, Spot};
use crate::rows::read_table;
use crate::{Error, Gam, Value};

pub use graph::Graph;

/// A prediction lists every combination of the concepts.
const MAX_CONCEPTS: usize = 20;

/// The concepts that a question sets, each perhaps with its value. It parses from `a=1,b`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Query(Vec<(String, Option<bool>)>);

impl FromStr for Query {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let concept = |part: &str| match part.split_once('=').map(|(name, value)| (name, value.trim())) {
            None => Ok((tidy(part), None)),
            Some((name, value @ ("0" | "1"))) => Ok((tidy(name), Some(value == "1"))),
            Some(_) => Err("a concept can be set to 0 or 1"),
        };
        let concepts: Vec<_> = text.split(',').map(concept).collect::<Result<_, _>>()?;
        match concepts.iter().map(|(name, _)| name).collect::<BTreeSet<_>>().len() == concepts.len() {
            true => Ok(Self(concepts)),
            false => Err("a concept is named twice".into()),
        }
    }
}

/// What the questions are asked of.
#[derive(Debug, Clone)]
pub struct Predictor<'a> {
    uses: Vec<String>,
    gam: Option<&'a Gam>,
    /// Each row's chance of each concept.
    rows: Option<(Vec<Vec<f64>>, InputFile)>,
}

impl<'a> Predictor<'a> {
    /// Any predictor that uses these concepts.
    pub fn using(concepts: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self { uses: concepts.into_iter().map(|concept| tidy(concept.as_ref())).collect(), gam: None, rows: None }
    }

    /// A model whose features are concepts. With `rows`, a file of each concept's chance, it also predicts.
    ///
    /// # Errors
    /// Predictions need the link `logit`, at most 20 concepts, and chances from 0 to 1.
    pub fn of(gam: &'a Gam, rows: Option<&Path>) -> Result<Self, Error> {
        let uses = gam.feature_names();
        let Some(path) = rows else { return Ok(Self { uses, gam: Some(gam), rows: None }) };
        if gam.link != Link::Logit || uses.len() > MAX_CONCEPTS {
            return Err(Error::data(
                gam.origin(),
                format!("predictions need the link logit, and at most {MAX_CONCEPTS} concepts"),
            ));
        }
        let mut rows = Vec::new();
        let input = read_table(
            path,
            &uses,
            |_| false,
            |values, _| {
                let chance = |(value, name): (Value, &String)| match value {
                    Value::Number(chance @ 0.0..=1.0) => Ok(chance),
                    _ => Err(format!("`{name}` must be a chance from 0 to 1")),
                };
                values.into_iter().zip(&uses).map(chance).collect::<Result<_, _>>().map(|row| rows.push(row))
            },
        )?;
        Ok(Self { uses, gam: Some(gam), rows: Some((rows, input)) })
    }
}

/// A concept that the predictor uses, and that the question would change in a way that data do not show.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Offending {
    /// Its name.
    pub concept: String,
    /// A shortest path to it, from a concept that is set.
    pub path: Vec<String>,
}

/// The expected chance of the second class for one row.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Prediction {
    /// As it is.
    pub before: f64,
    /// With the concepts set.
    pub after: f64,
}

/// Whether one question can be answered.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Verdict {
    /// The concepts that it sets.
    pub what_if: Vec<String>,
    /// Whether observed data determine the answer.
    pub admissible: bool,
    /// Why not.
    pub offending: Vec<Offending>,
    /// For each row, if there are rows and it is admissible.
    pub predictions: Option<Vec<Prediction>>,
}

/// The result of [`causal`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CausalReport {
    /// The format is `trimtab.explain-causal/1`.
    #[serde(flatten)]
    pub header: Header,
    /// The concepts that the predictor uses.
    pub features: Vec<String>,
    /// Whether every question is admissible.
    pub interpretable: bool,
    /// Every concept that a predictor could use and still answer them all, by name.
    pub largest: Vec<String>,
    /// One for each question.
    pub queries: Vec<Verdict>,
}

trimtab_core::impl_report!(CausalReport, goal_met: |report| report.interpretable);

/// The chance of the second class at each combination of the concepts, whose bits they are.
fn outcomes(gam: &Gam) -> Result<Vec<f64>, Error> {
    let spots_of = |feature: &crate::model::Feature| {
        let spot = |number: f64, word: &str| match (feature.spot(&Value::Number(number), false), &feature.kind) {
            (Err(_), Kind::Categorical(_)) => feature.spot(&word.into(), false),
            (spot, _) => spot,
        };
        Ok([spot(0.0, "false")?, spot(1.0, "true")?])
    };
    let spots: Result<Vec<[Spot; 2]>, String> = gam.features.iter().map(spots_of).collect();
    let spots =
        spots.map_err(|cause| Error::data(gam.origin(), format!("a concept must take 0 and 1, but {cause}")))?;
    let outcome = |bits: usize| {
        let row: Vec<_> = spots.iter().enumerate().map(|(concept, spots)| spots[bits >> concept & 1]).collect();
        1.0 / (1.0 + (-gam.scores(&row)[0]).exp())
    };
    Ok((0..1 << spots.len()).map(outcome).collect())
}

/// Averages out one independent concept at a time, the highest bit first.
fn expected(outcomes: &[f64], chances: &[f64]) -> f64 {
    let halve = |outcomes: Vec<f64>, chance: &f64| {
        let (without, with) = outcomes.split_at(outcomes.len() / 2);
        without.iter().zip(with).map(|(without, with)| without + chance * (with - without)).collect()
    };
    chances.iter().rev().fold(outcomes.to_vec(), halve)[0]
}

fn predict(
    predictor: &Predictor,
    outcomes: &[f64],
    query: &Query,
    progress: &mut dyn Progress,
) -> Result<Option<Vec<Prediction>>, Error> {
    let Some((rows, _)) = &predictor.rows else { return Ok(None) };
    let mut settings = Vec::new();
    for (name, value) in &query.0 {
        let Some(place) = predictor.uses.iter().position(|used| used == name) else { continue };
        let value = value.ok_or_else(|| {
            Error::setting("what_if", format!("{name}=0 or {name}=1 for a prediction"), excerpt(name))
        })?;
        settings.push((place, f64::from(value)));
    }
    let mut predictions = Vec::new();
    for row in rows {
        progress.update(Step::new("Predicting", predictions.len(), rows.len()))?;
        let mut set = row.clone();
        settings.iter().for_each(|&(place, value)| set[place] = value);
        predictions.push(Prediction { before: expected(outcomes, row), after: expected(outcomes, &set) });
    }
    Ok(Some(predictions))
}

/// Says which questions the predictor can answer, and answers those if it has rows.
///
/// # Errors
/// Every concept that is used or set must be in the graph.
pub fn causal(
    graph: &Graph,
    predictor: &Predictor,
    queries: &[Query],
    progress: &mut dyn Progress,
) -> Result<CausalReport, Error> {
    let started = Instant::now();
    let set = queries.iter().flat_map(|query| &query.0).map(|(name, _)| name);
    if let Some(name) = predictor.uses.iter().chain(set).find(|name| !graph.has(name)) {
        let origin = graph.input.as_ref().map_or("the graph", |input| &input.name);
        return Err(Error::data(origin, format!("it has no concept {}", excerpt(name))));
    }
    let outcomes = predictor.gam.filter(|_| predictor.rows.is_some()).map(outcomes).transpose()?.unwrap_or_default();
    let mut largest: BTreeSet<String> = graph.concepts().map(Into::into).collect();
    let mut verdicts = Vec::new();
    for query in queries {
        let what_if: Vec<_> = query.0.iter().map(|(name, _)| name.clone()).collect();
        let before = graph.descendants(&what_if);
        largest.retain(|concept| !before.contains_key(concept.as_str()));
        let offending = |concept: &String| {
            let mut path: Vec<_> = std::iter::successors(Some(concept.as_str()), |step| before.get(step).copied())
                .map(String::from)
                .collect();
            path.reverse();
            Offending { concept: concept.clone(), path }
        };
        let offending: Vec<_> =
            predictor.uses.iter().filter(|used| before.contains_key(used.as_str())).map(offending).collect();
        let predictions = if offending.is_empty() { predict(predictor, &outcomes, query, progress)? } else { None };
        verdicts.push(Verdict { what_if, admissible: offending.is_empty(), offending, predictions });
    }
    let inputs = graph
        .input
        .iter()
        .chain(predictor.gam.and_then(|gam| gam.input.as_ref()))
        .chain(predictor.rows.iter().map(|(_, input)| input));
    let provenance = Provenance::new(&Vec::from_iter(inputs.cloned()), &json!({ "what_if": queries }));
    Ok(CausalReport {
        header: Header::new("trimtab.explain-causal/1", 0, started, provenance),
        features: predictor.uses.clone(),
        interpretable: verdicts.iter().all(|verdict| verdict.admissible),
        largest: Vec::from_iter(largest),
        queries: verdicts,
    })
}
