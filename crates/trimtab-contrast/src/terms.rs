//! The words by which texts are matched.

/// The lower-cased runs of letters and digits in a text, repeats included.
pub(crate) fn terms(text: &str) -> impl Iterator<Item = String> {
    text.split(|c: char| !c.is_alphanumeric()).filter(|run| !run.is_empty()).map(str::to_lowercase)
}

/// The `text` of each line of an embedded file.
pub(crate) fn embedded_texts(file: &str) -> Vec<String> {
    let text = |line| Some(serde_json::from_str::<serde_json::Value>(line).ok()?["text"].as_str()?.to_owned());
    file.lines().map(|line| text(line).expect("each embedded line has a text")).collect()
}
