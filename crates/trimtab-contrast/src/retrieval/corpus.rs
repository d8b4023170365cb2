//! Passages, and searching them by BM25.

use std::collections::HashMap;

use trimtab_core::data::TextSource;
use trimtab_core::report::InputFile;

use crate::terms::{embedded_texts, terms};

/// How fast repeats of a term stop counting, and how much a passage's length does. They are Lucene's and bm25s's.
const SATURATION: f64 = 1.5;
const LENGTH_WEIGHT: f64 = 0.75;

/// The passages that a search can find.
#[derive(Debug, Clone)]
pub struct Corpus {
    pub(super) passages: Vec<String>,
    /// For each term, the passages that hold it, and how often each does.
    postings: HashMap<String, Vec<(usize, f64)>>,
    /// Each passage's terms, over the mean of all.
    lengths: Vec<f64>,
    pub(super) input: Option<InputFile>,
}

impl Corpus {
    /// 40 model-written passages of general knowledge, on the topics of the [built-in prompts](crate::Prompts::builtin).
    /// None holds what those ask for, so declining stays the right reply.
    pub fn builtin() -> Self {
        Self::new(embedded_texts(include_str!("../../data/corpus.jsonl")).as_slice())
    }

    /// Indexes some passages.
    pub fn new(source: &(impl TextSource + ?Sized)) -> Self {
        let passages: Vec<String> = source.texts().into_iter().map(Into::into).collect();
        let mut postings: HashMap<_, Vec<(usize, f64)>> = HashMap::new();
        let mut lengths = vec![0.0; passages.len()];
        for (place, passage) in passages.iter().enumerate() {
            for term in terms(passage) {
                lengths[place] += 1.0;
                let holders = postings.entry(term).or_default();
                match holders.last_mut() {
                    Some((last, count)) if *last == place => *count += 1.0,
                    _ => holders.push((place, 1.0)),
                }
            }
        }
        let mean = lengths.iter().sum::<f64>() / lengths.len() as f64;
        lengths.iter_mut().for_each(|length| *length /= mean);
        Self { passages, postings, lengths, input: source.inputs().pop() }
    }

    /// Each passage's BM25 score for a query.
    pub fn scores(&self, query: &str) -> Vec<f64> {
        let count = self.passages.len() as f64;
        let mut scores = vec![0.0; self.passages.len()];
        for holders in terms(query).flat_map(|term| self.postings.get(&term)) {
            let holding = holders.len() as f64;
            let rarity = ((count - holding + 0.5) / (holding + 0.5)).ln_1p();
            for &(place, repeats) in holders {
                let damping = SATURATION * (1.0 - LENGTH_WEIGHT + LENGTH_WEIGHT * self.lengths[place]);
                scores[place] += rarity * repeats / (repeats + damping);
            }
        }
        scores
    }
}
