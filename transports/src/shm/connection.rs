//! How links begin and end.

use std::mem;
use std::sync::atomic::Ordering::{Acquire, Release};

use log::Level;
use spinwire_core::Error;
use spinwire_core::transport::{LinkEvent, LinkId, Target};
use spinwire_linux::{GradualMapping, GradualRelease, Interest, LocalSocket};

use super::acceptor::Incoming;
use super::background::Job;
use super::budget::new_large_memory;
use super::handshake::{Hello, OTHER_USER, Reply, refuse_for_memory};
use super::large::LargeRings;
use super::link::{Link, State};
use super::pair::{Pair, Role};
use super::peer::Peer;
use super::token::Watched;
use super::{Shm, address};
use crate::common::{Name, report, system};

/// The most descriptors that one housekeeping serves.
const READY_PER_ROUND: usize = 64;

/// A link whose memory is being mapped: by the server before its reply, by the client after it.
pub(super) struct Setup {
    pub(super) link: LinkId,
    role: Role,
    socket: LocalSocket,
    peer: Hello,
    rings: GradualMapping,
    large_rings: Option<GradualMapping>,
}

impl Shm {
    pub(super) fn begin_connect(&mut self, id: LinkId, target: &Target<Name>) -> Result<(), Error> {
        let socket = address::connect(target)?;
        let with_large_rings = self.reserve_at_wireup(id);
        let sent = self.handshake.send_hello(&socket, id, with_large_rings).and_then(|()| {
            self.epoll.add(&socket, Watched::Socket(id).token(), Interest::IN).map_err(system)
        });
        match sent.inspect_err(|_| self.budget.release(id)) {
            Ok(()) => *self.links.connecting(id) = Some(socket),
            // An event, and not an error, tells the core that the peer was reached and refused.
            Err(OTHER_USER) => self.events.push(LinkEvent::Down(id, OTHER_USER)),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Takes large rings from the budget. A worker that may sleep seldom needs their speed, so it
    /// waits until a link is busy.
    fn reserve_at_wireup(&mut self, id: LinkId) -> bool {
        !self.handshake.may_sleep && self.budget.reserve(id)
    }

    fn stop_connecting(&mut self, id: LinkId) -> Option<LocalSocket> {
        self.links.connecting(id).take().inspect(|socket| self.epoll.remove(socket))
    }

    fn receive_reply(&mut self, link: LinkId) {
        let Some(socket) = self.links.connecting(link) else { return };
        let Some(reply) = self.handshake.receive_reply(socket).transpose() else { return };
        let Some(socket) = self.stop_connecting(link) else { return };
        let Reply { peer, rings, large_rings } = match reply {
            Ok(reply) => reply,
            Err(cause) => return self.events.push(LinkEvent::Down(link, cause)),
        };
        let large_rings = large_rings.filter(|_| self.budget.holds(link)).map(GradualMapping::open);
        if large_rings.is_none() {
            self.budget.release(link);
        }
        let (role, rings) = (Role::Client, GradualMapping::open(rings));
        self.start_job(Job::Setup(Box::new(Setup {
            link,
            role,
            socket,
            peer,
            rings,
            large_rings,
        })));
    }

    /// Starts to map an accepted link's memory. The core need not know that this takes a while,
    /// since it sends nothing before the client's first frame.
    pub(super) fn admit(&mut self, link: LinkId, Incoming { socket, hello: peer, .. }: Incoming) {
        let rings = GradualMapping::create(c"spinwire-rings", Pair::bytes(peer.geometry));
        let has_staging = peer.large_has_staging.filter(|_| peer.has_large_rings);
        let large_rings =
            has_staging.filter(|_| self.reserve_at_wireup(link)).map(new_large_memory);
        let role = Role::Server;
        self.start_job(Job::Setup(Box::new(Setup {
            link,
            role,
            socket,
            peer,
            rings,
            large_rings,
        })));
    }

    /// Returns the setup unless it has ended.
    pub(super) fn step_setup(&mut self, mut setup: Box<Setup>) -> Option<Box<Setup>> {
        let (id, role) = (setup.link, setup.role);
        let result = if !setup.rings.is_ready() {
            let Err(error) = setup.rings.step().map_err(system) else { return Some(setup) };
            if let (Role::Server, Error::OutOfMemory { .. }) = (role, error) {
                report!(Level::Warn, "refused a shared-memory connection: {error}");
                refuse_for_memory(&setup.socket);
            }
            self.abandon_setup(*setup);
            Err(error)
        } else if let Some(large_rings) = setup.large_rings.as_mut().filter(|it| !it.is_ready()) {
            // The link works without them.
            if large_rings.step().is_err() {
                self.budget.release(id);
                self.discard(setup.large_rings.take()?, role == Role::Server);
            }
            return Some(setup);
        } else {
            self.install(*setup)
        };
        match (result, role) {
            (Ok(()), Role::Client) => self.events.push(LinkEvent::Up(id)),
            (Ok(()), Role::Server) => self.start_polling(id),
            (Err(cause), Role::Client) => self.events.push(LinkEvent::Down(id, cause)),
            (Err(_), Role::Server) => self.events.push(LinkEvent::Down(id, Error::PeerLost)),
        }
        None
    }

    pub(super) fn abandon_setup(&mut self, setup: Setup) {
        setup.socket.finish();
        for memory in [setup.rings].into_iter().chain(setup.large_rings) {
            self.discard(memory, setup.role == Role::Server);
        }
    }

    fn install(&mut self, setup: Setup) -> Result<(), Error> {
        let Setup { link: id, role, socket, peer, rings, large_rings } = setup;
        let (file, mapping) = rings.into_parts().ok_or(Error::PeerLost)?;
        let (large_file, large_mapping) = large_rings.and_then(GradualMapping::into_parts).unzip();
        let replied = match role {
            Role::Server => self.handshake.send_reply(&socket, id, &file, large_file.as_ref()),
            Role::Client => Ok(()),
        };
        let Hello { geometry, notification, process, large_has_staging, .. } = peer;
        let watch = |()| Peer::watch(&self.epoll, id, role, socket, process, large_has_staging);
        let peer = match replied.and_then(watch) {
            Ok(peer) => peer,
            Err(error) => {
                for mapping in [mapping].into_iter().chain(large_mapping) {
                    self.start_job(Job::Unmap(GradualRelease::new(mapping, replied.is_err())));
                }
                return Err(error);
            }
        };
        let has_staging = large_has_staging == Some(true);
        let large = large_mapping.map(|mapping| LargeRings::new(mapping, role, has_staging));
        let pair = Pair::new(mapping, geometry, role, notification);
        self.links.insert(id, Link::new(pair, large, peer));
        Ok(())
    }

    pub(super) fn serve_ready(&mut self, now_ns: u64) {
        for ready in self.epoll.ready::<READY_PER_ROUND>() {
            self.background.skip_next_slice();
            let (acceptor, epoll, own) = (&mut self.acceptor, &self.epoll, &self.handshake);
            match Watched::from_token(ready.token) {
                Watched::Listener(serial) => acceptor.serve_listener(epoll, own, serial, now_ns),
                Watched::AwaitingHello(serial) => acceptor.read_hello(epoll, own, serial, now_ns),
                Watched::Process(id) => self.on_disconnect(id),
                Watched::Socket(id) => {
                    match self.links.get_mut(id).map(|link| link.peer.read_control()) {
                        Some(true) => self.unmap_withdrawn(id),
                        Some(false) => self.on_disconnect(id),
                        None => self.receive_reply(id),
                    }
                }
            }
        }
    }

    /// Starts to unmap the segments that a link's peer has freed.
    pub(super) fn unmap_withdrawn(&mut self, id: LinkId) {
        while let Some(mapping) =
            self.links.get_mut(id).and_then(|it| it.peer.imported.pop_unused())
        {
            self.start_job(Job::Unmap(GradualRelease::new(mapping, false)));
        }
    }

    /// The link goes down once its ring is drained.
    fn on_disconnect(&mut self, id: LinkId) {
        if let Some(link) = self.links.get_mut(id).filter(|link| !link.peer.is_gone) {
            link.peer.is_gone = true;
            link.peer.unwatch(&self.epoll);
            self.mark_pending(id);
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
        self.cancel_jobs(id);
        self.stop_polling(id, State::Closed);
        if let Some(link) = self.links.get(id) {
            link.pair.own().is_closing.store(1, Release);
            link.peer.shut_down();
        }
        self.pending.retain(|&pending| pending != id);
        self.events.purge(id);
    }

    pub(super) fn release_link(&mut self, id: LinkId) -> bool {
        if let Some(Link { peer, .. }) = self.links.get(id) {
            // A region lies in a segment, which the peer has mapped for itself. It needs protection
            // only from being allocated again.
            let may_write =
                (peer.may_hold_region && !self.is_dropping) || peer.exposures.any_writable();
            if may_write && peer.is_present() != Some(false) {
                return false;
            }
        }
        self.budget.release(id);
        let Some(Link { pair, large, mut peer, .. }) = self.links.remove(id) else { return true };
        if !peer.is_gone {
            peer.unwatch(&self.epoll);
        }
        // Release and Acquire: the side that frees the memory does so after the other's last read.
        pair.own().is_closing.store(0, Release);
        let is_last = peer.is_gone && pair.theirs().is_closing.load(Acquire) == 0;
        let ((rings, doorbell), imported) = (pair.into_mappings(), mem::take(&mut peer.imported));
        if peer.is_gone {
            self.start_job(Job::Close(peer));
        }
        for mapping in [rings].into_iter().chain(large.map(|it| it.into_mapping())) {
            self.start_job(Job::Unmap(GradualRelease::new(mapping, is_last)));
        }
        for mapping in imported.into_mappings().chain([doorbell]) {
            self.start_job(Job::Unmap(GradualRelease::new(mapping, false)));
        }
        true
    }

    /// Frees a segment that has no buffers left, and tells the peers that have mapped it.
    pub(super) fn reclaim_segments(&mut self) {
        if self.allocator.reclaim() || self.has_unsent_withdrawals {
            let listening = self.links.iter_mut().filter(|link| link.is_live());
            let told = listening.map(|link| link.peer.withdraw_freed(&self.allocator));
            self.has_unsent_withdrawals = told.filter(|told| !told).count() != 0;
        }
    }
}
