//! The calls by which a worker makes publishers and subscribers.

use spinwire_core::Error;
use spinwire_core::transport::Transport;
use spinwire_linux::Interest;

use super::engine::Worker;
use super::host::IGNORED_TOKEN;
use crate::common::system;
use crate::topic::{Publish, Publisher, Subscribe, Subscriber, Topics};

impl<T: Transport> Worker<T> {
    /// Starts to publish a [topic](crate::topic), unless its name is in use.
    pub fn publisher(&mut self, topic: impl Into<Publish>) -> Result<Publisher, Error> {
        self.topics()?.publisher(topic.into())
    }

    /// Subscribes to a [topic](crate::topic), whose publisher need not exist yet. The subscriber's
    /// first delivery says that it has started, or why it could not.
    pub fn subscriber(&mut self, topic: impl Into<Subscribe>) -> Result<Subscriber, Error> {
        self.topics()?.subscriber(topic.into())
    }

    /// Has each pass poll one of this worker's subscribers, and show its deliveries to
    /// [`Handler::on_topic`](crate::Handler::on_topic) with `key`, which no other has. The worker
    /// drops it once it [has ended](Subscriber::has_ended).
    ///
    /// ```
    /// # use spinwire::*;
    /// use spinwire::topic::{Delivery, Start, Subscribe};
    ///
    /// struct Last(u64);
    /// impl Handler for Last {
    ///     fn on_topic(&mut self, _: &mut Context, _key: u64, delivery: Delivery<'_>) {
    ///         if let Delivery::Message(message) = delivery {
    ///             self.0 = message.sequence();
    ///         }
    ///     }
    /// }
    /// # let name: Name = format!("attach-{}", std::process::id()).parse()?;
    /// let (mut worker, mut last) = (Worker::new()?, Last(0));
    /// let subscriber = worker.subscriber(Subscribe::to(name).start(Start::Oldest))?;
    /// worker.attach(1, subscriber)?;
    /// let mut publisher = worker.publisher(name)?;
    /// let sequence = publisher.publish(0, b"tick")?;
    /// while last.0 < sequence {
    ///     worker.progress(&mut last);
    /// }
    /// # Ok::<(), spinwire::Error>(())
    /// ```
    pub fn attach(&mut self, key: u64, subscriber: Subscriber) -> Result<(), Error> {
        self.topics()?.attach(key, subscriber)
    }

    /// Gives back the subscriber that is attached with `key`, if one is.
    pub fn detach(&mut self, key: u64) -> Option<Subscriber> {
        self.extras.as_mut()?.topics.as_mut()?.detach(key)
    }

    /// A child that has taken this worker over starts with no topics.
    fn topics(&mut self) -> Result<&mut Topics, Error> {
        self.hosted.check_owner()?;
        let slot = &mut self.extras.get_or_insert_default().topics;
        if let Some(topics) = slot.take().filter(|topics| !topics.is_forked()) {
            return Ok(slot.insert(topics));
        }
        let topics = Topics::new(self.topic_setup)?;
        if let Some(descriptor) = &self.hosted.descriptor {
            descriptor.add(topics.epoll(), IGNORED_TOKEN, Interest::IN).map_err(system)?;
        }
        Ok(slot.insert(topics))
    }
}
