//! The writing end of a topic.

use super::AsyncWorker;
use super::tables::Interest;
use crate::topic::{Publish, Publisher};
use crate::{Error, Name, PeerOrigin};

/// Publishes a topic. Dropping it closes the topic, without waiting for other hosts.
#[derive(Debug)]
pub struct AsyncPublisher {
    worker: AsyncWorker,
    number: u64,
    name: Name,
}

impl AsyncPublisher {
    pub(super) fn new(worker: &AsyncWorker, options: Publish) -> Result<Self, Error> {
        let (number, name) = worker.shared.call(|worker, tables| {
            let (publisher, number) = (worker.publisher(options)?, tables.topics.next_number());
            let name = publisher.name();
            tables.topics.publishers.insert(number, publisher);
            Ok::<_, Error>((number, name))
        })??;
        Ok(Self { worker: worker.clone(), number, name })
    }

    /// The topic's name, with the real port if any free one was asked for.
    pub fn name(&self) -> Name {
        self.name
    }

    /// Publishes a copy of `data`, and returns its sequence number. It waits while a reliable
    /// subscriber is a ring behind. If the future is dropped, nothing was published.
    pub async fn publish(&self, tag: u64, data: &[u8]) -> Result<u64, Error> {
        let publishing = self.worker.shared.until(Interest::Work, |_, tables| {
            let publisher = tables.topics.publishers.get_mut(&self.number).ok_or(Error::Closed);
            Some(publisher.and_then(|it| it.publish(tag, data)))
                .filter(|it| *it != Err(Error::Full))
        });
        publishing.await?
    }

    /// Calls the publisher for what needs no waiting: `claim`, `subscribers`, `evict` and so on. The
    /// rules of [`AsyncWorker::with`] hold for `body`.
    #[inline]
    pub fn with<R>(
        &self,
        body: impl FnOnce(&mut Publisher) -> Result<R, Error>,
    ) -> Result<R, Error> {
        self.worker.shared.call(|_, tables| {
            body(tables.topics.publishers.get_mut(&self.number).ok_or(Error::Closed)?)
        })?
    }

    /// Closes the topic, and waits until the subscribers on other hosts have everything or are
    /// lost. Then its name is free.
    pub async fn close(&self) -> Result<(), Error> {
        let shared = &self.worker.shared;
        shared.call(|_, tables| tables.close_publishers(|it| it == self.number))?;
        let drained = shared.until(Interest::Work, |_, tables| {
            let publishers = &mut tables.topics.publishers;
            let subscribers = publishers.get(&self.number).map(Publisher::subscribers);
            let has_remote =
                subscribers.iter().flatten().any(|it| matches!(it.origin, PeerOrigin::Network(_)));
            (!has_remote).then(|| publishers.remove(&self.number))
        });
        drained.await.map(drop)
    }

    /// Ends the topic without closing it, so that subscribers fail with [`Error::PeerLost`] and do
    /// not take what they got for the whole stream.
    pub fn abort(&self) {
        drop(self.worker.shared.call(|_, tables| tables.remove_publisher(self.number)));
    }
}

impl Drop for AsyncPublisher {
    fn drop(&mut self) {
        drop(self.worker.shared.call(|_, tables| {
            tables.close_publishers(|it| it == self.number);
            tables.remove_publisher(self.number)
        }));
    }
}
