//! Attribution maps before an edit, as wanted, and after it.

use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use trimtab_prograd::Item;

use super::{COLOURS, FONT, printable};

const WIDTH: i32 = 760;
const MOST_ITEMS: usize = 12;
/// The side of an image's map, and the size of a token's cell.
const SIDE: i32 = 196;
const CELL: (i32, i32) = (80, 26);
const TOKENS_IN_ROW: usize = 8;

enum Mark {
    /// The top left corner, the size, and a value from 0 to 1.
    Cell((i32, i32), (i32, i32), f64),
    Label((i32, i32), HPos, i32, String),
}

/// Adds one item below `top`, and gives its bottom.
fn place(item: &Item, mut top: i32, marks: &mut Vec<Mark>) -> i32 {
    let maps =
        [("before", Some(&item.map_before)), ("wanted", Some(&item.map_wanted)), ("after", item.map_after.as_ref())];
    let maps = || (0..).zip(maps).flat_map(|(slot, (name, map))| Some((slot, name, map?)));
    let after = item.error_after.map_or(String::new(), |error| format!(", {error:.4} after"));
    let heading = format!("Line {}, logit {}: error {:.4} before{after}", item.line, item.class, item.error_before);
    marks.push(Mark::Label((20, top + 14), HPos::Left, 18, heading));
    top += 32;
    if item.tokens.is_empty() {
        let size = (SIDE / item.columns.max(item.map_before.len() / item.columns) as i32).max(1);
        for (slot, name, map) in maps() {
            let left = 50 + slot * (SIDE + 36);
            marks.push(Mark::Label((left, top + 8), HPos::Left, 16, name.into()));
            let corner =
                |at: usize| (left + size * (at % item.columns) as i32, top + 20 + size * (at / item.columns) as i32);
            marks.extend(map.iter().enumerate().map(|(at, &value)| Mark::Cell(corner(at), (size, size), value)));
        }
        return top + 34 + size * (item.map_before.len() / item.columns) as i32;
    }
    for (row, tokens) in item.tokens.chunks(TOKENS_IN_ROW).enumerate() {
        for (_, name, map) in maps() {
            marks.push(Mark::Label((20, top + CELL.1 / 2), HPos::Left, 16, name.into()));
            for ((column, token), &value) in (0..).zip(tokens).zip(&map[row * TOKENS_IN_ROW..]) {
                let left = 90 + column * (CELL.0 + 2);
                marks.push(Mark::Cell((left, top), CELL, value));
                let text = token.trim_matches(' ').replace('\n', "\\n").chars().take(11).collect();
                marks.push(Mark::Label((left + CELL.0 / 2, top + CELL.1 / 2), HPos::Center, 15, text));
            }
            top += CELL.1 + 2;
        }
        top += 12;
    }
    top
}

pub fn svg(items: &[Item]) -> Result<String> {
    let mut marks = Vec::new();
    let bottom = items.iter().take(MOST_ITEMS).fold(10, |top, item| place(item, top, &mut marks));
    let part = if items.len() > MOST_ITEMS {
        format!(" These are the first {MOST_ITEMS} of {} lines.", items.len())
    } else {
        String::new()
    };
    marks.push(Mark::Label(
        (20, bottom + 10),
        HPos::Left,
        15,
        format!("Each map runs from its least value (light) to its greatest (dark).{part}"),
    ));

    let mut svg = String::new();
    let root = SVGBackend::with_string(&mut svg, (WIDTH as u32, bottom as u32 + 30)).into_drawing_area();
    root.fill(&WHITE)?;
    for mark in marks {
        match mark {
            Mark::Cell((x, y), (width, height), value) => {
                root.draw(&Rectangle::new(
                    [(x, y), (x + width, y + height)],
                    COLOURS[1].mix(0.06 + 0.94 * value).filled(),
                ))?;
            }
            Mark::Label(at, side, size, text) => {
                root.draw(&Text::new(
                    printable(&text),
                    at,
                    TextStyle::from((FONT, size)).pos(Pos::new(side, VPos::Center)),
                ))?;
            }
        }
    }
    root.present()?;
    drop(root);
    Ok(svg)
}
