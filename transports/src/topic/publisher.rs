//! The writing end of a topic.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use spinwire_core::Error;
use spinwire_linux::fork_depth;

use super::memory::Appender;
use super::publication::Publication;
use super::{Mutex, PublisherStats, SubscriberId, SubscriberInfo};
use crate::common::Name;

/// Publishes a topic. [`Worker::publisher`](crate::Worker::publisher) makes one.
///
/// Publishing makes no system call. The worker's next progress wakes subscribers that sleep, and
/// sends to those on other hosts. [`close`](Self::close) it before it or its worker is dropped, or
/// subscribers see a crash. In a forked child it fails with [`Error::Forked`].
pub struct Publisher {
    appender: Appender,
    fork_depth: u32,
    publication: Arc<Mutex<Publication>>,
    name: Name,
    stream: u64,
}

impl Publisher {
    pub(super) fn new(appender: Appender, publication: Arc<Mutex<Publication>>) -> Self {
        let identify = |it: &Publication| (it.name(), it.stream());
        let (name, stream) = identify(&publication.lock());
        Self { appender, fork_depth: fork_depth(), publication, name, stream }
    }

    /// Publishes a copy of `data`, and returns its sequence number. Subscribers see `tag` beside
    /// it, and can [filter](super::Subscribe::filter) by it.
    ///
    /// It fails with [`Error::Full`] while a reliable subscriber is a ring behind: make progress
    /// and try again. With no subscriber it succeeds.
    #[inline(always)]
    pub fn publish(&mut self, tag: u64, data: &[u8]) -> Result<u64, Error> {
        self.reserve(data.len())?;
        Ok(self.appender.write(tag, data))
    }

    /// Like [`publish`](Self::publish), but lends `len` bytes of the ring to be written in place.
    ///
    /// ```
    /// # use spinwire::*;
    /// # let name: Name = format!("claim-{}", std::process::id()).parse()?;
    /// # let mut worker = Worker::new()?;
    /// let mut publisher = worker.publisher(name)?;
    /// let mut claim = publisher.claim(8)?;
    /// claim.copy_from_slice(&101.25_f64.to_le_bytes());
    /// assert_eq!(claim.commit(0), 1);
    /// # Ok::<(), spinwire::Error>(())
    /// ```
    #[inline(always)]
    pub fn claim(&mut self, len: usize) -> Result<Claim<'_>, Error> {
        self.reserve(len)?;
        Ok(Claim { appender: &mut self.appender, len })
    }

    #[inline(always)]
    fn reserve(&mut self, len: usize) -> Result<(), Error> {
        if self.appender.has_room(len) && self.fork_depth == fork_depth() {
            return Ok(());
        }
        self.make_room(len)
    }

    #[cold]
    #[inline(never)]
    fn make_room(&mut self, len: usize) -> Result<(), Error> {
        self.check_owner()?;
        self.publication.lock().make_room(&mut self.appender, len)
    }

    /// A child must not even take the lock, which a thread of its parent may have held.
    fn check_owner(&self) -> Result<(), Error> {
        if self.fork_depth == fork_depth() { Ok(()) } else { Err(Error::Forked) }
    }

    /// The longest message, which is an eighth of the ring.
    pub fn max_message_bytes(&self) -> usize {
        self.appender.ring().max_message_bytes()
    }

    /// The topic's name, with the real port if any free one was asked for.
    pub fn name(&self) -> Name {
        self.name
    }

    /// The random number by which subscribers tell this publisher from any other.
    pub fn stream(&self) -> u64 {
        self.stream
    }

    /// What it has done so far, and how many subscribers it has.
    pub fn stats(&self) -> PublisherStats {
        self.check_owner().map(|()| self.publication.lock().stats()).unwrap_or_default()
    }

    /// Its subscribers, in the order in which they joined.
    pub fn subscribers(&self) -> Vec<SubscriberInfo> {
        self.check_owner().map(|()| self.publication.lock().subscribers()).unwrap_or_default()
    }

    /// Ends a subscription, whose subscriber gets [`Error::Evicted`]. Returns whether it was
    /// still there.
    ///
    /// If the subscriber is in the middle of reading the ring, the topic goes on in a copy. If
    /// there is no memory for that, this fails, and the worker's progress tries again.
    pub fn evict(&mut self, subscriber: SubscriberId) -> Result<bool, Error> {
        self.check_owner()?;
        self.publication.lock().evict(subscriber)
    }

    /// Ends the stream, after which publishing fails with [`Error::Closed`].
    ///
    /// Subscribers on this host need no more from this process. Those on other hosts stay among
    /// the [`subscribers`](Self::subscribers) until they have everything, so make progress until
    /// there are none.
    pub fn close(&mut self) {
        if self.check_owner().is_ok() {
            let mut publication = self.publication.lock();
            self.appender.close();
            publication.close();
        }
    }
}

impl fmt::Debug for Publisher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Publisher").field("name", &self.name).finish_non_exhaustive()
    }
}

/// The bytes of a message that is being written in place. They are 8-byte aligned, and hold
/// whatever the ring did. Dropping it publishes nothing.
#[must_use = "a claim publishes nothing until it is committed"]
pub struct Claim<'a> {
    appender: &'a mut Appender,
    len: usize,
}

impl Claim<'_> {
    /// Shortens the message to `len` bytes, if it is longer.
    #[inline]
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// Publishes the message, and returns its sequence number.
    #[inline(always)]
    pub fn commit(self, tag: u64) -> u64 {
        self.appender.commit(tag, self.len)
    }
}

impl Deref for Claim<'_> {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        self.appender.payload(self.len)
    }
}

impl DerefMut for Claim<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8] {
        self.appender.payload_mut(self.len)
    }
}

impl fmt::Debug for Claim<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Claim").field("len", &self.len).finish_non_exhaustive()
    }
}
