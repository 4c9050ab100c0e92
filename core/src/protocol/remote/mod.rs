//! Remote memory: regions, and puts, gets and atomics on them.
//!
//! Every operation works by frames, which the target carries out in its passes. A peer first asks to
//! attach a region; if the transport can share it, its operations then bypass the target.

mod atomic;
mod attach;
mod get;
mod loan;
mod put;
mod region;
mod span;

pub(crate) use attach::Attachments;
pub(crate) use get::Bounce;
pub(crate) use loan::Loans;
pub(crate) use region::Registration;
pub(crate) use span::Span;

use self::attach::Way;
use crate::{
    Access, Context, Endpoint, Error, Key,
    data::Data,
    engine::{Halt, operation::Phase},
    memory::Handle,
    transport::Transport,
    wire::{Label, Spot},
};

/// The regions of one peer that can be attached at once. Further ones are reached by frames.
const SLOTS: usize = 16;

/// An operation that has passed the initiator's checks.
#[derive(Clone, Copy)]
pub(crate) struct Aim {
    endpoint: Endpoint,
    key: Key,
    spot: Spot,
}

impl<T: Transport> Context<T> {
    #[inline(always)]
    pub(crate) fn aim(
        &self,
        endpoint: Endpoint,
        key: &Key,
        offset: u64,
        len: usize,
        right: Access,
    ) -> Result<Aim, Error> {
        let state = self.peer(endpoint)?;
        state.check_usable()?;
        Ok(Aim { endpoint, key: *key, spot: key.spot(state.id, offset, len, right)? })
    }

    /// Starts a put, with the label of its notification, or a get or an atomic.
    pub(crate) fn start_remote(
        &mut self,
        aim: Aim,
        phase: Phase,
        label: Label,
        data: Data,
    ) -> Handle {
        self.peers[aim.endpoint.0.index()].traffic.remote_operations += 1;
        let (handle, operation) = self.open_request(Some(aim.endpoint), data);
        operation.begin(phase);
        (operation.work.spot, operation.work.owner, operation.work.label) =
            (aim.spot, Some(aim.key.owner), label);
        self.submit(handle.index(), false);
        handle
    }

    /// How the rest of a request reaches its region. Once it has used frames, it stays with them.
    fn way_of(&mut self, request: u32, len: usize, right: Access) -> Result<Way, Halt> {
        let operation = &self.requests[request];
        let (peer, work) = (operation.peer(), &operation.work);
        // A request that was queued before a listener's worker was known is checked only now.
        if work.owner != self.peers[peer].id {
            return Err(Halt::Failed(Error::StaleKey));
        }
        let way = if work.by_frames || !operation.data.is_contiguous() {
            Way::Frames
        } else {
            self.way_to(peer, work.spot, len, right)?
        };
        self.requests[request].work.by_frames = matches!(way, Way::Frames);
        Ok(way)
    }

    /// Counts a request among those that a fence waits for, and that keep an attachment in use.
    fn take_off(&mut self, request: u32, slot: Option<u8>) {
        let operation = &mut self.requests[request];
        let (state, work) = (&mut self.peers[operation.peer()], &mut operation.work);
        work.started = true;
        state.flushes.in_flight += u32::from(!core::mem::replace(&mut work.in_flight, true));
        if let Some(slot) = slot.filter(|_| work.slot.is_none()) {
            work.slot = Some(slot);
            state.attachments.add_user(slot);
            state.traffic.native_operations += 1;
        }
    }

    /// Sends a frame that needs a reply, if one of the peer's reply slots is free.
    fn ask(&mut self, request: u32, frame: crate::wire::Frame) -> Result<(), Halt> {
        let peer = self.requests[request].peer();
        if self.peers[peer].allowance.reply_slots == 0 {
            self.trace_step("stall", "reply slots");
            return Err(Halt::Wait);
        }
        self.send_frame(peer, frame, true)?;
        self.peers[peer].allowance.reply_slots -= 1;
        self.requests[request].work.holds_reply_slot = true;
        self.take_off(request, None);
        Ok(())
    }

    /// Undoes [`take_off`](Self::take_off) and [`ask`](Self::ask), for a request that has ended.
    pub(crate) fn land(&mut self, request: u32) {
        let operation = &mut self.requests[request];
        operation.unbounce();
        let (peer, slot) = (operation.peer(), operation.work.slot);
        let state = &mut self.peers[peer];
        state.flushes.in_flight -= 1;
        state.allowance.reply_slots += u32::from(operation.work.holds_reply_slot);
        slot.into_iter().for_each(|slot| self.remove_user(peer, slot));
        self.schedule(peer, crate::engine::Lane::Sends);
    }
}
