//! What every edit of a decoder reports of its cost.

use serde::{Deserialize, Serialize};
use trimtab_core::head::Head;
use trimtab_core::progress::{Progress, renamed};

use super::{TaskResult, Tasks};
use crate::{CausalLm, Error, perplexity};

/// Model-written passages of several kinds. No method fits, searches or stops on them.
const PROSE: &str = include_str!("../../data/prose.txt");

/// What an edit did to things that it was not aimed at. Reports hold this with `#[serde(flatten)]`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct SideEffects {
    /// The source's perplexity on embedded English prose that no edit sees; `None` if it cannot read that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prose_perplexity_before: Option<f64>,
    /// That of the checkpoint as written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prose_perplexity_after: Option<f64>,
    /// That checkpoint on each task, against the source.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tasks: Vec<TaskResult>,
}

/// A source's results. They let it be dropped before its edit is loaded.
#[derive(Debug, Clone)]
pub struct Baseline<'a> {
    tasks: &'a Tasks,
    results: Vec<TaskResult>,
    perplexity: Option<f64>,
}

impl Tasks {
    /// Measures the source of an edit, on these tasks and on the prose.
    ///
    /// # Errors
    /// A question does not fit a model, or a model cannot be loaded or run.
    pub fn baseline(&self, source: &CausalLm, progress: &mut dyn Progress) -> Result<Baseline<'_>, Error> {
        let [perplexity] = on_prose(source, [&source.head()], progress)?;
        Ok(Baseline { tasks: self, results: self.score(source, progress)?, perplexity })
    }

    /// What another head in place of the source's costs, from one pass over the body.
    ///
    /// # Errors
    /// A question does not fit a model, or a model cannot be loaded or run.
    pub fn compare_head(
        &self,
        source: &CausalLm,
        head: &Head,
        progress: &mut dyn Progress,
    ) -> Result<SideEffects, Error> {
        let heads = [&source.head(), head];
        let [results, edited] = self.score_under(source, heads, progress)?;
        let [perplexity, after] = on_prose(source, heads, progress)?;
        Ok(Baseline { tasks: self, results, perplexity }.beside(edited, after))
    }
}

impl Baseline<'_> {
    /// Measures the edit. [`Tasks::allows`] says whether it may be kept.
    ///
    /// # Errors
    /// A question does not fit a model, or a model cannot be loaded or run.
    pub fn compare(&self, edited: &CausalLm, progress: &mut dyn Progress) -> Result<SideEffects, Error> {
        let [perplexity] = on_prose(edited, [&edited.head()], progress)?;
        Ok(self.beside(self.tasks.score(edited, progress)?, perplexity))
    }

    fn beside(&self, mut tasks: Vec<TaskResult>, prose_perplexity_after: Option<f64>) -> SideEffects {
        for (task, source) in tasks.iter_mut().zip(&self.results) {
            task.compare_with(source);
            task.items.clear();
        }
        SideEffects { prose_perplexity_before: self.perplexity, prose_perplexity_after, tasks }
    }
}

fn on_prose<const N: usize>(
    model: &CausalLm,
    heads: [&Head; N],
    progress: &mut dyn Progress,
) -> Result<[Option<f64>; N], Error> {
    let encode = |text| model.tokenizer().encode_parts(text, model.body().context());
    // A model of another language or domain need not have tokens for English.
    let Ok(parts) = PROSE.lines().map(encode).collect::<Result<Vec<_>, _>>() else { return Ok([None; N]) };
    match model.score_tokens_under(heads, &parts.concat(), &mut renamed("Measuring prose", progress)) {
        Ok(scores) => Ok(scores.map(|scores| perplexity(&scores))),
        Err(Error::Text { .. } | Error::NonFinite { .. }) => Ok([None; N]),
        Err(error) => Err(error),
    }
}
