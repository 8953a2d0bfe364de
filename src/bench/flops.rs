//! The peak rates of an RDNA3 chip's arithmetic. `kernels/flops.s` describes the loops.

use std::time::Duration;

use super::{Options, Recorder, Row};
use crate::{Device, DeviceInfo, Grid, Memory, Program, Result};

static OBJECT: &[u8] = include_bytes!("../../kernels/flops.hsaco");
/// The object is built for gfx11-generic.
const FAMILY: &str = "gfx11";
const TIMEOUT: Duration = Duration::from_secs(120);

// As in tools/gen_flops.py.
const GROUP_SIZE: u32 = 256;
const LOOP_INSTRUCTIONS: u32 = 256;
const ACCUMULATORS: u32 = 32;

const LANES: u32 = 32;
const SIMDS_PER_CU: u32 = 2;
const WAVES_PER_SIMD: u32 = 16;
/// The side of a WMMA matrix. The upper 16 lanes must repeat the factors of the lower.
const SIDE: u32 = 16;
/// 1, 2, 3 and 4 as f16.
const HALVES: [u32; 4] = [0x3C00, 0x4000, 0x4200, 0x4400];

struct Loop {
    name: &'static str,
    /// The products that one update adds to an accumulator.
    products: u32,
    /// The accumulators that one instruction updates.
    updates: u32,
    /// The clocks for which one instruction occupies a SIMD.
    clocks: u32,
}

const LOOPS: [Loop; 4] = [
    Loop { name: "wmma_f16", products: SIDE, updates: 8, clocks: 32 },
    Loop { name: "dual_fmac_f32", products: 1, updates: 2, clocks: 1 },
    Loop { name: "dual_dot2acc_f16", products: 2, updates: 2, clocks: 1 },
    Loop { name: "fmac_f32", products: 1, updates: 1, clocks: 1 },
];

/// How much work a row is.
#[derive(Clone, Copy)]
struct Plan {
    groups: u32,
    /// The clocks of arithmetic in each wave.
    clocks: u32,
    /// The launches that are not timed.
    warm_ups: usize,
    samples: usize,
}

impl Plan {
    /// Four times the waves that the chip holds, so that no SIMD idles for long at the end. At
    /// 2.5 GHz a launch takes 54 ms, and the clock has half a second to settle.
    fn for_card(compute_units: u32, samples: usize) -> Self {
        let waves = 4 * compute_units * SIMDS_PER_CU * WAVES_PER_SIMD;
        Self { groups: waves * LANES / GROUP_SIZE, clocks: 1 << 21, warm_ups: 10, samples }
    }

    fn for_simulator(samples: usize) -> Self {
        Self { groups: 2, clocks: 1 << 11, warm_ups: 1, samples }
    }
}

/// Measures four rows, in GFLOPS:
///
/// - `wmma_f16`: 16 × 16 matrix products of f16, summed in f32
/// - `dual_fmac_f32`: dual-issue f32 multiply-adds
/// - `dual_dot2acc_f16`: dual-issue dot products of f16 pairs, summed in f32
/// - `fmac_f32`: single-issue f32 multiply-adds
///
/// On a device that is not a gfx11 chip, all are skipped.
pub fn flops(device: &Device, options: Options, recorder: &Recorder) -> Result<()> {
    let iterations = options.checked_iterations()?;
    let DeviceInfo { target, is_virtual, compute_units, max_clock_mhz, .. } = device.info();
    if !target.starts_with(FAMILY) {
        skip_all(target, recorder);
        return Ok(());
    }
    recorder.note(format!(
        "The peaks are those of {compute_units} compute units at the {max_clock_mhz} MHz that the \
         kernel driver reports. A card's real clock may be higher or lower."
    ));
    let plan = if *is_virtual {
        recorder.note(
            "The loops are short here and run on a few groups. A rate is how fast this host \
             interprets them; it predicts nothing about a card.",
        );
        Plan::for_simulator(iterations)
    } else {
        Plan::for_card(*compute_units, iterations)
    };
    let program = device.load(OBJECT)?;
    let measure = |one: &Loop| one.measure(device, &program, plan);
    LOOPS.iter().try_for_each(|one| recorder.measure(one.name, None, || measure(one)))
}

fn skip_all(target: &str, recorder: &Recorder) {
    let reason = format!("the loop is {FAMILY} assembly, and the device is {target}");
    LOOPS.iter().for_each(|one| recorder.skip(one.name, None, &reason));
}

/// Element `k` in a lane of the factor A0, A1, B0 or B1: a whole number from 1 to 4.
///
/// All are positive because RDNA 3.5 silicon is known to sum dot products of mixed signs inexactly,
/// even of small integers (ROCm/rocm-systems 12056).
fn element(factor: u32, lane: u32, k: u32) -> u32 {
    let index = (factor * SIDE + lane % SIDE) * SIDE + k;
    1 + (index.wrapping_mul(0x9E37_79B9) >> 30)
}

impl Loop {
    /// The launches run back to back, since a pause would let the clock drop.
    fn measure(&self, device: &Device, program: &Program, plan: Plan) -> Result<Row> {
        let kernel = program.kernel(self.name)?;
        let upload = |words: &[u32]| {
            let buffer = device.alloc(size_of_val(words), Memory::Device)?;
            buffer.write(0, words).map(|()| buffer)
        };
        let factors = upload(&self.factors())?;
        let totals = upload(&vec![0; (plan.groups * GROUP_SIZE * ACCUMULATORS) as usize])?;
        let (grid, rounds) = (Grid::linear(plan.groups, GROUP_SIZE), self.rounds(plan));

        let launches = plan.warm_ups + plan.samples;
        let (done, mut list) = (device.signal(0)?, device.compute_list());
        let mut spans = Vec::new();
        for launch in 1..=launches {
            let (start, end) = (device.timestamp()?, device.timestamp()?);
            list.barrier();
            list.timestamp(&start)?;
            // SAFETY: each work-item reads its lane's factors and adds to its own totals.
            unsafe { list.exec(&kernel, grid, (&totals, &factors, rounds)) }?;
            list.timestamp(&end)?;
            list.signal(&done, launch as u64)?;
            spans.push((start, end));
        }
        let mut queue = device.compute_queue()?;
        queue.submit(&mut list)?;
        (1..=launches).try_for_each(|launch| done.wait(launch as u64, TIMEOUT))?;

        let mut expected = self.closed_form(rounds);
        expected.iter_mut().for_each(|bits| *bits = bits.wrapping_mul(launches as u32));
        let verified = totals.to_vec::<u32>()?.chunks(expected.len()).all(|wave| wave == expected);
        let waves = f64::from(plan.groups * GROUP_SIZE / LANES);
        let work = waves * f64::from(rounds * LOOP_INSTRUCTIONS) * self.operations();
        let rates = spans[plan.warm_ups..]
            .iter()
            .map(|(start, end)| Ok(work / end.since(start)?.as_nanos() as f64));
        let mut row = Row::new(self.name, "GFLOPS", rates.collect::<Result<_>>()?, verified);
        let DeviceInfo { compute_units, max_clock_mhz, .. } = *device.info();
        let peak = self.peak_gigaflops(compute_units, max_clock_mhz);
        row.peak_share = (peak > 0.0).then(|| row.median / peak);
        Ok(row)
    }

    /// At least two, so that even the shortest run takes the branch.
    fn rounds(&self, plan: Plan) -> u32 {
        (plan.clocks / (self.clocks * LOOP_INSTRUCTIONS)).max(2)
    }

    /// The multiplications and additions in one instruction of one wave.
    fn operations(&self) -> f64 {
        f64::from(2 * self.products * self.updates * LANES)
    }

    fn peak_gigaflops(&self, compute_units: u32, clock_mhz: u32) -> f64 {
        let per_clock = self.operations() / f64::from(self.clocks);
        per_clock * f64::from(compute_units * SIMDS_PER_CU) * f64::from(clock_mhz) / 1e3
    }

    /// The factors' registers, row by row.
    fn factors(&self) -> Vec<u32> {
        let word = |factor, k, lane| {
            let half = |k| HALVES[element(factor, lane, k) as usize - 1];
            match self.products {
                1 => (element(factor, lane, k) as f32).to_bits(),
                _ => half(k) | half(k + 1) << 16,
            }
        };
        let rows =
            (0..4).flat_map(|factor| (0..self.products).step_by(2).map(move |k| (factor, k)));
        rows.flat_map(|(factor, k)| (0..LANES).map(move |lane| word(factor, k, lane))).collect()
    }

    /// What one update adds to an accumulator in a lane.
    fn step(&self, accumulator: u32, lane: u32) -> u32 {
        let (a, lane_of_a, b) = if self.products == SIDE {
            let (tile, register) = (accumulator / self.updates, accumulator % self.updates);
            (tile / 2, 2 * register + lane / SIDE, tile % 2)
        } else {
            (accumulator % 2, lane, accumulator % 2)
        };
        (0..self.products).map(|k| element(a, lane_of_a, k) * element(2 + b, lane, k)).sum()
    }

    /// The bits of a wave's accumulators, row by row. They stay below 2²⁴, so nothing is rounded.
    fn closed_form(&self, rounds: u32) -> Vec<u32> {
        let updates = rounds * LOOP_INSTRUCTIONS * self.updates / ACCUMULATORS;
        let sum = |start, lane| ((start + updates * self.step(start, lane)) as f32).to_bits();
        (0..ACCUMULATORS * LANES).map(|index| sum(index / LANES, index % LANES)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// AMD states 61.4 TFLOPS of f32 and 123 of f16 for the RX 7900 XTX.
    #[test]
    fn the_peaks_are_the_published_ones() {
        let peaks = LOOPS.map(|one| one.peak_gigaflops(96, 2500));
        assert_eq!(peaks, [122_880.0, 61_440.0, 122_880.0, 30_720.0]);
    }

    #[test]
    fn no_accumulator_saturates_on_a_card() {
        for one in LOOPS {
            let sums = one.closed_form(one.rounds(Plan::for_card(96, 1)));
            assert!(sums.into_iter().all(|bits| f32::from_bits(bits) < 2f32.powi(24)));
        }
    }

    #[test]
    fn another_device_has_every_row_skipped() {
        let recorder = Recorder::default();
        skip_all("sm_90", &recorder);
        let report = recorder.report();
        assert_eq!((report.results.len(), report.skipped.len()), (0, 4));
        assert!(report.skipped[0].reason.contains("gfx11 assembly, and the device is sm_90"));
    }

    #[cfg(feature = "sim")]
    #[test]
    fn only_the_right_number_of_updates_is_verified() {
        let platform = crate::Platform::new_sim(crate::sim::Config::default()).unwrap();
        let device = platform.open(0).unwrap();
        let program = device.load(OBJECT).unwrap();
        let plan = Plan::for_simulator(1);
        let verified = |one: &Loop| one.measure(&device, &program, plan).unwrap().verified;
        assert!(LOOPS.iter().all(verified));
        assert!(!verified(&Loop { updates: 2, ..LOOPS[3] }));
        assert_eq!(platform.machine().unwrap().reports(), []);
    }
}
