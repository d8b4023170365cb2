//! A plot with one named row for each thing: a bar, a dot, or both.

use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::axis::{Axis, Scale};
use super::{COLOURS, FONT, printable};
use crate::wording::excerpt;

const ROW_HEIGHT: usize = 24;

pub struct Row {
    pub name: String,
    pub bar: Option<[f64; 2]>,
    pub dot: Option<f64>,
    pub stands_out: bool,
}

pub fn svg(title: &str, x_label: &str, rows: &[Row]) -> Result<String> {
    let names: Vec<_> = rows.iter().map(|row| printable(&excerpt(&row.name))).collect();
    let name_width = 24 + 8 * names.iter().map(|name| name.chars().count()).max().unwrap_or(0) as u32;
    let mut svg = String::new();
    let root = SVGBackend::with_string(&mut svg, (640 + name_width, (120 + ROW_HEIGHT * rows.len()) as u32))
        .into_drawing_area();
    root.fill(&WHITE)?;
    let x = Axis::covering(
        &Scale::Linear,
        rows.iter()
            .flat_map(|row| row.bar.into_iter().flatten().chain(row.dot))
            .chain(rows.iter().all(|row| row.bar.is_none() && row.dot.is_none()).then_some(0.0)),
    );
    let mut chart = ChartBuilder::on(&root)
        .caption(printable(title), (FONT, 22))
        .margin(14)
        .margin_left(name_width)
        .x_label_area_size(48)
        .build_cartesian_2d(x.clone(), rows.len().max(1) as f64..0.0)?;
    chart
        .configure_mesh()
        .disable_y_mesh()
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.1))
        .x_desc(x_label)
        .x_label_formatter(&|value| x.label(*value))
        .label_style((FONT, 16))
        .draw()?;
    let right_aligned = TextStyle::from((FONT, 16)).pos(Pos::new(HPos::Right, VPos::Center));
    for (place, (row, name)) in rows.iter().zip(names).enumerate() {
        let (middle, colour) = (place as f64 + 0.5, COLOURS[usize::from(row.stands_out)]);
        let (_, y) = chart.backend_coord(&(0.0, middle));
        root.draw(&Text::new(name, (name_width as i32 - 8, y), &right_aligned))?;
        let tint = COLOURS[0].mix(if row.dot.is_some() { 0.25 } else { 0.8 }).filled();
        chart.draw_series(
            row.bar.map(|[low, high]| Rectangle::new([(low, middle - 0.3), (high, middle + 0.3)], tint)),
        )?;
        chart.draw_series(row.dot.map(|dot| Circle::new((dot, middle), 5, colour.filled())))?;
    }
    root.present()?;
    drop(chart);
    drop(root);
    Ok(svg)
}
