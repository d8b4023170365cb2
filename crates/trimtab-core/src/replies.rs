//! Two small traits through which a method can take a user's own generator or judge. Neither needs a model or burn.

use crate::data::tidy;
use crate::progress::Progress;

/// Whatever error a [`Replier`] or a [`Judge`] has.
pub type Failure = Box<dyn std::error::Error + Send + Sync>;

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

/// A [`Judge`] that accepts a text containing any of some phrases, in any case and with either apostrophe.
///
/// ```
/// use trimtab_core::progress::Silent;
/// use trimtab_core::replies::{Judge, Phrases};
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
