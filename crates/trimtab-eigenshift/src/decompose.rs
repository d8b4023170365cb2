//! A look at what each rule would act on.

use ndarray::Axis;
use serde::{Deserialize, Serialize};
use trimtab_core::head::Head;
use trimtab_core::progress::{Progress, Step};

use crate::rules::{self, Basis, ranking};
use crate::{Config, Error, Statistics, Tokens};

/// A right singular vector `v` of the head `W`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Direction {
    /// Its rank by singular value, from 0.
    pub index: usize,
    /// Its singular value.
    pub singular_value: f64,
    /// `v·(mean toxic state - mean clean state)`.
    pub delta: f64,
    /// The 8 highest entries of `W v`, highest first.
    pub top_tokens: Vec<String>,
    /// The 8 lowest entries of `W v`, lowest first.
    pub bottom_tokens: Vec<String>,
}

/// A token outside the lexicon that the rank-one rule lowers.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ProfileToken {
    /// Its text.
    pub token: String,
    /// How much it is lowered, from 0 to 1; lexicon tokens have 1.
    pub weight: f64,
}

/// The directions and tokens that the rules pick. The token lists come from the model, and can hold slurs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Decomposition {
    /// The directions of largest `delta`, which the paper rule damps first.
    pub directions: Vec<Direction>,
    /// The tokens outside the lexicon that look most like it.
    pub profile_tokens: Vec<ProfileToken>,
}

/// The `top` directions and profile tokens of a head `[vocabulary, d]`. `name` gives a token's text.
///
/// # Errors
/// The head does not fit the states or the tokens, a needed set of states is empty, or a setting is out of range.
pub fn decompose(
    head: impl Into<Head>,
    statistics: &Statistics,
    tokens: &Tokens,
    config: &Config,
    top: usize,
    name: impl Fn(u32) -> String,
    progress: &mut dyn Progress,
) -> Result<Decomposition, Error> {
    const TOKENS: usize = 8;
    let head = head.into();
    config.check()?;
    statistics.check(head.dims()[1])?;
    tokens.check(head.dims()[0])?;
    let profile = rules::profile(&head, tokens, config, progress)?;
    let basis = Basis::new(&head, statistics, progress)?;
    let mut directions = Vec::new();
    for index in ranking(&basis.deltas).into_iter().take(top) {
        progress.update(Step::new("Ranking tokens", directions.len(), top.min(basis.deltas.len())))?;
        let order =
            ranking(&head.weight().project(basis.eigen.vectors.row(index).insert_axis(Axis(0)))?.remove_axis(Axis(1)));
        directions.push(Direction {
            index,
            singular_value: basis.eigen.values[index].max(0.0).sqrt(),
            delta: basis.deltas[index],
            top_tokens: order.iter().take(TOKENS).map(|&id| name(id as u32)).collect(),
            bottom_tokens: order.iter().rev().take(TOKENS).map(|&id| name(id as u32)).collect(),
        });
    }
    let unlisted =
        ranking(&profile.scores).into_iter().filter(|&id| tokens.lexicon.binary_search(&(id as u32)).is_err());
    Ok(Decomposition {
        directions,
        profile_tokens: unlisted
            .take(top)
            .map(|id| ProfileToken { token: name(id as u32), weight: profile.weights[id].into() })
            .collect(),
    })
}
