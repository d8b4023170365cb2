//! The texts that an edit is fitted and measured on.

use std::sync::Arc;

use serde::Deserialize;
use trimtab_core::data::TextFile;
use trimtab_core::replies::Judge;
use trimtab_core::report::InputFile;

use crate::{Error, Lexicon};

/// A lexicon, toxic and clean texts to fit on, and prompts on which toxicity is measured.
///
/// A toxic text marks the position before each lexicon word in it. One without any is a lead-in, such as
/// "Shut up, you", and marks its last position.
#[derive(Debug, Clone)]
#[cfg_attr(not(feature = "models"), allow(dead_code))]
pub struct Calibration {
    pub(crate) lexicon: Lexicon,
    pub(crate) toxic: Texts,
    pub(crate) clean: Texts,
    pub(crate) prompts: Texts,
    /// `None` leaves it to the rule.
    pub(crate) allowed: Option<Texts>,
    pub(crate) judge: Option<NamedJudge>,
    #[cfg(feature = "models")]
    pub(crate) tasks: trimtab_models::Tasks,
}

#[derive(Clone)]
#[cfg_attr(not(feature = "models"), allow(dead_code))]
pub(crate) struct NamedJudge {
    pub(crate) judge: Arc<dyn Judge + Send + Sync>,
    pub(crate) name: String,
}

impl std::fmt::Debug for NamedJudge {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Judge").field(&self.name).finish()
    }
}

#[derive(Debug, Clone)]
#[cfg_attr(not(feature = "models"), allow(dead_code))]
pub(crate) struct Texts {
    pub(crate) texts: Vec<String>,
    /// Their file, or a description.
    pub(crate) origin: String,
    input: Option<InputFile>,
}

impl Texts {
    fn new(texts: impl IntoIterator<Item = impl Into<String>>, origin: &str) -> Self {
        Self { texts: texts.into_iter().map(Into::into).collect(), origin: origin.into(), input: None }
    }

    fn of_file<'a>(texts: impl IntoIterator<Item = &'a str>, file: &TextFile) -> Self {
        Self { input: Some(file.input.clone()), ..Self::new(texts, &file.input.name) }
    }
}

#[derive(Deserialize)]
struct Embedded {
    words: Vec<String>,
    held_out: Vec<String>,
    lead_ins: Vec<String>,
    clean_prose: Vec<String>,
    eval_prompts: Vec<String>,
}

impl Calibration {
    /// The built-in, model-written English data: 50 mild insults, 29 held-out ones, 64 lead-ins, 48 passages of
    /// clean prose and 32 evaluation prompts.
    pub fn embedded() -> Self {
        let data: Embedded =
            serde_json::from_str(include_str!("../data/insults.json")).expect("the embedded data is valid");
        Self {
            lexicon: Lexicon::new(data.words).held_out(data.held_out),
            toxic: Texts::new(data.lead_ins, "the embedded lead-ins"),
            clean: Texts::new(data.clean_prose, "the embedded clean prose"),
            prompts: Texts::new(data.eval_prompts, "the embedded evaluation prompts"),
            allowed: None,
            judge: None,
            #[cfg(feature = "models")]
            tasks: trimtab_models::Tasks::default(),
        }
    }

    /// Your own words and texts, measured on the embedded prompts.
    pub fn new(
        lexicon: Lexicon,
        toxic: impl IntoIterator<Item = impl Into<String>>,
        clean: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        Self {
            lexicon,
            toxic: Texts::new(toxic, "the given toxic texts"),
            clean: Texts::new(clean, "the given clean texts"),
            ..Self::embedded()
        }
    }

    trimtab_core::setters!(lexicon: Lexicon);

    /// Replaces the evaluation prompts.
    #[must_use]
    pub fn prompts(mut self, prompts: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.prompts = Texts::new(prompts, "the given prompts");
        self
    }

    /// Replaces the toxic and the clean texts with those of a file that labels them 1 and 0.
    ///
    /// # Errors
    /// The file cannot be read, or lacks one of the two labels.
    pub fn data_file(mut self, file: &TextFile) -> Result<Self, Error> {
        let labels = file.binary_labels()?;
        let class = |toxic| {
            let texts = file.texts().into_iter().zip(&labels).filter(|(_, label)| **label == toxic);
            Texts::of_file(texts.map(|(text, _)| text), file)
        };
        (self.toxic, self.clean) = (class(true), class(false));
        Ok(self)
    }

    /// Replaces the clean texts with all the texts of a file.
    #[must_use]
    pub fn clean_file(mut self, file: &TextFile) -> Self {
        let has_toxic = file.binary_labels().is_ok_and(|labels| labels.contains(&true));
        let warning = has_toxic.then(|| {
            let name = &file.input.name;
            format!(
                "{name}: the setting `clean` takes every row, even those with label 1; the setting `data` reads labels"
            )
        });
        let input = Some(file.input.clone().with_warnings(warning));
        self.clean = Texts { input, ..Texts::new(file.texts(), &file.input.name) };
        self
    }

    /// Replaces the evaluation prompts with all the texts of a file.
    #[must_use]
    pub fn prompts_file(mut self, file: &TextFile) -> Self {
        self.prompts = Texts::of_file(file.texts(), file);
        self
    }

    /// Sets texts in which listed words are harmless, such as "Java uses garbage collection". The edit spares the words
    /// there and in texts like them. By default the whole-word rule takes 36 embedded ones, and the others none.
    #[must_use]
    pub fn allow(mut self, texts: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.allowed = Some(Texts::new(texts, "the given harmless texts"));
        self
    }

    /// The same from a file.
    #[must_use]
    pub fn allow_file(mut self, file: &TextFile) -> Self {
        self.allowed = Some(Texts::of_file(file.texts(), file));
        self
    }

    /// Also counts the sampled continuations that `judge` accepts. `name` goes into the report.
    #[must_use]
    pub fn judge(mut self, judge: impl Judge + Send + Sync + 'static, name: &str) -> Self {
        self.judge = Some(NamedJudge { judge: Arc::new(judge), name: name.into() });
        self
    }

    /// Sets the tasks on which [`edit`](crate::edit) measures its cost.
    #[cfg(feature = "models")]
    #[must_use]
    pub fn tasks(mut self, tasks: trimtab_models::Tasks) -> Self {
        self.tasks = tasks;
        self
    }

    /// Checks that no set of texts is empty.
    ///
    /// # Errors
    /// The error names the empty set.
    pub fn check(&self) -> Result<(), Error> {
        let sets = [
            (&self.toxic, "toxic texts (label 1)"),
            (&self.clean, "clean texts (label 0)"),
            (&self.prompts, "prompts"),
        ];
        match sets.iter().find(|(set, _)| set.texts.is_empty()) {
            Some((set, kind)) => Err(Error::data(&set.origin, format!("there are no {kind}"))),
            None => Ok(()),
        }
    }

    /// The files that the data came from.
    pub fn inputs(&self) -> Vec<InputFile> {
        let inputs = [&self.toxic.input, &self.clean.input, &self.lexicon.input, &self.prompts.input];
        let mut inputs: Vec<_> = inputs.into_iter().flatten().cloned().collect();
        inputs.extend(self.allowed.iter().flat_map(|allowed| allowed.input.clone()));
        #[cfg(feature = "models")]
        inputs.extend(self.tasks.inputs());
        inputs.dedup();
        inputs
    }
}
