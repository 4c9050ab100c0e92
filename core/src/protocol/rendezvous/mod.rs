//! The rendezvous protocol: a message's data stays with the sender until a receive wants it.
//!
//! The sender sends a `RendezvousRequest`. Once a receive has matched it, the data moves in one of
//! three ways.
//!
//! - **By frames.** The receiver sends `ClearToSend`, and the sender answers with `Data`.
//! - **By direct copy**, if the sender has exposed its memory. The receiver reads it and sends
//!   `Done`. Where the processors do the copying, it also exposes part of its buffer, and sends a
//!   `WriteRequest` so that the sender copies that part. It never waits for a sender that has not
//!   begun: once its own part is done, it revokes the exposure and reads whatever is missing.
//! - **In pieces over lanes**, which the receiver reads before it sends `Done`. On a link that
//!   exposes nothing, an empty window says that the sender's data can be read so.

mod receiver;
mod sender;

pub(crate) use receiver::{CopyBalance, Receiver};
pub(crate) use sender::Sender;
