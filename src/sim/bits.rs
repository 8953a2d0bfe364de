//! Bit fields.

/// The low `count` bits set; any count from 64 up gives all ones.
#[inline(always)]
pub fn ones(count: u32) -> u64 {
    if count >= 64 { u64::MAX } else { (1 << count) - 1 }
}

/// Bits `high` down to `low` of `value`, numbered as in AMD's manuals.
#[inline(always)]
pub fn field(value: impl Into<u64>, high: u32, low: u32) -> u32 {
    (value.into() >> low & ones(high - low + 1)) as u32
}

/// Whether bit `index` of `value` is set.
#[inline(always)]
pub fn bit(value: impl Into<u64>, index: u32) -> bool {
    value.into() >> index & 1 != 0
}

/// Reads the low `count` bits, 64 at most, as a signed number.
#[inline(always)]
pub fn sign_extend(value: impl Into<u64>, count: u32) -> i64 {
    if count == 0 { 0 } else { ((value.into() << (64 - count)) as i64) >> (64 - count) }
}

/// Two dwords as one 64-bit value.
#[inline(always)]
pub fn join(low: u32, high: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}
