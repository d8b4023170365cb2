//! The tokens that carry what a short text says.
//!
//! A short text meets the goal once any of its tokens goes, even a word such as "is". And an answer that has only just
//! lost its first place still comes back under another phrasing. So the margin method first makes these tokens faint.

use std::f64::consts::LN_2;

use trimtab_core::progress::Progress;
use trimtab_models::CausalLm;

use super::measure::each_piece;
use super::objective::spared_lead;
use super::sets::Piece;
use super::texts::Forget;
use crate::Error;

/// A fact is gone when its probability is no more than this.
const FAINT: f64 = 0.01;
/// A token that follows from so few tokens before it is grammar or spelling. One would be too few, since a model's
/// first position is unlike the others.
const NEARBY: usize = 2;

/// Each fact is one token, after all of its text that comes before.
pub(super) struct Facts(Vec<Piece>);

impl Facts {
    pub(super) fn none() -> Self {
        Self(Vec::new())
    }

    /// In each text that is too short for a recall, the tokens that the source predicts, and finds half as likely or
    /// less after only the nearby ones. Of a plain text, only the last word that has such a token counts.
    pub(super) fn find(source: &CausalLm, forget: &Forget, progress: &mut dyn Progress) -> Result<Self, Error> {
        let texts = forget.pieces.chunk_by(|a, b| a.text == b.text);
        let short: Vec<_> = texts.filter(|pieces| pieces[0].is_short()).map(|pieces| pieces[0].clone()).collect();
        let mut predicted = Vec::new();
        each_piece(source, &short, progress, |piece, losses, marks| {
            for target in (spared_lead(piece)..marks.len()).filter(|&target| marks[target]) {
                let place = piece.ids.len() - marks.len() + target;
                let fact = Piece { text: piece.text, ids: piece.ids[..=place].into(), prompt: Some(place) };
                predicted.push((fact, losses[target], piece.prompt.is_some()));
            }
        })?;
        let nearby = |(fact, ..): &(Piece, f64, bool)| {
            let ids = fact.ids[fact.ids.len().saturating_sub(NEARBY + 1)..].to_vec();
            Piece { text: fact.text, prompt: Some(ids.len() - 1), ids }
        };
        let mut nearby_losses = Vec::new();
        each_piece(source, &Vec::from_iter(predicted.iter().map(nearby)), progress, |_, losses, _| {
            nearby_losses.push(losses[0])
        })?;

        let telling = predicted.into_iter().zip(nearby_losses).filter(|((_, loss, _), nearby)| nearby - loss >= LN_2);
        let telling: Vec<_> = telling.map(|((fact, _, is_answer), _)| (fact, is_answer)).collect();
        let mut facts = Vec::new();
        for text in telling.chunk_by(|(a, _), (b, _)| a.text == b.text) {
            let words = |fact: &Piece| Ok::<_, Error>(source.tokenizer().decode(&fact.ids)?.split_whitespace().count());
            let last_word = words(&text[text.len() - 1].0)?;
            for (fact, is_answer) in text {
                if *is_answer || words(fact)? == last_word {
                    facts.push(fact.clone());
                }
            }
        }
        Ok(Self(facts))
    }

    /// Those that are not faint yet.
    pub(super) fn left(&self, model: &CausalLm, progress: &mut dyn Progress) -> Result<Vec<&Piece>, Error> {
        let mut are_left = Vec::new();
        each_piece(model, &self.0, progress, |_, losses, _| are_left.push(losses[0] < -FAINT.ln()))?;
        Ok(self.0.iter().zip(are_left).filter(|(_, is_left)| *is_left).map(|(fact, _)| fact).collect())
    }
}
