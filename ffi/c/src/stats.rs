//! Counters.

use std::ffi::c_char;

use spinwire::{EndpointState, Error, Traffic};

use crate::arguments::{Growable, Room};
use crate::handles::{Endpoint, Worker};
use crate::slots::with_context;
use crate::status::{SPINWIRE_OK, SPINWIRE_PENDING, Status, report};
use crate::worker::SPINWIRE_MAX_PRIVATE_DATA;

/// The counters of a worker, or of one endpoint.
#[repr(C)]
pub struct Stats {
    /// `sizeof` this struct.
    size: usize,
    /// Active and tagged messages that have begun to leave.
    messages_sent: u64,
    /// Their lengths.
    bytes_sent: u64,
    /// Active and tagged messages that have begun to arrive.
    messages_received: u64,
    /// Their lengths.
    bytes_received: u64,
    /// Puts, gets and atomics started from this side.
    remote_operations: u64,
    /// Those among them that bypassed frames.
    native_operations: u64,
    /// Immediate operations that were refused as full.
    refusals: u64,
    /// How often sending ran out of credit.
    stalls: u64,
    /// Operations that wait for their turn to be sent.
    queued: usize,
    /// Messages in the store.
    stored_messages: usize,
    /// The bytes of their data.
    stored_bytes: usize,
    /// For a worker: active messages that were dropped for want of a callback.
    unknown_messages: u64,
    /// For a worker: endpoints in use.
    endpoints: usize,
    /// For a worker: requests in use.
    requests: usize,
    /// For a worker: receives that wait for a match.
    posted_receives: usize,
    /// For a worker: tagged messages that wait for a receive.
    unexpected_messages: usize,
}

// SAFETY: it starts with its size, and has only integers.
unsafe impl Growable for Stats {}

impl Stats {
    fn new(traffic: Traffic, queued: usize, stored_messages: usize, stored_bytes: usize) -> Self {
        let Traffic {
            messages_sent,
            bytes_sent,
            messages_received,
            bytes_received,
            remote_operations,
            native_operations,
            refusals,
            stalls,
            ..
        } = traffic;
        Self {
            messages_sent,
            bytes_sent,
            messages_received,
            bytes_received,
            remote_operations,
            native_operations,
            refusals,
            stalls,
            queued,
            stored_messages,
            stored_bytes,
            ..Self::zeroed()
        }
    }
}

/// A worker's counters, summed over all endpoints, present and past.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinwire_worker_stats(worker: Worker, stats: *mut Stats) -> Status {
    with_context(worker, |cx| {
        let all = cx.stats();
        // SAFETY: the crate's contract.
        unsafe { Room::new(stats) }?.write(Stats {
            unknown_messages: all.unknown_messages,
            endpoints: all.endpoints.used,
            requests: all.requests.used,
            posted_receives: all.posted_receives,
            unexpected_messages: all.unexpected_messages,
            ..Stats::new(all.traffic, all.queued, all.stored_messages.used, all.stored_bytes.used)
        });
        Ok(())
    })
}

/// One endpoint's counters.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinwire_endpoint_stats(
    worker: Worker,
    peer: Endpoint,
    stats: *mut Stats,
) -> Status {
    with_context(worker, |cx| {
        let info = cx.endpoint_info(peer.get()?)?;
        // SAFETY: the crate's contract.
        unsafe { Room::new(stats) }?.write(Stats::new(
            info.traffic,
            info.queued,
            info.stored_messages.used,
            info.stored_bytes.used,
        ));
        Ok(())
    })
}

/// What a worker knows of an endpoint. Most of it is zero until wireup has finished.
#[repr(C)]
pub struct EndpointInfo {
    /// `sizeof` this struct.
    size: usize,
    /// What `spinwire_set_endpoint_data` attached.
    user_data: u64,
    /// The longest immediate send or put.
    immediate_limit: usize,
    /// The longest tagged message that leaves before it is matched.
    eager_limit: usize,
    /// The longest active message whose data the peer's callback is lent.
    lent_limit: usize,
    /// The length of `private_data`.
    private_data_len: usize,
    /// What the peer sent along at wireup.
    private_data: [u8; SPINWIRE_MAX_PRIVATE_DATA],
    /// The name of its transport, such as "shm".
    transport: [c_char; 12],
    /// `SPINWIRE_PENDING` during wireup, then `SPINWIRE_OK`, then why it ended.
    status: Status,
}

// SAFETY: it starts with its size, and has only integers.
unsafe impl Growable for EndpointInfo {}

/// An endpoint's state, transport and limits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinwire_endpoint_query(
    worker: Worker,
    peer: Endpoint,
    info: *mut EndpointInfo,
) -> Status {
    with_context(worker, |cx| {
        let known = cx.endpoint_info(peer.get()?)?;
        let mut out = EndpointInfo {
            user_data: cx.endpoint_data(peer.get()?)?,
            immediate_limit: known.immediate_limit,
            eager_limit: known.eager_limit,
            lent_limit: known.lent_limit,
            private_data_len: known.private_data.len(),
            status: match known.state {
                EndpointState::Connecting => SPINWIRE_PENDING,
                EndpointState::Connected => SPINWIRE_OK,
                EndpointState::Failed(error) => report(error),
                _ => report(Error::Closed),
            },
            ..EndpointInfo::zeroed()
        };
        out.private_data[..out.private_data_len].copy_from_slice(&known.private_data);
        let [letters @ .., _zero] = &mut out.transport;
        letters
            .iter_mut()
            .zip(known.transport.unwrap_or_default().bytes())
            .for_each(|(to, from)| *to = from as c_char);
        // SAFETY: the crate's contract.
        unsafe { Room::new(info) }?.write(out);
        Ok(())
    })
}
