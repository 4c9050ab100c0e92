//! The rendezvous protocol: a message's data stays with the sender until a receive wants it.
//!
//! The sender sends a `RendezvousRequest`. Once a receive has matched it, the data moves in one of
//! two ways.
//!
//! - **By frames.** The receiver sends `ClearToSend`, and the sender answers with `Data`.
//! - **By direct copy**, if the sender has exposed its memory. The receiver reads it and sends
//!   `Done`. Where the processors do the copying, it also exposes part of its buffer, and sends a
//!   `WriteRequest` so that the sender copies that part. It never waits for a sender that has not
//!   begun: once its own part is done, it revokes the exposure and reads whatever is missing.

mod receiver;
mod sender;

pub(crate) use receiver::{CopyBalance, Receiver};
pub(crate) use sender::Sender;
