//! Statistics. Nothing decides by them, and they wrap around.

use super::EndpointId;
use crate::memory::{Arena, footprint};
use crate::types::Traffic;

pub(crate) struct Counters {
    endpoints: &'static mut [Traffic],
    /// The traffic of endpoints that are gone.
    past: Traffic,
    unknown_messages: u64,
}

impl Counters {
    pub const fn bytes(endpoints: usize) -> usize {
        footprint::<Traffic>(endpoints)
    }

    pub fn new(arena: &mut Arena, endpoints: usize) -> Self {
        let endpoints = arena.take(endpoints, Traffic::default);
        Self { endpoints, past: Traffic::default(), unknown_messages: 0 }
    }

    pub fn traffic(&self, endpoint: EndpointId) -> Traffic {
        self.endpoints[endpoint as usize]
    }

    #[inline]
    pub fn traffic_mut(&mut self, endpoint: EndpointId) -> &mut Traffic {
        &mut self.endpoints[endpoint as usize]
    }

    /// The traffic of these endpoints, and of all that are gone.
    pub fn total(&self, endpoints: impl Iterator<Item = EndpointId>) -> Traffic {
        endpoints.fold(self.past, |sum, endpoint| sum.plus(&self.traffic(endpoint)))
    }

    /// Moves a released endpoint's traffic to the past.
    pub fn retire(&mut self, endpoint: EndpointId) {
        let traffic = core::mem::take(self.traffic_mut(endpoint));
        self.past = self.past.plus(&traffic);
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
    pub(crate) fn count_sent(&mut self, len: usize) {
        add(&mut self.messages_sent, 1);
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

    fn plus(mut self, other: &Self) -> Self {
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
