//! What the RDMA transports have done.

/// What `rc` or `ud` has done since the worker started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RdmaCounters {
    /// Frames or datagrams that were copied into the work request itself.
    pub inline_sends: u64,
    /// Frames or datagrams that were copied into a registered buffer.
    pub copied_sends: u64,
    /// Frames that `rc` sent straight from registered memory.
    pub zero_copy_sends: u64,
    /// RDMA writes for puts.
    pub writes: u64,
    /// RDMA reads, for gets and large messages.
    pub reads: u64,
    /// The bytes that those reads asked for.
    pub read_bytes: u64,
    /// Atomics that the device did on a peer's region.
    pub atomics: u64,
    /// Atomics that the device did on this worker's own region, in place of the processor.
    pub loopback_atomics: u64,
    /// Registrations that lasted for one transfer.
    pub transfer_registrations: u64,
    /// Registrations that the system refused, so that the data went by frames or was copied.
    pub refused_registrations: u64,
    /// Grants of receive credit that `rc` sent on their own, not beside a frame.
    pub grants: u64,
    /// Frames that `rc` refused for lack of receive credit.
    pub credit_stalls: u64,
    /// Requests that this worker accepted through rdma_cm; on `ud`, lookups that it answered.
    pub accepted: u64,
    /// Requests that this worker rejected through rdma_cm.
    pub rejected: u64,
    /// The send queues in the pool of `ud`.
    pub send_queues: u64,
    /// Times that an endpoint took one of them.
    pub queue_leases: u64,
    /// Times that an endpoint had to wait for one.
    pub queue_waits: u64,
    /// Registrations of a whole segment of `allocate_shared` memory, each of which lasts.
    pub segment_registrations: u64,
}

impl RdmaCounters {
    pub(crate) fn plus(self, other: Self) -> Self {
        macro_rules! sum {
            ($($field:ident)*) => { Self { $($field: self.$field.wrapping_add(other.$field)),* } };
        }
        sum! {
            inline_sends copied_sends zero_copy_sends writes reads read_bytes
            atomics loopback_atomics transfer_registrations refused_registrations grants credit_stalls
            accepted rejected send_queues queue_leases queue_waits segment_registrations
        }
    }
}
