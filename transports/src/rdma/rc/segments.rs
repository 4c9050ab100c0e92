//! Registrations of the segments behind `allocate_shared`, which last as long as the segment does.
//!
//! The library knows when it unmaps such memory, so this cache needs no allocator hook.

#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::Arc;

use spinwire_linux::verbs::{MemoryRegion, Rights};

use super::FRAME_BYTES;
use super::links::Links;
use crate::shareable::WeakSegment;

struct Entry {
    segment: WeakSegment,
    /// What was last asked of the device.
    rights: Rights,
    /// `None` if the system refused, which is not tried again.
    registration: Option<Arc<MemoryRegion>>,
}

#[derive(Default)]
pub(super) struct Segments(Vec<Entry>);

impl Segments {
    /// A registration with `rights` of the segment that holds `memory`, if there is one.
    ///
    /// # Safety
    ///
    /// Peers may do to the whole segment what the remote `rights` allow.
    pub(super) unsafe fn registration(
        &mut self,
        links: &mut Links,
        memory: NonNull<[u8]>,
        rights: Rights,
    ) -> Option<Arc<MemoryRegion>> {
        let entry = match self.0.iter().position(|entry| entry.segment.contains(memory)) {
            Some(index) => &mut self.0[index],
            // The search takes a lock, so it is made only where the other way is a system call.
            None if memory.len() <= FRAME_BYTES => return None,
            None => {
                let segment = WeakSegment::containing(memory)?;
                self.0.push_mut(Entry { segment, rights: Rights::empty(), registration: None })
            }
        };
        if !entry.rights.contains(rights) {
            // The old one goes first, since both would count as locked memory.
            (entry.registration, entry.rights) =
                (None, entry.rights | rights | Rights::LOCAL_WRITE);
            // SAFETY: the caller's promise. The segment is mapped, since `memory` lies in it.
            let made = unsafe { links.register(entry.segment.memory(), entry.rights) };
            links.counters.segment_registrations += u64::from(made.is_some());
            entry.registration = made.map(Arc::new);
        }
        entry.registration.clone()
    }

    /// Unpins the segments that have been unmapped.
    pub(super) fn forget_freed(&mut self) {
        self.0.retain(|entry| entry.segment.is_mapped());
    }
}
