//! Line charts as SVG.

use std::ops::Range;
use std::path::Path;

use anyhow::{Result, ensure};
use plotters::coord::ranged1d::{DefaultFormatting, KeyPointHint};
use plotters::prelude::*;

/// Okabe and Ito's colours, which colour-blind readers can tell apart.
const COLOURS: [RGBColor; 4] =
    [RGBColor(0, 114, 178), RGBColor(213, 94, 0), RGBColor(0, 158, 115), RGBColor(204, 121, 167)];
const FONT: &str = "sans-serif";

pub struct Series {
    pub name: &'static str,
    pub points: Vec<(f64, f64)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scale {
    Linear,
    /// Linear, with ticks at whole numbers only.
    Counting,
    /// Linear near 0 and logarithmic beyond 1.
    Compressed,
}

pub struct Chart {
    pub title: String,
    pub x_label: &'static str,
    pub y_label: &'static str,
    pub x_scale: Scale,
    /// A value that the y axis includes, such as 0 or chance.
    pub y_base: f64,
    /// At most four.
    pub series: Vec<Series>,
    /// Points to ring, and their entry in the legend.
    pub marked: Option<(String, Vec<(f64, f64)>)>,
}

/// Checks the name before a long run. Insisting on `.svg` also keeps a slip from overwriting a data file.
pub fn check_name(path: &Path) -> Result<()> {
    ensure!(
        path.extension().is_some_and(|end| end.eq_ignore_ascii_case("svg")),
        "--plot must name an .svg file, but is {}",
        path.display()
    );
    Ok(())
}

#[derive(Clone)]
struct Axis(Scale, Range<f64>);

impl Axis {
    /// Covers the values, with a margin.
    fn covering(scale: Scale, values: impl Iterator<Item = f64>) -> Self {
        let (low, high) =
            values.fold((f64::INFINITY, f64::NEG_INFINITY), |(low, high), value| (low.min(value), high.max(value)));
        let mut axis = Self(scale, low..high);
        let (low, high) = (axis.place(low), axis.place(high));
        let margin = if high > low { 0.03 * (high - low) } else { 0.5 };
        let value = |place: f64| if scale == Scale::Compressed { place.sinh().min(f64::MAX) } else { place };
        axis.1 = value(low - margin)..value(high + margin);
        axis
    }

    fn place(&self, value: f64) -> f64 {
        if self.0 == Scale::Compressed { value.asinh() } else { value }
    }
}

impl Ranged for Axis {
    type FormatOption = DefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, (first, last): (i32, i32)) -> i32 {
        let (low, high) = (self.place(self.1.start), self.place(self.1.end));
        first + (f64::from(last - first) * (self.place(*value) - low) / (high - low)).round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        let even = || plotters::coord::types::RangedCoordf64::from(self.1.clone()).key_points(hint.max_num_points());
        match self.0 {
            Scale::Linear => even(),
            Scale::Counting => even().into_iter().filter(|tick| (tick - tick.round()).abs() < 1e-9).collect(),
            Scale::Compressed => {
                (0..12).map(|power| 10_f64.powi(power)).chain([0.0]).filter(|tick| self.1.contains(tick)).collect()
            }
        }
    }

    fn range(&self) -> Range<f64> {
        self.1.clone()
    }
}

impl Chart {
    pub fn write(&self, path: &Path) -> Result<()> {
        Ok(trimtab_core::output::write_file(path, self.svg()?.as_bytes())?)
    }

    fn svg(&self) -> Result<String> {
        let mut svg = String::new();
        let root = SVGBackend::with_string(&mut svg, (760, 480)).into_drawing_area();
        root.fill(&WHITE)?;
        let (upper, legend) = root.split_vertically(445);
        let points = || {
            self.series
                .iter()
                .flat_map(|series| &series.points)
                .chain(self.marked.iter().flat_map(|(_, points)| points))
        };
        let x = Axis::covering(self.x_scale, points().map(|point| point.0));
        let y = Axis::covering(Scale::Linear, points().map(|point| point.1).chain([self.y_base]));
        // plotters escapes markup, but not the control characters that XML forbids.
        let title: String = self.title.chars().filter(|c| !c.is_control()).collect();
        let mut chart = ChartBuilder::on(&upper)
            .caption(title, (FONT, 22))
            .margin(14)
            .x_label_area_size(48)
            .y_label_area_size(66)
            .build_cartesian_2d(x, y)?;
        let tick = |value: &f64| format!("{}", (value * 1e9).round() / 1e9 + 0.0);
        chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(BLACK.mix(0.1))
            .x_desc(self.x_label)
            .y_desc(self.y_label)
            .x_label_formatter(&tick)
            .y_label_formatter(&tick)
            .label_style((FONT, 16))
            .draw()?;

        // The legend has a strip of its own, where it cannot hide a curve.
        let mut left = 84;
        let mut entry = |name: &str, radius: i32, style: ShapeStyle| {
            legend.draw(&Circle::new((left, 14), radius, style))?;
            legend.draw(&Text::new(name, (left + 13, 9), (FONT, 16)))?;
            left += 44 + 7 * name.len() as i32;
            anyhow::Ok(())
        };
        for (series, colour) in self.series.iter().zip(COLOURS) {
            chart.draw_series(
                LineSeries::new(series.points.iter().copied(), colour.filled().stroke_width(2)).point_size(3),
            )?;
            entry(series.name, 5, colour.filled())?;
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
        let series = vec![Series { name: "only", points: vec![(0.0, 0.5)] }];
        let title = "<script>&\u{1}".into();
        let chart =
            Chart { title, x_label: "x", y_label: "y", x_scale: Scale::Counting, y_base: 0.5, series, marked: None };
        let svg = chart.svg().unwrap();
        assert!(svg.contains("&lt;script&gt;&amp;\n") && !svg.contains("NaN"), "{svg}");
    }
}
