//! The host, as the middle of a step may use it: for the time, for memory and for tracing.

use crate::memory::Arena;
use crate::types::{Endpoint, Error, Header, Host, Sample, Trace, TracedFrame, no_unwind};
use crate::wire::kind_name;

pub(crate) struct Environment {
    host: &'static mut dyn Host,
    /// The most memory that growing pools may take in all, and what they have taken.
    max_growth_bytes: usize,
    growth_bytes: usize,
}

impl Environment {
    pub fn new(host: &'static mut dyn Host, max_growth_bytes: usize) -> Self {
        Self { host, max_growth_bytes, growth_bytes: 0 }
    }

    pub fn host(&self) -> &dyn Host {
        self.host
    }

    /// The host itself, for calls between steps, where a panic leaves nothing half done.
    pub fn host_mut(&mut self) -> &mut dyn Host {
        self.host
    }

    pub fn now_ns(&mut self) -> u64 {
        no_unwind(|| self.host.now_ns())
    }

    pub fn publish(&mut self, sample: Sample<'_>) {
        no_unwind(|| self.host.publish(sample));
    }

    /// Asks the host for memory, and checks that it gave enough.
    pub fn more_memory(&mut self, bytes: usize) -> Result<Arena, Error> {
        Arena::with_room(no_unwind(|| self.host.more_memory(bytes))?, bytes)
    }

    pub fn prepare_memory(&mut self, bytes: usize) {
        no_unwind(|| self.host.prepare_memory(bytes));
    }

    /// Memory for a pool that grows past its limit. At the ceiling, the error is `exhausted`.
    pub fn memory_for_growth(&mut self, bytes: usize, exhausted: Error) -> Result<Arena, Error> {
        if bytes > self.max_growth_bytes - self.growth_bytes {
            return Err(exhausted);
        }
        self.more_memory(bytes).inspect(|_| self.growth_bytes += bytes)
    }

    pub fn trace_sent(&mut self, endpoint: Option<Endpoint>, header: Header, len: usize) {
        self.trace(|| Trace::Sent(TracedFrame { endpoint, kind: kind_name(header), len }));
    }

    pub fn trace_received(&mut self, endpoint: Option<Endpoint>, header: Header, len: usize) {
        self.trace(|| Trace::Received(TracedFrame { endpoint, kind: kind_name(header), len }));
    }

    pub fn trace_step(&mut self, subject: &'static str, detail: &'static str) {
        self.trace(|| Trace::Step { subject, detail });
    }

    /// Without the `trace` feature this compiles to nothing.
    fn trace(&mut self, describe: impl FnOnce() -> Trace) {
        if cfg!(feature = "trace") {
            no_unwind(|| self.host.trace(&describe()));
        }
    }
}
