//! Packets as the P and S rules spell them.

use super::{hi, lo};

pub const AT_LEAST: u32 = 5;
pub const NOP: u32 = 0xFFFF_1000;
pub const PARTIAL_FLUSH: [u32; 2] = [0xC000_4600, 0x407];
pub const HDP_FLUSH: [u32; 7] = [0xC005_3C00, 0x45, 0xE26, 0xE27, u32::MAX, u32::MAX, 4];

pub fn pm4(opcode: u32, body: &[u32]) -> Vec<u32> {
    [&[3 << 30 | (body.len() as u32 - 1) << 16 | opcode << 8], body].concat()
}

/// The packet with some bits of one dword flipped.
pub fn flip(mut packet: Vec<u32>, index: usize, bits: u32) -> Vec<u32> {
    packet[index] ^= bits;
    packet
}

pub fn set_registers(first: u32, values: &[u32]) -> Vec<u32> {
    pm4(0x76, &[&[first], values].concat())
}

pub fn acquire(gcr: u32) -> Vec<u32> {
    pm4(0x58, &[0, u32::MAX, u32::MAX, 0, 0, 0, gcr])
}

pub fn release(address: u64, value: u32) -> Vec<u32> {
    pm4(0x49, &[0x70_F514, 0x2000_0000, lo(address), hi(address), value, 0, 0])
}

pub fn write_data(address: u64, data: &[u32]) -> Vec<u32> {
    pm4(0x37, &[&[0x10_0500, lo(address), hi(address)], data].concat())
}

pub fn wait(function: u32, address: u64, reference: u32) -> Vec<u32> {
    pm4(0x3C, &[function | 0x10, lo(address), hi(address), reference, u32::MAX, 4])
}

pub fn indirect(address: u64, dwords: usize) -> Vec<u32> {
    pm4(0x3F, &[lo(address), hi(address), dwords as u32 | 1 << 23])
}

pub const DMA_DRAIN: [u32; 7] = [0xC005_5000, 0, 0, 0, 0, 0, 0];

pub fn dma_data(to: u64, from: u64, bytes: u32) -> Vec<u32> {
    pm4(0x50, &[3 << 29 | 3 << 20, lo(from), hi(from), lo(to), hi(to), bytes | 1 << 30])
}

pub fn timestamp(address: u64) -> Vec<u32> {
    pm4(0x49, &[0x514, 0x6300_0000, lo(address), hi(address), 0, 0, 0])
}

pub fn sdma_timestamp(address: u64) -> Vec<u32> {
    vec![0x20D, lo(address), hi(address)]
}

pub const SDMA_CACHES: [u32; 5] = [0x111, 0, 0xC3C0 << 16, 0, 0];

pub fn plain_fence(address: u64, value: u32) -> Vec<u32> {
    vec![5, lo(address), hi(address), value]
}

pub fn copy(to: u64, from: u64, bytes: u64) -> Vec<u32> {
    vec![1, bytes as u32 - 1, 0, lo(from), hi(from), lo(to), hi(to)]
}

pub fn fence(address: u64, value: u32) -> Vec<u32> {
    vec![0x3_0005, lo(address), hi(address), value]
}

pub fn poll(function: u32, address: u64, reference: u32) -> Vec<u32> {
    vec![0x8000_0008 | function << 28, lo(address), hi(address), reference, u32::MAX, 0x0FFF_0004]
}

pub fn fill(to: u64, pattern: u32, count: u32) -> Vec<u32> {
    vec![0x8000_000B, lo(to), hi(to), pattern, count]
}

pub fn atomic_add(address: u64, operand: u64) -> Vec<u32> {
    vec![0x5E00_000A, lo(address), hi(address), lo(operand), hi(operand), 0, 0, 0]
}
