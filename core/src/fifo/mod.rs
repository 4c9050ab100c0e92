//! Lock-free queues, and the small protocols on shared words that go with them.
//!
//! Nothing here is wider than 32 bits, and zeroed memory is every type's initial state, so the same
//! code runs in mapped memory and in a microcontroller's static array. Each type is generic over
//! [`Atomics`], so that a model checker runs it too.

mod atomics;
mod claim;
mod doorbell;
mod mpsc;
mod signal;
mod spsc;
mod storage;

pub use atomics::{Atomics, Native, Shared};
pub use claim::{Claim, ExposureKey};
pub use doorbell::{Attention, DOORBELL_GROUPS, Doorbell, Ringer};
pub use mpsc::{Entry, Mpsc};
pub use signal::Signal;
pub use spsc::{Consumer, Corrupt, Flow, Frame, Producer, PushError, ring};
pub use storage::{Geometry, LINE_BYTES, Line, RingMemory, Storage};
