//! A transport's rdma_cm channel, and the listeners on it.

use std::net::SocketAddr;
use std::sync::Arc;

use spinwire_core::Error;
use spinwire_core::transport::LinkId;
use spinwire_linux::Epoll;
use spinwire_linux::verbs::{ConnectionId, EventChannel, Happening, Offer, Path, Service};

use super::site::unavailable;
use super::{Site, Source};
use crate::common::system;

/// Set in the token of a door. A link's token is its number.
const DOOR: usize = 1 << 31;
/// The token of a request that has no link yet.
const NOBODY: usize = usize::MAX;

struct Door {
    number: u8,
    /// `None` for the worker's address.
    listener: Option<u32>,
    /// Whether its name was a loopback address.
    is_local: bool,
    _id: ConnectionId,
}

/// A request that has come to a door. Dropping it refuses.
pub(crate) struct Knock {
    pub(crate) door: u8,
    pub(crate) id: ConnectionId,
    pub(crate) offer: Offer,
}

pub(crate) struct Doors {
    channel: Arc<EventChannel>,
    doors: Vec<Door>,
    /// Numbers go round, so that a late request to a closed door does not reach the next one.
    last_number: u8,
}

impl Doors {
    /// The most events that one round of housekeeping takes.
    const EVENTS_AT_ONCE: usize = 32;

    pub(crate) fn new(service: Service, epoll: &Epoll) -> Result<Self, Error> {
        let channel = EventChannel::new(service).map_err(unavailable)?;
        Source::Manager.watch(epoll, &*channel)?;
        Ok(Self { channel, doors: Vec::new(), last_number: 0 })
    }

    /// Starts to listen, and returns `name` with the real port. No door has the number zero.
    pub(crate) fn open(
        &mut self,
        site: &Site,
        listener: Option<u32>,
        mut name: SocketAddr,
    ) -> Result<SocketAddr, Error> {
        let number = (1..=u8::MAX)
            .map(|step| self.last_number.wrapping_add(step))
            .find(|&number| number != 0 && self.doors.iter().all(|door| door.number != number))
            .ok_or(Error::Invalid("an RDMA transport has at most 254 listeners"))?;
        let mut id =
            ConnectionId::new(&self.channel, DOOR | usize::from(number)).map_err(system)?;
        let elsewhere = Error::Unavailable("that address is not on the worker's RDMA port");
        match id.bind(site.locate(name)?) {
            Ok(bound) if site.serves(&id) => name.set_port(bound.port()),
            Err(error) if error.errno() != spinwire_linux::Errno::NODEV => {
                return Err(system(error));
            }
            _ => return Err(elsewhere),
        }
        id.listen().map_err(system)?;
        self.doors.push(Door { number, listener, is_local: name.ip().is_loopback(), _id: id });
        self.last_number = number;
        Ok(name)
    }

    pub(crate) fn close(&mut self, listener: u32) {
        self.doors.retain(|door| door.listener != Some(listener));
    }

    /// The listener behind a door, unless it is closed, or closed to the peer at the end of `path`.
    pub(crate) fn admit(
        &self,
        site: &Site,
        number: u8,
        path: impl FnOnce() -> Option<Path>,
    ) -> Option<Option<u32>> {
        let door = self.doors.iter().find(|door| door.number == number)?;
        (!door.is_local || path().is_some_and(|path| site.is_end_of(path))).then_some(door.listener)
    }

    /// Starts to resolve `peer`, on behalf of `link`.
    pub(crate) fn dial(
        &self,
        site: &Site,
        link: LinkId,
        peer: SocketAddr,
    ) -> Result<ConnectionId, Error> {
        let mut id = ConnectionId::new(&self.channel, link.index()).map_err(system)?;
        let source = SocketAddr::new(site.address()?, 0);
        id.resolve_address(source, site.locate(peer)?).map_err(|_| Error::Unreachable)?;
        Ok(id)
    }

    /// Takes a bounded number of events. Requests go to `knock`, and the news of links is returned.
    pub(crate) fn serve(&self, mut knock: impl FnMut(Knock)) -> Vec<(LinkId, Happening)> {
        let events = std::iter::from_fn(|| self.channel.next_event()).take(Self::EVENTS_AT_ONCE);
        let mut news = Vec::new();
        for event in events {
            match event.happening {
                Happening::Request(mut id, offer) => {
                    id.set_token(NOBODY);
                    knock(Knock { door: event.token as u8, id, offer });
                }
                happening if event.token & DOOR == 0 => {
                    news.push((LinkId(event.token as u32), happening));
                }
                _ => {}
            }
        }
        news
    }
}
