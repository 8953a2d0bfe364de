//! A matrix of rates as coloured cells.

use std::io;

use hcq::internal::bench::Report;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::{Area, Drawn, FONT, picture};
use crate::bench::table::matrices;
use crate::matrix::{self, Matrix};

const CELL: (i32, i32) = (64, 40);
/// Room for the sources' names, and for the title and the destinations' names.
const CORNER: (i32, i32) = (84, 56);
const LEAST_WIDTH: i32 = 620;
const FOOT: i32 = 36;
const SLOWEST: [f64; 3] = [247.0, 251.0, 255.0];
const QUICKEST: [f64; 3] = [8.0, 69.0, 148.0];
const UNSCALED: RGBColor = RGBColor(0xEE, 0xEE, 0xEE);
const WRONG: RGBColor = RGBColor(0xCC, 0x33, 0x11);

pub fn heat_map(title: &str, report: &Report) -> io::Result<String> {
    let matrices = matrices(report);
    let side = matrices.iter().map(|matrix| matrix.places.len()).max().unwrap_or(0) as i32;
    let (width, height) = (CORNER.0 + side * CELL.0 + 16, CORNER.1 + side * CELL.1);
    // A copy within a GPU is so much quicker that it would leave all other cells pale.
    let rows = matrices.iter().flat_map(Matrix::rows).filter(|row| !row.name.starts_with("d2d"));
    let top = rows.map(|row| row.median).fold(f64::MIN_POSITIVE, f64::max);
    let title = match report.gpus.len() {
        0 | 1 => title.into(),
        count => format!("{title}, and {} more", count - 1),
    };
    let pixels = ((width * matrices.len() as i32).max(LEAST_WIDTH) as u32, (height + FOOT) as u32);
    picture(&title, pixels, |area| {
        let key = format!(
            "GB/s from row to column. White is 0, and the darkest blue {}.",
            matrix::rate(top)
        );
        area.draw(&Text::new(key, (16, height + 12), (FONT, 15)))?;
        let mut placed = matrices.iter().zip(0..);
        placed
            .try_for_each(|(matrix, count)| draw(&area.margin(0, 0, count * width, 0), matrix, top))
    })
}

fn draw(area: &Area<'_>, matrix: &Matrix<'_>, top: f64) -> Drawn {
    let corner = |from: i32, to: i32| (CORNER.0 + to * CELL.0, CORNER.1 + from * CELL.1);
    let write = |text: &str, (x, y): (i32, i32), colour: &RGBColor| {
        let style =
            (FONT, 15, colour).into_text_style(area).pos(Pos::new(HPos::Center, VPos::Center));
        area.draw_text(text, &style, (x + CELL.0 / 2, y + CELL.1 / 2))
    };
    area.draw(&Text::new(matrix.title, (CORNER.0, 4), (FONT, 18)))?;
    for (name, from) in matrix.places.iter().zip(0..) {
        write(name, corner(from, -1), &BLACK)?;
        write(name, (corner(0, from).0, CORNER.1 - CELL.1 * 4 / 5), &BLACK)?;
        for to in 0..matrix.places.len() as i32 {
            let (fill, ink, text) = match matrix.cell(from as usize, to as usize) {
                None => (WHITE, BLACK, "-".into()),
                Some(row) if !row.verified => (WRONG, WHITE, "WRONG".into()),
                Some(row) if from == to => (UNSCALED, BLACK, matrix::rate(row.median)),
                Some(row) => {
                    let share = row.median / top;
                    let part =
                        |at: usize| (SLOWEST[at] + share * (QUICKEST[at] - SLOWEST[at])) as u8;
                    let ink = if share > 0.55 { WHITE } else { BLACK };
                    (RGBColor(part(0), part(1), part(2)), ink, matrix::rate(row.median))
                }
            };
            let (x, y) = corner(from, to);
            area.draw(&Rectangle::new(
                [(x + 1, y + 1), (x + CELL.0 - 1, y + CELL.1 - 1)],
                fill.filled(),
            ))?;
            write(&text, (x, y), &ink)?;
        }
    }
    Ok(())
}
