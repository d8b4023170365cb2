//! One forward pass over the calibration data.

use ndarray::{ArrayView2, Axis, s};
use trimtab_core::host::download;
use trimtab_core::progress::{Progress, renamed};
use trimtab_models::{CausalLm, Encoding, Fork, Job, Sequence};

use super::contexts::{Contexts, EMBEDDED, Role, last_own};
use super::{located, part_tokens, special_tokens};
use crate::calibration::Texts;
use crate::{Calibration, Config, Error, Lexicon, Rule, States, Tokens};

/// Runs the model over the data, and gives all that [`fit`](crate::fit) needs besides the head, for the default rule.
///
/// # Errors
/// The data gives nothing to fit, or the model cannot be run.
pub fn collect(model: &CausalLm, data: &Calibration, progress: &mut dyn Progress) -> Result<(States, Tokens), Error> {
    collect_for(model, data, &Config::default(), progress)
}

/// The same for the `rule` and the `chat` of a config.
///
/// # Errors
/// The data gives nothing to fit, or the model cannot be run.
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
        reader
            .read_words(&contexts.openings()?, "the ordinary requests", |hidden, _| states.update_openings(hidden))?;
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

/// The parts of at most `tokens` that hold a text's wanted `positions`, which rise. Each ends at a wanted position, since
/// later tokens cannot affect it. Its targets are the tokens after those positions that have one.
fn parts(index: usize, ids: &[u32], positions: &[usize], tokens: usize) -> Vec<Sequence> {
    let part = |positions: &[usize]| {
        let end = positions[positions.len() - 1] + 1;
        let start = end.saturating_sub(tokens);
        let next: Vec<_> = positions.iter().flat_map(|position| ids.get(position + 1)).copied().collect();
        let wanted = positions.iter().map(|position| position - start);
        Sequence::new(index, ids.get(start..end).unwrap_or_default()).at(wanted).with_targets(next)
    };
    positions.chunk_by(|a, b| a / tokens == b / tokens).map(part).collect()
}

impl Reader<'_> {
    /// Hands `take` each ending of the forks, with the state before each of its tokens.
    fn read_words(
        &mut self,
        forks: &[Fork],
        origin: &str,
        mut take: impl FnMut(ArrayView2<f32>, &[u32]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let read =
            self.contexts.model.each_ending_state(forks, &mut renamed("Reading words", self.progress), |states| {
                let hidden = download(&states.hidden)?;
                states.items.into_iter().try_for_each(|word| {
                    take(
                        hidden.view().select(Axis(0), &states.rows[word.places.clone()]).view(),
                        &states.targets[word.places],
                    )
                })
            });
        located(read, origin)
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
        let (contexts, body) = (self.contexts, self.contexts.model.body());
        // Texts are encoded as they are needed, so that their tokens are never all in memory.
        let mut failure = None;
        let encoded = texts.texts.iter().enumerate().map_while(|(index, text)| {
            let encoding = contexts.encode(text, index, role).map_err(|error| failure = Some(error)).ok()?;
            Some(parts(index, &encoding.ids, &choose(text, &encoding), part_tokens(body)))
        });
        let mut count = 0;
        let read = body.run(encoded.flatten(), Job::new(stage, texts.texts.len()), self.progress, |states| {
            count += states.rows.len();
            take(download(&states.in_order())?.view(), &states.targets)
        });
        located(read, &texts.origin).and(failure.map_or(Ok(()), Err))?;
        if count == 0 {
            return Err(Error::data(
                &texts.origin,
                "no text has a position to use: each is one token long, or has its lexicon words first",
            ));
        }
        Ok(())
    }
}
