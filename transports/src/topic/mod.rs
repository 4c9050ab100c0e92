//! Broadcast: one [`Publisher`], and any number of [`Subscriber`]s on this host and on others.
//!
//! A publisher numbers its messages from 1, and writes each once, to a ring. Every subscriber sees
//! them whole and in order, and is told exactly which ones it missed. Its [`Mode`] says what
//! happens when it falls a ring behind.
//!
//! Both come from a [`Worker`](crate::Worker), whose progress lets subscribers in, wakes them,
//! notices deaths and moves datagrams. Publishing and polling do not involve the worker, so a
//! handler can do them too.
//!
//! ```
//! use spinwire::topic::{Delivery, Start, Subscribe};
//! use spinwire::{Hold, Name, Worker};
//!
//! let name: Name = format!("ticks-{}", std::process::id()).parse()?;
//! let mut worker = Worker::new()?;
//! let mut publisher = worker.publisher(name)?;
//! publisher.publish(0, b"101.25")?;
//!
//! let mut subscriber = worker.subscriber(Subscribe::to(name).start(Start::Oldest))?;
//! let mut price = Vec::<u8>::new();
//! while price.is_empty() {
//!     worker.progress(&mut Hold);
//!     subscriber.poll(16, |delivery| {
//!         if let Delivery::Message(message) = delivery {
//!             price = message.data().to_vec();
//!         }
//!     });
//! }
//! assert_eq!(price, b"101.25");
//! # Ok::<(), spinwire::Error>(())
//! ```
//!
//! The repository's `docs/topics.md` has the rules and the limits.

mod acceptor;
mod address;
mod counters;
mod delivery;
mod handshake;
mod info;
mod local_link;
mod locals;
mod memory;
mod options;
mod port;
mod publication;
mod publisher;
mod remote_link;
mod remotes;
mod search;
mod service;
mod setup;
mod subscriber;
mod subscription;
mod watch;

pub use delivery::{Delivery, Message};
pub use info::{PublisherStats, SubscriberId, SubscriberInfo, SubscriberStats};
pub use options::{Publish, Subscribe};
pub use publisher::{Claim, Publisher};
pub(crate) use service::{Pass, Topics};
pub(crate) use setup::Setup;
pub use spinwire_core::broadcast::repair::Counters as NetworkCounters;
pub use spinwire_core::broadcast::{Mode, Start};
pub use subscriber::Subscriber;

/// Guards what a publisher or a subscriber shares with its worker. It is contended only if the two
/// are on different threads.
type Mutex<T> = spin::mutex::SpinMutex<T, spin::relax::Yield>;
