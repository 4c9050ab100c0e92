//! The worker's handler, which gives each completion, message and event to its owner.

use spinwire::{Completion, Context, Error, Event, EventKind, Handler, Message};

use super::config::Config;
use super::multi_receive::MultiReceiver;
use super::peers::{Peer, Peers};
use super::receive::Receiver;
use super::shared::{Arrival, COMPLETION_FLAGS, Owner, Shared};
use super::target;
use super::transmit::Transmitter;
use crate::abi::*;
use crate::error::print;
use crate::resources::Resources;
use crate::wire::{AtomicReply, AtomicRequest, Notification, id};

/// The owners of an endpoint's operations.
#[derive(Default)]
pub struct Operations {
    pub receiver: Receiver,
    pub multi_receiver: MultiReceiver,
    pub transmitter: Transmitter,
}

/// All of an enabled endpoint that its handler needs.
pub struct State {
    pub config: Config,
    /// Whether a receive's success needs only an entry: no counter, and no source.
    pub has_plain_receives: bool,
    pub peers: Peers,
    pub operations: Operations,
}

impl State {
    pub fn split<'a>(
        &'a mut self,
        cx: &'a mut Context,
        resources: &'a mut Resources,
    ) -> (&'a mut Operations, Shared<'a>) {
        (
            &mut self.operations,
            Shared { cx, config: &self.config, peers: &mut self.peers, resources },
        )
    }
}

pub struct Dispatcher<'a> {
    pub state: &'a mut State,
    pub resources: &'a mut Resources,
}

impl Dispatcher<'_> {
    #[cold]
    #[inline(never)]
    fn on_other_completion(&mut self, cx: &mut Context, completion: Completion) {
        let (operations, mut shared) = self.state.split(cx, self.resources);
        match Owner::of(completion.user_data) {
            Some(Owner::Receive(index)) => {
                operations.receiver.on_completion(&mut shared, index, &completion)
            }
            Some(Owner::MultiReceive(index)) => {
                operations.multi_receiver.on_completion(&mut shared, index, &completion)
            }
            Some(owner @ (Owner::Transfer(index) | Owner::Confirmation(index))) => {
                operations.transmitter.on_completion(&mut shared, owner, index, completion.status);
            }
            None => {}
        }
    }

    /// `None` if the message is not one of this protocol.
    fn try_message(&mut self, cx: &mut Context, message: &Message) -> Option<()> {
        let ((operations, mut shared), peer) =
            (self.state.split(cx, self.resources), message.endpoint());
        match message.id() {
            id::NOTIFICATION => {
                target::on_notification(&mut shared, peer, FI_RMA, Notification::decode(message)?)
            }
            id::ATOMIC_REQUEST => {
                let (request, operands, compares) = AtomicRequest::decode(message)?;
                target::on_atomic(&mut shared, peer, request, operands, compares);
            }
            id::ATOMIC_REPLY => {
                let (reply, values) = (AtomicReply::decode(message)?, message.data()?);
                operations.transmitter.on_reply(&mut shared, peer, reply, values).then_some(())?;
            }
            _ => return None,
        }
        Some(())
    }

    fn on_end(&mut self, cx: &mut Context, peer: Peer, error: Error) {
        let (operations, mut shared) = self.state.split(cx, self.resources);
        operations.transmitter.on_end(&mut shared, peer, error);
        shared.peers.on_end(shared.cx, &shared.resources.vectors[shared.config.vector], peer);
    }
}

impl Handler for Dispatcher<'_> {
    #[inline(always)]
    fn on_completion(&mut self, cx: &mut Context, completion: Completion) {
        if completion.status.is_ok()
            && self.state.has_plain_receives
            && let Some(Owner::Receive(index)) = Owner::of(completion.user_data)
            && let Some(receive) = self.state.operations.receiver.take_contiguous(index)
        {
            let arrival = Arrival::from(&completion);
            // The buffer is the program's, so there is nothing to free.
            std::mem::forget(completion);
            if receive.flags & FI_COMPLETION != 0
                && let Some(queue) = self.resources.queues.get_mut(self.state.config.receive.queue)
            {
                queue.push(arrival.entry(receive.context, receive.flags & COMPLETION_FLAGS));
            }
            return;
        }
        self.on_other_completion(cx, completion);
    }

    #[inline(never)]
    fn on_message(&mut self, cx: &mut Context, message: Message<'_>) {
        if self.try_message(cx, &message).is_none() {
            print(
                "dropping a peer that speaks another protocol (give every process the same provider)",
            );
            // It is stale only if the endpoint is closing.
            let _ = cx.release(message.endpoint());
            self.on_end(
                cx,
                message.endpoint(),
                Error::Protocol("it runs another version of the provider"),
            );
        }
    }

    #[inline(never)]
    fn on_event(&mut self, cx: &mut Context, event: Event) {
        match event.kind {
            EventKind::Connected => self.state.peers.on_connected(cx, event.endpoint),
            EventKind::Closed => self.on_end(cx, event.endpoint, Error::Closed),
            EventKind::Failed(error) => self.on_end(cx, event.endpoint, error),
            _ => {}
        }
    }
}
