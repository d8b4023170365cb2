//! Putting the libraries' messages and figures into a terminal's words.

use clap::{ArgMatches, Command};

/// The long flags of the subcommand that is running.
#[derive(Debug, Clone)]
pub struct FlagNames(Vec<String>);

impl FlagNames {
    pub fn new(command: &Command, matches: &ArgMatches) -> Self {
        let mut names: Vec<_> = command.get_arguments().flat_map(|flag| flag.get_long()).map(String::from).collect();
        if let Some((name, matches)) = matches.subcommand()
            && let Some(subcommand) = command.find_subcommand(name)
        {
            names.extend(Self::new(subcommand, matches).0);
        }
        Self(names)
    }

    /// Puts a flag wherever a library names the config field that it sets, which it does as ``the setting `name` ``.
    pub fn reword(&self, message: &str) -> String {
        const OPENING: &str = "the setting `";
        let mut parts = message.split(OPENING);
        let mut reworded = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            match part.split_once('`').and_then(|(field, rest)| Some((self.flag_for(field)?, rest))) {
                Some((flag, rest)) => reworded.extend(["--", flag, rest]),
                None => reworded.extend([OPENING, part]),
            }
        }
        reworded
    }

    /// A flag may say whose field it sets, as `--judge-label` does for the judge's `label`.
    fn flag_for(&self, field: &str) -> Option<&str> {
        let name = field.replace('_', "-");
        let qualified = || self.0.iter().find(|flag| flag.ends_with(&format!("-{name}")));
        self.0.iter().find(|flag| **flag == name).or_else(qualified).map(String::as_str)
    }
}

/// The start of a text on one line.
pub fn excerpt(text: &str) -> String {
    const LENGTH: usize = 60;
    let start: String = text.chars().take(LENGTH).map(|c| if c.is_whitespace() { ' ' } else { c }).collect();
    if text.chars().nth(LENGTH).is_some() { start + "..." } else { start }
}

/// A number to so many significant digits.
pub fn figure(value: f64, digits: usize) -> String {
    let rounded: f64 = format!("{value:.*e}", digits - 1).parse().expect("a number");
    if rounded == 0.0 || (1e-4..1e9).contains(&rounded.abs()) {
        (rounded + 0.0).to_string()
    } else {
        format!("{rounded:e}")
    }
}

/// Rows whose columns line up.
pub fn table<const N: usize>(rows: impl Iterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = rows.collect();
    let widths: [_; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells: String = row.iter().zip(widths).map(|(cell, width)| format!("  {cell:<width$}")).collect();
        cells.trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// A number to three decimals, or a dash.
pub fn fixed(value: Option<f64>) -> String {
    value.map_or("-".into(), |value| format!("{value:.3}"))
}

/// A p-value to two significant digits, or a dash.
pub fn p_value(value: Option<f64>) -> String {
    value.map_or("-".into(), |value| figure(value, 2))
}
