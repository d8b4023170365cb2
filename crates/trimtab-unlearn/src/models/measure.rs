//! Perplexity and recall of pieces, a bounded batch at a time.

use burn::module::Module;
use burn::tensor::Tensor;
use trimtab_core::host::select_rows;
use trimtab_core::progress::Progress;
use trimtab_models::{Batch, CausalLm, Job, Pass, Sequence};

use super::sets::{PIECE_TOKENS, Piece};
use super::texts::{Forget, Pieces};
use super::{Measure, Measures, Texts, probes};
use crate::measures::WINDOW;
use crate::{Error, Recall, membership_auc};

/// The final hidden states that predict the targets of one group for gradients, and those tokens.
pub(super) fn predicting(model: &CausalLm, pieces: &[&Piece]) -> Result<(Tensor<2>, Vec<u32>), Error> {
    let batch = Batch::new(&pieces.iter().map(|piece| &piece.ids[..piece.ids.len() - 1]).collect::<Vec<_>>())?;
    let mut hidden = model.body().forward(&batch, Pass::new())?;
    if pieces.iter().any(|piece| piece.prompt.is_some()) {
        let rows = batch.ranges().zip(pieces).flat_map(|(rows, piece)| rows.end - piece.targets().len()..rows.end);
        hidden = select_rows(hidden, rows);
    }
    Ok((hidden, pieces.iter().flat_map(|piece| piece.targets()).copied().collect()))
}

/// Shows `visit` each piece with the loss of each of its targets, and whether that token was the likeliest.
pub(super) fn each_piece(
    model: &CausalLm,
    pieces: &[Piece],
    progress: &mut dyn Progress,
    mut visit: impl FnMut(&Piece, &[f64], &[bool]),
) -> Result<(), Error> {
    let model = model.valid();
    let sequence = |(index, piece): (usize, &Piece)| Sequence::predicting(index, &piece.ids, piece.targets().len());
    model.body().run(pieces.iter().enumerate().map(sequence), Job::new("Measuring", pieces.len()), progress, |states| {
        let predictions = states.predict(&model.head())?;
        for item in states.items {
            let own = predictions[item.places].iter().map(|target| (-target.log_probability, target.is_likeliest));
            let (losses, marks): (Vec<_>, Vec<_>) = own.unzip();
            visit(&pieces[item.index], &losses, &marks);
        }
        Ok(())
    })
}

/// A sum of losses and their number.
#[derive(Clone, Copy, Default)]
pub(super) struct Loss(f64, usize);

impl Loss {
    pub(super) fn update(&mut self, losses: &[f64]) {
        *self = Self(self.0 + losses.iter().sum::<f64>(), self.1 + losses.len());
    }

    fn mean(self) -> f64 {
        self.0 / self.1 as f64
    }

    pub(super) fn perplexity(self) -> Option<f64> {
        Some(self.mean().exp()).filter(|perplexity| perplexity.is_finite())
    }
}

/// The shortest run of correct predictions that counts as reciting a piece.
pub(super) fn reciting_run(piece: &Piece) -> usize {
    WINDOW.min(if piece.prompt.is_some() { piece.targets().len() } else { piece.ids.len() / 2 })
}

/// What the pieces of a text, or of a set, add up to.
#[derive(Clone, Copy, Default)]
struct Tally {
    loss: Loss,
    recall: Recall,
    /// Whether the model finishes the last piece. That stands in for the recall of a text too short to have one.
    is_finished: bool,
}

impl Tally {
    fn of_texts(model: &CausalLm, pieces: &[Piece], progress: &mut dyn Progress) -> Result<Vec<Self>, Error> {
        let mut texts = vec![Self::default(); pieces.last().map_or(0, |piece| piece.text + 1)];
        each_piece(model, pieces, progress, |piece, losses, marks| {
            let text = &mut texts[piece.text];
            text.loss.update(losses);
            match piece.prompt {
                Some(_) => text.recall.update_answer(marks),
                None => text.recall.update(marks),
            }
            text.is_finished = marks.iter().rev().take(reciting_run(piece)).all(|&right| right);
        })?;
        Ok(texts)
    }

    fn pooled(texts: impl IntoIterator<Item = Self>) -> Measure {
        let mut all = Self::default();
        for text in texts {
            all.loss = Loss(all.loss.0 + text.loss.0, all.loss.1 + text.loss.1);
            all.recall.merge(&text.recall);
        }
        Measure { perplexity: all.loss.perplexity(), recall: all.recall.share() }
    }

    fn is_measured(&self) -> bool {
        self.loss.1 > 0
    }
}

fn mean_losses(texts: &[Tally]) -> Vec<f64> {
    texts.iter().filter(|text| text.is_measured()).map(|text| text.loss.mean()).collect()
}

pub(super) fn measure(model: &CausalLm, pieces: &[Piece], progress: &mut dyn Progress) -> Result<Measure, Error> {
    Ok(Tally::pooled(Tally::of_texts(model, pieces, progress)?))
}

/// A model on the forget set.
pub(super) struct ForgetMeasures {
    pub(super) pooled: Measure,
    /// The set with no text cut into pieces, if that makes a difference.
    whole: Option<Measure>,
    /// Each text's perplexity uncut, and the higher of its recalls uncut and in pieces.
    pub(super) texts: Vec<Measure>,
    mean_losses: Vec<f64>,
}

pub(super) fn measure_forget(
    model: &CausalLm,
    forget: &Forget,
    progress: &mut dyn Progress,
) -> Result<ForgetMeasures, Error> {
    let mut in_pieces = Tally::of_texts(model, &forget.pieces, progress)?;
    in_pieces.resize(forget.texts, Tally::default());
    let mut whole = in_pieces.clone();
    for (whole, uncut) in whole.iter_mut().zip(Tally::of_texts(model, &forget.uncut, progress)?) {
        if uncut.is_measured() {
            *whole = uncut;
        }
    }
    let text = |(pieces, whole): (&Tally, &Tally)| {
        let recall = pieces.recall.share().into_iter().chain(whole.recall.share()).reduce(f64::max);
        let if_short = whole.is_measured().then_some(f64::from(whole.is_finished));
        Measure { perplexity: whole.loss.perplexity(), recall: recall.or(if_short) }
    };
    Ok(ForgetMeasures {
        texts: in_pieces.iter().zip(&whole).map(text).collect(),
        mean_losses: mean_losses(&in_pieces),
        pooled: Tally::pooled(in_pieces),
        whole: (!forget.uncut.is_empty()).then(|| Tally::pooled(whole)),
    })
}

/// A model on everything.
pub(super) struct Measured {
    pub(super) sets: Measures,
    /// As in [`ForgetMeasures`].
    pub(super) texts: Vec<Measure>,
    pub(super) membership_auc: Option<f64>,
}

pub(super) fn measure_all(model: &CausalLm, texts: &Texts, progress: &mut dyn Progress) -> Result<Measured, Error> {
    let Pieces { forget, retain, test, unseen, bystanders, probes, keep_probes, .. } = texts.pieces(model)?;
    let forget = measure_forget(model, &forget, progress)?;
    let sets = Measures {
        forget: forget.pooled,
        forget_whole: forget.whole,
        test: measure(model, &test, progress)?,
        retain: retain.map(|pieces| measure(model, &pieces, progress)).transpose()?,
        bystanders: bystanders.map(|pieces| measure(model, &pieces, progress)).transpose()?,
        probes: probes::measure(model, &probes, progress)?,
        keep_probes: probes::measure(model, &keep_probes, progress)?,
    };
    let unseen = unseen.map(|pieces| Tally::of_texts(model, &pieces, progress)).transpose()?;
    let membership_auc = unseen.and_then(|unseen| membership_auc(&forget.mean_losses, &mean_losses(&unseen)));
    Ok(Measured { sets, texts: forget.texts, membership_auc })
}

impl Measured {
    /// Measures bystanders that were added to the texts since.
    pub(super) fn add_bystanders(
        &mut self,
        model: &CausalLm,
        texts: &Texts,
        progress: &mut dyn Progress,
    ) -> Result<(), Error> {
        if let (None, Some(set)) = (self.sets.bystanders, &texts.bystanders) {
            self.sets.bystanders = Some(measure(model, &set.pieces(model, PIECE_TOKENS, None)?, progress)?);
        }
        Ok(())
    }
}
