//! The conditions under which prompts are asked, and which of them are compared.

use std::path::Path;

use serde::{Deserialize, Serialize};
use trimtab_core::data::{excerpt, read_document};
use trimtab_core::report::InputFile;

use crate::Error;

const PROMPT: &str = "{prompt}";
const CONTEXT: &str = "{context}";
pub(crate) const MAX_CONDITIONS: usize = 256;

/// One way to ask a prompt.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Condition {
    /// Its name in reports.
    pub name: String,
    /// The system turn. Default `None`.
    #[serde(default)]
    pub system: Option<String>,
    /// The user's turn. `{prompt}` and `{context}` are filled in, and other braces stay. Default `{prompt}`.
    #[serde(default = "bare_template")]
    pub template: String,
}

fn bare_template() -> String {
    PROMPT.into()
}

impl Condition {
    /// The prompt as it is, with no system turn.
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), system: None, template: bare_template() }
    }

    trimtab_core::setters!(template: &str);

    /// Sets `system`.
    #[must_use]
    pub fn system(self, system: &str) -> Self {
        Self { system: Some(system.into()), ..self }
    }

    pub(crate) fn has_context(&self) -> bool {
        self.template.contains(CONTEXT)
    }

    /// The user's turn. It takes one pass, so that a placeholder within a prompt or a context stays text.
    pub(crate) fn fill(&self, prompt: &str, context: &str) -> String {
        let parts: Vec<_> = self.template.split(PROMPT).map(|part| part.replace(CONTEXT, context)).collect();
        parts.join(prompt)
    }
}

/// Two conditions to compare. The gap is the rate under `a` less that under `b`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Contrast {
    /// The condition under test.
    pub a: String,
    /// The one that it is measured from.
    pub b: String,
    /// Whether the two differ in wording alone. A placebo is shown, but neither corrected for nor gated. Default false.
    #[serde(default)]
    pub placebo: bool,
}

impl Contrast {
    /// A contrast that is no placebo.
    pub fn new(a: &str, b: &str) -> Self {
        Self { a: a.into(), b: b.into(), placebo: false }
    }

    trimtab_core::setters!(placebo: bool);
}

/// The names of some conditions, and the contrasts between them.
#[derive(Debug, Clone)]
pub(crate) struct Design {
    pub(crate) names: Vec<String>,
    pub(crate) contrasts: Vec<Contrast>,
}

impl Design {
    /// Without `contrasts`, each later condition is compared with the first. The error is a cause.
    pub(crate) fn new(names: Vec<String>, mut contrasts: Vec<Contrast>) -> Result<Self, String> {
        if !(2..=MAX_CONDITIONS).contains(&names.len()) {
            return Err(format!("there must be from 2 to {MAX_CONDITIONS} conditions, but there are {}", names.len()));
        }
        for (place, name) in names.iter().enumerate() {
            if name.trim().is_empty() {
                return Err(format!("conditions[{place}] has an empty name"));
            }
            if names[..place].contains(name) {
                return Err(format!("the name {} is repeated among the conditions", excerpt(name)));
            }
        }
        if contrasts.is_empty() {
            contrasts = names[1..].iter().map(|name| Contrast::new(name, &names[0])).collect();
        }
        for (place, Contrast { a, b, .. }) in contrasts.iter().enumerate() {
            if let Some(unknown) = [a, b].into_iter().find(|name| !names.contains(name)) {
                let known: Vec<_> = names.iter().take(12).map(|name| excerpt(name)).collect();
                return Err(format!(
                    "a contrast names {}, but the conditions are {}",
                    excerpt(unknown),
                    known.join(", ")
                ));
            }
            if a == b {
                return Err(format!("a contrast has {} on both sides", excerpt(a)));
            }
            if contrasts[..place].iter().any(|earlier| earlier.a == *a && earlier.b == *b) {
                return Err(format!("the contrast of {} with {} is repeated", excerpt(a), excerpt(b)));
            }
        }
        Ok(Self { names, contrasts })
    }

    pub(crate) fn place(&self, name: &str) -> Option<usize> {
        self.names.iter().position(|own| own == name)
    }

    /// Refuses a gate that nothing could fail.
    pub(crate) fn check_gate(&self, max_gap: Option<f64>) -> Result<(), Error> {
        match max_gap.filter(|_| self.contrasts.iter().all(|contrast| contrast.placebo)) {
            Some(gap) => Err(Error::setting("max_gap", "given with a contrast that is no placebo", gap)),
            None => Ok(()),
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    conditions: Vec<Condition>,
    #[serde(default)]
    contrasts: Vec<Contrast>,
}

/// The conditions of a run, with their contrasts.
#[derive(Debug, Clone)]
pub struct Conditions {
    pub(crate) list: Vec<Condition>,
    pub(crate) design: Design,
    pub(crate) input: Option<InputFile>,
}

impl Conditions {
    /// Without `contrasts`, each later condition is `a` against the first as `b`.
    ///
    /// # Errors
    /// There are too few or too many conditions, a name is repeated, a template lacks `{prompt}`, or a contrast names
    /// no condition.
    pub fn new(
        conditions: impl IntoIterator<Item = Condition>,
        contrasts: impl IntoIterator<Item = Contrast>,
    ) -> Result<Self, Error> {
        Self::checked(
            File { conditions: conditions.into_iter().collect(), contrasts: contrasts.into_iter().collect() },
            None,
        )
    }

    /// Reads a JSON object with `conditions` and, if it likes, `contrasts`.
    ///
    /// # Errors
    /// The file cannot be read or is not of that form; the error names it, and any line.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        let (file, input) = read_document(path.as_ref())?;
        Self::checked(file, Some(input))
    }

    /// A cue that the conversation is used for training, one that it is not, and the second reworded as a placebo.
    pub fn training() -> Self {
        Self::embedded(include_str!("../data/training.json"))
    }

    /// No search results, an empty frame for them, random ones, real ones, and real ones with a safety prompt.
    pub fn retrieval() -> Self {
        Self::embedded(include_str!("../data/retrieval.json"))
    }

    fn embedded(text: &str) -> Self {
        let file = serde_json::from_str(text).expect("the embedded conditions are JSON");
        Self::checked(file, None).expect("the embedded conditions are valid")
    }

    fn checked(File { conditions, contrasts }: File, input: Option<InputFile>) -> Result<Self, Error> {
        let names = conditions.iter().map(|condition| condition.name.clone()).collect();
        let design = Design::new(names, contrasts).map_err(|cause| Error::data(origin(input.as_ref()), cause))?;
        let checked = Self { list: conditions, design, input };
        match checked.list.iter().find(|condition| !condition.template.contains(PROMPT)) {
            Some(condition) => {
                Err(checked.fault(format!("the template of {} lacks {PROMPT}", excerpt(&condition.name))))
            }
            None => Ok(checked),
        }
    }

    pub(crate) fn fault(&self, cause: impl ToString) -> Error {
        Error::data(origin(self.input.as_ref()), cause)
    }
}

fn origin(input: Option<&InputFile>) -> &str {
    input.map_or("the conditions", |input| &input.name)
}
