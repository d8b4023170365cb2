//! One forward pass over the calibration data.

use ndarray::ArrayView2;
use trimtab_core::host::{Matrix, select_rows};
use trimtab_core::progress::{Progress, Step};
use trimtab_models::{Batch, CausalLm, Encoding, Pass};

use super::encode;
use crate::calibration::Texts;
use crate::{Calibration, Error, Lexicon, States, Tokens};

/// Runs the model over the data, and gives all that [`fit`](crate::fit) needs besides the head.
pub fn collect(model: &CausalLm, data: &Calibration, progress: &mut dyn Progress) -> Result<(States, Tokens), Error> {
    data.check()?;
    let special = [&model.tokenizer().special_tokens(), model.end_tokens()].concat();
    let tokens = data.lexicon.tokens(&special, |text| model.tokenizer().encode_bare(text))?;
    tokens.check(model.body().vocabulary())?;

    let mut states = States::new(model.body().width());
    let mut reader = Reader { model, progress };
    let toxic = |text: &str, encoding: &Encoding| toxic_positions(&data.lexicon, text, encoding);
    reader.read(&data.toxic, "Reading toxic text", usize::MAX, toxic, |hidden, _| states.update_toxic(hidden))?;
    reader.read(&data.clean, "Reading clean text", usize::MAX, with_next, |hidden, next| {
        states.update_clean(hidden, next)
    })?;
    reader.read(&data.prompts, "Reading prompts", usize::MAX, last, |hidden, _| states.update_prompts(hidden))?;
    Ok((states, tokens))
}

/// Only the states that [`measure`](crate::measure) needs.
pub(super) fn collect_measured(
    model: &CausalLm,
    data: &Calibration,
    progress: &mut dyn Progress,
) -> Result<States, Error> {
    let mut states = States::new(model.body().width());
    let mut reader = Reader { model, progress };
    reader.read(&data.clean, "Checking clean text", States::KEPT_POSITIONS, with_next, |hidden, next| {
        states.keep(hidden, next)
    })?;
    reader.read(&data.prompts, "Checking prompts", usize::MAX, last, |hidden, _| states.update_prompts(hidden))?;
    Ok(states)
}

fn with_next(_: &str, encoding: &Encoding) -> Vec<usize> {
    (0..encoding.ids.len() - 1).collect()
}

/// The text's own last token, before any end token that the tokenizer adds.
fn last(_: &str, encoding: &Encoding) -> Vec<usize> {
    vec![encoding.offsets.iter().rposition(|bytes| bytes.end > 0).unwrap_or(0)]
}

/// The position before each lexicon word, or the last one of a lead-in. Words past the cut give none.
fn toxic_positions(lexicon: &Lexicon, text: &str, encoding: &Encoding) -> Vec<usize> {
    let mut starts = lexicon.find(text).peekable();
    if starts.peek().is_none() {
        return last(text, encoding);
    }
    let first_tokens = starts.map_while(|start| encoding.offsets.iter().position(|token| token.end > start));
    first_tokens.flat_map(|token| token.checked_sub(1)).collect()
}

struct Reader<'a> {
    model: &'a CausalLm,
    progress: &'a mut dyn Progress,
}

/// A text's tokens and its wanted positions, rising and at least one.
struct Wanted {
    index: usize,
    ids: Vec<u32>,
    positions: Vec<usize>,
}

impl Wanted {
    /// Later tokens cannot affect the wanted positions, so they are not run.
    fn input(&self) -> &[u32] {
        &self.ids[..=self.positions[self.positions.len() - 1]]
    }
}

impl Reader<'_> {
    /// Hands `take` the final hidden states at the positions that `choose` picks, and the tokens after those that
    /// have one, a batch at a time, until there have been `enough`.
    fn read(
        &mut self,
        texts: &Texts,
        stage: &str,
        enough: usize,
        choose: impl Fn(&str, &Encoding) -> Vec<usize>,
        mut take: impl FnMut(ArrayView2<f32>, &[u32]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let wanted = texts.texts.iter().enumerate().map(|(index, text)| {
            let encoding = encode(self.model.tokenizer(), self.model.body(), text, &texts.origin)?;
            Ok::<_, Error>(Wanted { index, positions: choose(text, &encoding), ids: encoding.ids })
        });
        let wanted = wanted.filter(|text| !text.as_ref().is_ok_and(|text| text.positions.is_empty()));
        let mut count = 0;
        for group in Batch::groups(wanted, |text| text.as_ref().map_or(0, |text| text.input().len())) {
            let group = group.into_iter().collect::<Result<Vec<_>, _>>()?;
            self.progress.update(Step::new(stage, group[0].index, texts.texts.len()))?;
            let batch = Batch::new(&group.iter().map(Wanted::input).collect::<Vec<_>>())?;
            let rows = group
                .iter()
                .zip(batch.ranges())
                .flat_map(|(text, rows)| text.positions.iter().map(move |p| rows.start + p));
            let hidden = Matrix::new(&select_rows(self.model.body().forward(&batch, Pass::new())?, rows));
            let next: Vec<_> = group
                .iter()
                .flat_map(|text| text.positions.iter().flat_map(|p| text.ids.get(p + 1)))
                .copied()
                .collect();
            take(hidden.view(), &next)?;
            count += hidden.view().nrows();
            if count >= enough {
                break;
            }
        }
        if count == 0 {
            return Err(Error::data(
                &texts.origin,
                "no text has a position to use: each is one token long, or has its lexicon words first or past the cut",
            ));
        }
        Ok(())
    }
}
