//! A decoder as a [`Replier`], and a classifier as a [`Judge`].

use trimtab_core::progress::Progress;
use trimtab_core::replies::{Failure, Judge, Replier};

use crate::{CausalLm, Classifier, Error, GenerateConfig, Hooks};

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

impl Classifier {
    /// This model as a [`Judge`] that accepts a text for which it [predicts](Self::predicts) `label`.
    ///
    /// # Errors
    /// There is no such label; the error lists those that there are.
    pub fn judge(&self, label: &str) -> Result<impl Judge + use<>, Error> {
        Ok(LabelJudge { classifier: self.clone(), label: self.label(label)?, label_name: label.into() })
    }
}

struct LabelJudge {
    classifier: Classifier,
    label: usize,
    label_name: String,
}

impl Judge for LabelJudge {
    fn judge(&self, texts: &[&str], progress: &mut dyn Progress) -> Result<Vec<bool>, Failure> {
        let logits = self.classifier.classify(texts, progress)?;
        Ok(logits.iter().map(|logits| self.classifier.predicts(logits, self.label)).collect())
    }

    fn description(&self) -> serde_json::Value {
        let checkpoint = self.classifier.checkpoint();
        let commit = checkpoint.commit().map(|commit| format!("@{commit}")).unwrap_or_default();
        format!("{}{commit}: {}", checkpoint.name(), self.label_name).into()
    }
}
