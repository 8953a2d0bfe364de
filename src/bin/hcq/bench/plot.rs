//! `--plot`: the rates of a sweep of sizes, as an SVG picture.

use std::io;
use std::path::{Path, PathBuf};

use hcq::internal::bench::{Report, Row};
use plotters::prelude::*;

use crate::destination::Destination;
use crate::output::Failure;
use crate::size;

const PIXELS: (u32, u32) = (960, 560);
const FONT: &str = "sans-serif";
/// Paul Tol's "muted" scheme, which colour-blind readers can tell apart, and three more.
const COLOURS: [u32; 12] = [
    0x332288, 0xCC6677, 0x117733, 0xDDCC77, 0x88CCEE, 0x882255, 0x44AA99, 0x999933, 0xAA4499,
    0x000000, 0xEE7733, 0x888888,
];

#[derive(clap::Args)]
pub struct PlotChoice {
    /// Draw the median rates against the size
    #[arg(long, value_name = "FILE.svg", value_parser = svg_path)]
    plot: Option<PathBuf>,
}

fn svg_path(text: &str) -> Result<PathBuf, &'static str> {
    let is_svg = text.to_ascii_lowercase().ends_with(".svg");
    is_svg.then(|| text.into()).ok_or("a plot is SVG, so its name must end in .svg")
}

impl PlotChoice {
    pub fn path(&self) -> Option<&Path> {
        self.plot.as_deref()
    }

    pub fn claim(&self) -> Result<Option<Destination<'_>>, Failure> {
        self.plot.as_deref().map(Destination::claim).transpose()
    }
}

pub fn sweep(title: &str, report: &Report) -> io::Result<String> {
    let mut picture = String::new();
    draw(title, &lines(&report.results), &mut picture).map_err(io::Error::other)?;
    Ok(picture)
}

/// A name, and its points: the binary logarithm of a size, and the rate.
type Line<'a> = (&'a str, Vec<(f64, f64)>);

fn lines(rows: &[Row]) -> Vec<Line<'_>> {
    let mut lines: Vec<Line<'_>> = Vec::new();
    for row in rows.iter().filter(|row| row.verified && row.median.is_normal()) {
        let point = row.bytes.map(|bytes| ((bytes as f64).log2(), row.median));
        match lines.iter_mut().find(|(name, _)| *name == row.name) {
            Some((_, points)) => points.extend(point),
            None => lines.push((&row.name, point.into_iter().collect())),
        }
    }
    lines.iter_mut().for_each(|(_, points)| points.sort_by(|a, b| a.0.total_cmp(&b.0)));
    lines
}

fn draw(
    title: &str,
    lines: &[Line<'_>],
    picture: &mut String,
) -> Result<(), DrawingAreaErrorKind<io::Error>> {
    let extent = |axis: fn(&(f64, f64)) -> f64| {
        let values = || lines.iter().flat_map(|(_, points)| points).map(axis);
        (values().reduce(f64::min).unwrap_or(1.0), values().reduce(f64::max).unwrap_or(1.0))
    };
    let ((left, right), (low, high)) = (extent(|point| point.0), extent(|point| point.1));
    let whole = SVGBackend::with_string(picture, PIXELS).into_drawing_area();
    whole.fill(&WHITE)?;
    let (area, legend) = whole.titled(title, (FONT, 22))?.split_horizontally(PIXELS.0 - 190);
    let mut chart = ChartBuilder::on(&area)
        .margin(16)
        .x_label_area_size(40)
        .y_label_area_size(64)
        .build_cartesian_2d(
            left.ceil() - 1.5..right.floor() + 1.5,
            (low / 1.5..high * 1.5).log_scale(),
        )?;
    chart
        .configure_mesh()
        .x_max_light_lines(0)
        .x_label_formatter(&|&power| {
            if power >= 0.0 && power.fract() == 0.0 {
                size::exact(1 << power as u32)
            } else {
                String::new()
            }
        })
        .y_label_formatter(&|&rate| format!("{}", rate as f32))
        .y_desc("GB/s")
        .label_style((FONT, 15))
        .draw()?;
    for (((name, points), colour), place) in lines.iter().zip(COLOURS.iter().cycle()).zip(1..) {
        let [_, red, green, blue] = colour.to_be_bytes();
        let (style, y) = (RGBColor(red, green, blue).filled().stroke_width(2), 22 * place);
        chart.draw_series(LineSeries::new(points.iter().copied(), style).point_size(3))?;
        legend.draw(&PathElement::new([(0, y + 6), (24, y + 6)], style))?;
        legend.draw(&Text::new(name.to_string(), (32, y), (FONT, 15)))?;
    }
    whole.present()
}
