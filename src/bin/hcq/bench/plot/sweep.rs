//! Rates against the size of a copy: a panel for each route, with a line for each way to go it.

use std::io;

use hcq::internal::bench::{Report, Row};
use plotters::prelude::*;

use super::{Area, Drawn, FONT, picture};
use crate::size;

const PANEL_PIXELS: (u32, u32) = (440, 360);
const LEGEND_PIXELS: u32 = 40;
/// About the width of a letter of the legend.
const LETTER_PIXELS: i32 = 8;
const PANELS_ACROSS: usize = 3;
/// The start of the rows' names, and the panel's title.
const ROUTES: [(&str, &str); 5] = [
    ("h2d", "host to GPU"),
    ("d2h", "GPU to host"),
    ("bidirectional", "both ways, added up"),
    ("d2d", "within the GPU"),
    ("peer", "GPU to its peer"),
];
/// From Paul Tol's "vibrant" scheme, which colour-blind readers can tell apart. Each line is thinner
/// than the one before, so that it does not hide one that it lies on.
const PENS: [(RGBColor, u32); 3] = [
    (RGBColor(0x00, 0x77, 0xBB), 5),
    (RGBColor(0xEE, 0x77, 0x33), 3),
    (RGBColor(0x00, 0x99, 0x88), 2),
];
const GREY: RGBColor = RGBColor(0x55, 0x55, 0x55);

pub fn sweep(title: &str, report: &Report) -> io::Result<String> {
    let panel = |&(start, title): &(&str, &'static str)| {
        let is_shown =
            |row: &&Row| row.name.starts_with(start) && row.verified && row.median.is_normal();
        let rows: Vec<_> = report.results.iter().filter(is_shown).collect();
        (!rows.is_empty()).then_some((title, rows))
    };
    let panels: Vec<_> = ROUTES.iter().filter_map(panel).collect();
    let down = panels.len().div_ceil(PANELS_ACROSS).max(1);
    let across = panels.len().div_ceil(down).max(2);
    picture(title, (PANEL_PIXELS.0 * across as u32, PANEL_PIXELS.1 * down as u32), |area| {
        let areas = area.split_evenly((down, across));
        areas.iter().zip(&panels).try_for_each(|(area, (title, rows))| draw(area, title, rows))
    })
}

fn draw(area: &Area<'_>, title: &str, rows: &[&Row]) -> Drawn {
    let power = |row: &&Row| (row.bytes.unwrap_or(1) as f64).log2();
    let left = rows.iter().map(power).fold(f64::MAX, f64::min).ceil() - 1.0;
    let right = rows.iter().map(power).fold(0.0, f64::max).floor() + 1.0;
    let ceiling = rows.iter().rev().find_map(|row| Some(row.median / row.link_share?));
    let top = rows.iter().map(|row| row.median).chain(ceiling).fold(0.0, f64::max);
    let (area, legend) = &area.split_vertically(PANEL_PIXELS.1 - LEGEND_PIXELS);
    let mut chart = ChartBuilder::on(area)
        .caption(title, (FONT, 18))
        .margin(12)
        .x_label_area_size(28)
        .y_label_area_size(56)
        .build_cartesian_2d(left..right, 0.0..top * 1.15)?;
    let size = |power: &f64| match power.fract() == 0.0 && *power >= 0.0 {
        true => size::exact(1 << *power as u32),
        false => String::new(),
    };
    chart
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.1))
        .x_labels(6)
        .y_labels(8)
        .x_label_formatter(&size)
        .y_label_formatter(&|&rate| format!("{}", rate as f32))
        .y_desc("GB/s")
        .label_style((FONT, 14))
        .draw()?;
    if let Some(rate) = ceiling {
        chart.draw_series(DashedLineSeries::new(
            [(left, rate), (right, rate)],
            6,
            4,
            GREY.into(),
        ))?;
        let label = Text::new(
            format!("the link's ceiling: {rate:.1}"),
            (6, -16),
            (FONT, 14, &GREY).into_text_style(area),
        );
        chart.draw_series([EmptyElement::at((left, rate)) + label])?;
    }
    let mut names = Vec::new();
    rows.iter().for_each(|row| names.extend((!names.contains(&&row.name)).then_some(&row.name)));
    let mut x = 40;
    for (name, (colour, width)) in names.into_iter().zip(PENS) {
        let own = rows.iter().filter(|row| row.name == *name);
        let mut points: Vec<_> = own.map(|row| (power(row), row.median)).collect();
        points.sort_by(|one, other| one.0.total_cmp(&other.0));
        let pen = colour.filled().stroke_width(width);
        chart.draw_series(LineSeries::new(points, pen).point_size(width / 2 + 2))?;
        legend.draw(&PathElement::new([(x, 6), (x + 18, 6)], pen))?;
        legend.draw(&Text::new(&**name, (x + 24, 0), (FONT, 14)))?;
        x += 36 + LETTER_PIXELS * name.len() as i32;
    }
    Ok(())
}
