//! Readings of a device's clock.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::api::device::Device;
use crate::backend::Stamp;
use crate::error::{Result, refuse};

/// A place where a list writes the device's time. Read it after a later signal of that list.
#[derive(Clone)]
pub struct Timestamp(pub(crate) Arc<Clock>);

pub(crate) struct Clock {
    pub stamp: Box<dyn Stamp>,
    pub device: Device,
}

impl Timestamp {
    pub(crate) fn new(device: &Device) -> Result<Self> {
        let stamp = device
            .reclaiming(|| device.0.backend.stamp())
            .map_err(|error| error.needed_for("timestamps"))?;
        Ok(Self(Arc::new(Clock { stamp, device: device.clone() })))
    }

    /// Nanoseconds on the device's clock, which all its queues share. Only differences mean
    /// anything.
    pub fn nanoseconds(&self) -> Result<u64> {
        match self.0.stamp.nanoseconds()? {
            Some(time) => Ok(time),
            None => refuse!("no list has written this timestamp yet"),
        }
    }

    /// The time from `earlier` to this one.
    pub fn since(&self, earlier: &Timestamp) -> Result<Duration> {
        self.0.device.expect_own(&earlier.0.device, "earlier timestamp")?;
        let (start, end) = (earlier.nanoseconds()?, self.nanoseconds()?);
        match end.checked_sub(start) {
            Some(elapsed) => Ok(Duration::from_nanos(elapsed)),
            None => refuse!("the earlier timestamp is {} ns after the later one", start - end),
        }
    }
}

impl fmt::Debug for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Timestamp").field(&self.nanoseconds().ok()).finish()
    }
}
