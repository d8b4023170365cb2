//! What `select` and `sample` both show.

use trimtab_hedge::Picks;

use super::flags;
use crate::wording::{excerpt, figure};

/// One line for each pick.
pub fn table(Picks { policy, picks, .. }: &Picks) -> String {
    let width = picks.iter().map(|pick| excerpt(&pick.prompt).chars().count()).max().unwrap_or(0).max("prompt".len());
    let row = |index: &str, drawn: &str, proxy: &str, prompt: &str, text: &str| {
        format!("{index:>6} {drawn:>6} {proxy:>10}  {prompt:<width$}  {text}").trim_end().to_owned()
    };
    let has_text = picks.iter().any(|pick| pick.text.is_some());
    let mut lines = vec![
        format!("Policy: {}\n", flags(policy)),
        row("index", "drawn", "proxy", "prompt", if has_text { "text" } else { "" }),
    ];
    lines.extend(picks.iter().map(|pick| {
        let text = pick.text.as_deref().unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ");
        row(&pick.index.to_string(), &pick.drawn.to_string(), &figure(pick.proxy, 4), &excerpt(&pick.prompt), &text)
    }));
    lines.join("\n")
}
