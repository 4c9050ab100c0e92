//! Statistics. Nothing decides by them, and they wrap around.

use crate::types::Traffic;

/// What belongs to no live endpoint. Each of those has its own [`Traffic`].
#[derive(Default)]
pub(crate) struct Counters {
    /// The traffic of endpoints that are gone.
    past: Traffic,
    unknown_messages: u64,
}

impl Counters {
    /// The traffic of the live endpoints, and of all that are gone.
    pub fn total(&self, live: impl Iterator<Item = Traffic>) -> Traffic {
        live.fold(self.past, Traffic::plus)
    }

    /// Keeps the traffic of an endpoint that is being freed.
    pub fn retire(&mut self, traffic: Traffic) {
        self.past = self.past.plus(traffic);
    }

    pub fn unknown_messages(&self) -> u64 {
        self.unknown_messages
    }

    pub fn count_unknown_message(&mut self) {
        add(&mut self.unknown_messages, 1);
    }
}

fn add(counter: &mut u64, amount: u64) {
    *counter = counter.wrapping_add(amount);
}

impl Traffic {
    pub(crate) fn count_bytes_sent(&mut self, len: usize) {
        add(&mut self.bytes_sent, len as u64);
    }

    pub(crate) fn count_received(&mut self, messages: u32, bytes: u64) {
        add(&mut self.messages_received, messages.into());
        add(&mut self.bytes_received, bytes);
    }

    pub(crate) fn count_remote_operation(&mut self) {
        add(&mut self.remote_operations, 1);
    }

    pub(crate) fn count_native(&mut self, operations: u32, len: usize) {
        add(&mut self.native_operations, operations.into());
        add(&mut self.native_bytes, len as u64);
    }

    pub(crate) fn count_refusal(&mut self) {
        add(&mut self.refusals, 1);
    }

    pub(crate) fn count_stall(&mut self) {
        add(&mut self.stalls, 1);
    }

    fn plus(mut self, other: Self) -> Self {
        add(&mut self.messages_sent, other.messages_sent);
        add(&mut self.bytes_sent, other.bytes_sent);
        add(&mut self.messages_received, other.messages_received);
        add(&mut self.bytes_received, other.bytes_received);
        add(&mut self.remote_operations, other.remote_operations);
        add(&mut self.native_operations, other.native_operations);
        add(&mut self.native_bytes, other.native_bytes);
        add(&mut self.refusals, other.refusals);
        add(&mut self.stalls, other.stalls);
        self
    }
}
