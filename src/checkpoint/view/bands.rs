//! For a caller who reads a tensor into host memory piece by piece.
//!
//! Each piece of a wide transposed matrix takes a few bytes from every row of its storage. So the
//! piece's neighbours are gathered with it, as a band, and kept until they have been read too.

use std::ops::Range;
use std::sync::Mutex;

use super::{Reader, View};
use crate::checkpoint::error::Result;
use crate::checkpoint::memory;
use crate::host::sync::lock;

const BAND_BYTES: usize = 32 << 20;
/// Threads that read consecutive pieces are in two bands at most.
const BANDS: usize = 2;
/// Who reads less than this is taken to want no more.
const SMALLEST_PIECE: usize = 4096;
/// One thread gathers a band while others wait, so a band must save more than this factor.
const WORTHWHILE: f64 = 2.0;
/// Rough costs of a byte, relative to copying it from the page cache.
const SCATTER_COST: f64 = 8.0;
const INFLATE_COST: f64 = 32.0;

#[derive(Default)]
pub(super) struct Bands([Mutex<Option<Band>>; BANDS]);

struct Band {
    /// The view, and where the band starts in it.
    key: (usize, usize),
    bytes: Vec<u8>,
    unread: usize,
}

impl Bands {
    /// Reads whole elements.
    pub fn read(
        &self,
        reader: &Reader<'_>,
        id: usize,
        mut offset: usize,
        mut out: &mut [u8],
    ) -> Result<()> {
        let view = reader.view;
        if out.len() >= BAND_BYTES {
            return reader.read_elements(offset, out);
        }
        while !out.is_empty() {
            let start = offset - offset % BAND_BYTES;
            let band = start..view.bytes().min(start + BAND_BYTES);
            let (piece, rest) = out.split_at_mut(out.len().min(band.end - offset));
            // A deflated run is left to the cursors, which go on where the last read stopped.
            let is_scattered = view.axes.len() > 1 && piece.len() >= SMALLEST_PIECE;
            let alone = offset..offset + piece.len();
            if is_scattered
                && cost_of_a_byte(view, alone) > WORTHWHILE * cost_of_a_byte(view, band.clone())
            {
                self.read_from_band(reader, id, band, offset, piece)?;
            } else {
                reader.read_elements(offset, piece)?;
            }
            (offset, out) = (offset + piece.len(), rest);
        }
        Ok(())
    }

    fn read_from_band(
        &self,
        reader: &Reader<'_>,
        id: usize,
        range: Range<usize>,
        offset: usize,
        out: &mut [u8],
    ) -> Result<()> {
        let key = (id, range.start);
        let mut slot = lock(&self.0[(id + range.start / BAND_BYTES) % BANDS]);
        let mut band = match slot.take().filter(|band| band.key == key) {
            Some(band) => band,
            None => {
                let mut bytes = memory::zeros(range.len())?;
                reader.read_elements(range.start, &mut bytes)?;
                Band { key, bytes, unread: range.len() }
            }
        };
        out.copy_from_slice(&band.bytes[offset - range.start..][..out.len()]);
        band.unread = band.unread.saturating_sub(out.len());
        *slot = (band.unread > 0).then_some(band);
        Ok(())
    }
}

fn cost_of_a_byte(view: &View, range: Range<usize>) -> f64 {
    let bytes = range.len() as f64;
    let blocks = view.regions(range).map(|region| view.block(&region, 0));
    let is_deflated = view.storage.is_deflated();
    let costs = blocks
        .map(|block| if is_deflated { block.span() as f64 * INFLATE_COST } else { block.cost() });
    costs.sum::<f64>() / bytes + SCATTER_COST
}
