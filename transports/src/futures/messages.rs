//! Streams of active messages.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{self, Poll, Waker, ready};

use futures_core::{FusedStream, Stream};

use super::shared::Wait;
use super::tables::{ActiveMessage, Interest, Tables, Watch};
use super::{AsyncWorker, Peer};
use crate::{Buffer, Context, Endpoint, Error};

/// A [`Stream`] of active messages, each peer's in send order.
///
/// Messages wait in the worker until some stream takes them, and hold back only their own sender.
/// So a stream may be dropped and made again, and several share the messages among them.
#[derive(Debug)]
pub struct Messages {
    worker: AsyncWorker,
    next: Next,
    has_ended: bool,
    /// Keeps the connection open.
    _peer: Option<Peer>,
}

#[derive(Debug)]
struct Next {
    source: Option<Endpoint>,
    spare: Buffer,
    watch: Watch,
}

enum Item {
    Message(Result<ActiveMessage, Error>),
    End(Error),
}

impl Wait for Next {
    type Output = Item;

    fn finish(&mut self, cx: &mut Context, tables: &mut Tables) -> Option<Item> {
        let item = match self.source {
            Some(peer) => match tables.next_message(cx, peer, &mut self.spare) {
                Some(message) => Item::Message(message),
                None => Item::End(tables.end_of_messages(peer)?),
            },
            None => Item::Message(tables.next_message_of_any(cx, &mut self.spare)?),
        };
        tables.unwatch(&mut self.watch);
        Some(item)
    }

    fn park(&mut self, tables: &mut Tables, waker: &Waker) {
        let interest = self.source.map_or(Interest::AnyMessage, Interest::Peer);
        tables.watch(&mut self.watch, interest, waker);
    }

    fn abandon(&mut self, _: &mut Context, tables: &mut Tables) {
        tables.unwatch(&mut self.watch);
    }
}

impl Messages {
    pub(super) fn of_all(worker: AsyncWorker) -> Self {
        Self::new(worker, None)
    }

    pub(super) fn of_peer(peer: Peer) -> Self {
        Self::new(peer.worker().clone(), Some(peer))
    }

    fn new(worker: AsyncWorker, peer: Option<Peer>) -> Self {
        let source = peer.as_ref().map(Peer::endpoint);
        let next = Next { source, spare: Buffer::empty(), watch: Watch::default() };
        Self { worker, next, has_ended: false, _peer: peer }
    }

    /// The next message, or the error that kept its data from arriving. A close ends the stream;
    /// a failure is its last item.
    pub async fn recv(&mut self) -> Option<Result<ActiveMessage, Error>> {
        poll_fn(|task| Pin::new(&mut *self).poll_next(task)).await
    }

    /// Offers a buffer for the next message that fits its capacity, which saves an allocation.
    pub fn reuse(&mut self, buffer: Buffer) {
        self.next.spare = buffer;
    }
}

impl Stream for Messages {
    type Item = Result<ActiveMessage, Error>;

    fn poll_next(self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        if this.has_ended {
            return Poll::Ready(None);
        }
        Poll::Ready(match ready!(this.worker.shared.poll(&mut this.next, task.waker())) {
            Ok(Item::Message(message)) => Some(message),
            Ok(Item::End(end)) | Err(end) => {
                this.has_ended = true;
                (end != Error::Closed).then_some(Err(end))
            }
        })
    }
}

impl FusedStream for Messages {
    fn is_terminated(&self) -> bool {
        self.has_ended
    }
}

impl Drop for Messages {
    fn drop(&mut self) {
        self.worker.shared.abandon(&mut self.next);
    }
}
