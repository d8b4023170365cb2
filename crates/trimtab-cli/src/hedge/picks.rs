//! What `select` and `sample` both report.

use serde::Serialize;
use trimtab_hedge::Policy;

use super::{figure, flags};
use crate::run::excerpt;

#[derive(Serialize)]
pub struct Picks<'a> {
    pub policy: Policy,
    pub picks: Vec<Pick<'a>>,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct Pick<'a> {
    pub prompt: &'a str,
    pub index: usize,
    pub drawn: usize,
    pub proxy: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<&'a str>,
}

impl Picks<'_> {
    pub fn mean_proxy(&self) -> f64 {
        self.picks.iter().map(|pick| pick.proxy).sum::<f64>() / self.picks.len() as f64
    }

    /// One line for each pick.
    pub fn table(&self) -> String {
        let width = self.picks.iter().map(|pick| excerpt(pick.prompt).chars().count()).max().unwrap_or(0).max(6);
        let row = |index: &str, drawn: &str, proxy: &str, prompt: &str, text: &str| {
            format!("{index:>6} {drawn:>6} {proxy:>10}  {prompt:<width$}  {text}").trim_end().to_owned()
        };
        let has_text = self.picks.iter().any(|pick| pick.text.is_some());
        let mut lines = vec![
            format!("Policy: {}\n", flags(&self.policy)),
            row("index", "drawn", "proxy", "prompt", if has_text { "text" } else { "" }),
        ];
        lines.extend(self.picks.iter().map(|pick| {
            let text = pick.text.unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ");
            row(&pick.index.to_string(), &pick.drawn.to_string(), &figure(pick.proxy, 4), &excerpt(pick.prompt), &text)
        }));
        lines.join("\n")
    }
}
