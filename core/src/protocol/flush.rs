//! Flush and fence.
//!
//! A flush takes its place among its peer's outstanding operations, and is ripe when it is the
//! oldest. All before it have then left, so one probe and its answer prove that they have arrived.

use core::sync::atomic::{Ordering, fence};

use crate::{
    Context, Endpoint, Error, Posted,
    data::Data,
    engine::{
        Flow, Halt, Lane, Step,
        operation::{Delivery, Phase, Roll},
        peer::{Owed, Peer},
    },
    memory::Handle,
    transport::{Refusal, Transport},
    wire::{Fault, Frame, Serial},
};

#[derive(Default)]
pub(crate) struct Flushes {
    /// Operations are posted in an epoch, and each flush ends one.
    pub epoch: Serial,
    /// Errors that a flush has yet to report.
    fault: Option<Fault>,
    /// Errors of puts and atomics at the target that a confirmation has yet to report.
    target_fault: Option<Fault>,
    /// The endpoint's activity that complete flushes have covered.
    covered: u64,
    last_probe: Serial,
    /// The probe whose answer will show that all puts and atomics by frames are done.
    unacknowledged: Option<Serial>,
    /// The same for those before the last fence. No other lane may be used until then.
    fenced: Option<Serial>,
    /// Gets, fetching atomics and native operations that have started and not ended.
    pub in_flight: u32,

    /// As the target: the peer's last probe, and the errors that its answer will carry.
    peer_probe: Serial,
    pub peer_fault: Option<Fault>,
    pub peer_put_failed: bool,
}

/// Adds `new` to the errors in `slot`, which keeps the first and widens its epochs.
pub(crate) fn merge(slot: &mut Option<Fault>, new: Fault) {
    let fault = slot.get_or_insert(new);
    if fault.first.is_after(new.first) {
        fault.first = new.first;
    }
    if new.last.is_after(fault.last) {
        fault.last = new.last;
    }
}

/// The error in `slot`, if it is not later than `epoch`. It stays until its last epoch is reported.
fn report(slot: &mut Option<Fault>, epoch: Serial) -> Result<(), Error> {
    let Some(fault) = slot.filter(|fault| !fault.first.is_after(epoch)) else { return Ok(()) };
    slot.take_if(|fault| !fault.last.is_after(epoch));
    Err(fault.error)
}

impl Flushes {
    /// Notes that an operation of `epoch` has failed.
    pub fn note_error(&mut self, error: Error, epoch: Serial) {
        self.note_fault(Fault { error, first: epoch, last: epoch });
    }

    /// Every flush that is under way, and came after the error, reports it.
    fn note_fault(&mut self, fault: Fault) {
        let newest_flush = self.epoch.previous();
        let last = if newest_flush.is_after(fault.last) { newest_flush } else { fault.last };
        merge(&mut self.fault, Fault { last, ..fault });
    }

    pub fn has_fault(&self) -> bool {
        self.fault.is_some()
    }

    /// The verdict of the flush that ended `epoch`.
    fn verdict(&mut self, epoch: Serial) -> Result<(), Error> {
        report(&mut self.fault, epoch)
    }

    /// What is left to report of an endpoint that gets no flush, since it is idle or has ended. A
    /// peer that closed gracefully is no fault, but it may not have read our last puts.
    fn last_verdict(&mut self) -> Result<(), Error> {
        let unconfirmed = self.unacknowledged.take().map(|_| Error::Closed);
        self.fault.take().map(|fault| fault.error).or(unconfirmed).map_or(Ok(()), Err)
    }

    /// Notes that a put or an atomic has left as a frame, which has no answer of its own.
    #[inline]
    pub fn note_frame_write(&mut self) {
        self.unacknowledged = Some(self.last_probe.next());
    }

    #[inline]
    pub fn is_fenced(&self) -> bool {
        self.fenced.is_some()
    }
}

impl<Name> Peer<Name> {
    /// A count that rises with everything that a flush covers.
    fn activity(&self) -> u64 {
        self.traffic.messages_sent + self.traffic.remote_operations
    }

    pub fn needs_flush(&self) -> bool {
        let busy = [Roll::Outstanding, Roll::Flushing]
            .iter()
            .any(|&roll| !self.rolls[roll as usize].is_empty());
        busy || self.activity() != self.flushes.covered || self.flushes.has_fault()
    }
}

impl<T: Transport> Context<T> {
    /// Completes when this endpoint's earlier puts and atomics are visible to everyone, and its
    /// earlier messages are with the peer. It reports any error among them, and waits for wireup.
    ///
    /// A long message that is not yet received keeps it pending. Later operations do not.
    pub fn flush(&mut self, peer: Endpoint) -> Result<Posted, Error> {
        self.usable(peer)?;
        self.reserve_requests(1)?;
        let handle = self.open_flush(peer, Delivery::Caller);
        self.ripen_flushes(peer.0.index());
        Ok(self.posted(handle))
    }

    /// Completes when the peer's worker has taken in all that was posted on this endpoint before:
    /// puts and atomics are done, and each message is matched or stored. It always takes a round
    /// trip, so the peer has to make progress.
    ///
    /// Unlike a flush, it does not wait for a long message to be received, and it reports only the
    /// errors that the peer found in puts and atomics since the confirmation before. Like a fence,
    /// it holds later operations back until earlier gets have ended.
    pub fn confirm(&mut self, peer: Endpoint) -> Result<Posted, Error> {
        let index = self.usable(peer)?;
        self.reserve_requests(1)?;
        let (handle, operation) = self.open_request(Some(peer), Data::default());
        operation.begin(Phase::Confirm);
        self.submit(handle.index(), false);
        let flushes = &mut self.peers[index].flushes;
        flushes.epoch = flushes.epoch.next();
        Ok(self.posted(handle))
    }

    pub(crate) fn step_confirm(&mut self, request: u32) -> Step {
        let in_flight = self.peers[self.requests[request].peer()].flushes.in_flight;
        if in_flight == 0 { Ok(Flow::Done) } else { Err(Halt::Wait) }
    }

    /// All that was posted before a confirmation has left, so the next probe's answer ends it.
    pub(crate) fn await_confirmation(&mut self, request: u32) {
        let peer = self.requests[request].peer();
        let serial = self.peers[peer].flushes.last_probe.next();
        self.requests[request].work.probe = serial;
        self.enroll(request, Roll::Flushing);
        self.request_probe(peer, serial);
        self.ripen_flushes(peer);
    }

    /// Flushes every endpoint, with one request for each that needs it and one for the whole.
    pub fn flush_all(&mut self) -> Result<Posted, Error> {
        let wanted = |peer: &Peer<T::Name>| peer.check_usable().is_ok() && peer.needs_flush();
        self.reserve_requests(1 + self.peers.iter().filter(|(_, peer)| wanted(peer)).count())?;
        let (whole, operation) = self.open_request(None, Data::default());
        operation.begin(Phase::Passive);
        for peer in 0..self.peers.capacity() as u32 {
            let Some(handle) = self.peers.live(peer) else { continue };
            if wanted(&self.peers[peer]) {
                self.requests[whole.index()].work.parts += 1;
                self.open_flush(Endpoint(handle), Delivery::Parent(whole.index()));
                self.ripen_flushes(peer);
            } else if self.peers[peer].closing.is_none() {
                self.requests[whole.index()].note(self.peers[peer].flushes.last_verdict());
            }
        }
        self.end_part(whole.index());
        Ok(self.posted(whole))
    }

    /// Orders this endpoint's earlier remote operations before its later ones and its later
    /// messages. It never blocks; what follows may wait in the queue.
    #[inline]
    pub fn fence(&mut self, peer: Endpoint) -> Result<(), Error> {
        let index = self.usable(peer)?;
        if self.peers[index].queued == 0 && self.pass_fence(index).is_ok() {
            return Ok(());
        }
        self.reserve_requests(1)?;
        let (handle, operation) = self.open_request(Some(peer), Data::default());
        operation.begin(Phase::Fence);
        operation.delivery = Delivery::Nobody;
        operation.work.started = true;
        self.enroll(handle.index(), Roll::Tied);
        self.enqueue(handle.index(), Lane::Sends);
        Ok(())
    }

    pub(crate) fn step_fence(&mut self, request: u32) -> Step {
        self.pass_fence(self.requests[request].peer())
            .inspect_err(|_| self.trace_step("stall", "fence"))
    }

    #[inline]
    fn pass_fence(&mut self, peer: u32) -> Step {
        let flushes = &mut self.peers[peer].flushes;
        if flushes.in_flight != 0 {
            return Err(Halt::Wait);
        }
        flushes.fenced = flushes.unacknowledged;
        // Release: pairs with the Acquire in `Span::read`, for puts that were plain stores.
        fence(Ordering::Release);
        Ok(Flow::Done)
    }

    /// Holds an operation that would bypass frames back until those before the fence are done.
    pub(crate) fn await_fence(&mut self, peer: u32) -> Halt {
        self.trace_step("stall", "fenced lane");
        self.peers[peer]
            .flushes
            .fenced
            .into_iter()
            .for_each(|serial| self.request_probe(peer, serial));
        Halt::Wait
    }

    pub(crate) fn open_flush(&mut self, endpoint: Endpoint, delivery: Delivery) -> Handle {
        let state = &mut self.peers[endpoint.0.index()];
        let (epoch, activity) = (state.flushes.epoch, state.activity());
        state.flushes.epoch = epoch.next();
        let (handle, operation) = self.open_request(Some(endpoint), Data::default());
        operation.begin(Phase::Flush);
        operation.delivery = delivery;
        (operation.work.epoch, operation.work.activity) = (epoch, activity);
        self.enroll(handle.index(), Roll::Outstanding);
        handle
    }

    /// Moves on the flushes that have nothing outstanding before them.
    #[inline]
    pub(crate) fn ripen_flushes(&mut self, peer: u32) {
        while let state = &self.peers[peer]
            && let Some(request) = state.rolls[Roll::Outstanding as usize].first()
            && self.requests[request].work.phase == Phase::Flush
            && state.is_open()
        {
            let flushes = &state.flushes;
            match if state.sizes.link.delivers_on_commit {
                flushes.unacknowledged
            } else {
                Some(flushes.last_probe.next())
            } {
                None => self.finish_flush(request),
                Some(serial) => {
                    self.requests[request].work.probe = serial;
                    self.enroll(request, Roll::Flushing);
                    self.request_probe(peer, serial);
                }
            }
        }
    }

    fn finish_flush(&mut self, request: u32) {
        // SeqCst: puts that were plain stores are visible to every process before we say so.
        fence(Ordering::SeqCst);
        let operation = &mut self.requests[request];
        let (peer, state) = (operation.peer(), &mut self.peers[operation.peer()]);
        if operation.work.phase == Phase::Confirm {
            operation.note(report(&mut state.flushes.target_fault, operation.work.epoch));
            return self.complete(request);
        }
        state.flushes.covered = operation.work.activity;
        operation.note(state.flushes.verdict(operation.work.epoch));
        if state.closing.is_some_and(|closing| closing.request == request) {
            self.close_flushed(peer, request);
        } else {
            self.complete(request);
        }
    }

    fn request_probe(&mut self, peer: u32, serial: Serial) {
        if serial.is_after(self.peers[peer].flushes.last_probe) {
            self.owe(peer, Owed::PROBE);
        }
    }

    pub(crate) fn send_probe(&mut self, peer: u32) -> Result<(), Refusal> {
        let serial = self.peers[peer].flushes.last_probe.next();
        self.send_frame(peer, Frame::Probe(serial), false)
            .map(|()| self.peers[peer].flushes.last_probe = serial)
    }

    pub(crate) fn on_probe(&mut self, peer: u32, serial: Serial) -> Result<(), Error> {
        fence(Ordering::SeqCst);
        self.peers[peer].flushes.peer_probe = serial;
        self.owe(peer, Owed::PROBED);
        Ok(())
    }

    pub(crate) fn send_probed(&mut self, peer: u32) -> Result<(), Refusal> {
        let Flushes { peer_probe, peer_fault, .. } = self.peers[peer].flushes;
        self.send_frame(peer, Frame::Probed(peer_probe, peer_fault), false)
            .map(|()| self.peers[peer].flushes.peer_fault = None)
    }

    pub(crate) fn on_probed(
        &mut self,
        peer: u32,
        serial: Serial,
        fault: Option<Fault>,
    ) -> Result<(), Error> {
        let flushes = &mut self.peers[peer].flushes;
        if serial.is_after(flushes.last_probe) {
            return Err(Error::Protocol("it answered a probe that was not sent"));
        }
        if let Some(fault) = fault {
            flushes.note_fault(fault);
            merge(&mut flushes.target_fault, fault);
        }
        flushes.unacknowledged.take_if(|needed| !needed.is_after(serial));
        if flushes.fenced.take_if(|needed| !needed.is_after(serial)).is_some() {
            self.unblock_sends(peer);
        }
        while let Some(request) = self.peers[peer].rolls[Roll::Flushing as usize].first()
            && !self.requests[request].work.probe.is_after(serial)
        {
            self.finish_flush(request);
        }
        Ok(())
    }
}
