//! A transport that keeps what it is given.

#![allow(unsafe_code)]

use core::ptr::NonNull;

use zerocopy::IntoBytes;

use crate::transport::Transport;
use crate::types::*;

#[derive(Default)]
pub struct Recorder {
    pub frames: Vec<(Header, Vec<u8>)>,
    pub is_full: bool,
    /// What a read finds at the peer. Without it, reads are refused.
    pub exposed: Option<Vec<u8>>,
    /// Why each route fails, or `None` for one that connects.
    pub routes: Vec<Option<Error>>,
    slot: [u64; 8],
}

// SAFETY: a slot is its own array, no frame ever arrives, and a read is done when it returns.
unsafe impl Transport for Recorder {
    type Name = ();

    fn route_name(&self, _: &Target<()>, route: u8) -> Option<&'static str> {
        self.routes.get(usize::from(route)).map(|_| "test")
    }

    fn connect(&mut self, _: LinkId, _: &Target<()>, route: u8) -> Result<(), Error> {
        self.routes[usize::from(route)].map_or(Ok(()), Err)
    }

    fn accept(&mut self, _: Option<LinkId>) {}

    fn properties(&self, _: LinkId) -> Properties {
        Properties::new("test", Properties::MIN_BODY)
    }

    fn close(&mut self, _: LinkId) {}

    fn release(&mut self, _: LinkId) -> bool {
        true
    }

    fn reserve(&mut self, _: LinkId, len: usize) -> Result<NonNull<u8>, Refusal> {
        let slot = NonNull::from(&mut self.slot.as_mut_bytes()[..len]).cast();
        if self.is_full { Err(Refusal::Link) } else { Ok(slot) }
    }

    unsafe fn commit(&mut self, _: LinkId, header: Header, len: usize, _: bool) {
        self.frames.push((header, self.slot.as_bytes()[..len].to_vec()));
    }

    fn poll(&mut self, _: u64) {}

    fn receive(&mut self) -> Option<Arrival> {
        None
    }

    fn consume(&mut self, _: LinkId) {}

    fn event(&mut self) -> Option<LinkEvent> {
        None
    }

    unsafe fn read(
        &mut self,
        _: LinkId,
        _: &Window,
        offset: u64,
        mut destination: NonNull<[u8]>,
        _: Token,
    ) -> Result<Finish, Obstacle> {
        let source = &self.exposed.as_ref().ok_or(Obstacle::Unable)?[offset as usize..];
        // SAFETY: the caller keeps the destination writable.
        unsafe { destination.as_mut() }.copy_from_slice(&source[..destination.len()]);
        Ok(Finish::Now)
    }
}
