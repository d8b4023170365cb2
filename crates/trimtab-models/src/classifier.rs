use std::sync::Arc;

use burn::module::Module;
use burn::tensor::{Tensor, activation};
use trimtab_core::checkpoint::Checkpoint;
use trimtab_core::data::excerpt;
use trimtab_core::host::select_rows;
use trimtab_core::progress::{Progress, Silent};

use crate::arch::heads::labels;
use crate::config::Config;
use crate::error::finite_logits;
use crate::layers::Linear;
use crate::plan::{self, Encoder, Parts};
use crate::{Batch, Error, Job, Kind, LoadOptions, Sequence, Tokenizer, Transformer};

#[derive(Module, Debug)]
pub(crate) struct ClassifierHead {
    /// An encoder has one, on its first token. A decoder has none, and is read at its last token.
    pub(crate) pooler: Option<Linear>,
    /// Whether ReLU follows the pooler, and not tanh.
    pub(crate) relu: bool,
    pub(crate) output: Linear,
    /// The token that does not count as a decoder's last.
    pub(crate) pad: Option<u32>,
}

impl ClassifierHead {
    /// The position of a sequence that it reads.
    fn position(&self, ids: &[u32]) -> usize {
        let last = || ids.iter().rposition(|&id| Some(id) != self.pad).unwrap_or(0);
        if self.pooler.is_some() { 0 } else { last() }
    }

    fn forward(&self, hidden: Tensor<2>) -> Tensor<2> {
        self.output.forward(match &self.pooler {
            Some(pooler) if self.relu => activation::relu(pooler.forward(hidden)),
            Some(pooler) => pooler.forward(hidden).tanh(),
            None => hidden,
        })
    }
}

/// An encoder or a decoder with a sequence head, and its tokenizer: a reward model or a judge.
#[derive(Module, Debug)]
pub struct Classifier {
    body: Transformer,
    head: ClassifierHead,
    #[module(skip)]
    source: Arc<Source>,
}

#[derive(Debug)]
struct Source {
    checkpoint: Checkpoint,
    tokenizer: Tokenizer,
    labels: Vec<String>,
    /// Whether a text has exactly one of the labels, so that the logits go through one softmax.
    exclusive: bool,
}

impl Classifier {
    /// Loads a model from a folder or a hub id; see [`open`](crate::open).
    ///
    /// # Errors
    /// The checkpoint is missing, damaged or of an unsupported kind, or does not fit in memory.
    pub fn load(model: &str, options: impl Into<LoadOptions>) -> Result<Self, Error> {
        Self::from_checkpoint(&crate::open(model, &mut Silent)?, options, &mut Silent)
    }

    /// Loads an opened checkpoint.
    ///
    /// # Errors
    /// The checkpoint is missing, damaged or of an unsupported kind, or does not fit in memory.
    pub fn from_checkpoint(
        checkpoint: &Checkpoint,
        options: impl Into<LoadOptions>,
        progress: &mut dyn Progress,
    ) -> Result<Self, Error> {
        let beside = |checkpoint: &Checkpoint, config: &Config| {
            let labels = labels(config)?;
            let problem = config.text("problem_type", Some(""))?;
            let exclusive = labels.len() > 1 && !["multi_label_classification", "regression"].contains(&problem);
            let tokenizer = Tokenizer::from_checkpoint(checkpoint)?;
            Ok(Source { checkpoint: checkpoint.clone(), tokenizer, labels, exclusive })
        };
        let (loaded, source) = plan::load(checkpoint, Kind::Classifier, &options.into(), progress, beside)?;
        let Parts::Classifier(Encoder { body, head }) = loaded.parts else { unreachable!("the kind was checked") };
        Ok(Self { body, head, source: Arc::new(Source { checkpoint: loaded.checkpoint, ..source }) })
    }

    /// Everything below the head.
    pub fn body(&self) -> &Transformer {
        &self.body
    }

    /// The tokenizer.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.source.tokenizer
    }

    /// The checkpoint that the model was loaded from.
    pub fn checkpoint(&self) -> &Checkpoint {
        &self.source.checkpoint
    }

    /// The name of each logit.
    pub fn labels(&self) -> &[String] {
        &self.source.labels
    }

    /// The place of a label among the logits. Its case counts only where two labels differ in nothing else.
    ///
    /// # Errors
    /// There is no such label; the error lists those that there are.
    pub fn label(&self, name: &str) -> Result<usize, Error> {
        let labels = self.labels();
        let exact = labels.iter().position(|label| label == name);
        let found = exact.or_else(|| labels.iter().position(|label| label.to_lowercase() == name.to_lowercase()));
        let listed = || labels.iter().map(|label| excerpt(label)).collect::<Vec<_>>().join(", ");
        found.ok_or_else(|| Error::setting("label", format!("one of [{}]", listed()), excerpt(name)))
    }

    /// The log-odds of one label, from a text's logits. Where a text has exactly one label, they come from the softmax.
    /// In a multi-label or regression model, and in one with a single output, they are the label's own logit.
    pub fn log_odds(&self, logits: &[f32], label: usize) -> f64 {
        if self.source.exclusive { softmax_log_odds(logits, label) } else { logits[label].into() }
    }

    /// Whether the model gives a text this label: its logit is the largest, or where labels are independent, above 0.
    pub fn predicts(&self, logits: &[f32], label: usize) -> bool {
        if self.source.exclusive { logits.iter().all(|&logit| logit <= logits[label]) } else { logits[label] > 0.0 }
    }

    /// The logits `[sequences, labels]` of a batch's final hidden states `[tokens, width]`.
    pub fn logits(&self, batch: &Batch, hidden: Tensor<2>) -> Tensor<2> {
        let rows = batch.ranges().map(|range| range.start + self.head.position(&batch.ids()[range]));
        self.head.forward(select_rows(hidden, rows))
    }

    /// Whether its body is a decoder's, as that of most reward models is.
    pub fn is_decoder(&self) -> bool {
        self.body.causal
    }

    /// Each text's logits. A text past the context is an error.
    ///
    /// # Errors
    /// A text is empty or past the context, or the model cannot be run.
    pub fn classify(&self, texts: &[impl AsRef<str>], progress: &mut dyn Progress) -> Result<Vec<Vec<f32>>, Error> {
        self.classify_tokens(&self.tokenizer().encode_for(&self.body, texts)?, progress)
    }

    /// The logits of each sequence of token ids, such as those of [`Tokenizer::encode_end`].
    ///
    /// # Errors
    /// A text is empty or past the context, or the model cannot be run.
    pub fn classify_tokens(&self, sequences: &[Vec<u32>], progress: &mut dyn Progress) -> Result<Vec<Vec<f32>>, Error> {
        self.classify_sequences(sequences.iter().map(|ids| (&ids[..], None)), progress)
    }

    /// The same for sequences that each come with the place where a second text begins, if one does.
    pub(crate) fn classify_sequences<'a>(
        &self,
        sequences: impl ExactSizeIterator<Item = (&'a [u32], Option<usize>)> + Clone,
        progress: &mut dyn Progress,
    ) -> Result<Vec<Vec<f32>>, Error> {
        sequences.clone().enumerate().try_for_each(|(index, (ids, _))| self.body.check(index, ids))?;
        let (mut out, job) = (Vec::new(), Job::new("Classifying", sequences.len()));
        let sequence = |(index, (ids, second_from))| {
            let mut sequence = Sequence::new(index, ids).at([self.head.position(ids)]);
            sequence.second_from = second_from;
            sequence
        };
        self.body.run(sequences.enumerate().map(sequence), job, progress, |states| {
            let logits = finite_logits(&self.head.forward(states.in_order()), self.checkpoint())?;
            out.extend(logits.view().rows().into_iter().map(|row| row.to_vec()));
            Ok::<_, Error>(())
        })?;
        Ok(out)
    }
}

/// One logit less the log-sum-exp of the others.
fn softmax_log_odds(logits: &[f32], label: usize) -> f64 {
    let others = || logits.iter().enumerate().filter(|(place, _)| *place != label).map(|(_, &logit)| f64::from(logit));
    let top = others().fold(f64::NEG_INFINITY, f64::max);
    f64::from(logits[label]) - top - others().map(|logit| (logit - top).exp()).sum::<f64>().ln()
}

#[cfg(test)]
mod tests {
    #[test]
    fn log_odds_are_those_of_the_softmax_even_for_huge_logits() {
        let logits = [0.2_f32, 0.5, 0.3].map(|chance| chance.ln() + 1000.0);
        assert!((super::softmax_log_odds(&logits, 0) - (0.2_f64 / 0.8).ln()).abs() < 1e-3);
    }
}
