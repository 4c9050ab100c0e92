//! Counters.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use spinwire::{Blocker, EndpointState, Error, PeerOrigin, Traffic};

use crate::arguments::{Growable, Room, required};
use crate::handles::{Endpoint, Worker};
use crate::slots::with_context;
use crate::status::{SPINWIRE_OK, SPINWIRE_PENDING, Status, report};
use crate::worker::{SPINWIRE_FOREVER, SPINWIRE_MAX_PRIVATE_DATA};

/// Sends wait for wireup to finish.
pub const SPINWIRE_BLOCKED_BY_WIREUP: u32 = 1;
/// Sends wait for the peer to take earlier messages, and grant more credit.
pub const SPINWIRE_BLOCKED_BY_CREDIT: u32 = 2;
/// Sends wait for room in the ring, the socket or the device.
pub const SPINWIRE_BLOCKED_BY_LINK: u32 = 3;
/// Sends wait for an earlier operation to finish.
pub const SPINWIRE_BLOCKED_BY_REPLY: u32 = 4;

/// Who a peer is, according to the kernel.
#[repr(C)]
pub struct Origin {
    /// Its process on this host, or zero if that is unknown.
    pid: u32,
    /// Its user on this host, or `UINT32_MAX` if that is unknown.
    uid: u32,
    /// Its network address as `host:port`, or empty.
    address: [c_char; 64],
}

impl From<PeerOrigin> for Origin {
    fn from(origin: PeerOrigin) -> Self {
        let unknown = Self { pid: 0, uid: u32::MAX, address: [0; _] };
        match origin {
            PeerOrigin::Process { pid, uid } => Self { pid: pid.unwrap_or(0), uid, ..unknown },
            PeerOrigin::Network(address) => {
                Self { address: c_text(&address.to_string()), ..unknown }
            }
            _ => unknown,
        }
    }
}

/// As much as fits before a zero byte.
fn c_text<const N: usize>(text: &str) -> [c_char; N] {
    let mut letters = text.bytes().take(N - 1);
    std::array::from_fn(|_| letters.next().unwrap_or(0) as c_char)
}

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
        let (messages, bytes) = (info.stored_messages.used, info.stored_bytes.used);
        // SAFETY: the crate's contract.
        unsafe { Room::new(stats) }?.write(Stats::new(info.traffic, info.queued, messages, bytes));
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
    /// The peer's process or network address.
    origin: Origin,
    /// Messages that have left, and that the peer is not known to have read. It may be too high by
    /// a quarter of the peer's `credit_messages`.
    unread_messages: usize,
    /// How long ago anything came from the peer, to about 50 ms, or `SPINWIRE_FOREVER`.
    since_heard_ns: u64,
    /// Zero, or the `SPINWIRE_BLOCKED_BY_*` that a queued or refused send waits for.
    blocked_by: u32,
    /// One if the peer has missed its heartbeats and has not been heard since, or else zero.
    is_silent: u32,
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
            transport: c_text(known.transport.unwrap_or_default()),
            origin: known.origin.into(),
            unread_messages: known.unread_messages,
            since_heard_ns: known.since_heard.map_or(SPINWIRE_FOREVER, |it| it.as_nanos() as u64),
            blocked_by: known.blocked_by.map_or(0, |blocker| match blocker {
                Blocker::Wireup => SPINWIRE_BLOCKED_BY_WIREUP,
                Blocker::Credit => SPINWIRE_BLOCKED_BY_CREDIT,
                Blocker::Link => SPINWIRE_BLOCKED_BY_LINK,
                _ => SPINWIRE_BLOCKED_BY_REPLY,
            }),
            is_silent: known.is_silent.into(),
            ..EndpointInfo::zeroed()
        };
        out.private_data[..out.private_data_len].copy_from_slice(&known.private_data);
        // SAFETY: the crate's contract.
        unsafe { Room::new(info) }?.write(out);
        Ok(())
    })
}

/// Lists the endpoints that the program has not released. `count` is how many there are, of which
/// at most `capacity` are written.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinwire_endpoints(
    worker: Worker,
    endpoints: *mut Endpoint,
    capacity: usize,
    count: Option<&mut MaybeUninit<usize>>,
) -> Status {
    with_context(worker, |cx| {
        let count = required(count)?;
        required((capacity == 0 || !endpoints.is_null()).then_some(()))?;
        for (at, endpoint) in cx.endpoints().take(capacity).enumerate() {
            // SAFETY: the crate's contract, by which there is room for `capacity` of them.
            unsafe { endpoints.add(at).write(endpoint.into()) };
        }
        count.write(cx.endpoints().count());
        Ok(())
    })
}
