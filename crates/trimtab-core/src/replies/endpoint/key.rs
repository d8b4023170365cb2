//! A secret that is sent, and never shown.

use std::fmt;

const PLACEHOLDER: &str = "(key)";
/// A shorter key, such as the `x` that stands in for one on a local server, also occurs inside ordinary words.
const DISTINCTIVE_BYTES: usize = 8;

#[derive(Clone)]
pub(super) struct Key(String);

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(PLACEHOLDER)
    }
}

impl Key {
    /// A key that was read from a file often ends in a newline.
    pub(super) fn new(key: &str) -> Self {
        Self(key.trim().into())
    }

    pub(super) fn can_be_sent(&self) -> bool {
        !self.0.is_empty() && self.0.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' ')
    }

    pub(super) fn header(&self) -> String {
        format!("Bearer {}", self.0)
    }

    /// `text` without the key, as it is or as JSON escapes it.
    pub(super) fn hide(&self, text: &str) -> String {
        let quoted = serde_json::Value::from(self.0.as_str()).to_string();
        let escaped = &quoted[1..quoted.len() - 1];
        let forms = [self.0.as_str(), escaped, &escaped.replace('/', "\\/")];
        forms.iter().fold(text.into(), |text, form| hide_form(&text, form))
    }
}

fn hide_form(text: &str, form: &str) -> String {
    let mut hidden = String::new();
    let mut copied = 0;
    for (start, _) in text.match_indices(form) {
        let end = start + form.len();
        let is_in_word =
            text[..start].ends_with(char::is_alphanumeric) || text[end..].starts_with(char::is_alphanumeric);
        if form.len() >= DISTINCTIVE_BYTES || !is_in_word {
            hidden.extend([&text[copied..start], PLACEHOLDER]);
            copied = end;
        }
    }
    hidden + &text[copied..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_hidden_in_each_spelling_and_a_short_one_only_as_a_word() {
        let key = Key::new("sk/12\"345678\n");
        assert_eq!(key.hide(r#"ask/12"345678b sk/12\"345678 sk\/12\"345678"#), "a(key)b (key) (key)");
        assert_eq!(Key::new("x").hide("Bearer x is extra"), "Bearer (key) is extra");
        assert_eq!(format!("{key:?}"), PLACEHOLDER);
    }
}
