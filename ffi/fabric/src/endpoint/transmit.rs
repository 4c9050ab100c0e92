//! The transfers under way: sends, writes, reads and atomics.
//!
//! A transfer is made of steps, each a request of the worker or an atomic that awaits its reply. A
//! peer's steps start in order. They are deferred only while a fence among them waits.

use std::collections::{BTreeMap, VecDeque};

use slab::Slab;
use spinwire::{Active, Buffer, Context, Error, Key, Posted, Request, Tag};

use super::peers::Peer;
use super::shared::{COMPLETION_FLAGS, Owner, Shared, Status};
use crate::abi::*;
use crate::attributes::FREE_ORDERS;
use crate::error::Result;
use crate::memory::IoVector;
use crate::resources::Entry;
use crate::wire::AtomicReply;

pub enum Step {
    /// Waits until the peer's earlier steps have ended.
    Fence,
    /// Has the worker order later steps after its earlier puts and gets.
    OrderAfterRma,
    /// The same, once earlier atomics have been answered: the worker does not know them as such.
    OrderAfterOneSided,
    Send(Tag, Buffer),
    Write(Key, u64, Buffer, Option<Active>),
    Read(Key, u64, Buffer),
    Atomic(Active, Buffer),
    /// Ends when the peer has taken in the steps before it.
    Confirm,
}

struct Transfer {
    context: Opaque,
    /// Its kind and direction, `FI_COMPLETION` if success is reported, and its completion level.
    flags: u64,
    peer: Peer,
    /// Its steps that have not ended, and one more while it is being posted.
    steps: usize,
    /// Those among them that await an atomic's reply.
    replies: usize,
    status: Status,
    /// A send's request, by which it can be cancelled.
    request: Option<Request>,
    results: IoVector,
}

#[derive(Default)]
struct SendQueue {
    /// The steps that have started and not ended, and the atomics among them.
    in_flight: usize,
    atomics: usize,
    deferred: VecDeque<(usize, Step)>,
}

impl SendQueue {
    fn blocks(&self, step: &Step) -> bool {
        match step {
            Step::Fence => self.in_flight != 0,
            Step::OrderAfterOneSided => self.atomics != 0,
            _ => false,
        }
    }
}

/// The one-sided transfers that have been posted.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct OneSidedCounts {
    pub writes: u64,
    pub reads: u64,
    pub atomics: u64,
}

#[derive(Default)]
pub struct Transmitter {
    transfers: Slab<Transfer>,
    queues: BTreeMap<Peer, SendQueue>,
    /// The transfers that a later send may have to follow: fenced ones, and one-sided ones if the
    /// endpoint orders sends after those.
    barriers: usize,
    counts: OneSidedCounts,
}

fn is_barrier(shared: &Shared, flags: u64) -> bool {
    flags & FI_FENCE != 0 || flags & FI_SEND == 0 && shared.config.order & !FREE_ORDERS != 0
}

impl Transmitter {
    /// Whether a send may go straight to the worker.
    #[inline(always)]
    pub fn is_clear(&self) -> bool {
        self.barriers == 0
    }

    /// Whether any transfer has more to do than the worker knows of.
    pub fn is_waiting(&self) -> bool {
        self.queues.values().any(|queue| queue.atomics != 0 || !queue.deferred.is_empty())
    }

    pub fn counts(&self) -> OneSidedCounts {
        self.counts
    }

    /// Opens a transfer, which takes its steps by [`push`](Self::push) until [`finish_posting`](Self::finish_posting).
    pub fn open(
        &mut self,
        shared: &mut Shared,
        peer: Peer,
        context: Opaque,
        flags: u64,
        results: IoVector,
    ) -> usize {
        let transfer = Transfer {
            context,
            flags,
            peer,
            steps: 1,
            replies: 0,
            status: Ok(()),
            request: None,
            results,
        };
        let index = self.transfers.insert(transfer);
        self.barriers += usize::from(is_barrier(shared, flags));
        self.counts.writes += u64::from(flags & (FI_RMA | FI_WRITE) == FI_RMA | FI_WRITE);
        self.counts.reads += u64::from(flags & (FI_RMA | FI_READ) == FI_RMA | FI_READ);
        self.counts.atomics += u64::from(flags & FI_ATOMIC != 0);
        let orders = if flags & FI_SEND != 0 { FI_ORDER_SAR | FI_ORDER_SAW } else { !FREE_ORDERS };
        if flags & FI_FENCE != 0 {
            self.push(shared, index, Step::Fence);
        } else if shared.config.order & orders != 0 {
            // Atomics keep their order among themselves, so one need not wait for another.
            let step =
                if flags & FI_ATOMIC != 0 { Step::OrderAfterRma } else { Step::OrderAfterOneSided };
            self.push(shared, index, step);
        }
        index
    }

    pub fn push(&mut self, shared: &mut Shared, index: usize, step: Step) {
        let transfer = &mut self.transfers[index];
        transfer.steps += 1;
        let queue = self.queues.entry(transfer.peer).or_default();
        if queue.deferred.is_empty() && !queue.blocks(&step) {
            self.start(shared, index, step);
        } else {
            queue.deferred.push_back((index, step));
        }
    }

    /// A transfer that has failed already is refused, and has no completion.
    pub fn finish_posting(&mut self, shared: &mut Shared, index: usize) -> Result {
        if let Transfer { steps: 1, status: Err(error), .. } = self.transfers[index] {
            self.remove(shared, index);
            return Err(error.into());
        }
        self.end_step(shared, index, Ok(()));
        Ok(())
    }

    fn start(&mut self, shared: &mut Shared, index: usize, step: Step) {
        let (cx, transfer) = (&mut *shared.cx, &mut self.transfers[index]);
        let peer = transfer.peer;
        let (owner, posted) = match step {
            Step::Fence => return self.end_step(shared, index, Ok(())),
            Step::OrderAfterRma | Step::OrderAfterOneSided => {
                let status = cx.fence(peer);
                return self.end_step(shared, index, status);
            }
            Step::Atomic(active, request) => {
                if let Err(error) = send_and_forget(cx, peer, active, request) {
                    return self.end_step(shared, index, Err(error));
                }
                let queue = self.queues.entry(peer).or_default();
                transfer.replies += 1;
                queue.atomics += 1;
                queue.in_flight += 1;
                return;
            }
            Step::Confirm => (Owner::Confirmation(index), cx.confirm(peer)),
            Step::Send(tag, buffer) => {
                (Owner::Transfer(index), cx.send_tagged(peer, tag, buffer).map_err(Error::from))
            }
            Step::Read(key, offset, buffer) => {
                (Owner::Transfer(index), cx.get(peer, &key, offset, buffer).map_err(Error::from))
            }
            Step::Write(key, offset, buffer, notification) => {
                let posted = match notification {
                    Some(notification) => cx.put_notify(peer, &key, offset, buffer, notification),
                    None => cx.put(peer, &key, offset, buffer),
                };
                (Owner::Transfer(index), posted.map_err(Error::from))
            }
        };
        match posted {
            Ok(Posted::Pending(request)) => {
                owner.attach(cx, request);
                let is_send = transfer.flags & FI_SEND != 0 && matches!(owner, Owner::Transfer(_));
                transfer.request = is_send.then_some(request);
                self.queues.entry(peer).or_default().in_flight += 1;
            }
            Ok(Posted::Done(completion)) => {
                self.end_step(shared, index, forgive(owner, completion.status))
            }
            Err(error) => self.end_step(shared, index, forgive(owner, Err(error))),
        }
    }

    fn end_step(&mut self, shared: &mut Shared, index: usize, status: Status) {
        let transfer = &mut self.transfers[index];
        transfer.status = transfer.status.and(status);
        if transfer.steps > 1 {
            transfer.steps -= 1;
        } else if transfer.status.is_ok() && needs_confirmation(shared.cx, transfer) {
            // Only now, since a long message's data may leave well after its header.
            transfer.flags &= !(FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE);
            self.start(shared, index, Step::Confirm);
        } else {
            let Transfer { context, flags, status, .. } = *transfer;
            self.remove(shared, index);
            shared.complete(flags, Entry::new(context, flags & COMPLETION_FLAGS), status);
        }
    }

    fn remove(&mut self, shared: &Shared, index: usize) {
        self.barriers -= usize::from(is_barrier(shared, self.transfers.remove(index).flags));
    }

    /// Ends a step that was in flight, and starts those that waited for it.
    fn end_in_flight(
        &mut self,
        shared: &mut Shared,
        index: usize,
        is_atomic: bool,
        status: Status,
    ) {
        let peer = self.transfers[index].peer;
        if let Some(queue) = self.queues.get_mut(&peer) {
            queue.in_flight -= 1;
            queue.atomics -= usize::from(is_atomic);
        }
        self.end_step(shared, index, status);
        while let Some(queue) = self.queues.get_mut(&peer)
            && queue.deferred.front().is_some_and(|(_, step)| !queue.blocks(step))
            && let Some((index, step)) = queue.deferred.pop_front()
        {
            self.start(shared, index, step);
        }
    }

    pub fn on_completion(
        &mut self,
        shared: &mut Shared,
        owner: Owner,
        index: usize,
        status: Status,
    ) {
        self.end_in_flight(shared, index, false, forgive(owner, status));
    }

    /// Says whether this peer did owe that reply.
    pub fn on_reply(
        &mut self,
        shared: &mut Shared,
        peer: Peer,
        reply: AtomicReply,
        values: &[u8],
    ) -> bool {
        let index = reply.reply_to.operation as usize;
        let Some(transfer) =
            self.transfers.get_mut(index).filter(|it| it.peer == peer && it.replies != 0)
        else {
            return false;
        };
        transfer.replies -= 1;
        transfer.results.scatter(reply.reply_to.result_offset as usize, values);
        self.end_in_flight(shared, index, true, reply.status);
        true
    }

    /// Fails the atomics that a peer can no longer answer. The worker fails the other steps.
    pub fn on_end(&mut self, shared: &mut Shared, peer: Peer, error: Error) {
        let unanswered = self.transfers.iter_mut().filter(|(_, transfer)| transfer.peer == peer);
        let unanswered: Vec<_> =
            unanswered.map(|(index, it)| (index, std::mem::take(&mut it.replies))).collect();
        for (index, replies) in unanswered {
            (0..replies).for_each(|_| self.end_in_flight(shared, index, true, Err(error)));
        }
        if self.queues.get(&peer).is_some_and(|queue| queue.in_flight == 0) {
            self.queues.remove(&peer);
        }
    }

    /// Cancels one send with this context of which nothing has left, if there is one.
    pub fn cancel(&self, cx: &mut Context, context: Opaque) -> bool {
        let mut requests = self
            .transfers
            .iter()
            .filter_map(|(_, it)| it.request.filter(|_| it.context == context));
        requests.any(|request| cx.cancel(request).is_ok())
    }
}

fn needs_confirmation(cx: &Context, &Transfer { flags, peer, .. }: &Transfer) -> bool {
    let has_arrived = || cx.endpoint_info(peer).is_ok_and(|info| info.delivers_on_send);
    flags & (FI_SEND | FI_MATCH_COMPLETE) == FI_SEND
        && (flags & FI_DELIVERY_COMPLETE != 0
            || flags & FI_TRANSMIT_COMPLETE != 0 && !has_arrived())
}

/// To its sender, a message that the receiver chose to discard was delivered. A peer that closes has
/// taken in or discarded all that had left, and need not say which.
fn forgive(owner: Owner, status: Status) -> Status {
    match (owner, status) {
        (_, Err(Error::Declined)) | (Owner::Confirmation(_), Err(Error::Closed)) => Ok(()),
        _ => status,
    }
}

/// If it fails later, its peer has ended.
pub fn send_and_forget(cx: &mut Context, peer: Peer, active: Active, buffer: Buffer) -> Status {
    match cx.send(peer, active, buffer)? {
        Posted::Done(completion) => completion.status,
        Posted::Pending(request) => cx.forget(request),
    }
}
