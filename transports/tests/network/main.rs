//! What only a network can do to a worker: strangers, damaged frames, loss, and cut cables.

mod addresses;
mod backlog;
mod hosts;
mod lanes;
mod loss;
mod node;
mod reach;
mod strangers;
