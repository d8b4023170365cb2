//! Perplexity and recall of pieces, a bounded batch at a time.

use burn::module::Module;
use burn::tensor::Tensor;
use trimtab_core::head::log_normalizers;
use trimtab_core::progress::{Progress, Step};
use trimtab_models::{Batch, CausalLm, Pass};

use super::texts::{PIECE_TOKENS, Piece, Pieces};
use super::{Measure, Measures, Texts};
use crate::{Error, Recall, membership_auc};

/// The context in which a text that was cut into pieces is measured again.
const WHOLE_TOKENS: usize = 1024;

/// The final hidden state of each position that has a next token, and those tokens.
pub(super) fn predicting<'a>(
    model: &CausalLm,
    pieces: impl IntoIterator<Item = &'a [u32]>,
) -> Result<(Tensor<2>, Vec<u32>), Error> {
    let (inputs, targets): (Vec<_>, Vec<_>) = pieces.into_iter().map(|ids| (&ids[..ids.len() - 1], &ids[1..])).unzip();
    Ok((model.body().forward(&Batch::new(&inputs)?, Pass::new())?, targets.concat()))
}

/// Shows `visit` each piece with the loss of each token after its first, and whether that token was the likeliest.
pub(super) fn each_piece(
    model: &CausalLm,
    pieces: &[Piece],
    progress: &mut dyn Progress,
    mut visit: impl FnMut(&Piece, &[f64], &[bool]),
) -> Result<(), Error> {
    let (model, mut done) = (model.valid(), 0);
    for group in Batch::groups(pieces, |piece| piece.ids.len()) {
        progress.update(Step::new("Measuring", done, pieces.len()))?;
        done += group.len();
        let (hidden, targets) = predicting(&model, group.iter().map(|piece| &piece.ids[..]))?;
        let (mut logits, mut tops) = (vec![f32::NAN; targets.len()], vec![(0, f32::NEG_INFINITY); targets.len()]);
        let totals = log_normalizers(&hidden, &model.head(), |position, first, tile| {
            for (row, tile) in (position..).zip(tile.rows()) {
                let (token, logit) = trimtab_core::head::top(tile);
                if logit > tops[row].1 {
                    tops[row] = (first as u32 + token, logit);
                }
                if let Some(&logit) = (targets[row] as usize).checked_sub(first).and_then(|column| tile.get(column)) {
                    logits[row] = logit;
                }
            }
        });
        let mut rows =
            (0..targets.len()).map(|row| (totals[row] - f64::from(logits[row]), tops[row].0 == targets[row]));
        for piece in group {
            let (losses, marks): (Vec<_>, Vec<_>) = rows.by_ref().take(piece.ids.len() - 1).unzip();
            visit(piece, &losses, &marks);
        }
    }
    Ok(())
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

/// A set's figures, and each text's mean loss.
pub(super) fn measure(
    model: &CausalLm,
    pieces: &[Piece],
    progress: &mut dyn Progress,
) -> Result<(Measure, Vec<f64>), Error> {
    let (mut pooled, mut recall, mut texts) = (Loss::default(), Recall::default(), Vec::new());
    each_piece(model, pieces, progress, |piece, losses, marks| {
        texts.resize(piece.text + 1, Loss::default());
        texts[piece.text].update(losses);
        pooled.update(losses);
        recall.update(marks);
    })?;
    let means = texts.into_iter().filter(|loss| loss.1 > 0).map(Loss::mean).collect();
    Ok((Measure { perplexity: pooled.perplexity(), recall: recall.share() }, means))
}

/// Every set's figures, and the membership AUC.
pub(super) fn measure_all(
    model: &CausalLm,
    texts: &Texts,
    progress: &mut dyn Progress,
) -> Result<(Measures, Option<f64>), Error> {
    let Pieces { forget, retain, test, unseen } = texts.pieces(model)?;
    let whole = texts.forget.pieces(model, WHOLE_TOKENS)?;
    let whole = whole.iter().any(|piece| piece.ids.len() > PIECE_TOKENS).then_some(whole);
    let mut measure = |pieces: Vec<Piece>| measure(model, &pieces, progress);
    let ((forget, losses), test) = (measure(forget)?, measure(test)?.0);
    let [retain, whole, unseen] = [retain, whole, unseen].map(|pieces| pieces.map(&mut measure).transpose());
    let measures = Measures { forget, retain: retain?.map(|set| set.0), test, forget_whole: whole?.map(|set| set.0) };
    Ok((measures, unseen?.and_then(|(_, unseen)| membership_auc(&losses, &unseen))))
}
