//! The peak rates of an RDNA3 or RDNA4 chip's arithmetic. `kernels/flops.s` describes the loops.

use std::time::Duration;

use super::{Options, Recorder, Row};
use crate::code_object::loader::{Family, GFX11, GFX12};
use crate::{Device, DeviceInfo, Grid, Memory, Program, Result};

const TIMEOUT: Duration = Duration::from_secs(120);

// As in tools/gen_flops.py.
const GROUP_SIZE: u32 = 256;
const LOOP_INSTRUCTIONS: u32 = 256;
const ACCUMULATORS: u32 = 32;

const LANES: u32 = 32;
const SIMDS_PER_CU: u32 = 2;
const WAVES_PER_SIMD: u32 = 16;
/// The side of a WMMA matrix.
const SIDE: u32 = 16;

/// A type of factor: its width, and the bits of 1, 2, 3 and 4.
#[derive(Clone, Copy)]
struct Format {
    bits: u32,
    numbers: [u32; 4],
}

const F32: Format =
    Format { bits: 32, numbers: [0x3F80_0000, 0x4000_0000, 0x4040_0000, 0x4080_0000] };
const F16: Format = Format { bits: 16, numbers: [0x3C00, 0x4000, 0x4200, 0x4400] };
const FP8: Format = Format { bits: 8, numbers: [0x38, 0x40, 0x44, 0x48] };

#[derive(Clone, Copy)]
struct Loop {
    name: &'static str,
    format: Format,
    /// The products that one update adds to an accumulator.
    products: u32,
    /// The accumulators that one instruction updates.
    updates: u32,
    /// The clocks for which one instruction occupies a SIMD.
    clocks: u32,
    /// Whether each half of the wave holds half of a matrix's factors, as on RDNA4. On RDNA3 the
    /// upper half repeats those of the lower.
    split: bool,
}

const FMAC: Loop =
    Loop { name: "fmac_f32", format: F32, products: 1, updates: 1, clocks: 1, split: false };
const DUAL_FMAC: Loop = Loop { name: "dual_fmac_f32", updates: 2, ..FMAC };
const DUAL_DOT: Loop = Loop { name: "dual_dot2acc_f16", format: F16, products: 2, ..DUAL_FMAC };
const RDNA3_WMMA: Loop =
    Loop { name: "wmma_f16", format: F16, products: SIDE, updates: 8, clocks: 32, split: false };
const RDNA4_WMMA: Loop = Loop { clocks: 16, split: true, ..RDNA3_WMMA };
const RDNA4_WMMA_FP8: Loop = Loop { name: "wmma_fp8", format: FP8, clocks: 8, ..RDNA4_WMMA };

/// The loops of one family of chips.
struct Build {
    family: &'static Family,
    object: &'static [u8],
    loops: &'static [Loop],
}

static BUILDS: [Build; 2] = [
    Build {
        family: &GFX11,
        object: include_bytes!("../../kernels/flops.hsaco"),
        loops: &[RDNA3_WMMA, DUAL_FMAC, DUAL_DOT, FMAC],
    },
    Build {
        family: &GFX12,
        object: include_bytes!("../../kernels/flops.gfx12.hsaco"),
        loops: &[RDNA4_WMMA, RDNA4_WMMA_FP8, DUAL_FMAC, DUAL_DOT, FMAC],
    },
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

/// Measures these rows, in GFLOPS:
///
/// - `wmma_f16`: 16 × 16 matrix products of f16, summed in f32
/// - `wmma_fp8`: the same of 8-bit floats, on RDNA4 only
/// - `dual_fmac_f32`: dual-issue f32 multiply-adds
/// - `dual_dot2acc_f16`: dual-issue dot products of f16 pairs, summed in f32
/// - `fmac_f32`: single-issue f32 multiply-adds
///
/// On a device that is neither RDNA3 nor RDNA4, all are skipped.
pub fn flops(device: &Device, options: Options, recorder: &Recorder) -> Result<()> {
    let iterations = options.checked_iterations()?;
    let DeviceInfo { target, is_virtual, compute_units, max_clock_mhz, .. } = device.info();
    let family = Family::of_processor(target);
    let Some(build) = BUILDS.iter().find(|build| Some(build.family) == family) else {
        skip_all(target, recorder);
        return Ok(());
    };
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
    let program = device.load(build.object)?;
    let measure = |one: &Loop| one.measure(device, &program, plan);
    build.loops.iter().try_for_each(|one| recorder.measure(one.name, None, || measure(one)))
}

fn skip_all(target: &str, recorder: &Recorder) {
    let reason = format!("the loop is gfx11 or gfx12 assembly, and the device is {target}");
    BUILDS[0].loops.iter().for_each(|one| recorder.skip(one.name, None, &reason));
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
        let Format { bits, numbers } = self.format;
        let (held, per_word) = (self.products >> u32::from(self.split), 32 / bits);
        let word = |factor, place, lane| {
            let first = place + if self.split { lane / SIDE * held } else { 0 };
            let number = |i| numbers[element(factor, lane, first + i) as usize - 1] << (i * bits);
            (0..per_word).map(number).sum::<u32>()
        };
        let places = (0..held).step_by(per_word as usize);
        let rows = (0..4).flat_map(|factor| places.clone().map(move |place| (factor, place)));
        rows.flat_map(|(factor, place)| (0..LANES).map(move |lane| word(factor, place, lane)))
            .collect()
    }

    /// What one update adds to an accumulator in a lane.
    fn step(&self, accumulator: u32, lane: u32) -> u32 {
        let (a, lane_of_a, b) = if self.products == SIDE {
            let (tile, register) = (accumulator / self.updates, accumulator % self.updates);
            let half = lane / SIDE;
            let row = if self.split { self.updates * half + register } else { 2 * register + half };
            (tile / 2, row, tile % 2)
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

    /// AMD states 61.4 TFLOPS of f32 and 123 of f16 for the RX 7900 XTX. For the RX 9070 XT it
    /// states 48.7 and 97.3, and in matrices 195 of f16 and 389 of FP8.
    #[test]
    fn the_peaks_are_the_published_ones() {
        let teraflops = |build: &Build, units, mhz| -> Vec<_> {
            build
                .loops
                .iter()
                .map(|one| (one.peak_gigaflops(units, mhz) / 100.0).round() / 10.0)
                .collect()
        };
        assert_eq!(teraflops(&BUILDS[0], 96, 2500), [122.9, 61.4, 122.9, 30.7]);
        assert_eq!(teraflops(&BUILDS[1], 64, 2970), [194.6, 389.3, 48.7, 97.3, 24.3]);
    }

    #[test]
    fn no_accumulator_saturates_on_a_card() {
        for one in BUILDS.iter().flat_map(|build| build.loops) {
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
        assert!(report.skipped[0].reason.contains("gfx12 assembly, and the device is sm_90"));
    }

    #[cfg(feature = "sim")]
    #[test]
    fn only_the_right_number_of_updates_is_verified() {
        for (build, chip) in BUILDS.iter().zip(["chip=gfx1100", "chip=gfx1201"]) {
            let platform =
                crate::Platform::new_sim(crate::sim::Config::from_spec(chip).unwrap()).unwrap();
            let device = platform.open(0).unwrap();
            let program = device.load(build.object).unwrap();
            let plan = Plan::for_simulator(1);
            let verified = |one: &Loop| one.measure(&device, &program, plan).unwrap().verified;
            assert!(build.loops.iter().all(verified), "{chip}");
            assert!(!verified(&Loop { updates: 2, ..FMAC }));
            assert_eq!(platform.machine().unwrap().reports(), []);
        }
    }
}
