//! `--profile`

use std::path::{Path, PathBuf};

use hcq::Device;
use hcq::profile::{Event, Profile, Profiler};

use crate::destination::Destination;
use crate::output::{self, Failure};

#[derive(clap::Args, Default)]
pub struct ProfileChoice {
    /// Write when each launch and copy ran, as a trace for ui.perfetto.dev; this slows the work
    #[arg(long, value_name = "FILE")]
    profile: Option<PathBuf>,
}

impl ProfileChoice {
    pub fn claim(&self) -> Result<Option<Destination<'_>>, Failure> {
        self.profile.as_deref().map(Destination::claim).transpose()
    }

    pub fn path(&self) -> Option<&Path> {
        self.profile.as_deref()
    }

    pub fn is_wanted(&self) -> bool {
        self.profile.is_some()
    }

    /// Does `work`, and saves what the devices did meanwhile, even if it failed.
    pub fn around<'a, T>(
        &self,
        devices: impl IntoIterator<Item = &'a Device>,
        work: impl FnOnce() -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let Some(destination) = self.claim()? else { return work() };
        let profiler = Profiler::start(devices)?;
        let (result, profile) = (work(), profiler.finish());
        // If the work failed before it ran anything but uploads, an earlier trace is worth more.
        let is_upload = |event: &Event| event.queue.ends_with("(staging)");
        let is_worthless = result.is_err() && profile.events.iter().all(is_upload);
        let saved = if is_worthless { Ok(()) } else { save(&profile, &destination) };
        match (result, saved) {
            // The report has already shown the work's failure, so the unsaved file is what to tell.
            (Ok(_) | Err(Failure::Reported), Err(unsaved)) => Err(unsaved),
            (result, _) => result,
        }
    }
}

pub fn save(profile: &Profile, destination: &Destination<'_>) -> Result<(), Failure> {
    if profile.missed > 0 {
        output::warn(format_args!("the profile lacks {} launches or copies", profile.missed));
    }
    destination.write(|file| profile.write_trace(file))
}
