//! Listeners' names, which rdma_cm's datagram service turns into queue pairs.

use std::net::SocketAddr;

use spinwire_core::Error;
use spinwire_core::datagram::HEAD_BYTES;
use spinwire_core::transport::LinkId;
use spinwire_linux::Epoll;
use spinwire_linux::verbs::{ConnectionId, Happening, Parameters, Service};

use super::peer::Peer;
use super::queues::{Queues, Way};
use crate::common::system;
use crate::rdma::{DEVICE_FAILED, Doors};

/// A link whose listener is being looked up.
pub(super) struct Lookup {
    id: ConnectionId,
    name: SocketAddr,
    /// The link's request to connect, which is sent or bounced when the answer comes.
    pub(super) request: Option<[u8; HEAD_BYTES]>,
}

fn provide<'a>(doors: &'a mut Option<Doors>, epoll: &Epoll) -> Result<&'a mut Doors, Error> {
    let present = doors.take().map_or_else(|| Doors::new(Service::Datagram, epoll), Ok)?;
    Ok(doors.insert(present))
}

impl Queues {
    pub(super) fn listen(
        &mut self,
        epoll: &Epoll,
        listener: u32,
        name: SocketAddr,
    ) -> Result<SocketAddr, Error> {
        provide(&mut self.doors, epoll)?.open(&self.site, Some(listener), name)
    }

    pub(super) fn seek(
        &mut self,
        epoll: &Epoll,
        link: LinkId,
        name: SocketAddr,
    ) -> Result<Way, Error> {
        let id = provide(&mut self.doors, epoll)?.dial(&self.site, link, name)?;
        Ok(Way::Sought(Box::new(Lookup { id, name, request: None })))
    }

    pub(super) fn serve_manager(&mut self) {
        let queue_pair = self.own_number();
        let Some(doors) = &self.doors else { return };
        let news = doors.serve(|mut knock| {
            let answer =
                Parameters { private_data: &[knock.door], queue_pair, ..Parameters::default() };
            self.counters.accepted += u64::from(knock.id.accept(answer).is_ok());
        });
        for (link, happening) in news {
            if self.advance(link, happening).is_err()
                && let Way::Sought(lookup) =
                    std::mem::replace(&mut self.ways[link.index()], Way::None)
            {
                self.bounced.extend(lookup.request);
            }
        }
    }

    fn advance(&mut self, link: LinkId, happening: Happening) -> Result<(), Error> {
        let Way::Sought(lookup) = &mut self.ways[link.index()] else { return Ok(()) };
        match happening {
            Happening::AddressResolved if self.site.serves(&lookup.id) => {
                lookup.id.resolve_route().map_err(system)
            }
            Happening::RouteResolved => lookup.id.connect(Parameters::default()).map_err(system),
            Happening::Found(path, queue_pair, offer) => {
                let (request, peer) = (lookup.request, Peer::Listener(lookup.name));
                let &door = offer.private_data.first().ok_or(Error::Unreachable)?;
                self.ways[link.index()] = Way::Known(self.envelope(path, queue_pair, door)?);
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
