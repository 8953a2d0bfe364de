//! Chooses the shape of the parts in which a view is read.
//!
//! A part first grows in the storage's order until it is read in long runs, and then in the
//! tensor's order until it is full. Its runs on both sides then have a least length that does not
//! depend on the tensor's size, which keeps the work linear.

use super::gather::GAP_BYTES;
use crate::staging::tiles::{Axis, Cuts};

/// Twice the gap that a read passes over, so that no read covers the run of the part beside it.
const RUN_BYTES: usize = 2 * GAP_BYTES;
/// Only a few places in a deflated entry can be resumed from, so a part must have few runs.
const DEFLATED_RUN_BYTES: usize = 256 << 10;
const LINE: usize = 64;

/// `axes` are outermost first. The parts have at most `most` bytes, and go in the storage's order.
pub(super) fn choose(axes: &[Axis], element: usize, most: usize, is_deflated: bool) -> Cuts {
    let mut order: Vec<usize> = (0..axes.len()).rev().collect();
    order.sort_by_key(|&axis| axes[axis].source);
    let mut lengths = vec![1; axes.len()];
    let room_along = |axis: usize, lengths: &[usize]| {
        most / element / (lengths.iter().product::<usize>() / lengths[axis])
    };

    let (wanted, mut run) = (if is_deflated { DEFLATED_RUN_BYTES } else { RUN_BYTES }, element);
    // An expanded axis repeats the same bytes, so it makes no run longer.
    for &axis in order.iter().filter(|&&axis| axes[axis].source > 0 && axes[axis].length > 1) {
        let Axis { length, source, .. } = axes[axis];
        if run >= wanted || (source > run + GAP_BYTES && !is_deflated) {
            break;
        }
        let parts = (length / wanted.div_ceil(source)).max(1);
        lengths[axis] = length.div_ceil(parts).min(room_along(axis, &lengths));
        if lengths[axis] < length {
            break;
        }
        run += (length - 1) * source;
    }

    for axis in (0..axes.len()).rev() {
        let (length, room) = (axes[axis].length, room_along(axis, &lengths));
        if length > room {
            // Rows of whole cache lines are the quickest to write.
            let is_innermost = axis + 1 == axes.len() && room * element >= LINE;
            let step = if is_innermost { LINE / element } else { 1 };
            let even = length.div_ceil(length.div_ceil(room / step * step)).next_multiple_of(step);
            lengths[axis] = lengths[axis].max(even);
            break;
        }
        lengths[axis] = length;
    }
    order.into_iter().map(|axis| (axis, lengths[axis])).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::staging::tiles::{Region, SHARE_BYTES};

    #[test]
    fn a_transposed_matrix_of_any_size_has_long_runs_on_both_sides() {
        const TILE_BYTES: usize = 12 << 20;
        let sizes = [3, 700, 4096, 6000, 11_008, 128_256, 1_282_560, 1 << 26];
        let shapes = sizes.into_iter().flat_map(|rows| sizes.map(|columns| [rows, columns]));
        for (shape @ [rows, columns], element) in shapes.flat_map(|it| [(it, 1), (it, 2), (it, 16)])
        {
            let first_part = |region: Region, most| {
                let axes = [
                    Axis { length: region.0[0].len(), source: element, target: columns * element },
                    Axis { length: region.0[1].len(), source: rows * element, target: element },
                ];
                region.cut(choose(&axes, element, most, false)).next().unwrap()
            };
            let tile = first_part(Region::whole(&shape), TILE_BYTES);
            let share = first_part(tile.clone(), SHARE_BYTES);
            assert!(
                tile.elements() * element <= TILE_BYTES
                    && share.elements() * element <= SHARE_BYTES
            );
            assert!(share.0[0].len() >= rows.min(RUN_BYTES / element), "{share:?} of {shape:?}");
            assert!(tile.0[1].len() >= columns.min(384), "{tile:?} of {shape:?}");
        }
    }
}
