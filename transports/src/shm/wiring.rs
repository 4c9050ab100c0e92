//! How links begin and end.

use spinwire_core::Error;
use spinwire_core::transport::{LinkEvent, LinkId, Target};
use spinwire_linux::{Interest, LocalSocket};

use super::handshake::Process;
use super::link::{Link, State};
use super::lobby::Offer;
use super::pair::Pair;
use super::peer::Peer;
use super::watch::Watched;
use super::{Shm, door};
use crate::common::{Name, system};

/// The most descriptors that one housekeeping serves.
const READY_PER_ROUND: usize = 64;

impl Shm {
    pub(super) fn dial(&mut self, id: LinkId, target: &Target<Name>) -> Result<(), Error> {
        let socket = door::knock(target)?;
        self.identity.say_hello(&socket, id)?;
        self.epoll.add(&socket, Watched::Socket(id).token(), Interest::IN).map_err(system)?;
        *self.links.dialing(id) = Some(socket);
        Ok(())
    }

    fn stop_dialing(&mut self, id: LinkId) -> Option<LocalSocket> {
        self.links.dialing(id).take().inspect(|socket| self.epoll.remove(socket))
    }

    fn hear_answer(&mut self, id: LinkId) {
        let Some(socket) = self.links.dialing(id) else { return };
        let Some(answer) = self.identity.hear_answer(socket, id).transpose() else { return };
        let Some(socket) = self.stop_dialing(id) else { return };
        let event = match answer.and_then(|answer| self.install(id, socket, answer)) {
            Ok(()) => LinkEvent::Up(id),
            Err(cause) => LinkEvent::Down(id, cause),
        };
        self.events.push(event);
    }

    pub(super) fn admit(&mut self, id: LinkId, Offer { socket, hello, .. }: Offer) {
        let answered = self.identity.answer(&socket, id, hello);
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
            let (epoll, identity) = (&self.epoll, &self.identity);
            match Watched::from_token(ready.token) {
                Watched::Door(serial) => self.lobby.serve_door(epoll, identity, serial, now_ns),
                Watched::Caller(serial) => self.lobby.serve_caller(epoll, identity, serial, now_ns),
                Watched::Process(id) => self.note_departure(id),
                Watched::Socket(id) => {
                    match self.links.get_mut(id).map(|link| link.peer.read_notes()) {
                        Some(true) => {}
                        Some(false) => self.note_departure(id),
                        None => self.hear_answer(id),
                    }
                }
            }
        }
    }

    /// The link goes down once its ring is drained.
    fn note_departure(&mut self, id: LinkId) {
        if let Some(link) = self.links.get_mut(id) {
            link.peer.has_left = true;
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
        self.offered = self.lobby.offers.pop_front();
        self.offered.as_ref().map(|offer| LinkEvent::Incoming { listener: offer.listener })
    }

    pub(super) fn hang_up(&mut self, id: LinkId) {
        self.stop_dialing(id).inspect(LocalSocket::finish);
        self.stop_polling(id, State::Closed);
        self.links.get(id).inspect(|link| link.peer.say_goodbye());
        self.waiting.retain(|&waiting| waiting != id);
        self.events.purge(id);
    }

    pub(super) fn free(&mut self, id: LinkId) -> bool {
        let Some(Link { peer, .. }) = self.links.get(id) else { return true };
        let may_write = peer.may_hold_region || peer.exposures.any_writable();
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
