//! Listeners' names, which rdma_cm's datagram service turns into queue pairs.

use std::net::SocketAddr;

use spinwire_core::Error;
use spinwire_core::datagram::HEAD_BYTES;
use spinwire_core::transport::LinkId;
use spinwire_linux::Epoll;
use spinwire_linux::verbs::{ConnectionId, Happening, Parameters, Service};

use super::peer::Peer;
use super::queues::{PathState, Queues};
use crate::common::system;
use crate::rdma::{Acceptor, DEVICE_FAILED};

/// A link whose listener is being looked up.
pub(super) struct Lookup {
    id: ConnectionId,
    name: SocketAddr,
    /// The link's request to connect, which is sent or bounced when the answer comes.
    pub(super) request: Option<[u8; HEAD_BYTES]>,
}

fn ensure<'a>(
    acceptor: &'a mut Option<Acceptor>,
    epoll: &Epoll,
) -> Result<&'a mut Acceptor, Error> {
    let present = acceptor.take().map_or_else(|| Acceptor::new(Service::Datagram, epoll), Ok)?;
    Ok(acceptor.insert(present))
}

impl Queues {
    pub(super) fn listen(
        &mut self,
        epoll: &Epoll,
        listener: u32,
        name: SocketAddr,
    ) -> Result<SocketAddr, Error> {
        ensure(&mut self.acceptor, epoll)?.listen(&self.local, Some(listener), name)
    }

    pub(super) fn start_lookup(
        &mut self,
        epoll: &Epoll,
        link: LinkId,
        name: SocketAddr,
    ) -> Result<PathState, Error> {
        let id = ensure(&mut self.acceptor, epoll)?.resolve(&self.local, link, name)?;
        Ok(PathState::Resolving(Box::new(Lookup { id, name, request: None })))
    }

    pub(super) fn serve_manager(&mut self) {
        let queue_pair = self.own_number();
        let Some(acceptor) = &self.acceptor else { return };
        let events = acceptor.serve(&self.local, |mut request| {
            let reply = Parameters {
                private_data: &[request.service_id],
                queue_pair,
                ..Parameters::default()
            };
            self.counters.accepted += u64::from(request.id.accept(reply).is_ok());
        });
        for (link, happening) in events {
            if self.advance(link, happening).is_err()
                && let PathState::Resolving(lookup) =
                    std::mem::replace(&mut self.paths[link.index()], PathState::None)
            {
                self.bounced.extend(lookup.request);
            }
        }
    }

    fn advance(&mut self, link: LinkId, happening: Happening) -> Result<(), Error> {
        let PathState::Resolving(lookup) = &mut self.paths[link.index()] else { return Ok(()) };
        match happening {
            Happening::AddressResolved if self.local.serves(&lookup.id) => {
                lookup.id.resolve_route().map_err(system)
            }
            Happening::RouteResolved => lookup.id.connect(Parameters::default()).map_err(system),
            Happening::Found(path, queue_pair, offer) => {
                let (request, peer) = (lookup.request, Peer::Listener(lookup.name));
                let &service_id = offer.private_data.first().ok_or(Error::Unreachable)?;
                self.paths[link.index()] =
                    PathState::Resolved(self.send_address(path, queue_pair, service_id)?);
                if let Some(request) = request {
                    // If this is refused, the link asks again by its timer.
                    _ = self.send(Some(link), &peer, &request, &[]);
                    self.flush();
                }
                Ok(())
            }
            Happening::DeviceRemoved => {
                self.check(Err(DEVICE_FAILED));
                Ok(())
            }
            Happening::Other => Ok(()),
            _ => Err(Error::Unreachable),
        }
    }
}
