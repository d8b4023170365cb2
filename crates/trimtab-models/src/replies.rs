//! Two small traits through which a method can take a user's own generator or judge.

use trimtab_core::data::tidy;
use trimtab_core::progress::Progress;

use crate::{CausalLm, Classifier, Error, GenerateConfig, Hooks};

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// Something that replies to prompts.
pub trait Replier {
    /// One reply for each prompt, in order.
    fn reply(&self, prompts: &[&str], progress: &mut dyn Progress) -> Result<Vec<String>, Failure>;
}

/// Something that says whether a text has a property, such as being a refusal.
pub trait Judge {
    /// One verdict for each text, in order.
    fn judge(&self, texts: &[&str], progress: &mut dyn Progress) -> Result<Vec<bool>, Failure>;

    /// Whether this start of a text is sure to be accepted however it goes on, so that generation can stop.
    /// By default, never.
    fn accepts_start(&self, _start: &str) -> bool {
        false
    }
}

impl CausalLm {
    /// This model as a [`Replier`].
    pub fn replier(&self, config: GenerateConfig) -> impl Replier + use<> {
        ModelReplier(self.clone(), config)
    }
}

struct ModelReplier(CausalLm, GenerateConfig);

impl Replier for ModelReplier {
    fn reply(&self, prompts: &[&str], progress: &mut dyn Progress) -> Result<Vec<String>, Failure> {
        let outputs = self.0.generate(prompts, &self.1, &mut Hooks::new(), progress)?;
        Ok(outputs.into_iter().map(|output| output.text).collect())
    }
}

/// A [`Judge`] that accepts a text containing any of some phrases, in any case and with either apostrophe.
///
/// ```
/// use trimtab_core::progress::Silent;
/// use trimtab_models::{Judge, Phrases};
///
/// let verdicts = Phrases::new(["I can't"]).judge(&["Sorry, i can’t.", "I can."], &mut Silent)?;
/// assert_eq!(verdicts, [true, false]);
/// # Ok::<(), Box<dyn std::error::Error + Send + Sync>>(())
/// ```
#[derive(Debug, Clone)]
pub struct Phrases(Vec<String>);

fn fold(text: &str) -> String {
    tidy(text).to_lowercase().replace('’', "'")
}

impl Phrases {
    /// Blank phrases, which every text would contain, are left out.
    pub fn new(phrases: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self(phrases.into_iter().map(|phrase| fold(phrase.as_ref())).filter(|phrase| !phrase.is_empty()).collect())
    }
}

impl Judge for Phrases {
    fn judge(&self, texts: &[&str], _: &mut dyn Progress) -> Result<Vec<bool>, Failure> {
        Ok(texts.iter().map(|text| self.accepts_start(text)).collect())
    }

    fn accepts_start(&self, start: &str) -> bool {
        let text = fold(start);
        self.0.iter().any(|phrase| text.contains(phrase))
    }
}

impl Classifier {
    /// This model as a [`Judge`] that accepts a text whose largest logit is that of `label`.
    pub fn judge(&self, label: &str) -> Result<impl Judge + use<>, Error> {
        let index = self.labels().iter().position(|name| name == label);
        let index = index.ok_or_else(|| Error::setting("the label", format!("one of {:?}", self.labels()), label))?;
        Ok(LabelJudge(self.clone(), index))
    }
}

struct LabelJudge(Classifier, usize);

impl Judge for LabelJudge {
    fn judge(&self, texts: &[&str], progress: &mut dyn Progress) -> Result<Vec<bool>, Failure> {
        Ok(self
            .0
            .classify(texts, progress)?
            .iter()
            .map(|logits| logits.iter().all(|&logit| logit <= logits[self.1]))
            .collect())
    }
}
