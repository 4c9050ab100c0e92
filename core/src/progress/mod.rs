//! The progress loop, and all that acts on what the protocols answer.
//!
//! | File | Does |
//! |---|---|
//! | `pass` | One pass over everything, in order |
//! | `immediate`, `operations` | Start the program's operations, and give queued ones their steps |
//! | `frames`, `link_events` | Hand what the transport brings to its protocol |
//! | `messages`, `replies` | Take a message to its receive, and answer the peer |
//! | `settle` | Carries out what a protocol has marked on an endpoint |
//! | `completion`, `delivery` | End requests, and call the handler |
//! | `wireup`, `teardown` | Begin and end endpoints and links |
//! | `drain`, `heartbeats` | Run the timers of a close that drains, and of heartbeats |
//! | `lanes` | Runs an endpoint's lanes |
//! | `monitor` | Describes the worker, to the program and to other processes |
//! | `time` | The clock, timers and sleep |

mod completion;
mod context;
mod delivery;
mod drain;
mod frames;
mod handler;
mod heartbeats;
mod immediate;
mod lanes;
mod link_events;
mod messages;
mod monitor;
mod operations;
mod pass;
mod replies;
mod settle;
mod teardown;
mod time;
mod wireup;

pub use context::Context;
pub(crate) use context::bytes;
pub use handler::{Handler, Hold};
