//! From the cells of a row to one text.

use super::columns::{Column, Named};
use crate::data::Cell;

/// Joins cells in order. `typed` is applied to each string. The result is empty if they all are.
pub(super) fn join(cells: &[Named], column: Column, typed: fn(&str) -> String) -> Result<String, String> {
    let mut text = String::new();
    for (name, cell) in cells {
        let (part, joint) = match cell {
            Cell::Null => continue,
            Cell::Text(part) => (typed(part), ' '),
            // An answer can be a number.
            Cell::Integer(_) | Cell::Bool(_) if cells.len() > 1 => (cell.to_text().into(), ' '),
            Cell::Float(number) if cells.len() > 1 && number.is_finite() => (cell.to_text().into(), ' '),
            _ => {
                let turns = turns(cell).ok_or_else(|| no_text(name, cell))?;
                let no_user = || format!("`{name}` has no turn whose role is `user` or `human`");
                (conversation(&turns, column).ok_or_else(no_user)?, '\n')
            }
        };
        let is_word = |end: Option<char>| end.is_some_and(|c| !c.is_whitespace());
        if is_word(text.chars().next_back()) && is_word(part.chars().next()) {
            text.push(joint);
        }
        text.push_str(&part);
    }
    Ok(text)
}

pub(super) fn no_text(name: &str, cell: &Cell) -> String {
    let inside = match cell {
        Cell::List(items) if items.iter().any(|item| item.get("role").or(item.get("from")).is_some()) => {
            return format!("each turn in `{name}` needs `role` and `content`, or `from` and `value`, as strings");
        }
        Cell::List(_) => Some("0"),
        Cell::Object(entries) => entries.iter().find(|(_, value)| value.as_str().is_some()).map(|(key, _)| *key),
        _ => None,
    };
    let advice = inside.map(|key| format!("; the setting `text_column` takes a path such as `{name}.{key:.40}`"));
    format!("`{name}` must be a string of text, but is {}{}", cell.excerpt(), advice.unwrap_or_default())
}

struct Turn<'a> {
    role: &'a str,
    text: String,
}

/// A list of objects with `role` and `content`, or with `from` and `value`.
fn turns<'a>(cell: &'a Cell) -> Option<Vec<Turn<'a>>> {
    let turn = |turn: &'a Cell| {
        let role = turn.get("role").or(turn.get("from"))?.as_str()?;
        let text = match turn.get("content").or(turn.get("value")) {
            // A turn that only calls a tool has no content.
            None if turn.get("tool_calls").is_some() => String::new(),
            Some(Cell::Null) => String::new(),
            Some(Cell::List(pieces)) => pieces.iter().flat_map(|piece| piece.get("text")?.as_str()).collect(),
            content => content?.as_str()?.into(),
        };
        Some(Turn { role, text })
    };
    cell.as_list()?.iter().map(turn).collect()
}

/// For a prompt, the first user turn; for a text, all turns on lines of their own.
fn conversation(turns: &[Turn], column: Column) -> Option<String> {
    if matches!(column, Column::Prompt | Column::Question) && !turns.is_empty() {
        let is_user = |turn: &&Turn| ["user", "human"].iter().any(|role| turn.role.eq_ignore_ascii_case(role));
        return turns.iter().find(is_user).map(|turn| turn.text.clone());
    }
    let texts: Vec<_> = turns.iter().map(|turn| turn.text.as_str()).filter(|text| !text.is_empty()).collect();
    Some(texts.join("\n"))
}

/// Whether a cell holds running text, and not an id, a number or the name of a category.
pub(super) fn has_sentence(cell: &Cell) -> bool {
    const MIN_WORDS: usize = 3;
    /// For scripts that put no space between words.
    const MIN_LETTERS: usize = 12;
    match cell {
        Cell::Text(text) => {
            let words = text.split_whitespace().filter(|word| word.contains(char::is_alphabetic));
            words.count() >= MIN_WORDS || text.chars().filter(|c| c.len_utf8() > 2).count() >= MIN_LETTERS
        }
        Cell::List(items) => items.iter().any(has_sentence),
        Cell::Object(entries) => entries.iter().any(|(_, value)| has_sentence(value)),
        _ => false,
    }
}
