//! `--trace`

use std::fs::File;
use std::io::{self, LineWriter, Write};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use hcq::sim::Machine;

use crate::destination::Destination;
use crate::output::Failure;

/// An earlier trace in the file is kept until the new one is complete.
pub struct Trace<'a> {
    destination: Destination<'a>,
    /// The first error takes the place of the file.
    lines: Arc<Mutex<io::Result<LineWriter<File>>>>,
}

impl<'a> Trace<'a> {
    pub fn follow(machine: &Machine, path: &'a Path) -> Result<Self, Failure> {
        let destination = Destination::claim(path)?;
        let lines = Arc::new(Mutex::new(Ok(LineWriter::new(destination.begin()?))));
        let shared = lines.clone();
        machine.on_trace(move |line| {
            let mut lines = shared.lock().unwrap_or_else(PoisonError::into_inner);
            if let Ok(file) = &mut *lines
                && let Err(error) = writeln!(file, "{line}")
            {
                *lines = Err(error);
            }
        });
        Ok(Self { destination, lines })
    }

    pub fn finish(self) -> Result<(), Failure> {
        match &*self.lines.lock().unwrap_or_else(PoisonError::into_inner) {
            Ok(file) => self.destination.finish(file.get_ref()),
            Err(error) => Err(self.destination.failure(error)),
        }
    }
}
