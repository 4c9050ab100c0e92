//! A reference to a segment that does not keep it mapped.

use std::ptr::NonNull;
use std::sync::{Arc, Weak};

use super::{Segment, used_segments};

/// Tells whoever caches something about a segment whether its addresses are still that segment's.
pub(crate) struct WeakSegment {
    segment: Weak<Segment>,
    memory: NonNull<[u8]>,
}

impl WeakSegment {
    /// The segment, of any worker, in which `memory` lies. It takes the allocators' lock.
    pub(crate) fn containing(memory: NonNull<[u8]>) -> Option<Self> {
        let used = used_segments();
        let segment = &used.range(..=memory.addr().get() as u64).next_back()?.1.segment;
        segment.offset_of(memory.cast(), memory.len())?;
        Some(Self { segment: Arc::downgrade(segment), memory: segment.mapping.bytes() })
    }

    /// The whole segment.
    pub(crate) fn memory(&self) -> NonNull<[u8]> {
        self.memory
    }

    pub(crate) fn is_mapped(&self) -> bool {
        self.segment.strong_count() != 0
    }

    /// Whether the segment is mapped, and holds all of `part`.
    pub(crate) fn contains(&self, part: NonNull<[u8]>) -> bool {
        let offset = part.addr().get().wrapping_sub(self.memory.addr().get());
        self.memory.len().checked_sub(offset).is_some_and(|room| part.len() <= room)
            && self.is_mapped()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shareable::Allocator;

    #[test]
    fn segment_holds_its_buffers_only_while_it_is_mapped() {
        let mut allocator = Allocator::default();
        let buffer = allocator.allocate(3 << 20).unwrap();
        let (inside, heap) = (NonNull::from(&buffer[5..]), NonNull::from(&[0_u8; 8][..]));
        let segment = WeakSegment::containing(inside).unwrap();
        assert!(segment.contains(inside) && !segment.contains(heap));
        assert!(WeakSegment::containing(heap).is_none());
        drop((buffer, allocator));
        assert!(!segment.is_mapped() && !segment.contains(inside));
    }
}
