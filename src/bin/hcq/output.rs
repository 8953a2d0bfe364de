//! Standard output, standard error and the exit status.

use std::fmt::Display;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};

use comfy_table::{CellAlignment, ContentArrangement, Table, presets};
use serde::{Serialize, Serializer};

/// Why a command did not succeed.
#[derive(Debug)]
pub enum Failure {
    /// The command line makes no sense.
    Usage(String),
    /// The work could not be done.
    Error(String),
    /// It was done, and the report that has been printed says what failed.
    Reported,
}

impl From<hcq::Error> for Failure {
    fn from(error: hcq::Error) -> Self {
        let flag =
            if matches!(error, hcq::Error::NoUsableGpu(_)) { " (--device sim:0)" } else { "" };
        Self::Error(format!("{error}{flag}"))
    }
}

pub struct Output {
    pub json: bool,
    /// A failure that follows the report must not add a second object.
    has_object: AtomicBool,
}

impl Output {
    pub fn new(json: bool) -> Self {
        Self { json, has_object: AtomicBool::new(false) }
    }

    /// Prints a line of the text form.
    pub fn text(&self, line: impl Display) -> Result<(), Failure> {
        if self.json { Ok(()) } else { print(line) }
    }

    /// Prints a line of a long run: in the text form, or beside the JSON on standard error. If that
    /// fails, so will the report at the end, which then says so.
    pub fn as_it_goes(&self, line: impl Display) {
        if self.json {
            progress("");
            let _ = writeln!(io::stderr(), "{line}");
        }
        let _ = self.text(line);
    }

    /// Says what is about to be tried, in a way that outlasts a frozen machine: on a terminal until
    /// the next line replaces it, and in a file or a pipe for good.
    pub fn announce(&self, line: impl Display) -> Result<(), Failure> {
        progress(&line);
        if io::stdout().is_terminal() { Ok(()) } else { self.text(line) }
    }

    /// Prints the JSON form. Its keys come in the order of the structure's fields.
    pub fn object(&self, object: &impl Serialize) -> Result<(), Failure> {
        if !self.json || self.has_object.swap(true, Ordering::Relaxed) {
            return Ok(());
        }
        let text = serde_json::to_string_pretty(object);
        print(text.map_err(|error| Failure::Error(format!("cannot write the report: {error}")))?)
    }

    /// Prints the JSON form of a command that could not do its work.
    pub fn error_object(&self, error: &str) {
        #[derive(Serialize)]
        struct Report<'a> {
            error: &'a str,
        }
        // The same text is on standard error, so a failure to print this loses nothing.
        let _ = self.object(&Report { error });
    }

    pub fn fail(&self, failure: &Failure) -> ExitCode {
        let (message, status) = match failure {
            Failure::Usage(message) => (message, 2),
            Failure::Error(message) => (message, 1),
            Failure::Reported => return ExitCode::FAILURE,
        };
        error(message);
        self.error_object(message);
        ExitCode::from(status)
    }
}

/// A JSON object whose keys are known only at run time, and keep their order.
pub struct Members<K, V>(pub Vec<(K, V)>);

impl<K: Serialize, V: Serialize> Serialize for Members<K, V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, value)| (key, value)))
    }
}

impl<K, V> FromIterator<(K, V)> for Members<K, V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(members: I) -> Self {
        Self(members.into_iter().collect())
    }
}

/// Standard output is flushed at each line's end. A closed pipe, as after `| head`, is no error:
/// the command goes on, so that its exit status is still right.
fn print(line: impl Display) -> Result<(), Failure> {
    progress("");
    match writeln!(io::stdout(), "{line}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Failure::Error(format!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}

static SHOWS_PROGRESS: AtomicBool = AtomicBool::new(true);

/// Clears the line of progress for good, so that work which goes on cannot write into a report.
pub fn end_progress() {
    progress("");
    SHOWS_PROGRESS.store(false, Ordering::Relaxed);
}

/// Replaces the line of progress on a terminal.
pub fn progress(text: impl Display) {
    if SHOWS_PROGRESS.load(Ordering::Relaxed) && io::stderr().is_terminal() {
        let _ = write!(io::stderr(), "\r\x1b[K{text}");
    }
}

/// Says on standard error why the command fails.
pub fn error(text: impl Display) {
    progress("");
    let _ = writeln!(io::stderr(), "error: {text}");
}

/// Says on standard error what is amiss without being a failure.
pub fn warn(text: impl Display) {
    progress("");
    let _ = writeln!(io::stderr(), "warning: {text}");
}

/// Escapes what a terminal would act on, in text that comes from a file.
pub fn printable(text: &str) -> String {
    let escape = |c: char| if c.is_control() { c.escape_debug().to_string() } else { c.into() };
    text.chars().map(escape).collect()
}

/// The width that a report for a terminal keeps to.
pub const COLUMNS: usize = 80;

/// Breaks `text` into lines of [`COLUMNS`]. The first starts with `label`, and the rest line up.
pub fn wrap(label: &str, text: &str) -> String {
    let (mut table, indent) = (Table::new(), label.len());
    table.load_style(presets::NOTHING).set_content_arrangement(ContentArrangement::Dynamic);
    table.set_width((COLUMNS - indent) as u16).add_row([printable(text)]);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 0)));
    label.to_owned() + &table.trim_fmt().replace('\n', &format!("\n{:indent$}", ""))
}

/// Columns without rules. Those in `numeric` are set to the right.
pub fn table(
    header: &[&str],
    numeric: &[usize],
    rows: impl Iterator<Item = Vec<String>>,
) -> String {
    spaced_table(2, header, numeric, rows)
}

pub fn spaced_table(
    gap: u16,
    header: &[&str],
    numeric: &[usize],
    rows: impl Iterator<Item = Vec<String>>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, gap));
        if numeric.contains(&index) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}
