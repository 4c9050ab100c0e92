//! Puts, gets and atomics on a peer's regions.

use crate::progress::Context;
use crate::protocol::rma::{Kind, Operation};
use crate::state::{Data, Delivery};
use crate::transport::Transport;
use crate::types::{
    Access, Active, Atomic, Buffer, Completion, Endpoint, Error, Handle, Key, Posted, Refused,
    RemoteAddress, Word,
};

/// Where a remote operation goes, as the program names it.
#[derive(Clone, Copy)]
pub(super) struct RmaTarget<'key> {
    pub peer: Endpoint,
    pub key: &'key Key,
    pub offset: u64,
}

impl<T: Transport> Context<T> {
    /// Copies `bytes` to a peer's region now, or has no effect. The rules are those of
    /// [`try_send`](Self::try_send); the first put to a region may be refused while it is attached.
    #[inline]
    pub fn try_put(
        &mut self,
        peer: Endpoint,
        key: &Key,
        offset: u64,
        bytes: &[u8],
    ) -> Result<(), Error> {
        let address =
            self.check_rma(RmaTarget { peer, key, offset }, bytes.len(), Access::WRITE)?;
        self.try_put_bytes(peer, address, bytes)
    }

    /// Writes a buffer to a peer's region. Completion only gives the buffer back: it takes a
    /// [`flush`](Self::flush) to know that the data is there, or that the key was stale.
    ///
    /// ```
    #[doc = connected!()]
    /// let region = worker.register(Buffer::zeroed(64), Access::WRITE)?;
    /// let key = worker.key(region)?;
    /// let _ = worker.put(peer, &key, 8, Buffer::copy_of(b"halo"))?;
    /// let flushing = worker.flush(peer)?;
    /// worker.wait_for(&mut Hold, flushing, patience)?.checked()?;
    ///
    /// let mut seen = [0; 4];
    /// worker.read_region(region, 8, &mut seen)?;
    /// assert_eq!(seen, *b"halo");
    /// # Ok::<(), spinwire::Error>(())
    /// ```
    #[inline]
    pub fn put(
        &mut self,
        peer: Endpoint,
        key: &Key,
        offset: u64,
        buffer: Buffer,
    ) -> Result<Posted, Refused> {
        let target = RmaTarget { peer, key, offset };
        if let Ok(address) = self.check_rma(target, buffer.len(), Access::WRITE)
            && self.put_at_once(peer, address, &buffer)
        {
            return Ok(Posted::Done(Completion::immediate(peer, buffer.len(), buffer)));
        }
        self.rma_buffer(target, Kind::Put(None), buffer)
    }

    /// Like [`put`](Self::put), and the peer's handler gets an empty active message once the data
    /// is there. It gets none if the put fails.
    pub fn put_notify(
        &mut self,
        peer: Endpoint,
        key: &Key,
        offset: u64,
        buffer: Buffer,
        notification: impl Into<Active>,
    ) -> Result<Posted, Refused> {
        let kind = Kind::Put(Some(notification.into().message));
        self.rma_buffer(RmaTarget { peer, key, offset }, kind, buffer)
    }

    /// Fills a buffer from a peer's region. Any offset and length works.
    ///
    /// ```
    #[doc = connected!()]
    /// let region = worker.register(Buffer::copy_of(b"remote memory"), Access::READ)?;
    /// let key = worker.key(region)?;
    /// let getting = worker.get(peer, &key, 7, Buffer::zeroed(6))?;
    /// assert_eq!(worker.wait_for(&mut Hold, getting, patience)?.checked()?.data(), b"memory");
    /// # Ok::<(), spinwire::Error>(())
    /// ```
    pub fn get(
        &mut self,
        peer: Endpoint,
        key: &Key,
        offset: u64,
        buffer: Buffer,
    ) -> Result<Posted, Refused> {
        self.rma_buffer(RmaTarget { peer, key, offset }, Kind::Get, buffer)
    }

    /// Updates a word in a peer's region. As with a put, it takes a [`flush`](Self::flush) to know
    /// that it is done.
    pub fn atomic<W: Word>(
        &mut self,
        peer: Endpoint,
        key: &Key,
        offset: u64,
        atomic: Atomic<W>,
    ) -> Result<Posted, Error> {
        let kind = Kind::Atomic { atomic: atomic.into(), fetch: false };
        Ok(self.rma_buffer(RmaTarget { peer, key, offset }, kind, Buffer::empty())?)
    }

    /// Updates a word in a peer's region, and completes with its earlier value in `fetched`.
    ///
    /// ```
    #[doc = connected!()]
    /// let region = worker.register(Buffer::copy_of(&40u64), Access::ATOMIC)?;
    /// let key = worker.key(region)?;
    /// let adding = worker.fetch_atomic(peer, &key, 0, Atomic::Add(2u64))?;
    /// assert_eq!(worker.wait_for(&mut Hold, adding, patience)?.checked()?.fetched, 40);
    /// # Ok::<(), spinwire::Error>(())
    /// ```
    pub fn fetch_atomic<W: Word>(
        &mut self,
        peer: Endpoint,
        key: &Key,
        offset: u64,
        atomic: Atomic<W>,
    ) -> Result<Posted, Error> {
        let kind = Kind::Atomic { atomic: atomic.into(), fetch: true };
        Ok(self.rma_buffer(RmaTarget { peer, key, offset }, kind, Buffer::empty())?)
    }

    /// Checks an operation against its key, before anything is sent.
    #[inline]
    fn check_rma(
        &self,
        target: RmaTarget,
        len: usize,
        right: Access,
    ) -> Result<RemoteAddress, Error> {
        let entry = self.endpoints.get(target.peer)?;
        entry.check_sendable()?;
        target.key.address(entry.peer_id(), target.offset, len, right)
    }

    #[inline(never)]
    fn rma_buffer(
        &mut self,
        target: RmaTarget,
        kind: Kind,
        buffer: Buffer,
    ) -> Result<Posted, Refused> {
        let handle = self.post_rma(target, kind, buffer.into(), Delivery::Caller)?;
        Ok(self.posted(handle))
    }

    pub(super) fn post_rma(
        &mut self,
        target: RmaTarget,
        kind: Kind,
        data: Data,
        delivery: Delivery,
    ) -> Result<Handle, Refused> {
        let (len, right) = kind.needs(data.len());
        let address = self.check_rma(target, len, right);
        let checked =
            address.and_then(|it| self.reserve_requests(Some(target.peer), 1).map(|()| it));
        let (address, data) = data.unless_refused(checked)?;
        let operation = Operation::new(kind, target.key.owner, address);
        Ok(self.start_rma(target.peer, operation, data, delivery))
    }
}
