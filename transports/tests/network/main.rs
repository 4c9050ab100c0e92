//! What only a network can do to a worker: strangers, damaged frames, loss, and cut cables.

mod hosts;
mod loss;
mod node;
mod reach;
mod strangers;
