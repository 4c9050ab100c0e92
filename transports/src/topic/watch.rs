//! The descriptors of a worker's topics, in one epoll set.

use std::os::fd::AsFd;
use std::sync::Arc;

use spinwire_core::Error;
use spinwire_linux::{Epoll, Interest, fork_depth};

use crate::common::system;

/// What a descriptor stands for, within its publisher or subscriber.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Watched {
    Listener,
    Datagrams,
    /// A local socket, by its serial number.
    Socket(u32),
    /// The process at the other end of that socket.
    Process(u32),
}

impl Watched {
    /// Serial numbers stay below this.
    pub const SERIALS: u32 = 1 << 30;

    /// The owner that a token names, and its descriptor.
    pub fn from_token(token: u64) -> (u32, Self) {
        let serial = token as u32 >> 2;
        let watched = match token & 3 {
            0 => Self::Listener,
            1 => Self::Datagrams,
            2 => Self::Socket(serial),
            _ => Self::Process(serial),
        };
        ((token >> 32) as u32, watched)
    }
}

/// One publisher's or subscriber's share of the set.
#[derive(Clone)]
pub(super) struct Watcher {
    pub epoll: Arc<Epoll>,
    pub owner: u32,
    pub fork_depth: u32,
}

impl Watcher {
    /// Whether this is a forked child, whose descriptors and set are still its parent's.
    #[inline]
    pub fn is_forked(&self) -> bool {
        self.fork_depth != fork_depth()
    }

    pub fn token(&self, watched: Watched) -> u64 {
        let low = match watched {
            Watched::Listener => 0,
            Watched::Datagrams => 1,
            Watched::Socket(serial) => serial << 2 | 2,
            Watched::Process(serial) => serial << 2 | 3,
        };
        u64::from(self.owner) << 32 | u64::from(low)
    }

    /// Watches `descriptor` for as long as the result lives.
    pub fn watch<D: AsFd>(&self, descriptor: D, watched: Watched) -> Result<Watching<D>, Error> {
        self.epoll.add(&descriptor, self.token(watched), Interest::IN).map_err(system)?;
        Ok(Watching { descriptor, watcher: self.clone() })
    }
}

/// A descriptor that leaves the set before it is closed. A copy in another process would otherwise
/// keep it there.
pub(super) struct Watching<D: AsFd> {
    descriptor: D,
    watcher: Watcher,
}

impl<D: AsFd> Watching<D> {
    pub fn is_forked(&self) -> bool {
        self.watcher.is_forked()
    }

    pub fn unwatch(&self) {
        if !self.is_forked() {
            self.watcher.epoll.remove(&self.descriptor);
        }
    }
}

impl<D: AsFd> std::ops::Deref for Watching<D> {
    type Target = D;

    fn deref(&self) -> &D {
        &self.descriptor
    }
}

impl<D: AsFd> Drop for Watching<D> {
    fn drop(&mut self) {
        self.unwatch();
    }
}
