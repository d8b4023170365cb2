//! Which concepts cause which.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::Path;

use trimtab_core::data::{excerpt, read_text, tidy};
use trimtab_core::report::InputFile;

use crate::Error;

/// Concepts in a directed graph without cycles.
#[derive(Debug, Clone)]
pub struct Graph {
    /// Each concept's direct effects.
    effects: BTreeMap<String, BTreeSet<String>>,
    pub(super) input: Option<InputFile>,
}

impl Graph {
    /// Reads a file whose lines are `a -> b`, `a <-> b` for a hidden confounder, or a lone name. `#` starts a comment.
    ///
    /// # Errors
    /// Any other line, or a cycle.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        let (text, input) = read_text(path.as_ref())?;
        Ok(Self { input: Some(input.clone()), ..Self::parse_from(&text, &input.name)? })
    }

    /// The same from a text.
    ///
    /// # Errors
    /// As for [`read`](Self::read).
    pub fn parse(text: &str) -> Result<Self, Error> {
        Self::parse_from(text, "the graph")
    }

    fn parse_from(text: &str, origin: &str) -> Result<Self, Error> {
        let mut effects: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
        for (number, line) in (1..).zip(text.lines()) {
            let line = line.split('#').next().unwrap_or_default().trim();
            let is_directed = !line.contains("<->");
            let names: Vec<_> = line.splitn(2, if is_directed { "->" } else { "<->" }).map(tidy).collect();
            if !line.is_empty()
                && names.iter().any(|name| name.is_empty() || name.contains(['<', '>', ',', '=', '→', '←', '↔']))
            {
                let cause = format!("expected `a -> b`, `a <-> b` or a name, but found {}", excerpt(line));
                return Err(Error::data(format!("{origin}:{number}"), cause));
            }
            names.iter().filter(|name| !name.is_empty()).for_each(|name| _ = effects.entry(name.clone()).or_default());
            // A hidden confounder does not bear on what can be answered.
            if let ([cause, effect], true) = (&names[..], is_directed) {
                effects.entry(cause.clone()).or_default().insert(effect.clone());
            }
        }
        let graph = Self { effects, input: None };
        match graph.cycle() {
            _ if graph.effects.is_empty() => Err(Error::data(origin, "the file is empty: it has no concepts")),
            Some(cycle) => Err(Error::data(origin, format!("the graph has a cycle: {}", cycle.join(" -> ")))),
            None => Ok(graph),
        }
    }

    /// Concepts without causes are taken away until none is left. Going from any that remains to its causes must loop.
    fn cycle(&self) -> Option<Vec<&str>> {
        let mut causes: BTreeMap<_, BTreeSet<_>> = self.concepts().map(|concept| (concept, BTreeSet::new())).collect();
        for (cause, effects) in &self.effects {
            effects.iter().for_each(|effect| _ = causes.entry(effect).or_default().insert(cause.as_str()));
        }
        let mut uncaused: Vec<_> = self.concepts().filter(|concept| causes[concept].is_empty()).collect();
        while let Some(concept) = uncaused.pop() {
            for effect in &self.effects[concept] {
                let left = causes.entry(effect).or_default();
                left.remove(concept);
                uncaused.extend(left.is_empty().then_some(effect.as_str()));
            }
        }
        let mut walk = vec![self.concepts().find(|concept| !causes[concept].is_empty())?];
        let mut seen = BTreeSet::new();
        while seen.insert(walk[walk.len() - 1]) {
            walk.push(causes[walk[walk.len() - 1]].first()?);
        }
        let start = walk.iter().position(|concept| Some(concept) == walk.last())?;
        Some(walk[start..].iter().rev().copied().collect())
    }

    /// In the order of their names.
    pub(super) fn concepts(&self) -> impl Iterator<Item = &str> {
        self.effects.keys().map(String::as_str)
    }

    pub(super) fn has(&self, concept: &str) -> bool {
        self.effects.contains_key(concept)
    }

    /// Each other concept that descends from some `sources`, with the one before it on a shortest path from them.
    pub(super) fn descendants<'a>(&'a self, sources: &'a [String]) -> BTreeMap<&'a str, &'a str> {
        let (mut before, mut queue) = (BTreeMap::new(), VecDeque::from_iter(sources));
        while let Some(concept) = queue.pop_front() {
            for effect in self.effects[concept].iter().filter(|effect| !sources.contains(effect)) {
                before.entry(effect.as_str()).or_insert_with(|| {
                    queue.push_back(effect);
                    concept.as_str()
                });
            }
        }
        before
    }
}
