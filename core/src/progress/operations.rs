//! Starts the program's operations, and gives queued requests their steps.

use super::Context;
use crate::arbiter::Answer;
use crate::protocol::flush::Flush;
use crate::protocol::rma::{self, Initiator};
use crate::protocol::send::Send;
use crate::protocol::{Blocked, Outcome, RequestState, Step};
use crate::state::{
    Arbiters, Awaited, Data, Delivery, EndpointId, EndpointTask, RequestId, RequestList, SendQueue,
    Senders,
};
use crate::transport::Transport;
use crate::types::{
    Endpoint, Error, Handle, MAX_ENTRIES, MessageHeader, Refusal, Resource, SendOptions,
};

/// The most turns of an arbiter in a pass, and the most steps that an operation takes when posted.
pub(super) const TURNS: u32 = 64;
const EXHAUSTED: Error = Error::Exhausted(Resource::Request);

/// The work that a dispatch has done, and whether a full transport has stopped it.
#[derive(Default)]
pub(super) struct Dispatch {
    pub work: usize,
    pub is_stopped: bool,
}

impl Dispatch {
    /// Counts a step, and says what becomes of its request or reply.
    pub fn answer(&mut self, outcome: Outcome) -> Answer {
        self.work += usize::from(matches!(outcome, Ok(Step::Finished | Step::Again | Step::Pause)));
        self.is_stopped = outcome == Err(Blocked::Refused(Refusal::Transport));
        match outcome {
            Ok(Step::Finished) | Err(Blocked::Failed(_)) => Answer::Remove,
            Ok(Step::Again) => Answer::NextGroup,
            Ok(Step::Yield | Step::Pause) => Answer::Reschedule,
            Err(Blocked::Refused(Refusal::Link) | Blocked::Wait) => Answer::Deschedule,
            Err(Blocked::Refused(Refusal::Transport)) => Answer::Stop,
        }
    }
}

/// Opening.
impl<T: Transport> Context<T> {
    /// Makes sure that `count` requests can be opened, on this endpoint or on none.
    #[inline]
    pub(crate) fn reserve_requests(
        &mut self,
        endpoint: Option<Endpoint>,
        count: usize,
    ) -> Result<(), Error> {
        if self.requests.is_within_limit(count) {
            return Ok(());
        }
        self.reserve_past_limit(endpoint, count)
    }

    #[cold]
    fn reserve_past_limit(&mut self, peer: Option<Endpoint>, count: usize) -> Result<(), Error> {
        let endpoint = peer.map(Endpoint::index);
        let grown = self.grow_requests(2 * (self.requests.usage().used + count));
        grown.or_else(|error| self.requests.has_share(endpoint, count).then_some(()).ok_or(error))
    }

    fn grow_requests(&mut self, limit: usize) -> Result<(), Error> {
        if !self.config.grows || limit > MAX_ENTRIES / 4 {
            return Err(EXHAUSTED);
        }
        let (capacity, bytes) = self.requests.growth(limit);
        let beside = self.states.growth_bytes(capacity) + self.receives.growth_bytes(capacity);
        let arena = &mut self.environment.memory_for_growth(bytes + beside, EXHAUSTED)?;
        self.requests.grow_to(arena, limit);
        self.states.grow_to(arena, capacity);
        self.receives.grow_to(arena, capacity);
        Ok(())
    }

    /// Takes a request that was reserved, and makes it active with a protocol's first state.
    pub(super) fn open_request(
        &mut self,
        endpoint: Option<Endpoint>,
        state: RequestState,
        data: Data,
        delivery: Delivery,
    ) -> Handle {
        let len = data.len();
        let handle = self.requests.open(endpoint, data, delivery);
        self.requests.activate(handle.index(), len);
        self.states[handle.index()] = state;
        handle
    }

    pub(crate) fn start_send(
        &mut self,
        endpoint: Endpoint,
        message: MessageHeader,
        SendOptions { synchronous, more }: SendOptions,
        data: Data,
        delivery: Delivery,
    ) -> Handle {
        self.look_for_credit(endpoint.index(), data.len());
        let state = RequestState::Send(Send::Queued { message, synchronous });
        self.submit(endpoint, state, data, delivery, more)
    }

    pub(crate) fn start_rma(
        &mut self,
        endpoint: Endpoint,
        operation: rma::Operation,
        data: Data,
        delivery: Delivery,
    ) -> Handle {
        self.split(endpoint.index(), Senders::OPERATIONS).0.note_remote_operation();
        self.submit(endpoint, RequestState::Rma(operation), data, delivery, false)
    }

    pub(crate) fn start_confirmation(&mut self, endpoint: Endpoint) -> Handle {
        let state = RequestState::Flush(Flush::confirmation());
        let handle = self.submit(endpoint, state, Data::default(), Delivery::Caller, false);
        self.protocols[endpoint.index()].flushes.end_epoch();
        handle
    }

    /// Opens a flush. It advances when its endpoint is settled.
    pub(super) fn open_flush(&mut self, endpoint: Endpoint) -> Handle {
        let state = RequestState::Flush(Flush::default());
        let handle = self.open_request(Some(endpoint), state, Data::default(), Delivery::Caller);
        let (entry, requests) = (&mut self.endpoints[endpoint.index()], &mut self.requests);
        self.protocols[endpoint.index()].flushes.begin(entry, requests, handle.index());
        handle
    }

    pub(crate) fn start_flush(&mut self, endpoint: Endpoint) -> Handle {
        let handle = self.open_flush(endpoint);
        self.settle(endpoint.index());
        handle
    }

    /// Flushes every endpoint, with one request for each that needs it and one for the whole.
    pub(crate) fn start_flush_all(&mut self) -> Result<Handle, Error> {
        let needed = self.endpoints.iter().filter(|it| self.needs_flush(it.index())).count();
        self.reserve_requests(None, 1 + needed)?;
        let whole =
            self.open_request(None, RequestState::Passive, Data::default(), Delivery::Caller);
        let mut next = 0;
        while let Some(endpoint) = self.endpoints.next_from(next) {
            next = endpoint + 1;
            if self.needs_flush(endpoint) {
                let part = self.open_flush(self.endpoints[endpoint].handle());
                self.requests.set_parent(part.index(), whole.index());
                self.settle(endpoint);
            } else if !self.endpoints[endpoint].is_closing() {
                let status = self.protocols[endpoint].flushes.take_last_status();
                self.requests[whole.index()].note(status);
            }
        }
        self.release_request(whole.index());
        Ok(whole)
    }

    fn needs_flush(&self, endpoint: EndpointId) -> bool {
        let (entry, flushes) = (&self.endpoints[endpoint], &self.protocols[endpoint].flushes);
        entry.check_usable().is_ok() && flushes.is_needed(entry, &self.requests)
    }

    /// Passes a fence at once, or else queues a request for it that the program never sees.
    #[inline]
    pub(crate) fn start_fence(&mut self, endpoint: Endpoint) -> Result<(), Error> {
        let index = endpoint.index();
        let is_first = self.endpoints[index].queued_operations() == 0;
        if is_first && self.protocols[index].flushes.try_fence() {
            return Ok(());
        }
        self.reserve_requests(Some(endpoint), 1)?;
        let (state, data) = (RequestState::Fence, Data::default());
        let request = self.open_request(Some(endpoint), state, data, Delivery::Nobody).index();
        self.requests[request].mark_started();
        self.requests.link(request, RequestList::Other);
        self.enqueue(request, SendQueue::Operations);
        self.settle(index);
        Ok(())
    }

    /// Starts an operation: at once if it overtakes nothing, else in its turn.
    fn submit(
        &mut self,
        endpoint: Endpoint,
        state: RequestState,
        data: Data,
        delivery: Delivery,
        more: bool,
    ) -> Handle {
        let handle = self.open_request(Some(endpoint), state, data, delivery);
        let (endpoint, request) = (endpoint.index(), handle.index());
        self.requests[request].set_epoch(self.protocols[endpoint].flushes.epoch());
        self.requests.link(request, RequestList::Outstanding);
        if self.endpoints[endpoint].is_clear() {
            self.step_or_enqueue(request, SendQueue::Operations);
            if !more {
                self.transport.push();
            }
        } else {
            self.enqueue(request, SendQueue::Operations);
        }
        self.settle(endpoint);
        handle
    }
}

/// Stepping.
impl<T: Transport> Context<T> {
    /// Takes a request's steps until one cannot be taken, and queues it for the rest.
    pub(super) fn step_or_enqueue(&mut self, request: RequestId, queue: SendQueue) {
        for _ in 0..TURNS {
            let (outcome, copied) = self.step(request, queue);
            match Dispatch::default().answer(outcome) {
                Answer::Remove => return self.end_steps(request),
                Answer::NextGroup if !copied => {}
                Answer::Deschedule => return self.enqueue(request, queue),
                _ => break,
            }
        }
        self.enqueue_and_wake(request, queue);
    }

    fn enqueue(&mut self, request: RequestId, queue: SendQueue) {
        let entry = &mut self.endpoints[self.requests[request].endpoint()];
        self.queues.push(&mut self.requests, entry, request, queue);
    }

    pub(super) fn enqueue_and_wake(&mut self, request: RequestId, queue: SendQueue) {
        self.enqueue(request, queue);
        self.endpoints[self.requests[request].endpoint()].wake(queue.sender());
    }

    /// Takes a request out of its queue, and says whether it was in one.
    pub(super) fn dequeue(&mut self, request: RequestId) -> bool {
        let entry = &mut self.endpoints[self.requests[request].endpoint()];
        self.queues.remove(&mut self.requests, entry, request)
    }

    /// Gives queued requests one step each turn, up to the budget of a pass.
    pub(super) fn dispatch_requests(&mut self) -> usize {
        let (mut dispatch, mut budget) = (Dispatch::default(), self.queues.begin_requests(TURNS));
        while let Some(turn) = self.queues.next_request(&mut budget) {
            let request = turn.element;
            let (endpoint, queue) =
                (self.requests[request].endpoint(), self.requests[request].queue());
            let (outcome, copied) = self.step(request, queue.unwrap_or(SendQueue::Operations));
            let (answer, entry) = (dispatch.answer(outcome), &mut self.endpoints[endpoint]);
            self.environment.trace_step("arbiter", answer.name());
            self.queues.answer_request(&mut self.requests, entry, &mut budget, turn, answer);
            if answer == Answer::Remove {
                self.end_steps(request);
            } else if outcome == Ok(Step::Yield) {
                self.queues.move_to_back(&mut self.requests, turn);
            }
            self.settle(endpoint);
            if copied {
                budget.exhaust();
            }
        }
        self.queues.end_dispatch(Arbiters::REQUESTS, dispatch.work != 0, dispatch.is_stopped);
        dispatch.work
    }

    /// Gives a request's protocol one step. Also says whether that copied a pass's worth of data.
    fn step(&mut self, request: RequestId, queue: SendQueue) -> (Outcome, bool) {
        let (mut connection, parts) = self.split(self.requests[request].endpoint(), queue.sender());
        let (connection, entry) = (&mut connection, &mut parts.requests[request]);
        let outcome = match &mut parts.states[request] {
            RequestState::Send(send) => send.step(connection, entry),
            RequestState::RendezvousReceive(receiver) => {
                receiver.step(connection, parts.protocols.lanes.as_deref_mut(), entry)
            }
            RequestState::Rma(operation) => {
                operation.step(&mut Initiator::new(connection, parts.protocols), entry)
            }
            RequestState::Fence => parts.protocols.flushes.step_fence(connection),
            RequestState::Flush(_) => parts.protocols.flushes.step_confirmation(),
            RequestState::Passive | RequestState::EagerReceive(_) => Ok(Step::Finished),
        };
        connection.note_turn(outcome);
        let copied = connection.copied;
        match outcome {
            Err(Blocked::Failed(error)) => {
                entry.note(Err(error));
                return (Ok(Step::Finished), copied);
            }
            Err(Blocked::Wait) => self.limit_wait_for_grant(self.requests[request].endpoint()),
            _ => {}
        }
        (outcome, copied)
    }

    /// Has a send that waits for a grant only for a while try again after that.
    fn limit_wait_for_grant(&mut self, endpoint: EndpointId) {
        let end_ns = self.endpoints[endpoint].send_credit().wait_end_ns();
        if let Some(end_ns) = end_ns.filter(|&end_ns| end_ns > self.clock.now_ns()) {
            self.timers.run_by(EndpointTask::RetrySends.of(endpoint), end_ns);
        }
    }

    /// A request has taken its last step, so the reference for its steps is dropped. It may still
    /// have others, such as the one for a reply.
    fn end_steps(&mut self, request: RequestId) {
        let endpoint = self.requests[request].endpoint();
        match &mut self.states[request] {
            RequestState::Flush(confirmation) => {
                let (entry, requests) = (&mut self.endpoints[endpoint], &mut self.requests);
                let flushes = &mut self.protocols[endpoint].flushes;
                return flushes.await_ack(entry, requests, request, confirmation);
            }
            RequestState::RendezvousReceive(receiver) => {
                if let Some(record) = receiver.answered_record() {
                    self.free_record(record);
                }
            }
            // The message has left whole, so no flush waits for its match.
            _ if self.requests[request].awaited() == Awaited::Match => {
                self.requests.link(request, RequestList::Other);
            }
            _ => {}
        }
        self.release_request(request);
    }
}
