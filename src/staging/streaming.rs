//! Copies into a slot that are quicker than the C library's, for data that is not in the caches.

/// How a copy treats the caches.
#[derive(Clone, Copy, Debug)]
pub(super) enum Stores {
    /// They pass the caches by, and so do not first read the lines that they overwrite.
    Streamed,
    /// They stay in the core's cache, for a slot that it fills again and again.
    Cached,
}

/// The two are equally long.
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub(super) fn copy(to: &mut [u8], from: &[u8], stores: Stores) {
    #[cfg(target_arch = "x86_64")]
    if to.len() == from.len() && is_x86_feature_detected!("avx") {
        let copy = match stores {
            Stores::Streamed => avx::copy::<true>,
            Stores::Cached => avx::copy::<false>,
        };
        // SAFETY: the CPU has AVX, and both slices are that long.
        return unsafe { copy(to.as_mut_ptr(), from.as_ptr(), to.len()) };
    }
    to.copy_from_slice(from);
}

/// Makes many short copies that pass the caches by. It exists only within [`in_runs`].
pub(super) struct Stream(());

/// Short runs that lie far apart defeat the prefetchers, so an ordinary store to each would wait
/// for its line to be read from memory.
pub(super) fn in_runs<T>(work: impl FnOnce(&Stream) -> T) -> T {
    let result = work(&Stream(()));
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every such CPU has SSE. Nothing else orders streamed stores before the submission.
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
    result
}

impl Stream {
    /// The two are equally long. Nothing may touch `to` again within [`in_runs`].
    #[inline]
    pub fn copy(&self, to: &mut [u8], from: &[u8]) {
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::x86_64::{__m128i, _mm_stream_si128};
            const LINE: usize = 64;
            // A streamed store to part of a line is slower than an ordinary one.
            let start = to.as_ptr().align_offset(LINE).min(to.len());
            let end = start + (to.len() - start) / LINE * LINE;
            for at in (start..end).step_by(size_of::<__m128i>()) {
                let vector = bytemuck::pod_read_unaligned(&from[at..][..size_of::<__m128i>()]);
                // SAFETY: every such CPU has SSE2, and the vector is aligned and within `to`.
                unsafe { _mm_stream_si128(to.as_mut_ptr().add(at).cast(), vector) };
            }
            for edge in [0..start, end..to.len()].into_iter().filter(|edge| !edge.is_empty()) {
                to[edge.clone()].copy_from_slice(&from[edge]);
            }
        }
        #[cfg(not(target_arch = "x86_64"))]
        to.copy_from_slice(from);
    }
}

#[cfg(target_arch = "x86_64")]
mod avx {
    use std::arch::x86_64::{
        _MM_HINT_T1, _mm_prefetch, _mm_sfence, _mm256_loadu_si256, _mm256_store_si256,
        _mm256_stream_si256,
    };

    const VECTOR: usize = 32;
    const LINE: usize = 64;
    const PAGE: usize = 4096;
    /// The prefetchers follow one stream in a page, so several pages are copied side by side.
    const BLOCK: usize = 4 * PAGE;

    #[target_feature(enable = "avx")]
    pub unsafe fn copy<const STREAMED: bool>(to: *mut u8, from: *const u8, len: usize) {
        let start = to.align_offset(LINE).min(len);
        let end = start + (len - start) / BLOCK * BLOCK;
        // SAFETY: every offset is below `len`, and those that vectors are stored at are aligned.
        unsafe {
            to.copy_from_nonoverlapping(from, start);
            for block in (start..end).step_by(BLOCK) {
                for line in 0..PAGE / LINE {
                    for page in 0..BLOCK / PAGE {
                        let offset = block + page * PAGE + line * LINE;
                        _mm_prefetch::<_MM_HINT_T1>(from.wrapping_add(offset + BLOCK).cast());
                        for at in [offset, offset + VECTOR] {
                            let vector = _mm256_loadu_si256(from.add(at).cast());
                            if STREAMED {
                                _mm256_stream_si256(to.add(at).cast(), vector);
                            } else {
                                _mm256_store_si256(to.add(at).cast(), vector);
                            }
                        }
                    }
                }
            }
            // Nothing else orders streamed stores before the submission.
            _mm_sfence();
            to.add(end).copy_from_nonoverlapping(from.add(end), len - end);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exactly_the_range_is_copied_at_any_alignment() {
        let from: Vec<u8> = (0..40_000u32).map(|index| (index % 251) as u8 + 1).collect();
        for stores in [Stores::Streamed, Stores::Cached] {
            for len in [0, 1, 63, 16_383, 16_384, 16_447, 33_000] {
                for skew in 0..65 {
                    let (mut to, source) = (vec![0u8; len + 200], &from[3..][..len]);
                    copy(&mut to[skew..][..len], source, stores);
                    assert_eq!(to, [&vec![0; skew], source, &vec![0; 200 - skew]].concat());
                }
            }
        }
    }
}
