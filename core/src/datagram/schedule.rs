//! Which links need attention.

use super::Storage;
use crate::Error;
use crate::transport::LinkId;

/// A FIFO in which a link stands at most once.
pub(super) struct Queue<S: Storage> {
    ring: S::Array<LinkId>,
    queued: S::Array<bool>,
    front: usize,
    len: usize,
}

impl<S: Storage> Queue<S> {
    pub fn new(storage: &mut S, links: usize) -> Result<Self, Error> {
        let (ring, queued) =
            (storage.array(links, |_| LinkId(0))?, storage.array(links, |_| false)?);
        Ok(Self { ring, queued, front: 0, len: 0 })
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn push(&mut self, link: LinkId) {
        if !core::mem::replace(&mut self.queued[link.index()], true) {
            let back = (self.front + self.len) % self.ring.len();
            self.ring[back] = link;
            self.len += 1;
        }
    }

    pub fn pop(&mut self) -> Option<LinkId> {
        self.len = self.len.checked_sub(1)?;
        let link = self.ring[self.front];
        self.front = (self.front + 1) % self.ring.len();
        self.queued[link.index()] = false;
        Some(link)
    }
}
