//! Matrix instructions against the tables that say where each element lies.

use half::{bf16, f16};

use super::machine::{DATA, Machine};
use crate::sim::bits::ones;
use crate::sim::isa::InstructionSet;
use crate::sim::isa::float::Lane;
use crate::sim::isa::float::eight_bit::EightBit;
use crate::sim::random::Random;

/// How a matrix instruction holds small whole numbers.
struct Layout {
    factor_bits: usize,
    factor: fn(i32) -> u64,
    sum: fn(i32) -> u64,
}

/// `source` multiplies v0.. by v8.. and adds v16.. into v24...
fn check_product(source: &str, layout: &Layout, wave64: bool) {
    let mut random = Random(4);
    let [a, b, c] =
        [(); 3].map(|()| [(); 16].map(|()| [(); 16].map(|()| random.next() as i32 % 4)));
    let mut machine = Machine::new(InstructionSet::Rdna3, source, wave64);
    let (lane_rows, per_register) = (if wave64 { 4 } else { 2 }, 32 / layout.factor_bits);
    let pack = |element: &dyn Fn(usize) -> i32, register: usize| {
        let placed =
            |i| (layout.factor)(element(register * per_register + i)) << (i * layout.factor_bits);
        (0..per_register).map(placed).sum()
    };
    // The upper half of a wave64 needs no copy of A and B.
    for lane in 0..32 {
        for register in 0..16 / per_register {
            machine.set(register as u8, 1, lane, pack(&|k| a[lane % 16][k], register));
            machine.set(8 + register as u8, 1, lane, pack(&|k| b[k][lane % 16], register));
        }
    }
    let cells = (0..256).map(|index| (index / 16, index % 16));
    let place = |row: usize, column| ((row / lane_rows) as u8, row % lane_rows * 16 + column);
    for (row, column) in cells.clone() {
        let (register, lane) = place(row, column);
        machine.set(16 + register, 1, lane, (layout.sum)(c[row][column]));
    }
    assert!(machine.run().unwrap());
    for (row, column) in cells {
        let sum = c[row][column] + (0..16).map(|k| a[row][k] * b[k][column]).sum::<i32>();
        let (register, lane) = place(row, column);
        let found = machine.get(24 + register, 1, lane);
        assert_eq!(found, (layout.sum)(sum), "{source}: row {row}, column {column}");
    }
}

#[test]
fn f27_rdna3_products_take_their_factors_from_the_low_lanes_in_both_wave_sizes() {
    let half: fn(i32) -> u64 = |n| f16::from_f32(n as f32).raw();
    let brain: fn(i32) -> u64 = |n| bf16::from_f32(n as f32).raw();
    let single: fn(i32) -> u64 = |n| (n as f32).raw();
    let layout = |factor_bits, factor, sum| Layout { factor_bits, factor, sum };
    // The half of a register that a 16-bit sum does not use keeps what it held.
    let cases = [
        ("v_wmma_f32_16x16x16_f16 v[24:31], v[0:7], v[8:15], v[16:23]", layout(16, half, single)),
        ("v_wmma_f32_16x16x16_bf16 v[24:31], v[0:7], v[8:15], v[16:23]", layout(16, brain, single)),
        (
            "v_wmma_f16_16x16x16_f16 v[24:31], v[0:7], v[8:15], v[16:23] op_sel:[0,0,1]",
            layout(16, half, |n| f16::from_f32(n as f32).raw() << 16 | 0xcccc),
        ),
        (
            "v_wmma_bf16_16x16x16_bf16 v[24:31], v[0:7], v[8:15], v[16:23]",
            layout(16, brain, |n| bf16::from_f32(n as f32).raw() | 0xcccc_0000),
        ),
        (
            "v_wmma_i32_16x16x16_iu8 v[24:31], v[0:3], v[8:11], v[16:23] neg_lo:[1,1,0]",
            layout(8, |n| n.raw() & 0xff, i32::raw),
        ),
        (
            "v_wmma_i32_16x16x16_iu4 v[24:31], v[0:1], v[8:9], v[16:23] neg_lo:[1,1,0]",
            layout(4, |n| n.raw() & 0xf, i32::raw),
        ),
    ];
    for (source, layout) in &cases {
        check_product(source, layout, false);
        check_product(source, layout, true);
    }
}

/// An element's group of 16 lanes, its register, and its place in that register.
type Spot = [usize; 3];

/// An RDNA4 instruction, whose types and shape are read from its text.
struct Product<'a> {
    /// Of A, B and D.
    types: [&'a str; 3],
    depth: usize,
    sparse: bool,
    wave64: bool,
}

fn bits_of(name: &str) -> usize {
    name.trim_start_matches(char::is_alphabetic).parse().unwrap()
}

fn encode(name: &str, value: i32) -> u64 {
    match name {
        "f32" => (value as f32).raw(),
        "f16" => f16::from_f32(value as f32).raw(),
        "bf16" => bf16::from_f32(value as f32).raw(),
        "fp8" | "bf8" => EightBit::named(name).unwrap().nearest(value as f32, false).into(),
        _ => value as u64 & ones(bits_of(name) as u32),
    }
}

fn put(
    machine: &mut Machine,
    first: u8,
    [group, register, place]: Spot,
    lane: usize,
    bits: usize,
    value: u64,
) {
    let (register, lane, shift) = (first + register as u8, 16 * group + lane, place * bits);
    let others = machine.get(register, 1, lane) & !(ones(bits as u32) << shift);
    machine.set(register, 1, lane, others | value << shift);
}

// The tables are those of RDNA4 §7.12.2 and of AMD's matrix instruction calculator.
impl Product<'_> {
    fn bits(&self) -> usize {
        bits_of(self.types[0])
    }

    /// Term `k` of B, or of a dense A.
    fn factor(&self, k: usize) -> Spot {
        let bit = |index: usize| k >> index & 1;
        let [group, register] = match (self.bits(), self.depth, self.wave64) {
            (16, 16, false) => [bit(2), 2 * bit(3) + bit(1)],
            (16, 16, true) => [k / 4, bit(1)],
            (16, _, false) => [bit(3), 4 * bit(4) + k / 2 % 4],
            (16, _, true) => [k / 8, k / 2 % 4],
            (8, 16, false) => [bit(3), bit(2)],
            (8, 16, true) => [2 * bit(2) + bit(3), 0],
            (8, _, false) => [bit(4), k / 4 % 4],
            (8, _, true) => [2 * bit(3) + bit(4), bit(2)],
            (_, 16, _) => [bit(3), 0],
            (_, 32, false) => [bit(4), bit(3)],
            (_, 32, true) => [2 * bit(3) + bit(4), 0],
            (_, _, false) => [bit(5), k / 8 % 4],
            (_, _, true) => [2 * bit(4) + bit(5), bit(3)],
        };
        [group, register, k % (32 / self.bits())]
    }

    /// For the four terms from `k` on: the first of A's two elements, and their four bits of index.
    fn sparse_factor(&self, k: usize, set: usize) -> (Spot, Spot) {
        let bit = |index: usize| k >> index & 1;
        let [group, register, nibble, nibbles] = match (self.bits(), self.depth, self.wave64) {
            (16, _, false) => [bit(3), 2 * bit(4) + bit(2), 2 * bit(4) + bit(2), 4],
            (16, _, true) => [k / 8, bit(2), bit(2), 2],
            (8, _, false) => [bit(4), bit(3), k / 4 % 4, 4],
            (8, _, true) => [2 * bit(3) + bit(4), 0, bit(2), 2],
            (_, 32, _) => [bit(4), 0, k / 4 % 4, 4],
            (_, _, false) => [bit(5), bit(4), k / 4 % 8, 0],
            (_, _, true) => [2 * bit(4) + bit(5), 0, k / 4 % 4, 4],
        };
        ([group, register, k / 2 % (32 / self.bits())], [group, 0, nibble + set * nibbles])
    }

    fn sum(&self, row: usize) -> Spot {
        let (group, index) =
            if self.wave64 { (row / 4 % 2 * 2 + row / 8, row % 4) } else { (row / 8, row % 8) };
        let per_register = 32 / bits_of(self.types[2]);
        [group, index / per_register, index % per_register]
    }
}

/// `source` multiplies v0.. by v8.., and adds to v16... A sparse one has its indices in v24.
fn check_rdna4_product(source: &str, wave64: bool) {
    let words: Vec<_> = source.split(' ').next().unwrap().split('_').collect();
    let types = [words[4], words[words.len() - 1], words[2]];
    let depth = words[3].rsplit('x').next().unwrap().parse().unwrap();
    let product = Product { types, depth, sparse: words[1] == "swmmac", wave64 };
    let (bits, sum_bits) = (product.bits(), bits_of(types[2]));
    let (mut machine, mut random) =
        (Machine::new(InstructionSet::Rdna4, source, wave64), Random(5));
    let [mut a, b, c] =
        [(); 3].map(|()| [(); 16].map(|()| [(); 64].map(|()| random.next() as i32 % 4)));
    for line in 0..16 {
        for k in 0..depth {
            put(&mut machine, 8, product.factor(k), line, bits, encode(types[1], b[line][k]));
            if !product.sparse {
                put(&mut machine, 0, product.factor(k), line, bits, encode(types[0], a[line][k]));
            } else if k % 4 == 0 {
                let kept =
                    [[0, 1], [0, 2], [0, 3], [1, 2], [1, 3], [2, 3]][random.next() as usize % 6];
                (0..4).filter(|i| !kept.contains(i)).for_each(|i| a[line][k + i] = 0);
                let [low, high] = kept.map(|i| encode(types[0], a[line][k + i]));
                let (first, index) =
                    product.sparse_factor(k, source.contains("index_key:1").into());
                put(&mut machine, 0, first, line, bits, low);
                put(&mut machine, 0, [first[0], first[1], first[2] + 1], line, bits, high);
                put(&mut machine, 24, index, line, 4, (kept[1] << 2 | kept[0]) as u64);
            }
        }
        for (column, &value) in c[line][..16].iter().enumerate() {
            put(&mut machine, 16, product.sum(line), column, sum_bits, encode(types[2], value));
        }
    }
    assert!(machine.run().unwrap());
    for (row, column) in (0..256).map(|index| (index / 16, index % 16)) {
        let sum = c[row][column] + (0..depth).map(|k| a[row][k] * b[column][k]).sum::<i32>();
        let [group, register, place] = product.sum(row);
        let found = machine.get(16 + register as u8, 1, 16 * group + column) >> (place * sum_bits);
        assert_eq!(
            found & ones(sum_bits as u32),
            encode(types[2], sum),
            "{source}, wave64 {wave64}: row {row}, column {column}"
        );
    }
}

#[test]
fn rdna4_products_have_the_layout_of_both_wave_sizes() {
    for source in [
        "v_wmma_f32_16x16x16_f16 v[16:23], v[0:3], v[8:11], v[16:23]",
        "v_wmma_f32_16x16x16_bf16 v[16:23], v[0:3], v[8:11], v[16:23]",
        "v_wmma_f16_16x16x16_f16 v[16:19], v[0:3], v[8:11], v[16:19]",
        "v_wmma_bf16_16x16x16_bf16 v[16:19], v[0:3], v[8:11], v[16:19]",
        "v_wmma_f32_16x16x16_fp8_fp8 v[16:23], v[0:1], v[8:9], v[16:23]",
        "v_wmma_f32_16x16x16_fp8_bf8 v[16:23], v[0:1], v[8:9], v[16:23]",
        "v_wmma_f32_16x16x16_bf8_fp8 v[16:23], v[0:1], v[8:9], v[16:23]",
        "v_wmma_f32_16x16x16_bf8_bf8 v[16:23], v[0:1], v[8:9], v[16:23]",
        "v_wmma_i32_16x16x16_iu8 v[16:23], v[0:1], v[8:9], v[16:23] neg_lo:[1,1,0]",
        "v_wmma_i32_16x16x16_iu4 v[16:23], v0, v8, v[16:23] neg_lo:[1,1,0]",
        "v_wmma_i32_16x16x32_iu4 v[16:23], v[0:1], v[8:9], v[16:23] neg_lo:[1,1,0]",
        "v_swmmac_f32_16x16x32_f16 v[16:23], v[0:3], v[8:15], v24",
        "v_swmmac_f32_16x16x32_bf16 v[16:23], v[0:3], v[8:15], v24 index_key:1",
        "v_swmmac_f16_16x16x32_f16 v[16:19], v[0:3], v[8:15], v24",
        "v_swmmac_bf16_16x16x32_bf16 v[16:19], v[0:3], v[8:15], v24",
        "v_swmmac_f32_16x16x32_fp8_fp8 v[16:23], v[0:1], v[8:11], v24",
        "v_swmmac_f32_16x16x32_fp8_bf8 v[16:23], v[0:1], v[8:11], v24 index_key:1",
        "v_swmmac_f32_16x16x32_bf8_fp8 v[16:23], v[0:1], v[8:11], v24 index_key:1",
        "v_swmmac_f32_16x16x32_bf8_bf8 v[16:23], v[0:1], v[8:11], v24",
        "v_swmmac_i32_16x16x32_iu8 v[16:23], v[0:1], v[8:11], v24 neg_lo:[1,1,0]",
        "v_swmmac_i32_16x16x32_iu4 v[16:23], v0, v[8:9], v24 index_key:1 neg_lo:[1,1,0]",
        "v_swmmac_i32_16x16x64_iu4 v[16:23], v[0:1], v[8:11], v24 neg_lo:[1,1,0]",
    ] {
        check_rdna4_product(source, false);
        check_rdna4_product(source, true);
    }
}

/// Compilers point each lane at eight elements of one row, and expect each lane to get a column.
#[test]
fn a_transposing_load_turns_rows_in_memory_into_an_operand() {
    let loads = [
        ("global_load_tr_b128 v[8:11], v0, s[0:1]", 16),
        ("global_load_tr_b64 v[8:9], v0, s[0:1]", 8),
    ];
    for ((source, bits), wave64) in loads.into_iter().flat_map(|load| [(load, false), (load, true)])
    {
        let mut machine = Machine::new(InstructionSet::Rdna4, source, wave64);
        let elements =
            (0..256u32).flat_map(|number| number.to_le_bytes().into_iter().take(bits / 8));
        let bytes: Vec<u8> = elements.collect();
        let dwords: Vec<u32> =
            bytes.as_chunks().0.iter().map(|&it| u32::from_le_bytes(it)).collect();
        machine.pages.write(DATA, &dwords);
        machine.wave.set_sgpr(0, DATA, true);
        for lane in 0..32 {
            let (row, right) = match bits {
                16 => (lane / 16 * 8 + lane % 8, lane / 8 % 2),
                _ => (lane / 8 * 4 + lane % 4, lane / 4 % 2),
            };
            machine.set(0, 1, lane, ((16 * row + 8 * right) * bits / 8) as u64);
        }
        assert!(machine.run().unwrap());
        for (row, column) in (0..256).map(|index| (index / 16, index % 16)) {
            let (group, index) =
                if wave64 { (row / 4 % 2 * 2 + row / 8, row % 4) } else { (row / 8, row % 8) };
            let dword = machine.get(8 + (index * bits / 32) as u8, 1, 16 * group + column);
            let found = dword >> (index * bits % 32) & ones(bits as u32);
            assert_eq!(found, (16 * row + column) as u64, "{source}, wave64 {wave64}");
        }
    }
}
