//! Shared receive queues, queue pairs and the addresses that they send to.

#![allow(unsafe_code)]

use std::net::Ipv6Addr;
use std::ptr;
use std::sync::Arc;

use arrayvec::ArrayVec;

use super::completion::{Completion, CompletionQueue};
use super::connection_manager::ConnectionId;
use super::device::{Atomicity, Gid, Port, gid_address, gid_words};
use super::handle::{Handle, check, require};
use super::memory::{ProtectionDomain, Segment};
use super::sys::*;
use super::work::Work;
use crate::Result;

/// A received datagram starts this far into its buffer, whether it had a route header or not.
pub const GRH_BYTES: usize = size_of::<ibv_grh>();
/// The queue key of every datagram: the one that rdma_cm announces for its datagram service.
pub const UD_KEY: u32 = RDMA_UDP_QKEY;

/// Retries of an unanswered packet. Adapters allow seven, but Soft-RoCE takes that as "for ever".
pub(super) const RETRIES: u8 = 6;
/// The code for retrying for ever after "receiver not ready": a paused peer is not dead.
pub(super) const NOT_READY_RETRIES: u8 = 7;
/// The code for 0.64 ms, which a sender waits after "receiver not ready". rdma_cm's is 655 ms.
const NOT_READY_DELAY: u8 = 12;

/// By how much the inline size is lowered each time that it is refused.
const INLINE_STEP_BYTES: u32 = 32;

/// Receive buffers that any number of queue pairs draw on.
pub struct SharedReceiveQueue {
    handle: Handle<ibv_srq>,
    domain: Arc<ProtectionDomain>,
}

impl SharedReceiveQueue {
    /// A queue for at least `depth` buffers of one segment each.
    pub fn new(domain: &Arc<ProtectionDomain>, depth: u32) -> Result<Arc<Self>> {
        let verbs = domain.device.verbs;
        let mut wanted = ibv_srq_init_attr { max_wr: depth, max_sge: 1, ..Zeroed::ZERO };
        // SAFETY: the domain outlives the queue.
        let handle = unsafe {
            let queue = || (verbs.ibv_create_srq)(domain.handle.raw(), &mut wanted);
            Handle::new(queue, verbs.ibv_destroy_srq, "create an RDMA receive queue")?
        };
        Ok(Arc::new(Self { handle, domain: domain.clone() }))
    }

    /// Posts buffers, each with the number for its completion, in one call.
    ///
    /// # Safety
    ///
    /// The device may write each buffer until its completion is polled or its region is dropped.
    pub unsafe fn post<const N: usize>(&self, buffers: &ArrayVec<(u64, Segment), N>) -> Result<()> {
        let mut requests = ArrayVec::<_, N>::new();
        requests.extend(buffers.iter().map(|(id, segment)| ibv_recv_wr {
            wr_id: *id,
            next: ptr::null_mut(),
            sg_list: &segment.0,
            num_sge: 1,
        }));
        if requests.is_empty() {
            return Ok(());
        }
        let first = requests.as_mut_ptr();
        // SAFETY: the list stays within `requests`, and the rest is the caller's promise.
        let status = unsafe {
            (1..buffers.len()).for_each(|index| (*first.add(index - 1)).next = first.add(index));
            let post = (*self.domain.device.context.raw()).post_srq_recv;
            post.map_or(libc::ENOSYS, |post| post(self.handle.raw(), first, &mut ptr::null_mut()))
        };
        check(status, "post RDMA receive buffers")
    }
}

/// The way from a local port to another.
#[derive(Clone, Copy)]
pub struct Path(pub(super) ibv_ah_attr);

impl Path {
    /// To `lid`, and with a route header if `gids` gives the source and the destination.
    pub fn new(port: u8, lid: u16, gids: Option<(Gid, Ipv6Addr)>) -> Self {
        let mut path = ibv_ah_attr { port_num: port, dlid: lid, ..Zeroed::ZERO };
        if let Some((source, destination)) = gids {
            path.is_global = 1;
            path.grh.sgid_index = source.index;
            path.grh.dgid = gid_words(destination);
            path.grh.hop_limit = 64;
        }
        Self(path)
    }

    /// Back to the sender of a datagram that came in by `port`, and whose buffer began with `grh`.
    pub fn back(
        domain: &ProtectionDomain,
        port: u8,
        mut completion: Completion,
        grh: &[u8; GRH_BYTES],
    ) -> Result<Self> {
        let (device, mut path) = (&domain.device, ibv_ah_attr::ZERO);
        // SAFETY: any bytes make a header, and the context is open.
        let status = unsafe {
            let mut grh = grh.as_ptr().cast::<ibv_grh>().read_unaligned();
            let init = device.verbs.ibv_init_ah_from_wc;
            init(device.context.raw(), port, &mut completion.0, &mut grh, &mut path)
        };
        check(status, "find the way back to an RDMA peer").map(|()| Self(path))
    }

    /// The destination's LID, and its GID if packets carry one.
    pub fn destination(&self) -> (u16, Option<Ipv6Addr>) {
        (self.0.dlid, (self.0.is_global != 0).then(|| gid_address(self.0.grh.dgid)))
    }
}

/// A [`Path`] in the form that a device can send datagrams by.
pub struct AddressHandle {
    pub(super) handle: Handle<ibv_ah>,
    _domain: Arc<ProtectionDomain>,
}

impl AddressHandle {
    /// On RoCE the kernel looks up the next hop's Ethernet address, and waits for it if need be.
    pub fn new(domain: &Arc<ProtectionDomain>, mut path: Path) -> Result<Self> {
        let verbs = domain.device.verbs;
        // SAFETY: the domain outlives the handle.
        let handle = unsafe {
            let address = || (verbs.ibv_create_ah)(domain.handle.raw(), &mut path.0);
            Handle::new(address, verbs.ibv_destroy_ah, "resolve an RDMA peer's address")?
        };
        Ok(Self { handle, _domain: domain.clone() })
    }
}

/// The size of a send queue.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    /// Requests.
    pub depth: u32,
    /// Segments in one request.
    pub segments: u32,
    /// Bytes in one inline request.
    pub inline_bytes: u32,
}

/// What a connection overrides of the attributes that rdma_cm proposes.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// Reads and atomics that this side may have under way.
    pub reads_initiated: u8,
    /// Reads and atomics that this side serves at once.
    pub reads_served: u8,
    /// A packet is sent again after 4.096 µs times two to this power, six times at most.
    pub ack_timeout_exponent: u8,
}

/// A send queue, and a claim on a shared receive queue.
pub struct QueuePair {
    handle: Handle<ibv_qp>,
    capacity: Capacity,
    receive_queue: Arc<SharedReceiveQueue>,
    _completions: [Arc<CompletionQueue>; 2],
}

impl QueuePair {
    /// One end of a reliable connection, not yet connected. `completions` are for its sends and
    /// its receives, on the same [`Device`](super::Device) as `receive_queue`. It may get less inline room than `wanted`.
    pub fn reliable(
        receive_queue: &Arc<SharedReceiveQueue>,
        completions: [&Arc<CompletionQueue>; 2],
        wanted: Capacity,
    ) -> Result<Self> {
        Self::new(IBV_QPT_RC, receive_queue, completions, wanted)
    }

    /// Likewise for datagrams, and ready to use.
    pub fn datagram(
        receive_queue: &Arc<SharedReceiveQueue>,
        completions: [&Arc<CompletionQueue>; 2],
        wanted: Capacity,
        port: u8,
    ) -> Result<Self> {
        let pair = Self::new(IBV_QPT_UD, receive_queue, completions, wanted)?;
        let attributes = ibv_qp_attr { port_num: port, qkey: UD_KEY, ..Zeroed::ZERO };
        pair.enter(IBV_QPS_INIT, attributes, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY)?;
        pair.enter(IBV_QPS_RTR, attributes, 0)?;
        pair.enter(IBV_QPS_RTS, attributes, IBV_QP_SQ_PSN)?;
        Ok(pair)
    }

    fn new(
        qp_type: u32,
        receive_queue: &Arc<SharedReceiveQueue>,
        completions: [&Arc<CompletionQueue>; 2],
        mut wanted: Capacity,
    ) -> Result<Self> {
        const ACTION: &str = "create an RDMA queue pair";
        let domain = &receive_queue.domain;
        let verbs = domain.device.verbs;
        // A provider takes each queue for one of its own.
        require(completions.iter().all(|it| Arc::ptr_eq(&it.device, &domain.device)), ACTION)?;
        loop {
            let mut attributes = ibv_qp_init_attr {
                send_cq: completions[0].handle.raw(),
                recv_cq: completions[1].handle.raw(),
                srq: receive_queue.handle.raw(),
                qp_type,
                ..Zeroed::ZERO
            };
            attributes.cap.max_send_wr = wanted.depth;
            attributes.cap.max_send_sge = wanted.segments;
            attributes.cap.max_inline_data = wanted.inline_bytes;
            // SAFETY: the domain and the three queues outlive the pair.
            let made = unsafe {
                let pair = || (verbs.ibv_create_qp)(domain.handle.raw(), &mut attributes);
                Handle::new(pair, verbs.ibv_destroy_qp, ACTION)
            };
            match made {
                // No query gives a device's inline limit, so it is found by trying. Providers
                // differ in how they refuse: bnxt_re, above 96 bytes, sets no `errno` at all.
                Err(_) if wanted.inline_bytes > 0 => {
                    wanted.inline_bytes =
                        wanted.inline_bytes.min(1024).saturating_sub(INLINE_STEP_BYTES);
                }
                made => {
                    wanted.inline_bytes = wanted.inline_bytes.min(attributes.cap.max_inline_data);
                    return Ok(Self {
                        handle: made?,
                        capacity: wanted,
                        receive_queue: receive_queue.clone(),
                        _completions: completions.map(Arc::clone),
                    });
                }
            }
        }
    }

    /// The number by which peers and completions name it.
    pub fn number(&self) -> u32 {
        // SAFETY: the pair is alive.
        unsafe { (*self.handle.raw()).qp_num }
    }

    /// What the send queue holds. A device may have granted more, which is not used.
    pub fn capacity(&self) -> Capacity {
        self.capacity
    }

    /// Connects to the peer that made a request of `id`, or answered its request.
    pub fn connect(&self, id: &ConnectionId, tuning: Tuning) -> Result<()> {
        [IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS].into_iter().try_for_each(|state| {
            let (attributes, mask) = id.attributes(state)?;
            self.enter(state, self.tune(attributes, tuning), mask)
        })
    }

    /// Connects to itself, by a `path` to its own `port`.
    pub fn connect_to_itself(&self, port: &Port, path: Path, tuning: Tuning) -> Result<()> {
        let attributes = ibv_qp_attr {
            port_num: port.number,
            ah_attr: path.0,
            path_mtu: IBV_MTU_256,
            dest_qp_num: self.number(),
            ..Zeroed::ZERO
        };
        let attributes = self.tune(attributes, tuning);
        let receiving = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
        let serving = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
        let retrying = IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_TIMEOUT;
        let changed = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
        self.enter(IBV_QPS_INIT, attributes, changed)?;
        self.enter(IBV_QPS_RTR, attributes, receiving | serving)?;
        self.enter(IBV_QPS_RTS, attributes, IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | retrying)
    }

    fn tune(&self, attributes: ibv_qp_attr, tuning: Tuning) -> ibv_qp_attr {
        let atomics = match self.receive_queue.domain.device.limits().atomicity {
            Atomicity::None => 0,
            Atomicity::Device | Atomicity::Global => IBV_ACCESS_REMOTE_ATOMIC,
        };
        ibv_qp_attr {
            qp_access_flags: IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | atomics,
            max_rd_atomic: tuning.reads_initiated,
            max_dest_rd_atomic: tuning.reads_served,
            min_rnr_timer: NOT_READY_DELAY,
            timeout: tuning.ack_timeout_exponent,
            retry_cnt: RETRIES,
            rnr_retry: NOT_READY_RETRIES,
            ..attributes
        }
    }

    /// Enters the error state: the peer is no longer served, and every request is flushed.
    pub fn stop(&self) -> Result<()> {
        self.enter(IBV_QPS_ERR, Zeroed::ZERO, 0)
    }

    fn enter(&self, qp_state: u32, attributes: ibv_qp_attr, mask: u32) -> Result<()> {
        let modify = self.receive_queue.domain.device.verbs.ibv_modify_qp;
        let mut attributes = ibv_qp_attr { qp_state, ..attributes };
        // SAFETY: the pair is alive.
        let status = unsafe { modify(self.handle.raw(), &mut attributes, mask | IBV_QP_STATE) };
        check(status, "change the state of an RDMA queue pair")
    }

    /// Starts a request.
    ///
    /// # Safety
    ///
    /// The operation suits the kind of pair. Inline segments are readable during the call. The
    /// device may use any others, and an address handle, until this request's completion or a later
    /// one is polled, the segments' regions are dropped, or the pair is.
    #[inline]
    pub unsafe fn post(&self, work: &Work<'_>) -> Result<()> {
        let (pair, mut request) = (self.handle.raw(), work.encode());
        // SAFETY: the pair and its context are alive, and the rest is the caller's promise.
        let status = unsafe {
            let post = (*(*pair).context).post_send;
            post.map_or(libc::ENOSYS, |post| post(pair, &mut request, &mut ptr::null_mut()))
        };
        check(status, "post an RDMA request")
    }
}
