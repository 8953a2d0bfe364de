//! Copies a strided block of a storage with few reads, through a window that fits a core's cache.

use super::transpose::transpose;
use crate::checkpoint::error::Result;
use crate::checkpoint::memory;
use crate::staging::tiles::{Axis, positions};

const WINDOW_BYTES: usize = 256 << 10;
/// A system call costs about as much as copying this much, so a smaller gap is read with the data.
pub(super) const GAP_BYTES: usize = 4096;

/// Starting a loop over fewer bytes than this costs more than running it.
const SHORT_BYTES: usize = 32;

#[derive(Clone)]
pub(super) struct Block {
    source: usize,
    target: usize,
    element: usize,
    /// Longer than one, and in the storage's order, innermost first.
    axes: Vec<Axis>,
}

impl Block {
    pub fn new(source: usize, target: usize, element: usize, mut axes: Vec<Axis>) -> Self {
        axes.retain(|axis| axis.length > 1);
        axes.sort_by_key(|axis| axis.source);
        Self { source, target, element, axes }
    }

    /// How many of the inner axes one read covers, and its size.
    fn run(&self) -> (usize, usize) {
        let mut bytes = self.element;
        for (covered, axis) in self.axes.iter().enumerate() {
            if axis.source > bytes + GAP_BYTES {
                return (covered, bytes);
            }
            bytes += (axis.length - 1) * axis.source;
        }
        (self.axes.len(), bytes)
    }

    pub fn is_one_run(&self) -> bool {
        self.run().0 == self.axes.len()
    }

    /// What its reads cost, as a number of bytes copied.
    pub fn cost(&self) -> f64 {
        let (covered, bytes) = self.run();
        let reads: usize = self.axes[covered..].iter().map(|axis| axis.length).product();
        reads as f64 * (bytes + GAP_BYTES) as f64
    }

    /// From its first byte in the storage to its last.
    pub fn span(&self) -> usize {
        self.element + self.axes.iter().map(|axis| (axis.length - 1) * axis.source).sum::<usize>()
    }

    pub fn gather(
        &self,
        read: &impl Fn(usize, &mut [u8]) -> Result<()>,
        window: &mut Vec<u8>,
        out: &mut [u8],
    ) -> Result<()> {
        let (covered, run) = self.run();
        let (inner, outer) = self.axes.split_at(covered);
        let is_in_order = |axis: &Axis| axis.source == axis.target;
        let elements: usize = inner.iter().map(|axis| axis.length).product();
        if inner.iter().all(is_in_order) && run == elements * self.element && run >= GAP_BYTES {
            return positions(outer, self.source, self.target, &mut |source, target| {
                read(source, &mut out[target..][..run])
            });
        }

        // The runs go into the window side by side.
        let (mut fetched, mut packed, mut bytes) = (outer.to_vec(), self.axes.clone(), run);
        for (fetched, packed) in fetched.iter_mut().zip(&mut packed[covered..]) {
            (fetched.target, packed.source) = (bytes, bytes);
            bytes = bytes.saturating_mul(fetched.length);
        }
        if bytes > WINDOW_BYTES {
            return self.halves().iter().try_for_each(|half| half.gather(read, window, out));
        }
        if bytes > window.capacity() {
            memory::require(bytes)?;
        }
        window.resize(window.len().max(bytes), 0);
        positions(&fetched, self.source, 0, &mut |source, at| {
            read(source, &mut window[at..][..run])
        })?;
        packed.sort_by_key(|axis| axis.target);
        self.scatter(&packed, window, out)
    }

    /// Cut across the storage's outermost axis, so that the reads go forward.
    fn halves(&self) -> [Self; 2] {
        let (inner, outermost) =
            (&self.axes[..self.axes.len() - 1], self.axes[self.axes.len() - 1]);
        let middle = outermost.length / 2;
        [(0, middle), (middle, outermost.length - middle)].map(|(first, length)| {
            Self::new(
                self.source + first * outermost.source,
                self.target + first * outermost.target,
                self.element,
                [inner, &[Axis { length, ..outermost }]].concat(),
            )
        })
    }

    /// `axes` are in the target's order, innermost first.
    fn scatter(&self, axes: &[Axis], window: &[u8], out: &mut [u8]) -> Result<()> {
        let element = self.element;
        let single = Axis { length: 1, source: element, target: element };
        let row = axes.first().copied().unwrap_or(single);
        let without = |at: usize, axes: &[Axis]| [&axes[..at], &axes[at + 1..]].concat();
        // Where the target's rows cut across the window's, it is a stack of matrices to transpose.
        let is_across = |axis: &Axis| {
            axis.source == element && axis.length * row.length * element >= 2 * SHORT_BYTES
        };
        if let Some(across) =
            axes.iter().skip(1).position(is_across).filter(|_| row.target == element)
        {
            let transpose = match element {
                1 => transpose::<16>,
                2 => transpose::<8>,
                4 => transpose::<4>,
                8 => transpose::<2>,
                _ => transpose::<1>,
            };
            return positions(
                &without(across, &axes[1..]),
                0,
                self.target,
                &mut |source, target| {
                    transpose(row, axes[1 + across], &window[source..], &mut out[target..]);
                    Ok(())
                },
            );
        }
        let copy = match element {
            1 => copy_row::<1>,
            2 => copy_row::<2>,
            4 => copy_row::<4>,
            8 => copy_row::<8>,
            _ => copy_row::<{ super::LARGEST_ELEMENT }>,
        };
        let is_long = |axis: &Axis| axis.length * element >= SHORT_BYTES;
        let (along, outer) = match axes {
            [] => (single, Vec::new()),
            _ => {
                let at = axes.iter().position(is_long).unwrap_or(0);
                (axes[at], without(at, axes))
            }
        };
        positions(&outer, 0, self.target, &mut |source, target| {
            copy(along, &window[source..], &mut out[target..]);
            Ok(())
        })
    }
}

fn copy_row<const ELEMENT: usize>(row: Axis, from: &[u8], to: &mut [u8]) {
    if (row.source, row.target) == (ELEMENT, ELEMENT) {
        return to[..row.length * ELEMENT].copy_from_slice(&from[..row.length * ELEMENT]);
    }
    for index in 0..row.length {
        to[index * row.target..][..ELEMENT].copy_from_slice(&from[index * row.source..][..ELEMENT]);
    }
}
