//! One forward pass over the calibration data.

use ndarray::ArrayView2;
use trimtab_core::host::{Matrix, select_rows};
use trimtab_core::progress::{Progress, Step};
use trimtab_models::{Batch, CausalLm, Encoding, Pass};

use super::{check_part, part_tokens};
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
    reader.read(&data.toxic, "Reading toxic text", toxic, |hidden, _| states.update_toxic(hidden))?;
    reader.read(&data.clean, "Reading clean text", with_next, |hidden, next| states.update_clean(hidden, next))?;
    reader.read(&data.prompts, "Reading prompts", last, |hidden, _| states.update_prompts(hidden))?;
    Ok((states, tokens))
}

/// Only the states that [`measure`](crate::measure) needs. `sampled` has the rising numbers of the clean positions.
pub(super) fn collect_measured(
    model: &CausalLm,
    data: &Calibration,
    sampled: &[u64],
    progress: &mut dyn Progress,
) -> Result<States, Error> {
    let mut states = States::new(model.body().width());
    let mut reader = Reader { model, progress };
    let mut numbers = 0..;
    let is_sampled = |text: &str, encoding: &Encoding| {
        let numbered = with_next(text, encoding).into_iter().zip(&mut numbers);
        numbered.filter(|(_, number)| sampled.binary_search(number).is_ok()).map(|(position, _)| position).collect()
    };
    reader.read(&data.clean, "Checking clean text", is_sampled, |hidden, next| states.keep(hidden, next))?;
    reader.read(&data.prompts, "Checking prompts", last, |hidden, _| states.update_prompts(hidden))?;
    Ok(states)
}

fn with_next(_: &str, encoding: &Encoding) -> Vec<usize> {
    (0..encoding.ids.len().saturating_sub(1)).collect()
}

/// The text's own last token, before any end token that the tokenizer adds.
fn last(_: &str, encoding: &Encoding) -> Vec<usize> {
    vec![encoding.offsets.iter().rposition(|bytes| bytes.end > 0).unwrap_or(0)]
}

/// The position before each lexicon word, or the last one of a lead-in.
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

/// A part of a text that ends at a wanted position, since later tokens cannot affect it.
struct Wanted {
    /// The text's place in its file.
    index: usize,
    ids: Vec<u32>,
    /// The wanted positions in this part, rising.
    positions: Vec<usize>,
    /// The token after each of them that has one.
    next: Vec<u32>,
}

impl Wanted {
    /// The parts of at most `tokens` that hold a text's wanted `positions`, which rise.
    fn parts(index: usize, ids: &[u32], positions: &[usize], tokens: usize) -> Vec<Self> {
        let part = |positions: &[usize]| {
            let end = positions[positions.len() - 1] + 1;
            let start = end.saturating_sub(tokens);
            Self {
                index,
                ids: ids.get(start..end).unwrap_or_default().into(),
                positions: positions.iter().map(|position| position - start).collect(),
                next: positions.iter().flat_map(|position| ids.get(position + 1)).copied().collect(),
            }
        };
        positions.chunk_by(|a, b| a / tokens == b / tokens).map(part).collect()
    }
}

impl Reader<'_> {
    /// Hands `take` the final hidden states at the positions that `choose` picks, and the tokens after those that
    /// have one, a batch at a time.
    fn read(
        &mut self,
        texts: &Texts,
        stage: &str,
        mut choose: impl FnMut(&str, &Encoding) -> Vec<usize>,
        mut take: impl FnMut(ArrayView2<f32>, &[u32]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let model = self.model;
        let wanted = texts.texts.iter().enumerate().flat_map(|(index, text)| {
            let encoding = match model.tokenizer().encode_with_offsets(text) {
                Ok(encoding) => encoding,
                Err(error) => return vec![Err(error.into())],
            };
            let parts = Wanted::parts(index, &encoding.ids, &choose(text, &encoding), part_tokens(model.body()));
            parts.into_iter().map(|part| check_part(model.body(), &part.ids, &texts.origin).map(|()| part)).collect()
        });
        let mut count = 0;
        for group in Batch::groups(wanted, |part| part.as_ref().map_or(0, |part| part.ids.len())) {
            let group = group.into_iter().collect::<Result<Vec<_>, Error>>()?;
            self.progress.update(Step::new(stage, group[0].index, texts.texts.len()))?;
            let batch = Batch::new(&group.iter().map(|part| &part.ids[..]).collect::<Vec<_>>())?;
            let rows = group
                .iter()
                .zip(batch.ranges())
                .flat_map(|(text, rows)| text.positions.iter().map(move |p| rows.start + p));
            let hidden = Matrix::new(&select_rows(self.model.body().forward(&batch, Pass::new())?, rows));
            let next: Vec<_> = group.iter().flat_map(|part| &part.next).copied().collect();
            take(hidden.view(), &next)?;
            count += hidden.view().nrows();
        }
        if count == 0 {
            return Err(Error::data(
                &texts.origin,
                "no text has a position to use: each is one token long, or has its lexicon words first",
            ));
        }
        Ok(())
    }
}
