//! How links begin and end.

use std::net::{IpAddr, SocketAddr};

use spinwire_core::Error;
use spinwire_core::transport::{LinkEvent, LinkId};
use spinwire_linux::net::TcpStream;

use super::Tcp;
use super::link::{Link, State};
use crate::common::system;
use crate::net::connect_error;

impl Tcp {
    pub(super) fn add(&mut self, id: LinkId, stream: TcpStream, state: State) -> Result<(), Error> {
        stream.configure(self.timeout).map_err(system)?;
        self.links[id.index()] = Some(Link::new(stream, state)?);
        self.link_count += 1;
        self.update_interest(id).inspect_err(|_| self.remove(id))
    }

    pub(super) fn start_connecting(
        &mut self,
        id: LinkId,
        (source, address): (Option<IpAddr>, SocketAddr),
        timeout_ns: u64,
    ) -> Result<(), Error> {
        let stream = TcpStream::connect_from(source, address).map_err(connect_error)?;
        self.add(id, stream, State::Connecting)?;
        self.connecting.push((id, spinwire_linux::monotonic_ns() + timeout_ns));
        Ok(())
    }

    /// Learns how a connection attempt has ended.
    #[cold]
    pub(super) fn finish_connecting(&mut self, id: LinkId) {
        self.connecting.retain(|&(connecting, _)| connecting != id);
        let Some(link) = &mut self.links[id.index()] else { return };
        match link.stream.check_connected().map_err(connect_error) {
            Ok(()) => {
                link.state = State::Open;
                self.events.push(LinkEvent::Up(id));
                self.watch(id);
            }
            Err(error) => self.fail(id, error),
        }
    }

    /// Ends the connection attempts whose time is up.
    pub(super) fn expire_connecting(&mut self) {
        while let Some(&(id, _)) = self.connecting.iter().find(|attempt| attempt.1 <= self.now_ns) {
            // It may have succeeded while the program was not making progress.
            self.finish_connecting(id);
        }
    }

    #[cold]
    pub(super) fn fail(&mut self, id: LinkId, error: Error) {
        self.reset(id);
        self.remove(id);
        self.events.push(LinkEvent::Down(id, error));
    }

    /// Discards what a link and its socket have yet to deliver.
    pub(super) fn reset(&mut self, id: LinkId) {
        if let Some(link) = &mut self.links[id.index()] {
            link.outbound.clear();
            link.stream.reset();
        }
    }

    /// Closes a link's socket, and lets go of the caller's memory.
    pub(super) fn remove(&mut self, id: LinkId) {
        let Some(link) = self.links[id.index()].take() else { return };
        self.link_count -= 1;
        self.epoll.remove(&link.stream);
        link.stream.shut_down();
        self.read_buffer.owner.take_if(|reading| *reading == id);
        self.busy_polled.retain(|busy| *busy != id);
        self.connecting.retain(|&(connecting, _)| connecting != id);
        if link.is_readable {
            self.readable.retain(|&readable| readable != id);
        }
        if link.is_corked {
            self.corked.retain(|&corked| corked != id);
        }
        if link.has_health_check {
            self.health_checks.retain(|&(checked, _)| checked != id);
        }
    }
}
