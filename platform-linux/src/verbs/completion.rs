//! Completion queues, each with a channel to sleep on.

#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr;
use std::sync::Arc;

use arrayvec::ArrayVec;

use super::device::Device;
use super::handle::{Handle, check, never_block};
use super::sys::*;
use crate::{Errno, Error, Result, with_stdio_reserved};

/// Where a device reports the requests that it has finished. One that overflows is lost, so its
/// user must never have more requests under way than it has entries.
pub struct CompletionQueue {
    pub(super) handle: Handle<ibv_cq>,
    channel: Handle<ibv_comp_channel>,
    pub(super) device: Arc<Device>,
}

/// One finished request. After a failure only `id`, `status` and `queue_pair` mean anything.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Completion(pub(super) ibv_wc);

/// How a request ended. Any failure puts a connected queue pair in the error state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// It was done.
    Success,
    /// The queue pair was in the error state already.
    Flushed,
    /// The peer's device did not answer.
    Unanswered,
    /// The peer's device refused the key, the range or the operation.
    Denied,
    /// Another `ibv_wc_status`.
    Failed(u32),
}

impl CompletionQueue {
    /// A queue of at least `entries`.
    pub fn new(device: &Arc<Device>, entries: u32) -> Result<Arc<Self>> {
        const ACTION: &str = "create an RDMA completion queue";
        let (verbs, context) = (device.verbs, device.context.raw());
        // SAFETY: the context outlives the channel, and the channel the queue.
        let queue = unsafe {
            let channel = || with_stdio_reserved(|| (verbs.ibv_create_comp_channel)(context));
            let channel = Handle::new(channel, verbs.ibv_destroy_comp_channel, ACTION)?;
            let queue =
                || (verbs.ibv_create_cq)(context, entries, ptr::null_mut(), channel.raw(), 0);
            let handle = Handle::new(queue, verbs.ibv_destroy_cq, ACTION)?;
            Self { handle, channel, device: device.clone() }
        };
        never_block(queue.as_fd())?;
        Ok(Arc::new(queue))
    }

    /// Replaces the contents of `batch` with the oldest completions.
    #[inline]
    pub fn poll<const N: usize>(&self, batch: &mut ArrayVec<Completion, N>) -> Result<()> {
        batch.clear();
        // SAFETY: the queue and its context are alive, and the provider fills as many entries as
        // it returns. It skips the fields that do not apply, so all are zeroed first.
        unsafe {
            batch.as_mut_ptr().write_bytes(0, N);
            let poll = (*self.device.context.raw()).poll_cq;
            let entries = batch.as_mut_ptr().cast();
            let found = poll.map_or(-1, |poll| poll(self.handle.raw(), N as i32, entries));
            let failed = Error::System { action: "poll the RDMA device", errno: Errno::IO };
            batch.set_len(usize::try_from(found).ok().filter(|&found| found <= N).ok_or(failed)?);
        }
        Ok(())
    }

    /// Makes the descriptor readable at the next completion. One that is in the queue already does
    /// not count, so poll once more before sleeping.
    pub fn notify(&self) -> Result<()> {
        // SAFETY: the queue and its context are alive.
        let status = unsafe {
            let notify = (*self.device.context.raw()).req_notify_cq;
            notify.map_or(libc::ENOSYS, |notify| notify(self.handle.raw(), 0))
        };
        check(status, "arm an RDMA completion queue")
    }

    /// Takes and acknowledges the notifications that keep the descriptor readable.
    pub fn clear_notifications(&self) {
        let verbs = self.device.verbs;
        let (mut queue, mut context) = (MaybeUninit::uninit(), MaybeUninit::uninit());
        // SAFETY: the channel is alive, and serves this queue alone.
        unsafe {
            let channel = self.channel.raw();
            while (verbs.ibv_get_cq_event)(channel, queue.as_mut_ptr(), context.as_mut_ptr()) == 0 {
                (verbs.ibv_ack_cq_events)(self.handle.raw(), 1);
            }
        }
    }
}

impl AsFd for CompletionQueue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel owns the descriptor.
        unsafe { BorrowedFd::borrow_raw((*self.channel.raw()).fd) }
    }
}

impl Completion {
    /// The number that the request was posted with.
    pub fn id(&self) -> u64 {
        self.0.wr_id
    }

    /// How it ended.
    pub fn status(&self) -> Status {
        match self.0.status {
            IBV_WC_SUCCESS => Status::Success,
            IBV_WC_WR_FLUSH_ERR => Status::Flushed,
            IBV_WC_RETRY_EXC_ERR | IBV_WC_RNR_RETRY_EXC_ERR => Status::Unanswered,
            IBV_WC_REM_ACCESS_ERR | IBV_WC_REM_INV_REQ_ERR => Status::Denied,
            other => Status::Failed(other),
        }
    }

    /// The local queue pair's number.
    pub fn queue_pair(&self) -> u32 {
        self.0.qp_num
    }

    /// The bytes received. For a datagram this counts [`GRH_BYTES`](super::GRH_BYTES) too.
    pub fn received_bytes(&self) -> usize {
        self.0.byte_len as usize
    }

    /// The 32 bits that came beside a received message.
    #[inline]
    pub fn immediate(&self) -> Option<u32> {
        (self.0.wc_flags & IBV_WC_WITH_IMM != 0).then(|| u32::from_be(self.0.imm_data))
    }
}
