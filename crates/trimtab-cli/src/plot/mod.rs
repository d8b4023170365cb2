//! Plots as SVG: line charts here, heat [`maps`], and named [`rows`].

mod axis;
pub mod maps;
pub mod rows;

use anyhow::Result;
use plotters::prelude::*;

use axis::Axis;
pub use axis::Scale;

/// Okabe and Ito's colours, which colour-blind readers can tell apart.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
];
/// The entries in one row of the legend, and that row's height.
const LEGEND_ROW: (usize, usize) = (5, 22);
const FONT: &str = "sans-serif";

pub struct Series {
    pub name: String,
    pub points: Vec<(f64, f64)>,
}

#[derive(Default)]
pub struct Chart {
    pub title: String,
    pub x_label: &'static str,
    pub y_label: &'static str,
    pub x_scale: Scale,
    /// A value that the y axis includes, such as 0 or chance.
    pub y_base: Option<f64>,
    /// Past seven, the colours repeat.
    pub series: Vec<Series>,
    /// The outline of a band around the first series.
    pub band: Option<Series>,
    /// A series with an axis of its own on the right, and that axis's label.
    pub right: Option<(&'static str, Series)>,
    /// Points to ring, and their entry in the legend.
    pub marked: Option<(String, Vec<(f64, f64)>)>,
}

/// plotters escapes markup, but not the characters that XML forbids.
fn printable(text: &str) -> String {
    text.chars().filter(|&c| !c.is_control() && !matches!(c, '\u{fffe}' | '\u{ffff}')).collect()
}

impl Chart {
    pub fn svg(&self) -> Result<String> {
        let mut svg = String::new();
        let (per_row, row_height) = LEGEND_ROW;
        let height = 480 + self.series.len().saturating_sub(1) / per_row * row_height;
        let root = SVGBackend::with_string(&mut svg, (760, height as u32)).into_drawing_area();
        root.fill(&WHITE)?;
        let (upper, legend) = root.split_vertically(445);
        let points = || {
            let lines = self.series.iter().chain(&self.band).flat_map(|series| &series.points);
            lines.chain(self.marked.iter().flat_map(|(_, points)| points))
        };
        let x = Axis::covering(&self.x_scale, points().map(|point| point.0));
        let y = Axis::covering(&Scale::Linear, points().map(|point| point.1).chain(self.y_base));
        let right = self
            .right
            .as_ref()
            .map(|(_, series)| Axis::covering(&Scale::Linear, series.points.iter().map(|point| point.1)));
        let mut chart = ChartBuilder::on(&upper)
            .caption(printable(&self.title), (FONT, 22))
            .margin(14)
            .x_label_area_size(48)
            .y_label_area_size(y.width())
            .right_y_label_area_size(right.as_ref().map_or(0, Axis::width))
            .build_cartesian_2d(x.clone(), y.clone())?
            .set_secondary_coord(x.clone(), right.clone().unwrap_or_else(|| y.clone()));
        chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(BLACK.mix(0.1))
            .x_desc(self.x_label)
            .y_desc(self.y_label)
            .x_label_formatter(&|value| x.label(*value))
            .y_label_formatter(&|value| y.label(*value))
            .label_style((FONT, 16))
            .draw()?;

        // The legend has a strip of its own, where it cannot hide a curve.
        let (mut left, mut entries) = (0, 0);
        let mut entry = |name: &str, radius: i32, style: ShapeStyle| {
            let top = (entries / per_row * row_height) as i32;
            left = if entries % per_row == 0 { 84 } else { left };
            legend.draw(&Circle::new((left, top + 14), radius, style))?;
            legend.draw(&Text::new(name, (left + 13, top + 9), (FONT, 16)))?;
            left += 44 + 7 * name.len() as i32;
            entries += 1;
            anyhow::Ok(())
        };
        let line = |series: &Series, colour: RGBColor| {
            let dots = if series.points.len() > 40 { 0 } else { 3 };
            LineSeries::new(series.points.clone(), colour.filled().stroke_width(2)).point_size(dots)
        };
        for (series, colour) in self.series.iter().zip(COLOURS.into_iter().cycle()) {
            chart.draw_series(line(series, colour))?;
            entry(&series.name, 5, colour.filled())?;
        }
        if let Some(band) = &self.band {
            let tint = COLOURS[0].mix(0.18).filled();
            chart.draw_series([Polygon::new(band.points.clone(), tint)])?;
            entry(&band.name, 7, tint)?;
        }
        if let Some(((label, series), axis)) = self.right.as_ref().zip(right) {
            let colour = COLOURS[self.series.len() % COLOURS.len()];
            chart
                .configure_secondary_axes()
                .y_desc(*label)
                .y_label_formatter(&|value| axis.label(*value))
                .label_style((FONT, 16).into_font().color(&colour))
                .draw()?;
            chart.draw_secondary_series(line(series, colour))?;
            entry(&series.name, 5, colour.filled())?;
        }
        if let Some((name, points)) = &self.marked {
            chart.draw_series(points.iter().map(|&point| Circle::new(point, 7, BLACK.stroke_width(2))))?;
            entry(name, 7, BLACK.stroke_width(2))?;
        }
        root.present()?;
        drop(chart);
        drop((root, upper, legend));
        Ok(svg)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_in_a_title_stays_text_and_a_single_point_is_drawn() {
        let series = vec![Series { name: "only".into(), points: vec![(0.0, 0.5)] }];
        let title = "<script>&\u{1}".into();
        let chart = Chart { title, x_scale: Scale::Counting, series, ..Chart::default() };
        let svg = chart.svg().unwrap();
        assert!(svg.contains("&lt;script&gt;&amp;\n") && !svg.contains("NaN"), "{svg}");
    }
}
