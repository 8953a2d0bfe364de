//! Arithmetic that heats a GPU, and whose every result is checked. kernels/check.h describes it.

use std::sync::{Arc, Mutex};

use super::KERNELS;
use super::station::Station;
use crate::host::sync::lock;
use crate::{Buffer, ComputeQueue, Grid, Kernel, Result};

// As in kernels/check.h.
const CHAINS: usize = 8;
const LANES: usize = 64;
const GROUP_SIZE: u32 = 256;

/// On any card a launch then takes some tens of milliseconds, so a desktop stays usable.
const STEPS: u32 = 1 << 16;
const GROUPS_PER_UNIT: u32 = 32;
const LAUNCHES_PER_BURST: u32 = 16;
const VIRTUAL_STEPS: u32 = 64;

pub(super) struct Heater<'a> {
    pub station: &'a Station,
    queue: Arc<Mutex<ComputeQueue>>,
    kernel: Kernel,
    expected: Buffer,
    wrong: Buffer,
    groups: u32,
    steps: u32,
}

/// What some launches in a row did.
pub(super) struct Burst {
    pub gigaflops: f64,
    /// Whether every result so far has been right.
    pub is_right: bool,
}

impl<'a> Heater<'a> {
    pub fn new(station: &'a Station) -> Result<Self> {
        let (device, info) = (&station.device, station.device.info());
        let (groups, steps) = match info.is_virtual {
            true => (1, VIRTUAL_STEPS),
            false => (info.compute_units * GROUPS_PER_UNIT, STEPS),
        };
        // A queue of its own, so that a kernel's copies run beside it.
        let queue = station.queues.compute(1)?;
        station.heat_queue.get_or_init(|| lock(&queue).name().into());
        Ok(Self {
            station,
            queue,
            kernel: KERNELS.load(device)?.kernel("heat")?,
            expected: device.upload(&results(steps))?,
            wrong: device.upload(&[0u32])?,
            groups,
            steps,
        })
    }

    pub fn burst(&self) -> Result<Burst> {
        let device = &self.station.device;
        let (start, end, done) = (device.timestamp()?, device.timestamp()?, device.signal(0)?);
        let grid = Grid::linear(self.groups, GROUP_SIZE);
        let mut list = device.compute_list();
        list.timestamp(&start)?;
        for _ in 0..LAUNCHES_PER_BURST {
            // SAFETY: it reads a word for each lane, and adds to the one word of `wrong`.
            unsafe { list.exec(&self.kernel, grid, (&self.expected, self.steps, &self.wrong)) }?;
        }
        list.timestamp(&end)?;
        list.signal(&done, 1)?;
        lock(&self.queue).submit(&mut list)?;
        done.wait(1, self.station.timeout())?;
        let items = f64::from(self.groups * GROUP_SIZE * LAUNCHES_PER_BURST);
        let operations = 2.0 * items * CHAINS as f64 * f64::from(self.steps);
        let gigaflops = operations / end.since(&start)?.as_nanos().max(1) as f64;
        Ok(Burst { gigaflops, is_right: self.wrong.to_vec::<u32>()? == [0] })
    }
}

/// What each lane must get. A fused multiply-add is rounded in the same way everywhere.
fn results(steps: u32) -> [u32; LANES] {
    std::array::from_fn(|lane| {
        let mut chains: [f32; CHAINS] =
            std::array::from_fn(|chain| (lane * CHAINS + chain) as f32 / 512.0);
        for _ in 0..steps {
            chains = chains.map(|x| x.mul_add(x, -1.9));
        }
        chains.iter().fold(0, |bits, x| bits ^ x.to_bits())
    })
}

#[cfg(all(test, feature = "sim"))]
mod tests {
    use super::*;
    use crate::check::station::Sharing;
    use crate::{Platform, sim};

    #[test]
    fn one_wrong_result_is_noticed() {
        let device = Platform::new_sim(sim::Config::default()).unwrap().open(0).unwrap();
        let station = Station::new(0, device, Sharing { on_card: 1, on_host: 1 }, None).unwrap();
        let heater = Heater::new(&station).unwrap();
        assert!(heater.burst().unwrap().is_right);
        heater.expected.write(4 * 37, &[results(heater.steps)[37] ^ 1]).unwrap();
        assert!(!heater.burst().unwrap().is_right);
    }
}
