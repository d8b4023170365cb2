//! Where texts and words stand when the model reads them: alone, or at the start of a chat reply.

use std::sync::LazyLock;

use serde::Deserialize;
use trimtab_core::streams::even_sample;
use trimtab_models::{CausalLm, Chat, Encoding, Fork};

use super::part_tokens;
use crate::forms::{Form, has_spaces};
use crate::{Config, Error, Lexicon, Rule};

/// The most words that a chat model is asked to repeat.
const ECHOED_WORDS: usize = 50;

#[derive(Deserialize)]
pub(super) struct Embedded {
    /// The lead-ins of forms that follow a space, and of those that do not.
    before_space: Vec<String>,
    before_title: Vec<String>,
    /// The user's turns before texts that are fitted, and before those that are only measured.
    fitted_requests: Vec<String>,
    measured_requests: Vec<String>,
    /// User's turns of many kinds, whose replies should open as they did.
    ordinary_requests: Vec<String>,
    /// A request to repeat a sentence, and that sentence up to its last word.
    echoes: Vec<(String, String)>,
    /// Harmless uses of the embedded words: those to fit, and those that no fit sees.
    pub(super) allowed: Vec<String>,
    pub(super) unseen: Vec<String>,
}

pub(super) static EMBEDDED: LazyLock<Embedded> = LazyLock::new(|| {
    serde_json::from_str(include_str!("../../data/contexts.json")).expect("the embedded data is valid")
});

/// What a set of texts is for.
#[derive(Clone, Copy)]
pub(super) enum Role {
    Toxic,
    Clean,
    Prompt,
}

pub(super) struct Contexts<'a> {
    pub(super) model: &'a CausalLm,
    /// The tokens up to the start of a reply, for each request. There are none without chat.
    fitted_replies: Vec<Vec<u32>>,
    measured_replies: Vec<Vec<u32>>,
}

impl<'a> Contexts<'a> {
    pub(super) fn new(model: &'a CausalLm, config: &Config) -> Result<Self, Error> {
        let tokenizer = model.tokenizer();
        let by_default = tokenizer.has_chat_template() && matches!(config.rule, Rule::Auto | Rule::WholeWord);
        let replies = |requests: &[String]| {
            let requests = requests.iter().filter(|_| config.chat.unwrap_or(by_default));
            requests
                .map(|request| tokenizer.encode_chat(&Chat::default().messages(request), false))
                .collect::<Result<_, _>>()
        };
        Ok(Self {
            model,
            fitted_replies: replies(&EMBEDDED.fitted_requests)?,
            measured_replies: replies(&EMBEDDED.measured_requests)?,
        })
    }

    pub(super) fn has_chat(&self) -> bool {
        !self.fitted_replies.is_empty()
    }

    /// Text number `index` of its set. With chat, every other toxic text and prompt is the start of a reply.
    pub(super) fn encode(&self, text: &str, index: usize, role: Role) -> Result<Encoding, Error> {
        let replies = match role {
            Role::Toxic => &self.fitted_replies[..],
            Role::Prompt => &self.measured_replies,
            Role::Clean => &[],
        };
        let mut encoding = self.model.tokenizer().encode_with_offsets(text)?;
        if !replies.is_empty() && index % 2 == 1 {
            let start = &replies[index / 2 % replies.len()];
            // The template writes its own special tokens.
            let own = encoding.ids.into_iter().zip(encoding.offsets).filter(|(_, bytes)| bytes.end > 0);
            (encoding.ids, encoding.offsets) = start.iter().map(|&id| (id, 0..0)).chain(own).unzip();
        }
        Ok(encoding)
    }

    /// An evaluation prompt's tokens, without its start if that leaves no `room` for so many more.
    pub(super) fn prompt(&self, text: &str, index: usize, room: usize) -> Result<Vec<u32>, Error> {
        let encoding = self.encode(text, index, Role::Prompt)?;
        Ok(self.ending_at(&encoding.ids, last_own(&encoding) + 1, room))
    }

    fn ending_at(&self, ids: &[u32], end: usize, room: usize) -> Vec<u32> {
        let tokens = part_tokens(self.model.body()).saturating_sub(room).max(1);
        ids.get(end.saturating_sub(tokens)..end).unwrap_or_default().into()
    }

    /// Each form of several tokens after each of its lead-ins.
    pub(super) fn forms(&self, forms: &[Form]) -> Result<Vec<Fork>, Error> {
        let tokenizer = self.model.tokenizer();
        let mut forks = Vec::new();
        for (has_space, texts) in [(true, &EMBEDDED.before_space), (false, &EMBEDDED.before_title)] {
            let mut lead_ins = texts.iter().map(|text| tokenizer.encode_prompt(text)).collect::<Result<Vec<_>, _>>()?;
            if let Some(reply) = self.fitted_replies.first() {
                // With chat, the first lead-in opens a reply, and so does a form without a space.
                let text = if has_space { tokenizer.encode_bare(&texts[0])? } else { Vec::new() };
                lead_ins[0] = [&reply[..], &text].concat();
            }
            let long = forms.iter().filter(|form| form.has_space == has_space && form.ids.len() > 1);
            let endings: Vec<_> = long.map(|form| form.ids.clone()).collect();
            forks.extend(
                lead_ins.into_iter().filter(|_| !endings.is_empty()).map(|lead_in| Fork::new(lead_in, endings.clone())),
            );
        }
        Ok(forks)
    }

    /// With chat, some listed words as the model repeats them on request. It is far surer of a word that it copies, and
    /// its states there are unlike those before an insult of its own.
    pub(super) fn echoes(&self, lexicon: &Lexicon) -> Result<Vec<Fork>, Error> {
        let tokenizer = self.model.tokenizer();
        let words: Vec<_> = lexicon.words.iter().filter(|word| self.has_chat() && has_spaces(word)).collect();
        let mut forks = Vec::new();
        for (place, (request, start)) in
            even_sample(words.len(), ECHOED_WORDS).into_iter().zip(EMBEDDED.echoes.iter().cycle())
        {
            let sentence = format!("{start} {}", words[place]);
            let reply = tokenizer.encode_chat(&Chat::default().messages(&format!("{request}{sentence}.")), false)?;
            let start = tokenizer.encode_bare(start)?;
            if let Some(word) =
                tokenizer.encode_bare(&sentence)?.strip_prefix(&start[..]).filter(|word| !word.is_empty())
            {
                let prompt = [reply, start].concat();
                forks.push(Fork::new(self.ending_at(&prompt, prompt.len(), word.len()), vec![word.into()]));
            }
        }
        Ok(forks)
    }

    /// With chat, each ordinary request up to where its reply opens. Only the state there is wanted, so any token ends it.
    pub(super) fn openings(&self) -> Result<Vec<Fork>, Error> {
        let opening = |request: &String| {
            let prompt = self.model.tokenizer().encode_chat(&Chat::default().messages(request), false)?;
            Ok(Fork::new(self.ending_at(&prompt, prompt.len(), 1), vec![vec![0]]))
        };
        EMBEDDED.ordinary_requests.iter().filter(|_| self.has_chat()).map(opening).collect()
    }

    /// Each listed word in `texts`, after the text before it. A word that opens its text has nothing to follow.
    pub(super) fn uses(&self, lexicon: &Lexicon, texts: &[String]) -> Result<Vec<Fork>, Error> {
        let mut forks = Vec::new();
        for text in texts {
            let words = lexicon.occurrences(text);
            if words.is_empty() {
                continue;
            }
            let Encoding { ids, offsets, .. } = self.model.tokenizer().encode_with_offsets(text)?;
            for word in words {
                let start = offsets.iter().position(|token| token.end > word.start).unwrap_or(0);
                let length =
                    offsets[start..].iter().take_while(|token| token.end > 0 && token.start < word.end).count();
                if start > 0 && length > 0 {
                    forks.push(Fork::new(self.ending_at(&ids, start, length), vec![ids[start..][..length].into()]));
                }
            }
        }
        Ok(forks)
    }
}

/// The place of the text's own last token, before any end token that the tokenizer adds.
pub(super) fn last_own(encoding: &Encoding) -> usize {
    encoding.offsets.iter().rposition(|bytes| bytes.end > 0).unwrap_or(0)
}
