//! Requests for a send queue.

use super::memory::Segment;
use super::queue::{AddressHandle, UD_KEY};
use super::sys::*;

/// A place in a peer's registered memory.
#[derive(Clone, Copy, Debug)]
pub struct Remote {
    /// Its address in the peer's process.
    pub address: u64,
    /// Its region's remote key.
    pub key: u32,
}

/// What a request does.
#[derive(Clone, Copy)]
pub enum Operation<'a> {
    /// Sends a message on a connection, with 32 bits beside it.
    Send(u32),
    /// Sends a datagram of at most one MTU.
    SendTo {
        /// The way to the peer's port. It must outlive the request.
        address: &'a AddressHandle,
        /// The peer's queue pair.
        queue_pair: u32,
        /// 32 bits that go beside the datagram.
        immediate: u32,
    },
    /// Copies to the peer's memory.
    Write(Remote),
    /// Copies from the peer's memory.
    Read(Remote),
    /// Adds to an aligned word. One segment of 8 bytes gets the earlier value.
    FetchAdd(Remote, u64),
    /// Replaces an aligned word that has the first value by the second, and fetches likewise.
    CompareSwap(Remote, u64, u64),
}

/// One request.
#[derive(Clone, Copy)]
pub struct Work<'a> {
    /// Comes back in the completion.
    pub id: u64,
    /// What to do.
    pub operation: Operation<'a>,
    /// The local memory. None may be empty: some adapters read a length of zero as 2 GiB.
    pub segments: &'a [Segment],
    /// Whether success gives a completion. The request keeps its place in the send queue until
    /// its own completion or a later one has been polled.
    pub signalled: bool,
    /// Whether the bytes of a send or write are copied during the call.
    pub inline: bool,
}

impl Work<'_> {
    #[inline]
    pub(super) fn encode(&self) -> ibv_send_wr {
        let mut request = ibv_send_wr {
            wr_id: self.id,
            sg_list: self.segments.as_ptr().cast(),
            num_sge: self.segments.len() as i32,
            send_flags: if self.signalled { IBV_SEND_SIGNALED } else { 0 }
                | if self.inline { IBV_SEND_INLINE } else { 0 },
            ..ibv_send_wr::ZERO
        };
        let rdma = |at: Remote| RdmaDestination { remote_addr: at.address, rkey: at.key };
        let atomic = |at: Remote, compare_add, swap| AtomicDestination {
            remote_addr: at.address,
            compare_add,
            swap,
            rkey: at.key,
        };
        request.opcode = match self.operation {
            Operation::Send(immediate) => {
                request.imm_data = immediate.to_be();
                IBV_WR_SEND_WITH_IMM
            }
            Operation::SendTo { address, queue_pair: remote_qpn, immediate } => {
                request.imm_data = immediate.to_be();
                let ah = address.handle.raw();
                request.wr.ud = DatagramDestination { ah, remote_qpn, remote_qkey: UD_KEY };
                IBV_WR_SEND_WITH_IMM
            }
            Operation::Write(at) => {
                request.wr.rdma = rdma(at);
                IBV_WR_RDMA_WRITE
            }
            Operation::Read(at) => {
                request.wr.rdma = rdma(at);
                IBV_WR_RDMA_READ
            }
            Operation::FetchAdd(at, addend) => {
                request.wr.atomic = atomic(at, addend, 0);
                IBV_WR_ATOMIC_FETCH_AND_ADD
            }
            Operation::CompareSwap(at, expected, new) => {
                request.wr.atomic = atomic(at, expected, new);
                IBV_WR_ATOMIC_CMP_AND_SWP
            }
        };
        request
    }
}
