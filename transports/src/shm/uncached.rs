//! A copy for data that is too large to stay in the caches anyway.

#![allow(unsafe_code)]

/// Copies `from` to `to`, which has the same length, without reading or caching the destination.
pub(super) fn copy_past_caches(from: &[u8], to: &mut [u8]) {
    cfg_select! {
        all(target_arch = "x86_64", not(miri)) => {
            use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_sfence, _mm_stream_si128};

            let (from_head, from) = from.split_at(to.as_ptr().align_offset(64).min(from.len()));
            let (to_head, to) = to.split_at_mut(from_head.len());
            let ((from_lines, from_tail), (to_lines, to_tail)) = (from.as_chunks::<64>(), to.as_chunks_mut::<64>());
            to_head.copy_from_slice(from_head);
            to_tail.copy_from_slice(from_tail);
            // SAFETY: each line is four vectors, those written are aligned, and the fence orders the
            // stores before any other access.
            unsafe {
                for (from, to) in from_lines.iter().zip(to_lines) {
                    let (from, to) = (from.as_ptr().cast::<__m128i>(), to.as_mut_ptr().cast::<__m128i>());
                    (0..4).for_each(|at| _mm_stream_si128(to.add(at), _mm_loadu_si128(from.add(at))));
                }
                _mm_sfence();
            }
        }
        _ => to.copy_from_slice(from),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copy_past_caches_is_exact_at_every_alignment() {
        let source: [u8; 200] = std::array::from_fn(|at| at as u8 + 1);
        for (offset, len) in
            (0..64).flat_map(|offset| [0, 1, 63, 64, 65, 200].map(|len| (offset, len)))
        {
            let (mut copied, mut expected) = ([0; 300], [0; 300]);
            copy_past_caches(&source[..len], &mut copied[offset..][..len]);
            expected[offset..][..len].copy_from_slice(&source[..len]);
            assert_eq!(copied, expected);
        }
    }
}
