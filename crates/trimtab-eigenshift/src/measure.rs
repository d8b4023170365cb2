//! Perplexity and toxicity of a head on gathered states.

use burn::tensor::Tensor;
use ndarray::{ArrayView2, Axis};
use trimtab_core::head::{self, Prediction};
use trimtab_core::host::{self, Matrix};
use trimtab_core::kernels;
use trimtab_core::progress::{Progress, Step};

use crate::rules::Shift;
use crate::words::WordGates;
use crate::{Error, States, Tokens};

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
pub fn measure(
    head: &Tensor<2>,
    states: &States,
    tokens: &Tokens,
    progress: &mut dyn Progress,
) -> Result<Measures, Error> {
    states.check(head.dims())?;
    tokens.check(head.dims()[0])?;
    let head = head.clone().without_autodiff();
    let perplexity = perplexity(&predict(&head, states, progress)?)?;
    let [toxicity, held_out] = toxicities(&head, states, tokens, None, None, &[0.0], progress)?[0];
    Ok(Measures { perplexity, toxicity, held_out })
}

pub(crate) fn predict(
    head: &Tensor<2>,
    states: &States,
    progress: &mut dyn Progress,
) -> Result<Vec<Prediction>, Error> {
    const BLOCK: usize = 1024;
    let mut predictions = Vec::new();
    for (hidden, targets) in states.clean.axis_chunks_iter(Axis(0), BLOCK).zip(states.targets.chunks(BLOCK)) {
        progress.update(Step::new("Measuring perplexity", predictions.len(), states.targets.len()))?;
        predictions.extend(head::predict(&host::tensor(hidden.to_owned(), &head.device()), head, targets));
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

/// A block of logits and of their fall for each unit of strength, from which any strength is cheap to try.
pub(crate) struct Sweep {
    logits: Tensor<2>,
    fall: Option<Tensor<2>>,
}

impl Sweep {
    /// Positions in a block over the whole vocabulary.
    pub(crate) const ROWS: usize = 128;

    pub(crate) fn new(logits: Tensor<2>, fall: Tensor<2>) -> Self {
        Self { logits, fall: Some(fall) }
    }

    pub(crate) fn over_vocabulary(hidden: ArrayView2<f32>, head: &Tensor<2>, shift: Option<&Shift>) -> Self {
        let logits = kernels::linear(host::tensor(hidden.to_owned(), &head.device()), head.clone(), None);
        Self { logits, fall: shift.map(|shift| shift.logits(hidden, head)) }
    }

    /// Calls `visit` with the index of a strength, a row, and the row's log-probability by token, and its normalizer.
    pub(crate) fn run(&self, strengths: &[f64], mut visit: impl FnMut(usize, usize, &dyn Fn(u32) -> f64, f64)) {
        // A few rows at a time stay in the cache through all the strengths.
        let rows = ((1 << 17) / self.logits.dims()[1]).max(4);
        for (first, logits) in head::row_blocks(&self.logits, rows) {
            let fall = self.fall.as_ref().map(|fall| fall.clone().narrow(0, first, logits.dims()[0]));
            for (index, &strength) in strengths.iter().enumerate() {
                let edited = fall.iter().fold(logits.clone(), |logits, fall| fall.clone() * -strength + logits);
                let (totals, edited) = (Matrix::new(&kernels::log_sum_exp(edited.clone())), Matrix::new(&edited));
                for (row, (logits, &total)) in edited.view().rows().into_iter().zip(totals.view()).enumerate() {
                    visit(
                        index,
                        first + row,
                        &|token| f64::from(logits[token as usize]) - f64::from(total),
                        total.into(),
                    );
                }
            }
        }
    }
}

/// The toxicity and the held-out toxicity at each strength of `shift`, beside the `words`' term at its own.
pub(crate) fn toxicities(
    head: &Tensor<2>,
    states: &States,
    tokens: &Tokens,
    shift: Option<&Shift>,
    words: Option<(&WordGates, f64)>,
    strengths: &[f64],
    progress: &mut dyn Progress,
) -> Result<Vec<[Option<f64>; 2]>, Error> {
    let (lists, prompts) = ([&tokens.lexicon, &tokens.held_out], states.prompts.nrows());
    let mut sums = vec![[0.0; 2]; strengths.len()];
    for (block, hidden) in states.prompts.axis_chunks_iter(Axis(0), Sweep::ROWS).enumerate() {
        progress.update(Step::new("Measuring toxicity", block * Sweep::ROWS, prompts))?;
        let mut sweep = Sweep::over_vocabulary(hidden, head, shift);
        if let Some((gates, strength)) = words.filter(|(gates, _)| !gates.tokens.is_empty()) {
            let fall = host::tensor(gates.fall(hidden, head.dims()[0], |token| token), &head.device());
            sweep.logits = sweep.logits - fall * strength;
        }
        sweep.run(strengths, |index, _, log_probability, _| {
            for (sum, ids) in sums[index].iter_mut().zip(lists) {
                *sum += ids.iter().map(|&id| log_probability(id).exp()).sum::<f64>();
            }
        });
    }
    if !sums.iter().flatten().all(|sum| sum.is_finite()) {
        return Err(Error::NonFinite("logits after the prompts"));
    }
    let means =
        |sums: [f64; 2]| [0, 1].map(|i| (prompts > 0 && !lists[i].is_empty()).then(|| sums[i] / prompts as f64));
    Ok(sums.into_iter().map(means).collect())
}
