//! Which sockets are read and written, and when.
//!
//! The few links that moved bytes lately are busy: their sockets are tried in each pass, which
//! saves a system call for each message. Epoll watches the others.

use spinwire_core::Error;
use spinwire_core::transport::{Arrival, LinkEvent, LinkId, Token};
use spinwire_linux::{Errno, Interest};

use super::link::State;
use super::{Tcp, listeners};
use crate::common::system;

/// While some links are busy, the others are looked at once in this many passes.
const PASSES_PER_EPOLL: u32 = 4;
/// A link that has been quiet for this long is no longer busy.
const BUSY_POLL_NS: u64 = 10_000_000;

impl Tcp {
    pub(super) fn poll_sockets(&mut self) {
        for id in self.busy_polled.clone() {
            self.mark_readable(id);
            if self.links[id.index()].as_ref().is_some_and(|link| link.is_blocked) {
                self.flush(id);
            }
        }
        if self.link_count > self.busy_polled.len() {
            self.passes_to_epoll = self.passes_to_epoll.saturating_sub(1);
            if self.passes_to_epoll == 0 || self.busy_polled.is_empty() || self.pace.is_throttled {
                self.poll_epoll();
            }
        }
    }

    pub(super) fn poll_epoll(&mut self) {
        let ready = self.epoll.ready::<64>();
        self.passes_to_epoll = if ready.is_empty() { PASSES_PER_EPOLL } else { 0 };
        for ready in ready {
            if ready.token == listeners::TOKEN {
                self.listeners.mark_ready();
                continue;
            }
            let id = LinkId(ready.token as u32);
            let Some(link) = &self.links[id.index()] else { continue };
            if link.state == State::Connecting {
                self.finish_connecting(id);
                continue;
            }
            if link.is_blocked && ready.flags.contains(Interest::OUT) {
                self.flush(id);
            }
            if ready.flags != Interest::OUT {
                self.mark_readable(id);
            }
        }
    }

    pub(super) fn mark_readable(&mut self, id: LinkId) {
        if let Some(link) = &mut self.links[id.index()]
            && !std::mem::replace(&mut link.is_readable, true)
        {
            self.readable.push_back(id);
        }
    }

    /// The next frame of the link whose turn it is, or of the next link that has one.
    pub(super) fn next_arrival(&mut self) -> Option<Arrival> {
        loop {
            let id = match self.read_buffer.owner {
                Some(id) => id,
                None => self.readable.pop_front()?,
            };
            match self.read(id) {
                Ok(None) => {}
                Ok(arrival) => return arrival,
                Err(error) => self.fail(id, error),
            }
        }
    }

    fn read(&mut self, id: LinkId) -> Result<Option<Arrival>, Error> {
        let Some(link) = &mut self.links[id.index()] else { return Ok(None) };
        if self.read_buffer.owner.is_some() {
            return self.read_buffer.next(id, &mut link.inbound);
        }
        link.is_readable = false;
        let has_moved = if link.is_paused {
            false
        } else if link.inbound.is_filling() {
            let len = link.inbound.fill(&link.stream)?;
            if !link.inbound.is_filling() {
                link.is_paused = true;
                self.events.push(LinkEvent::Filled(id));
            }
            len > 0
        } else {
            self.read_buffer.begin(id, &mut link.inbound, &link.stream)?
        };
        if has_moved {
            link.active_ns = self.now_ns;
            self.pace.hurry();
            self.start_busy_polling(id);
        }
        Ok(None)
    }

    /// Writes what a link holds, and tells the core what that has finished.
    pub(super) fn flush(&mut self, id: LinkId) {
        if let Some(token) = self.write(id) {
            self.events.push(LinkEvent::Finished { link: id, token, fetched: 0 });
        }
    }

    /// Writes what a link holds. Returns the token of a gathered send that has now finished.
    pub(super) fn write(&mut self, id: LinkId) -> Option<Token> {
        let link = self.links[id.index()].as_mut().filter(|link| !link.outbound.is_empty())?;
        let finished = match link.outbound.write(&link.stream) {
            Ok(finished) => {
                link.active_ns = self.now_ns;
                finished
            }
            Err(Errno::AGAIN | Errno::INTR | Errno::NOBUFS | Errno::NOMEM) => None,
            Err(_) => {
                link.state = State::Draining;
                link.outbound.clear();
                link.stream.shut_down();
                None
            }
        };
        let is_blocked = !link.outbound.is_empty();
        let has_changed = std::mem::replace(&mut link.is_blocked, is_blocked) != is_blocked;
        if !is_blocked && link.state == State::Open && std::mem::take(&mut link.has_refused) {
            self.events.push(LinkEvent::Writable(id));
        }
        if !std::mem::replace(&mut link.has_health_check, true) {
            self.schedule_health_check(id);
        }
        if has_changed {
            self.pace.hurry();
            self.start_busy_polling(id);
            self.watch(id);
        }
        finished
    }

    fn start_busy_polling(&mut self, id: LinkId) {
        if !self.busy_polled.contains(&id) && self.busy_polled.try_push(id).is_ok() {
            self.watch(id);
        }
    }

    /// Leaves links that have fallen quiet to epoll.
    pub(super) fn stop_polling_idle_links(&mut self) {
        for id in self.busy_polled.clone() {
            let link = self.links[id.index()].as_ref();
            if link.is_none_or(|link| self.now_ns.saturating_sub(link.active_ns) >= BUSY_POLL_NS) {
                self.busy_polled.retain(|busy| *busy != id);
                self.watch(id);
            }
        }
    }

    /// As `update_interest`, for a link that the core knows: one that cannot be watched goes down.
    pub(super) fn watch(&mut self, id: LinkId) {
        if let Err(error) = self.update_interest(id) {
            self.fail(id, error);
        }
    }

    /// Has epoll watch a link for what it now waits for.
    pub(super) fn update_interest(&mut self, id: LinkId) -> Result<(), Error> {
        let Some(link) = &mut self.links[id.index()] else { return Ok(()) };
        let wanted = match link.state {
            State::Connecting => Interest::OUT,
            // Each packet for a watched socket runs epoll's callback before it can be read.
            _ if !self.may_sleep && self.busy_polled.contains(&id) => Interest::empty(),
            _ if link.is_blocked => Interest::IN | Interest::OUT,
            _ => Interest::IN,
        };
        let (stream, token) = (&link.stream, u64::from(id.0));
        match std::mem::replace(&mut link.interest, wanted) {
            before if before == wanted => {}
            before if before.is_empty() => self.epoll.add(stream, token, wanted).map_err(system)?,
            _ if wanted.is_empty() => self.epoll.remove(stream),
            _ => self.epoll.modify(stream, token, wanted).map_err(system)?,
        }
        Ok(())
    }
}
