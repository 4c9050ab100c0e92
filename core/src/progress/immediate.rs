//! Sends and puts that are copied out at once, and need no request.

use super::Context;
use crate::protocol::connection::build_frame;
use crate::protocol::rma::{self, Initiator};
use crate::protocol::{Blocked, credit};
use crate::state::{EndpointId, EndpointTask, Senders};
use crate::transport::Transport;
use crate::types::{Endpoint, Error, Header, Refusal, RemoteAddress};
use crate::wire::Credit;

/// The most grants that a sender without credit reads in one go.
const GRANTS: usize = 8;

impl<T: Transport> Context<T> {
    /// Sends a whole message if nothing is in its way. Otherwise it has no effect.
    #[inline(always)]
    pub(crate) fn send_at_once(
        &mut self,
        endpoint: Endpoint,
        header: Header,
        bytes: &[u8],
        more: bool,
    ) -> bool {
        let Ok(entry) = self.endpoints.get_mut(endpoint) else { return false };
        let is_sent = entry.can_send_at_once(bytes.len())
            && self.transport.send(entry.link(), header, bytes, more).is_ok();
        if is_sent {
            entry.note_sent(Credit::of(bytes.len()), bytes.len());
            self.environment.trace_sent(Some(endpoint), header, bytes.len());
        }
        is_sent
    }

    /// Sends a whole message now, or says why it cannot.
    #[inline(always)]
    pub(crate) fn try_send_bytes(
        &mut self,
        endpoint: Endpoint,
        header: Header,
        bytes: &[u8],
        more: bool,
    ) -> Result<(), Error> {
        if self.send_at_once(endpoint, header, bytes, more) {
            return Ok(());
        }
        self.try_send_in_turn(endpoint, header.rebuilt(), bytes, more)
    }

    #[cold]
    fn try_send_in_turn(
        &mut self,
        endpoint: Endpoint,
        header: Header,
        bytes: &[u8],
        more: bool,
    ) -> Result<(), Error> {
        self.try_send_built(endpoint, header, bytes.len(), more, |slot| {
            slot.copy_from_slice(bytes);
            Ok(bytes.len())
        })
    }

    /// Like [`try_send_bytes`](Self::try_send_bytes), for a message that `fill` builds in place.
    #[inline]
    pub(crate) fn try_send_built(
        &mut self,
        endpoint: Endpoint,
        header: Header,
        len: usize,
        more: bool,
        fill: impl FnOnce(&mut [u8]) -> Result<usize, Error>,
    ) -> Result<(), Error> {
        if !self.endpoints.get(endpoint)?.can_send_at_once(len) {
            self.claim_turn_and_credit(endpoint, len)?;
        }
        let entry = &mut self.endpoints[endpoint.index()];
        match build_frame(&mut self.transport, entry.link(), header, len, more, fill) {
            Ok(used) => {
                entry.note_sent(Credit::of(used), used);
                self.environment.trace_sent(Some(endpoint), header, used);
                Ok(())
            }
            Err(blocked) => Err(self.refuse(endpoint.index(), blocked)),
        }
    }

    /// Clears the way for a message that has to have its turn, or to look for credit, first.
    #[cold]
    fn claim_turn_and_credit(&mut self, endpoint: Endpoint, len: usize) -> Result<(), Error> {
        let endpoint = self.check_immediate(endpoint, len)?;
        self.look_for_credit(endpoint, len);
        let must_yield = self.queues.immediate_must_yield();
        let (mut connection, _) = self.split(endpoint, Senders::IMMEDIATE);
        let claimed = if !connection.endpoint.has_credit(Credit::of(len)) {
            Err(credit::request(&mut connection))
        } else if must_yield && connection.endpoint.is_waiting_for_turn(Senders::IMMEDIATE) {
            Err(Refusal::Transport.into())
        } else {
            // The turn ends only when there is room to use it.
            let room =
                connection.claim_link().and_then(|link| connection.transport.reserve(link, len));
            room.map(drop).map_err(Blocked::from)
        };
        claimed.map_err(|blocked| self.refuse(endpoint, blocked))?;
        self.endpoints[endpoint].end_turn(Senders::IMMEDIATE);
        if self.endpoints[endpoint].pending_control().is_empty() {
            self.settle(endpoint);
        } else {
            // A control frame that left now could take the room that this message has waited for.
            self.timers.run_soon(EndpointTask::RetrySends.of(endpoint));
        }
        Ok(())
    }

    /// Checks that an immediate operation on `len` bytes is possible, and would overtake nothing.
    #[inline]
    fn check_immediate(&mut self, endpoint: Endpoint, len: usize) -> Result<EndpointId, Error> {
        let entry = self.endpoints.get(endpoint)?;
        entry.check_sendable()?;
        let limit = entry.thresholds().immediate;
        if !entry.is_open() {
            Err(Error::NotConnected)
        } else if len > limit {
            Err(Error::TooLong { limit })
        } else if !entry.is_clear() {
            Err(self.refuse(endpoint.index(), Blocked::Wait))
        } else {
            Ok(endpoint.index())
        }
    }

    /// The error of an immediate operation that was blocked. Unless it failed, `Writable` follows.
    #[cold]
    fn refuse(&mut self, endpoint: EndpointId, blocked: Blocked) -> Error {
        let entry = &mut self.endpoints[endpoint];
        match blocked {
            Blocked::Failed(error) => return error,
            Blocked::Wait => entry.end_turn(Senders::IMMEDIATE),
            Blocked::Refused(_) => entry.wait_for_turn(Senders::IMMEDIATE),
        }
        entry.want_room();
        entry.traffic_mut().count_refusal();
        if blocked == Blocked::Refused(Refusal::Transport) {
            // No event of this link will say when there is room, so the next pass is worth a try.
            entry.wake(Senders::IMMEDIATE);
            self.queues.note_immediate_refused();
        }
        self.settle(endpoint);
        Error::Full
    }

    /// Reads the grants that are next on the link, if a message of `len` bytes lacks credit. A program
    /// whose sends all end at once makes no progress, and would otherwise run out at each round.
    pub(super) fn look_for_credit(&mut self, endpoint: EndpointId, len: usize) {
        let (entry, environment) = (&mut self.endpoints[endpoint], &mut self.environment);
        if entry.is_open()
            && len <= entry.thresholds().eager_tagged.max(entry.thresholds().eager_active)
            && !entry.has_credit(Credit::of(len))
            && !self.active.is_in_handler()
        {
            self.transport.receive_burst(entry.link(), GRANTS, |header, _| {
                let Some(total) = Credit::of_grant(header) else { return false };
                environment.trace_received(Some(entry.handle()), header, 0);
                credit::on_grant(entry, total);
                true
            });
        }
    }

    /// Does a put now, or says why it cannot.
    #[inline]
    pub(crate) fn try_put_bytes(
        &mut self,
        endpoint: Endpoint,
        address: RemoteAddress,
        bytes: &[u8],
    ) -> Result<(), Error> {
        let endpoint = self.check_immediate(endpoint, bytes.len())?;
        self.put_now(endpoint, address, bytes, Senders::IMMEDIATE)
            .map_err(|blocked| self.refuse(endpoint, blocked))?;
        if !self.endpoints[endpoint].sends_at_once(0) {
            self.endpoints[endpoint].end_turn(Senders::IMMEDIATE);
            self.settle(endpoint);
        }
        Ok(())
    }

    /// Does a put if nothing is in its way. Otherwise the caller leaves it to a request.
    #[inline]
    pub(crate) fn put_at_once(
        &mut self,
        endpoint: Endpoint,
        address: RemoteAddress,
        bytes: &[u8],
    ) -> bool {
        let endpoint = endpoint.index();
        self.endpoints[endpoint].sends_at_once(bytes.len())
            && self
                .put_now(endpoint, address, bytes, Senders::OPERATIONS)
                .inspect_err(|_| self.settle(endpoint))
                .is_ok()
    }

    #[inline]
    fn put_now(
        &mut self,
        endpoint: EndpointId,
        address: RemoteAddress,
        bytes: &[u8],
        sender: Senders,
    ) -> Result<(), Blocked> {
        let (mut connection, parts) = self.split(endpoint, sender);
        let initiator = &mut Initiator::new(&mut connection, parts.protocols);
        rma::put_now(initiator, address, bytes, sender == Senders::OPERATIONS)
    }
}
