//! A transport's rdma_cm channel, and the listeners on it.

use std::net::SocketAddr;
use std::sync::Arc;

use spinwire_core::Error;
use spinwire_core::transport::LinkId;
use spinwire_linux::verbs::{ConnectionId, EventChannel, Happening, Offer, Path, Service};
use spinwire_linux::{Epoll, Errno};

use super::DevicePort;
use super::port::unavailable;
use super::queues::EventSource;
use crate::common::system;

/// Set in the token of a listening identifier. A link's token is its number.
const LISTENING: usize = 1 << 31;
/// The token of a request that has no link yet.
const NO_LINK: usize = usize::MAX;

struct ListenId {
    /// Names it in requests. Never zero.
    service_id: u8,
    /// `None` for the worker's address.
    listener: Option<u32>,
    address: SocketAddr,
    /// Whether all its names were loopback addresses.
    is_local: bool,
    _id: ConnectionId,
}

/// A request that has come to a listener. Dropping it rejects.
pub(crate) struct ConnectRequest {
    pub(crate) service_id: u8,
    pub(crate) id: ConnectionId,
    pub(crate) offer: Offer,
}

pub(crate) struct Acceptor {
    channel: Arc<EventChannel>,
    listening: Vec<ListenId>,
    /// Ids go round, so that a late request to a closed listener does not reach the next one.
    last_service_id: u8,
}

impl Acceptor {
    /// The most events that one round of housekeeping takes.
    const EVENTS_AT_ONCE: usize = 32;

    pub(crate) fn new(service: Service, epoll: &Epoll) -> Result<Self, Error> {
        let channel = EventChannel::new(service).map_err(unavailable)?;
        EventSource::Manager.watch(epoll, &*channel)?;
        Ok(Self { channel, listening: Vec::new(), last_service_id: 0 })
    }

    /// Starts to listen, and returns `name` with the real port.
    pub(crate) fn listen(
        &mut self,
        local: &DevicePort,
        listener: Option<u32>,
        mut name: SocketAddr,
    ) -> Result<SocketAddr, Error> {
        let (is_local, own) = (name.ip().is_loopback(), local.substitute_loopback(name)?);
        // Several addresses of one name can stand for the port's own, as those of `localhost` do.
        let is_same = |it: &&mut ListenId| (it.listener, it.address) == (listener, own);
        if let Some(bound) = self.listening.iter_mut().find(is_same) {
            bound.is_local &= is_local;
            return Ok(name);
        }
        let service_id = (1..=u8::MAX)
            .map(|step| self.last_service_id.wrapping_add(step))
            .find(|&id| id != 0 && self.listening.iter().all(|it| it.service_id != id))
            .ok_or(Error::Invalid("an RDMA transport has at most 254 listeners"))?;
        let token = LISTENING | usize::from(service_id);
        let mut id = ConnectionId::new(&self.channel, token).map_err(system)?;
        // A wildcard covers every address of the port, and `serve` rejects those of other ports.
        let is_wildcard = name.ip().is_unspecified();
        match id.bind(if is_wildcard { name } else { own }) {
            Ok(bound) if is_wildcard || local.serves(&id) => name.set_port(bound.port()),
            // Several addresses of one name can stand for the port's own.
            Err(_) if self.listening.iter().any(|it| it.listener == listener) => return Ok(name),
            Err(error) if error.errno() != Errno::NODEV => return Err(system(error)),
            _ => return Err(Error::Unavailable("that address is not on the worker's RDMA port")),
        }
        id.listen().map_err(system)?;
        let address = SocketAddr::new(own.ip(), name.port());
        self.listening.push(ListenId { service_id, listener, address, is_local, _id: id });
        self.last_service_id = service_id;
        Ok(name)
    }

    pub(crate) fn unlisten(&mut self, listener: u32) {
        self.listening.retain(|it| it.listener != Some(listener));
    }

    /// The listener with this id, unless it is closed, or closed to the peer at the end of `path`.
    pub(crate) fn admit(
        &self,
        local: &DevicePort,
        service_id: u8,
        path: impl FnOnce() -> Option<Path>,
    ) -> Option<Option<u32>> {
        let found = self.listening.iter().find(|it| it.service_id == service_id)?;
        let is_open = !found.is_local || path().is_some_and(|path| local.is_end_of(path));
        is_open.then_some(found.listener)
    }

    /// Starts to resolve `peer`, on behalf of `link`.
    pub(crate) fn resolve(
        &self,
        local: &DevicePort,
        link: LinkId,
        peer: SocketAddr,
    ) -> Result<ConnectionId, Error> {
        let mut id = ConnectionId::new(&self.channel, link.index()).map_err(system)?;
        let (source, peer) =
            (SocketAddr::new(local.address()?, 0), local.substitute_loopback(peer)?);
        id.resolve_address(source, peer).map_err(|_| Error::Unreachable)?;
        Ok(id)
    }

    /// Takes a bounded number of events. Requests go to `on_request`, and links' events are returned.
    pub(crate) fn serve(
        &self,
        local: &DevicePort,
        mut on_request: impl FnMut(ConnectRequest),
    ) -> Vec<(LinkId, Happening)> {
        let mut of_links = Vec::new();
        for event in std::iter::from_fn(|| self.channel.next_event()).take(Self::EVENTS_AT_ONCE) {
            match event.happening {
                Happening::Request(mut id, offer) if local.serves(&id) => {
                    id.set_token(NO_LINK);
                    on_request(ConnectRequest { service_id: event.token as u8, id, offer });
                }
                happening if event.token & LISTENING == 0 => {
                    of_links.push((LinkId(event.token as u32), happening));
                }
                _ => {}
            }
        }
        of_links
    }
}
