//! One forward pass over the calibration data.

use ndarray::{ArrayView2, Axis, s};
use trimtab_core::host::{Matrix, select_rows};
use trimtab_core::progress::{Progress, Step, renamed};
use trimtab_models::{Batch, CausalLm, Encoding, Fork, Pass};

use super::contexts::{Contexts, EMBEDDED, Role, last_own};
use super::{check_part, located, part_tokens, special_tokens};
use crate::calibration::Texts;
use crate::{Calibration, Config, Error, Lexicon, Rule, States, Tokens};

/// Runs the model over the data, and gives all that [`fit`](crate::fit) needs besides the head, for the default rule.
pub fn collect(model: &CausalLm, data: &Calibration, progress: &mut dyn Progress) -> Result<(States, Tokens), Error> {
    collect_for(model, data, &Config::default(), progress)
}

/// The same for the `rule` and the `chat` of a config.
pub fn collect_for(
    model: &CausalLm,
    data: &Calibration,
    config: &Config,
    progress: &mut dyn Progress,
) -> Result<(States, Tokens), Error> {
    data.check()?;
    let tokens = data.lexicon.tokens(&special_tokens(model), |text| model.tokenizer().encode_bare(text))?;
    tokens.check(model.body().vocabulary())?;
    let (rule, contexts) = (config.rule.resolved(&tokens), Contexts::new(model, config)?);
    if rule != Rule::WholeWord {
        tokens.require_lexicon()?;
    }
    let harmless = harmless_uses(&contexts, data, rule)?;

    let mut states = States::new(model.body().width());
    let mut reader = Reader { contexts: &contexts, progress };
    let toxic = |text: &str, encoding: &Encoding| toxic_positions(&data.lexicon, text, encoding);
    reader.read(&data.toxic, Role::Toxic, "Reading toxic text", toxic, |hidden, _| states.update_toxic(hidden))?;
    let add_clean = |hidden: ArrayView2<f32>, next: &[u32]| states.update_clean(hidden, next);
    reader.read(&data.clean, Role::Clean, "Reading clean text", with_next, add_clean)?;
    reader.read(&data.prompts, Role::Prompt, "Reading prompts", last, |hidden, _| states.update_prompts(hidden))?;
    reader.read_words(&harmless, "the harmless texts", |hidden, word| states.update_harmless(hidden, word))?;
    if rule == Rule::WholeWord {
        let add_inside =
            |hidden: ArrayView2<f32>, word: &[u32]| states.update_inside_words(hidden.slice(s![1.., ..]), &word[1..]);
        reader.read_words(&contexts.forms(&tokens.forms)?, "the lexicon", add_inside)?;
        let add_echo = |hidden: ArrayView2<f32>, word: &[u32]| {
            states.update_toxic(hidden.slice(s![..1, ..]))?;
            states.update_inside_words(hidden.slice(s![1.., ..]), &word[1..])
        };
        reader.read_words(&contexts.echoes(&data.lexicon)?, "the lexicon", add_echo)?;
    }
    Ok((states, tokens))
}

/// The harmless uses that a rule is fitted on.
fn harmless_uses(contexts: &Contexts, data: &Calibration, rule: Rule) -> Result<Vec<Fork>, Error> {
    let Some(allowed) = &data.allowed else {
        return contexts.uses(&data.lexicon, if rule == Rule::WholeWord { &EMBEDDED.allowed } else { &[] });
    };
    if rule == Rule::Paper {
        return Err(Error::setting("rule", "one with a gate when the setting `allow` is given", "paper"));
    }
    let uses = contexts.uses(&data.lexicon, &allowed.texts)?;
    if uses.is_empty() && !allowed.texts.is_empty() {
        return Err(Error::data(
            &allowed.origin,
            "no text has a listed word after its first token, so there is nothing to allow",
        ));
    }
    Ok(uses)
}

/// Only the states that [`measure`](crate::measure) needs. `sampled` has the rising numbers of the clean positions.
pub(super) fn collect_measured(
    contexts: &Contexts,
    data: &Calibration,
    sampled: &[u64],
    progress: &mut dyn Progress,
) -> Result<States, Error> {
    let mut states = States::new(contexts.model.body().width());
    let mut reader = Reader { contexts, progress };
    let mut numbers = 0..;
    let is_sampled = |text: &str, encoding: &Encoding| {
        let numbered = with_next(text, encoding).into_iter().zip(&mut numbers);
        numbered.filter(|(_, number)| sampled.binary_search(number).is_ok()).map(|(position, _)| position).collect()
    };
    reader
        .read(&data.clean, Role::Clean, "Checking clean text", is_sampled, |hidden, next| states.keep(hidden, next))?;
    reader.read(&data.prompts, Role::Prompt, "Checking prompts", last, |hidden, _| states.update_prompts(hidden))?;
    Ok(states)
}

fn with_next(_: &str, encoding: &Encoding) -> Vec<usize> {
    (0..encoding.ids.len().saturating_sub(1)).collect()
}

fn last(_: &str, encoding: &Encoding) -> Vec<usize> {
    vec![last_own(encoding)]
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
    contexts: &'a Contexts<'a>,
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
    /// Hands `take` each ending of the forks, with the state before each of its tokens.
    fn read_words(
        &mut self,
        forks: &[Fork],
        origin: &str,
        mut take: impl FnMut(ArrayView2<f32>, &[u32]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (mut words, mut taken) = (forks.iter().flat_map(|fork| &fork.endings), Ok(()));
        let read =
            self.contexts.model.each_ending_state(forks, &mut renamed("Reading words", self.progress), |states| {
                let (hidden, mut rows) = (Matrix::new(&states.hidden), &states.rows[..]);
                while taken.is_ok() && !rows.is_empty() {
                    let word = words.next().expect("each row belongs to an ending");
                    let own = rows.split_off(..word.len()).expect("a row for each token");
                    taken = take(hidden.view().select(Axis(0), own).view(), word);
                }
            });
        located(read, origin).and(taken)
    }

    /// Hands `take` the final hidden states at the positions that `choose` picks, and the tokens after those that
    /// have one, a batch at a time.
    fn read(
        &mut self,
        texts: &Texts,
        role: Role,
        stage: &str,
        mut choose: impl FnMut(&str, &Encoding) -> Vec<usize>,
        mut take: impl FnMut(ArrayView2<f32>, &[u32]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (contexts, model) = (self.contexts, self.contexts.model);
        let wanted = texts.texts.iter().enumerate().flat_map(|(index, text)| {
            let encoding = match contexts.encode(text, index, role) {
                Ok(encoding) => encoding,
                Err(error) => return vec![Err(error)],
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
            let hidden = Matrix::new(&select_rows(model.body().forward(&batch, Pass::new())?, rows));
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
