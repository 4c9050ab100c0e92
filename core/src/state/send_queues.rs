//! The requests and replies that wait to be sent, and whose turn it is among the endpoints.

use super::requests::QUEUE_CHAIN;
use super::store::QUEUE_CHAIN as REPLY_CHAIN;
use super::{EndpointEntry, EndpointId, RecordId, RequestId, Requests, SendQueue, Senders, Store};
use crate::arbiter::{Answer, Arbiter, Budget, Group, Turn};
use crate::memory::{Arena, footprint};

/// Requests or replies that one endpoint may send in a row while others wait.
const QUOTA: u32 = 16;

bitflags::bitflags! {
    /// The two arbiters.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub(crate) struct Arbiters: u8 {
        const REPLIES = 1;
        const REQUESTS = 2;
    }
}

pub(crate) struct SendQueues {
    /// The arbiters that may have a scheduled queue.
    scheduled: Arbiters,
    /// Those that a full transport has stopped, and whose queues are as they were then.
    stopped: Arbiters,
    /// The arbiter that a full transport let send last, and that therefore goes second.
    served_last: Arbiters,
    /// A full transport has refused an immediate send, and has not served a queue since.
    immediate_yields: bool,
    /// One group for each [`SendQueue`] of each endpoint.
    requests: Arbiter<QUEUE_CHAIN>,
    /// One group for each endpoint.
    replies: Arbiter<REPLY_CHAIN>,
}

fn group(endpoint: EndpointId, queue: SendQueue) -> u32 {
    endpoint * SendQueue::ALL.len() as u32 + queue as u32
}

impl SendQueues {
    pub const fn bytes(endpoints: usize) -> usize {
        footprint::<Group>(endpoints * SendQueue::ALL.len()) + footprint::<Group>(endpoints)
    }

    pub fn new(arena: &mut Arena, endpoints: usize) -> Self {
        let groups = arena.take(endpoints * SendQueue::ALL.len(), Group::default);
        Self {
            scheduled: Arbiters::empty(),
            stopped: Arbiters::empty(),
            served_last: Arbiters::REQUESTS,
            immediate_yields: false,
            requests: Arbiter::new(groups, QUOTA),
            replies: Arbiter::new(arena.take(endpoints, Group::default), QUOTA),
        }
    }

    pub fn is_scheduled(&self) -> bool {
        !self.scheduled.is_empty()
    }

    /// Whether something is scheduled that does not wait for a full transport.
    pub fn can_advance(&self) -> bool {
        !(self.scheduled - self.stopped).is_empty()
    }

    /// Whether some queue waits for room in a full transport.
    pub fn is_stopped(&self) -> bool {
        self.stopped.intersects(self.scheduled)
    }

    /// Gives turns to those of an endpoint's queues that `senders` names.
    pub fn schedule(&mut self, endpoint: EndpointId, senders: Senders) {
        if senders.contains(Senders::REPLIES) && self.has_replies(endpoint) {
            self.replies.schedule(endpoint);
            self.scheduled |= Arbiters::REPLIES;
        }
        for queue in SendQueue::ALL {
            if senders.contains(queue.sender()) && self.first(endpoint, queue).is_some() {
                self.requests.schedule(group(endpoint, queue));
                self.scheduled |= Arbiters::REQUESTS;
                self.stopped -= Arbiters::REQUESTS;
            }
        }
    }

    /// The scheduled arbiters, in the order in which this pass serves them.
    pub fn begin_pass(&mut self) -> impl Iterator<Item = Arbiters> + use<> {
        let scheduled = self.scheduled;
        self.stopped = Arbiters::empty();
        let order = [self.served_last.complement(), self.served_last];
        order.into_iter().filter(move |&arbiter| scheduled.contains(arbiter))
    }

    /// Notes how a dispatch went: whether it sent anything, and whether the transport filled up.
    pub fn end_dispatch(&mut self, arbiter: Arbiters, advanced: bool, stopped: bool) {
        self.scheduled.set(Arbiters::REPLIES, !self.replies.is_idle());
        self.scheduled.set(Arbiters::REQUESTS, !self.requests.is_idle());
        self.stopped.set(arbiter, stopped);
        self.immediate_yields &= !advanced;
        if advanced && stopped {
            self.served_last = arbiter;
        }
    }

    /// Notes that a full transport has refused an immediate send.
    pub fn note_immediate_refused(&mut self) {
        self.immediate_yields = true;
    }

    /// Whether a refused immediate send must let the queues have the transport's next room.
    pub fn immediate_must_yield(&self) -> bool {
        self.immediate_yields && self.is_stopped()
    }
}

/// Requests.
impl SendQueues {
    pub fn first(&self, endpoint: EndpointId, queue: SendQueue) -> Option<RequestId> {
        self.requests.elements(group(endpoint, queue)).first()
    }

    /// Appends a request to a queue, and does not schedule that.
    pub fn push(
        &mut self,
        requests: &mut Requests,
        endpoint: &mut EndpointEntry,
        request: RequestId,
        queue: SendQueue,
    ) {
        requests[request].set_queue(Some(queue));
        self.requests.push(requests, group(endpoint.index(), queue), request);
        if queue == SendQueue::Operations {
            endpoint.add_queued_operation();
        }
    }

    /// Takes a request out of its queue before its last step, and says whether it was in one.
    pub fn remove(
        &mut self,
        requests: &mut Requests,
        endpoint: &mut EndpointEntry,
        request: RequestId,
    ) -> bool {
        let Some(queue) = requests[request].queue() else { return false };
        self.requests.remove(requests, group(endpoint.index(), queue), request);
        note_removed(requests, endpoint, request);
        if self.first(endpoint.index(), queue).is_none() {
            endpoint.end_turn(queue.sender());
        }
        endpoint.wake(queue.sender());
        true
    }

    pub fn begin_requests(&mut self, turns: u32) -> Budget {
        self.requests.begin(turns)
    }

    pub fn next_request(&self, budget: &mut Budget) -> Option<Turn> {
        self.requests.next(budget)
    }

    pub fn answer_request(
        &mut self,
        requests: &mut Requests,
        endpoint: &mut EndpointEntry,
        budget: &mut Budget,
        turn: Turn,
        answer: Answer,
    ) {
        self.requests.answer(requests, budget, turn, answer);
        if answer == Answer::Remove {
            note_removed(requests, endpoint, turn.element);
        }
    }

    /// Lets those behind the request that has just had its turn go first.
    pub fn move_to_back(&mut self, requests: &mut Requests, Turn { group, element }: Turn) {
        if self.requests.elements(group).last() != Some(element) {
            self.requests.remove(requests, group, element);
            self.requests.push(requests, group, element);
        }
    }
}

fn note_removed(requests: &mut Requests, endpoint: &mut EndpointEntry, request: RequestId) {
    if requests[request].queue() == Some(SendQueue::Operations) {
        endpoint.remove_queued_operation();
    }
    requests[request].set_queue(None);
}

/// Replies.
impl SendQueues {
    pub fn has_replies(&self, endpoint: EndpointId) -> bool {
        !self.replies.elements(endpoint).is_empty()
    }

    pub fn last_reply(&self, endpoint: EndpointId) -> Option<RecordId> {
        self.replies.elements(endpoint).last()
    }

    pub fn push_reply(&mut self, store: &mut Store, endpoint: EndpointId, record: RecordId) {
        self.replies.push(store, endpoint, record);
    }

    /// Takes out an endpoint's oldest reply, which will not be sent.
    pub fn pop_reply(&mut self, store: &mut Store, endpoint: EndpointId) -> Option<RecordId> {
        let record = self.replies.elements(endpoint).first()?;
        self.replies.remove(store, endpoint, record);
        self.stopped -= Arbiters::REPLIES;
        Some(record)
    }

    pub fn begin_replies(&mut self, turns: u32) -> Budget {
        self.replies.begin(turns)
    }

    pub fn next_reply(&self, budget: &mut Budget) -> Option<Turn> {
        self.replies.next(budget)
    }

    pub fn answer_reply(
        &mut self,
        store: &mut Store,
        budget: &mut Budget,
        turn: Turn,
        answer: Answer,
    ) {
        self.replies.answer(store, budget, turn, answer);
    }
}
