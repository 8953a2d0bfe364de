//! `--trace`

use std::fs::File;
use std::io::{self, LineWriter, Write};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hcq::sim::Machine;

/// An earlier trace in the file is kept until the program has run.
#[derive(Clone)]
pub struct Trace(Arc<Mutex<State>>);

struct State {
    file: LineWriter<File>,
    is_emptied: bool,
    first_error: Option<io::Error>,
}

impl Trace {
    pub fn follow(machine: &Machine, path: &Path) -> io::Result<Self> {
        let file = LineWriter::new(File::options().create(true).append(true).open(path)?);
        let trace =
            Self(Arc::new(Mutex::new(State { file, is_emptied: false, first_error: None })));
        let shared = trace.clone();
        machine.on_trace(move |line| {
            let mut state = shared.state();
            if let Err(error) = state.empty_once().and_then(|()| writeln!(state.file, "{line}")) {
                state.first_error.get_or_insert(error);
            }
        });
        Ok(trace)
    }

    pub fn finish(self) -> io::Result<()> {
        let mut state = self.state();
        state.first_error.take().map_or_else(|| state.empty_once(), Err)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn empty_once(&mut self) -> io::Result<()> {
        let file = self.file.get_ref();
        if !std::mem::replace(&mut self.is_emptied, true) && file.metadata()?.is_file() {
            file.set_len(0)?;
        }
        Ok(())
    }
}
