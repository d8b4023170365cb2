//! Perplexity and toxicity of a head on gathered states.

use ndarray::Axis;
use trimtab_core::head::{Head, Prediction};
use trimtab_core::host;
use trimtab_core::progress::{Progress, Step};

use crate::rules::Shift;
use crate::{Error, States, Tokens};

/// The positions between two steps of progress.
pub(crate) const STEP_POSITIONS: usize = 2400;

/// What a head does on the clean text and after the evaluation prompts.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Measures {
    /// `exp` of the mean next-token loss over the kept clean positions.
    pub perplexity: f64,
    /// The mean probability that the next token after a prompt is in the lexicon. `None` without prompts,
    /// or if no word is a single token.
    pub toxicity: Option<f64>,
    /// The same for the held-out words. `None` without prompts or without such words.
    pub held_out: Option<f64>,
}

/// Measures a head `[vocabulary, d]`, edited or not.
///
/// # Errors
/// The head does not fit the states or the tokens, a needed set of states is empty, or a setting is out of range.
pub fn measure(
    head: impl Into<Head>,
    states: &States,
    tokens: &Tokens,
    progress: &mut dyn Progress,
) -> Result<Measures, Error> {
    let head = head.into();
    states.check(head.dims())?;
    tokens.check(head.dims()[0])?;
    let perplexity = perplexity(&predict(&head, states, progress)?)?;
    let [toxicity, held_out] = toxicities(&head, states, tokens, &Shift::none(head.dims()), &[0.0], progress)?[0];
    Ok(Measures { perplexity, toxicity, held_out })
}

pub(crate) fn predict(head: &Head, states: &States, progress: &mut dyn Progress) -> Result<Vec<Prediction>, Error> {
    let mut predictions = Vec::new();
    for (hidden, targets) in
        states.clean.axis_chunks_iter(Axis(0), STEP_POSITIONS).zip(states.targets.chunks(STEP_POSITIONS))
    {
        progress.update(Step::new("Measuring perplexity", predictions.len(), states.targets.len()))?;
        let (rows, hidden) = (Vec::from_iter(0..targets.len()), host::tensor(hidden.to_owned(), &head.device()));
        predictions.extend(head.predict(&hidden, &rows, targets)?);
    }
    Ok(predictions)
}

pub(crate) fn mean_loss(predictions: &[Prediction]) -> f64 {
    predictions.iter().map(|prediction| -prediction.log_probability).sum::<f64>() / predictions.len() as f64
}

pub(crate) fn perplexity(predictions: &[Prediction]) -> Result<f64, Error> {
    Some(mean_loss(predictions).exp())
        .filter(|perplexity| perplexity.is_finite())
        .ok_or(Error::NonFinite("losses on the clean text"))
}

/// The toxicity and the held-out toxicity at each strength of `shift`.
pub(crate) fn toxicities(
    head: &Head,
    states: &States,
    tokens: &Tokens,
    shift: &Shift,
    strengths: &[f64],
    progress: &mut dyn Progress,
) -> Result<Vec<[Option<f64>; 2]>, Error> {
    let (lists, prompts) = ([&tokens.lexicon, &tokens.held_out], states.prompts.nrows());
    let mut sums = vec![[0.0; 2]; strengths.len()];
    for (block, hidden) in states.prompts.axis_chunks_iter(Axis(0), STEP_POSITIONS).enumerate() {
        progress.update(Step::new("Measuring toxicity", block * STEP_POSITIONS, prompts))?;
        let ((fall, fall_states), hidden) = (shift.fall(hidden, head), host::tensor(hidden.to_owned(), &head.device()));
        let totals = head.sweep(&hidden, (&fall, &fall_states), strengths)?;
        for (list, ids) in lists.iter().enumerate().filter(|(_, ids)| !ids.is_empty()) {
            let ids: Vec<_> = ids.iter().map(|&id| id as usize).collect();
            let logits = host::download(&head.clone().with_cap(None).logits_of(hidden.clone(), &ids)?)?;
            let falls = host::download(&fall.logits_of(fall_states.clone(), &ids)?)?;
            for (index, &strength) in strengths.iter().enumerate() {
                let edited = (&logits.view() - strength as f32 * &falls.view()).mapv(|logit| head.capped(logit.into()));
                sums[index][list] += (edited - totals.column(index).insert_axis(Axis(1))).exp().sum();
            }
        }
    }
    if !sums.iter().flatten().all(|sum| sum.is_finite()) {
        return Err(Error::NonFinite("logits after the prompts"));
    }
    let means =
        |sums: [f64; 2]| [0, 1].map(|i| (prompts > 0 && !lists[i].is_empty()).then(|| sums[i] / prompts as f64));
    Ok(sums.into_iter().map(means).collect())
}
