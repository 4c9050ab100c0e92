//! The reading end of a topic, as a stream.

use std::pin::Pin;
use std::task::{self, Poll, Waker, ready};

use futures_core::{FusedStream, Stream};

use super::AsyncWorker;
use super::shared::Wait;
use super::tables::{Interest, Reader, Tables, TopicMessage, Watch};
use crate::topic::{Subscribe, SubscriberStats};
use crate::{Buffer, Context, Error};

type Item = Result<TopicMessage, Error>;

/// A [`Stream`] of a topic's messages, each of which says how many were missed before it.
///
/// A close ends the stream, and a failure is its last item, unless it
/// [rejoins](Subscribe::rejoin). Messages stay in the topic's ring until they are taken, so dropping
/// a future loses none. Dropping the stream unsubscribes.
#[derive(Debug)]
pub struct AsyncSubscriber {
    worker: AsyncWorker,
    next: Next,
    has_ended: bool,
}

#[derive(Debug)]
struct Next {
    number: u64,
    watch: Watch,
}

impl Wait for Next {
    type Output = Option<Item>;

    fn is_ready(&self, tables: &Tables) -> bool {
        tables.topics.is_readable(self.number)
    }

    fn finish(&mut self, _: &mut Context, tables: &mut Tables) -> Option<Option<Item>> {
        let reader = tables.topics.readers.get_mut(&self.number);
        let (item, has_ended) =
            reader.map_or((None, true), |it| (it.next(), it.subscriber.has_ended()));
        (item.is_some() || has_ended).then(|| {
            tables.unwatch(&mut self.watch);
            item
        })
    }

    fn park(&mut self, tables: &mut Tables, waker: &Waker) {
        tables.watch(&mut self.watch, Interest::Topic(self.number), waker);
    }

    fn abandon(&mut self, _: &mut Context, tables: &mut Tables) {
        tables.unwatch(&mut self.watch);
    }
}

impl AsyncSubscriber {
    pub(super) fn new(worker: &AsyncWorker, options: Subscribe) -> Result<Self, Error> {
        let number = worker.shared.call(|worker, tables| {
            let (subscriber, number) = (worker.subscriber(options)?, tables.topics.next_number());
            tables.topics.readers.insert(number, Reader::new(subscriber));
            Ok::<_, Error>(number)
        })??;
        let next = Next { number, watch: Watch::default() };
        Ok(Self { worker: worker.clone(), next, has_ended: false })
    }

    /// Waits until a publisher has let it in, after which it is sure to hear of later messages.
    pub async fn joined(&self) -> Result<(), Error> {
        let number = self.next.number;
        let joining = self.worker.shared.until(Interest::Topic(number), |_, tables| {
            tables.topics.readers.get_mut(&number).map_or(Some(Err(Error::Closed)), Reader::join)
        });
        joining.await?
    }

    /// The next message, or `None` at the end. Once the driver is dropped, each call fails.
    pub async fn recv(&self) -> Option<Item> {
        let next = Next { number: self.next.number, watch: Watch::default() };
        self.worker.shared.wait(next).await.unwrap_or_else(|error| Some(Err(error)))
    }

    fn with_reader<R>(&self, body: impl FnOnce(&mut Reader) -> R) -> Option<R> {
        self.worker
            .shared
            .lock(|state| state.tables.topics.readers.get_mut(&self.next.number).map(body))
    }

    /// Offers a buffer for the next message that fits its capacity, which saves an allocation.
    pub fn reuse(&self, buffer: Buffer) {
        self.with_reader(|reader| std::mem::replace(&mut reader.spare, buffer));
    }

    /// How far it is behind, and what it has missed.
    pub fn stats(&self) -> SubscriberStats {
        self.with_reader(|reader| reader.subscriber.stats()).unwrap_or_default()
    }

    /// Unsubscribes, which ends the stream.
    pub fn close(&self) {
        drop(self.worker.shared.call(|_, tables| tables.remove_reader(self.next.number)));
    }
}

impl Stream for AsyncSubscriber {
    type Item = Item;

    fn poll_next(self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<Option<Item>> {
        let this = self.get_mut();
        if this.has_ended {
            return Poll::Ready(None);
        }
        let outcome = ready!(this.worker.shared.poll(&mut this.next, task.waker()));
        this.has_ended = !matches!(outcome, Ok(Some(_)));
        Poll::Ready(outcome.unwrap_or_else(|error| Some(Err(error))))
    }
}

impl FusedStream for AsyncSubscriber {
    fn is_terminated(&self) -> bool {
        self.has_ended
    }
}

impl Drop for AsyncSubscriber {
    fn drop(&mut self) {
        self.worker.shared.abandon(&mut self.next);
        self.close();
    }
}
