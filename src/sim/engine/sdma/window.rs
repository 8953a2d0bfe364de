//! The copy of a box of elements between two pitched arrays (S16).

use crate::sim::bits::field;
use crate::sim::engine::fields::{Decoded, Fields};

/// One side of the copy. All is in bytes.
#[derive(Clone, Copy, Debug)]
struct Array {
    /// The address of the box's first element.
    start: u64,
    row_pitch: u64,
    slice_pitch: u64,
}

/// Yields the destination, the source and the length of each row.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    to: Array,
    from: Array,
    row_bytes: u64,
    rows: u64,
    slices: u64,
    next_row: u64,
}

impl Window {
    /// SDMA 7 has wider coordinates, and a narrower pitch.
    pub fn decode(fields: Fields<'_>, is_sdma_7: bool) -> Decoded<Self> {
        const LARGEST_ELEMENT: u32 = 4;
        let (xy_bits, z_bits, pitch_shift, slice_bits) = if is_sdma_7 {
            (u32::MAX, 0x3FFF, 16, u32::MAX)
        } else {
            (0x3FFF_3FFF, 0x7FF, 13, 0x0FFF_FFFF)
        };
        let shift = field(fields.dword(0, 0xE000_FFFF)?, 31, 29);
        if shift > LARGEST_ELEMENT {
            return Err(fields.error(format_args!("has elements of {} bytes", 1 << shift)));
        }
        let pair = |index| {
            fields
                .dword(index, xy_bits)
                .map(|xy| [field(xy, 15, 0), field(xy, 31, 16)].map(u64::from))
        };
        let array = |first: usize| {
            let [x, y] = pair(first + 2)?;
            let z_and_pitch = fields.dword(first + 3, z_bits | u32::MAX << pitch_shift)?;
            let row_pitch = (u64::from(z_and_pitch >> pitch_shift) + 1) << shift;
            let slice_pitch = (u64::from(fields.dword(first + 4, slice_bits)?) + 1) << shift;
            let offset =
                (x << shift) + y * row_pitch + u64::from(z_and_pitch & z_bits) * slice_pitch;
            Ok(Array {
                start: fields.address(first, 4)?.wrapping_add(offset),
                row_pitch,
                slice_pitch,
            })
        };
        let [width, rows] = pair(11)?.map(|less_one| less_one + 1);
        let slices = u64::from(fields.dword(12, z_bits)?) + 1;
        Ok(Self {
            from: array(1)?,
            to: array(6)?,
            row_bytes: width << shift,
            rows,
            slices,
            next_row: 0,
        })
    }
}

impl Iterator for Window {
    type Item = (u64, u64, u64);

    fn next(&mut self) -> Option<Self::Item> {
        let (slice, row) = (self.next_row / self.rows, self.next_row % self.rows);
        let address = |array: Array| {
            array.start.wrapping_add(slice * array.slice_pitch + row * array.row_pitch)
        };
        self.next_row += 1;
        (slice < self.slices).then(|| (address(self.to), address(self.from), self.row_bytes))
    }
}
