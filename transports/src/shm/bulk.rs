//! Copies that bypass the ring: through a mapped segment if there is one, or else staged or by the
//! kernel, whichever is faster.

#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;

use log::Level;
use spinwire_core::Access;
use spinwire_core::fifo::Corrupt;
use spinwire_core::transport::{
    Exposure, Finish, Obstacle, Reach, Refusal, Revocation, Token, Window,
};
use spinwire_linux::{Errno, RemoteMemory, monotonic_ns};

use super::chooser::CopyMethod;
use super::large::LargeRings;
use super::link::{Link, State};
use super::pair::Side;
use super::peer::Peer;
use super::staging::Staging;
use crate::common::{Region, claim_of, report};
use crate::shareable::Allocator;

/// In the second word of a window's key: the memory is in no segment.
const NO_SEGMENT: u64 = 0;

impl Link {
    pub(super) fn expose(
        &mut self,
        allocator: &Allocator,
        memory: NonNull<[u8]>,
        writable: bool,
    ) -> Option<(Exposure, Window)> {
        let segment = allocator.segment_of(memory).filter(|segment| self.peer.export(segment));
        if segment.is_none() && self.pair.theirs().cannot_copy.load(Relaxed) != 0 {
            return None;
        }
        // The peer takes its part in a staged read without a write request.
        let large = self.large.as_deref_mut().filter(|_| writable && segment.is_none());
        let staging = large.and_then(LargeRings::start_staging);
        if staging.is_some_and(|staging| staging.next_method() == CopyMethod::Staged) {
            return None;
        }
        let claims = &self.pair.own().claims;
        let (exposure, mut window) = self.peer.exposures.open(claims, memory, writable)?;
        window.key[1] = segment.map_or(NO_SEGMENT, |segment| segment.id);
        Some((exposure, window))
    }

    pub(super) fn revoke(&mut self, exposure: Exposure) -> Revocation {
        // A worker that is being dropped does no housekeeping, so a closed link asks the kernel.
        let may_write = match self.state {
            State::Closed => self.peer.is_present() != Some(false),
            _ => !self.peer.is_gone,
        };
        let revocation =
            self.peer.exposures.revoke(&self.pair.own().claims, exposure, || may_write);
        if let Revocation::Done { written: written @ 1.. } = revocation
            && let Some(staging) = self.large.as_mut().and_then(|large| large.staging.as_mut())
            && !staging.is_reading()
        {
            staging.chooser.resume(monotonic_ns());
            staging.note_kernel_copy(written);
        }
        revocation
    }

    /// # Safety
    ///
    /// `destination` stays writable until the read finishes or the link is closed.
    pub(super) unsafe fn read(
        &mut self,
        allocator: &Allocator,
        window: &Window,
        offset: u64,
        destination: NonNull<[u8]>,
        token: Token,
    ) -> Result<Finish, Obstacle> {
        let (peer, own, theirs) = (&mut *self.peer, self.pair.own(), self.pair.theirs());
        let is_private = window.key[1] == NO_SEGMENT && allocator.segment_of(destination).is_none();
        if is_private {
            self.bulk_bytes = self.bulk_bytes.saturating_add(destination.len());
        }
        let large = self.large.as_deref_mut().filter(|_| is_private && peer.memory.is_some());
        let staging = large.and_then(LargeRings::start_staging);
        // SAFETY: the caller's promise.
        let mut read_now =
            || match unsafe { read_now(peer, own, theirs, window, offset, destination) } {
                true => Ok(Finish::Now),
                false => Err(Obstacle::Unable),
            };
        let Some(staging) = staging else { return read_now() };
        if staging.method_for(window) == CopyMethod::Staged
            // SAFETY: the caller's promise; a closed link is not advanced.
            && unsafe { staging.request_read(window, offset, destination, token) }
        {
            return Ok(Finish::Later);
        }
        if staging.is_reading() {
            return Err(self.defer_copy());
        }
        staging.chooser.resume(monotonic_ns());
        let finish = read_now()?;
        staging.note_kernel_copy(destination.len());
        Ok(finish)
    }

    fn staging(&self) -> Option<&Staging> {
        self.large.as_ref()?.staging.as_ref()
    }

    /// A copy by the kernel waits for the staged ones, or neither method's cost could be measured.
    fn defer_copy(&mut self) -> Obstacle {
        self.deferred_copy = true;
        Obstacle::Refused(Refusal::Link)
    }

    /// Whether `advance_staging` may have something to do in the coming passes.
    pub(super) fn has_staged_work(&self) -> bool {
        let is_busy = |staging: &Staging| {
            staging.is_reading() || staging.is_serving() || !self.peer.exposures.is_empty()
        };
        self.deferred_copy || self.staging().is_some_and(is_busy)
    }

    /// Moves both sides' staged reads on. Says whether a deferred copy can be tried again.
    pub(super) fn advance_staging(
        &mut self,
        mut finished: impl FnMut(Token),
    ) -> Result<bool, Corrupt> {
        let (peer, own, theirs) = (&mut *self.peer, self.pair.own(), self.pair.theirs());
        let Some(staging) = self.large.as_mut().and_then(|large| large.staging.as_mut()) else {
            return Ok(std::mem::take(&mut self.deferred_copy));
        };
        let before = staging.backlog();
        staging.advance(&peer.exposures, &mut finished)?;
        if let Some(read) = staging.overdue()
            // SAFETY: the promise made to `read`.
            && unsafe { read_now(peer, own, theirs, &read.window, read.offset, read.rest) }
            && let Some(token) = staging.finish_oldest()
        {
            finished(token);
        }
        let has_moved = staging.backlog() != before || before == [None; 2];
        Ok(has_moved && std::mem::take(&mut self.deferred_copy))
    }

    /// # Safety
    ///
    /// `source` is readable.
    pub(super) unsafe fn write(
        &mut self,
        window: &Window,
        offset: u64,
        source: NonNull<[u8]>,
    ) -> Result<Finish, Obstacle> {
        // A reader that goes on staging revokes what it has exposed, so this cannot wait for ever.
        let (claim, exposure_key) = claim_of(&self.pair.theirs().claims, window);
        if self.staging().is_some_and(Staging::is_serving) && claim.read(exposure_key, || true) {
            return Err(self.defer_copy());
        }
        let (peer, own, len) = (&mut *self.peer, self.pair.own(), source.len());
        let (claim, exposure_key) = claim_of(&self.pair.theirs().claims, window);
        let copied = claim.write(exposure_key, offset, len as u64, || {
            match find_mapped(peer, window, offset, len) {
                Some(destination) => {
                    // SAFETY: the destination is mapped for this length, and is claimed.
                    unsafe { destination.copy_from(source.cast(), len) };
                    true
                }
                None => copy_by_kernel(peer, own, |memory| {
                    // SAFETY: the caller keeps the source readable, and the destination is claimed.
                    unsafe { memory.write(window.address.wrapping_add(offset), source) }
                }),
            }
        });
        copied.then_some(Finish::Now).ok_or(Obstacle::Unable)
    }

    /// Only a region in a segment is shared. The core reaches any other by frames.
    pub(super) fn share(
        &mut self,
        allocator: &Allocator,
        region: Region,
    ) -> Option<(Window, Access)> {
        let segment =
            allocator.segment_of(region.memory).filter(|found| self.peer.export(found))?;
        self.peer.may_hold_region = true;
        let address = region.memory.addr().get() as u64;
        Some((Window { address, key: [0, segment.id] }, region.access))
    }

    pub(super) fn attach(&mut self, window: &Window, len: usize, access: Access) -> Option<Reach> {
        let start = find_mapped(&mut self.peer, window, 0, len)?;
        // The core judges an atomic's alignment by the window's address.
        if !(start.addr().get() as u64 ^ window.address).is_multiple_of(8) {
            return None;
        }
        self.peer.imported.pin(window.key[1]);
        Some(Reach { mapped: Some(start), access })
    }
}

/// # Safety
///
/// `destination` is writable.
unsafe fn read_now(
    peer: &mut Peer,
    own: &Side,
    theirs: &Side,
    window: &Window,
    offset: u64,
    destination: NonNull<[u8]>,
) -> bool {
    let (claim, exposure_key) = claim_of(&theirs.claims, window);
    claim.read(exposure_key, || match find_mapped(peer, window, offset, destination.len()) {
        Some(source) => {
            // SAFETY: the source is mapped for this length; the caller vouches for the rest.
            unsafe { source.copy_to(destination.cast(), destination.len()) };
            true
        }
        None => copy_by_kernel(peer, own, |memory| {
            // SAFETY: the caller's promise.
            unsafe { memory.read(window.address.wrapping_add(offset), destination) }
        }),
    })
}

/// Where a window's bytes are mapped here, if they lie in one of the peer's segments.
///
/// The peer passes a segment before any frame names it, but housekeeping may not have read it yet.
fn find_mapped(peer: &mut Peer, window: &Window, offset: u64, len: usize) -> Option<NonNull<u8>> {
    if window.key[1] == NO_SEGMENT {
        return None;
    }
    peer.imported.find(window, offset, len).or_else(|| {
        peer.read_control();
        peer.imported.find(window, offset, len)
    })
}

fn copy_by_kernel(
    peer: &mut Peer,
    own: &Side,
    copy: impl FnOnce(RemoteMemory) -> spinwire_linux::Result<()>,
) -> bool {
    let Some(memory) = peer.memory_to_copy() else { return false };
    match copy(memory).map_err(spinwire_linux::Error::errno) {
        Ok(()) => true,
        // These are about one range or one moment. Any other refusal would be repeated.
        Err(Errno::FAULT | Errno::NOMEM | Errno::INTR) => false,
        Err(errno) => {
            report!(
                Level::Info,
                "cannot copy between processes ({errno}); large messages use the ring"
            );
            peer.memory = None;
            own.cannot_copy.store(1, Relaxed);
            false
        }
    }
}
