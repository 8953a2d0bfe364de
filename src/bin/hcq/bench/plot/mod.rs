//! `--plot`: a report as an SVG picture.

mod heat_map;
mod sweep;

use std::io;
use std::path::{Path, PathBuf};

use plotters::coord::Shift;
use plotters::prelude::*;

pub use heat_map::heat_map;
pub use sweep::sweep;

use crate::destination::Destination;
use crate::output::Failure;

const FONT: &str = "sans-serif";
const TITLE_PIXELS: u32 = 44;

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Drawn = Result<(), DrawingAreaErrorKind<io::Error>>;

#[derive(clap::Args)]
pub struct PlotChoice {
    /// Draw the median rates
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

/// A picture that has `title` above an area of this size.
fn picture(
    title: &str,
    (width, height): (u32, u32),
    draw: impl FnOnce(&Area<'_>) -> Drawn,
) -> io::Result<String> {
    let mut text = String::new();
    let whole =
        SVGBackend::with_string(&mut text, (width, height + TITLE_PIXELS)).into_drawing_area();
    let all = || {
        whole.fill(&WHITE)?;
        whole.draw(&Text::new(title, (16, 14), (FONT, 22)))?;
        draw(&whole.margin(TITLE_PIXELS, 0, 0, 0))?;
        whole.present()
    };
    all().map_err(io::Error::other)?;
    drop(whole);
    Ok(text)
}
