//! How links begin and end.

use spinwire_core::Error;
use spinwire_core::transport::{LinkEvent, LinkId, Target};
use spinwire_linux::{Interest, LocalSocket};

use super::acceptor::Incoming;
use super::handshake::{OTHER_USER, Process};
use super::link::{Link, State};
use super::pair::Pair;
use super::peer::Peer;
use super::token::Watched;
use super::{Shm, address};
use crate::common::{Name, system};

/// The most descriptors that one housekeeping serves.
const READY_PER_ROUND: usize = 64;

impl Shm {
    pub(super) fn begin_connect(&mut self, id: LinkId, target: &Target<Name>) -> Result<(), Error> {
        let socket = address::connect(target)?;
        match self.handshake.send_hello(&socket, id) {
            // As an event, the core knows it for the word of a peer that was reached.
            Err(OTHER_USER) => {
                self.events.push(LinkEvent::Down(id, OTHER_USER));
                return Ok(());
            }
            sent => sent?,
        }
        self.epoll.add(&socket, Watched::Socket(id).token(), Interest::IN).map_err(system)?;
        *self.links.connecting(id) = Some(socket);
        Ok(())
    }

    fn stop_connecting(&mut self, id: LinkId) -> Option<LocalSocket> {
        self.links.connecting(id).take().inspect(|socket| self.epoll.remove(socket))
    }

    fn receive_reply(&mut self, id: LinkId) {
        let Some(socket) = self.links.connecting(id) else { return };
        let Some(answer) = self.handshake.receive_reply(socket, id).transpose() else { return };
        let Some(socket) = self.stop_connecting(id) else { return };
        let event = match answer.and_then(|answer| self.install(id, socket, answer)) {
            Ok(()) => LinkEvent::Up(id),
            Err(cause) => LinkEvent::Down(id, cause),
        };
        self.events.push(event);
    }

    pub(super) fn admit(&mut self, id: LinkId, Incoming { socket, hello, .. }: Incoming) {
        let answered = self.handshake.send_reply(&socket, id, hello);
        match answered.and_then(|answer| self.install(id, socket, answer)) {
            Ok(()) => self.start_polling(id),
            Err(_) => self.events.push(LinkEvent::Down(id, Error::PeerLost)),
        }
    }

    fn install(
        &mut self,
        id: LinkId,
        socket: LocalSocket,
        (pair, process): (Pair, Process),
    ) -> Result<(), Error> {
        let peer = Peer::watch(&self.epoll, id, socket, process)?;
        self.links.insert(id, Link::new(pair, peer));
        Ok(())
    }

    pub(super) fn serve_ready(&mut self, now_ns: u64) {
        for ready in self.epoll.ready::<READY_PER_ROUND>() {
            let (epoll, handshake) = (&self.epoll, &self.handshake);
            match Watched::from_token(ready.token) {
                Watched::Listener(serial) => {
                    self.acceptor.serve_listener(epoll, handshake, serial, now_ns)
                }
                Watched::AwaitingHello(serial) => {
                    self.acceptor.read_hello(epoll, handshake, serial, now_ns)
                }
                Watched::Process(id) => self.on_disconnect(id),
                Watched::Socket(id) => {
                    match self.links.get_mut(id).map(|link| link.peer.read_control()) {
                        Some(true) => {}
                        Some(false) => self.on_disconnect(id),
                        None => self.receive_reply(id),
                    }
                }
            }
        }
    }

    /// The link goes down once its ring is drained.
    fn on_disconnect(&mut self, id: LinkId) {
        if let Some(link) = self.links.get_mut(id) {
            link.peer.is_gone = true;
            link.peer.unwatch(&self.epoll);
            self.wait_on(id);
        }
    }

    #[cold]
    pub(super) fn next_event(&mut self) -> Option<LinkEvent> {
        if let Some(event) = self.events.pop() {
            if let LinkEvent::Up(id) = event {
                self.start_polling(id);
            }
            return Some(event);
        }
        self.reported = self.acceptor.incoming.pop_front();
        self.reported.as_ref().map(|it| LinkEvent::Incoming { listener: it.listener })
    }

    pub(super) fn close_link(&mut self, id: LinkId) {
        self.stop_connecting(id).inspect(LocalSocket::finish);
        self.stop_polling(id, State::Closed);
        self.links.get(id).inspect(|link| link.peer.shut_down());
        self.waiting.retain(|&waiting| waiting != id);
        self.events.purge(id);
    }

    pub(super) fn free(&mut self, id: LinkId) -> bool {
        let Some(Link { peer, .. }) = self.links.get(id) else { return true };
        // A region lies in a segment, which the peer has mapped for itself. It needs protection
        // only from being allocated again.
        let may_write =
            (peer.may_hold_region && !self.is_dropping) || peer.exposures.any_writable();
        if may_write && peer.is_present() != Some(false) {
            return false;
        }
        peer.unwatch(&self.epoll);
        self.links.remove(id);
        true
    }

    /// Frees a segment that has no buffers left, and tells the peers that have mapped it.
    pub(super) fn reclaim_segments(&mut self) {
        if self.allocator.reclaim() || self.withdrawals_due {
            let listening = self.links.iter_mut().filter(|link| link.is_live());
            let told = listening.map(|link| link.peer.withdraw_freed(&self.allocator));
            self.withdrawals_due = told.filter(|told| !told).count() != 0;
        }
    }
}
