//! Futures over a [`Worker`](crate::Worker), for any executor. Needs the feature `futures`.
//!
//! [`AsyncWorker::new`] splits a worker into a handle, which any task or thread may clone, and a
//! [`Driver`], which makes progress. The feature `tokio` lets the driver sleep in tokio's reactor.
//!
//! ```
//! use spinwire::futures::AsyncWorker;
//! use spinwire::{Buffer, HeapBuffer, Worker};
//!
//! #[tokio::main(flavor = "current_thread")]
//! async fn main() -> Result<(), spinwire::Error> {
//!     let (worker, driver) = AsyncWorker::new(Worker::builder().may_sleep(true).build()?);
//!     tokio::spawn(driver.run_on_tokio()?);
//!
//!     let peer = worker.connect(&worker.address()).await?;
//!     peer.send_tagged(7, Buffer::copy_of(b"ping")).await?;
//!     assert_eq!(peer.recv_tagged(7, Buffer::zeroed(64)).await?.data(), b"ping");
//!     Ok(())
//! }
//! ```
//!
//! An operation starts when its future is first polled, and the future may be dropped at any time.
//!
//! | Dropping | Does this |
//! |---|---|
//! | A receive | Loses no message: one that it had matched goes to the next receive that wants it |
//! | A send, put, get or atomic | Cancels it if nothing has left; otherwise it finishes unseen |
//! | A flush or close | Lets it go on |
//! | An accept, a publish, or a stream's `recv` | Has no effect |
//!
//! The repository's `docs/async.md` has more.

mod driver;
mod failed;
mod handle;
mod listener;
mod messages;
mod operation;
mod peer;
mod publisher;
mod receive;
mod shared;
mod subscriber;
mod tables;
#[cfg(feature = "tokio")]
mod tokio;

pub use driver::{Driver, Turn};
pub use failed::Failed;
pub use handle::AsyncWorker;
pub use listener::AsyncListener;
pub use messages::Messages;
pub use peer::Peer;
pub use publisher::AsyncPublisher;
pub use subscriber::AsyncSubscriber;
pub use tables::{ActiveMessage, TopicMessage};
