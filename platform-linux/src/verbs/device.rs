//! Devices, their ports and their asynchronous events.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::net::Ipv6Addr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use super::handle::{Handle, check, never_block};
use super::library::{Missing, Verbs};
use super::sys::*;
use crate::{Result, with_stdio_reserved};

/// An open device. Each has its own context, and so its own asynchronous events.
pub struct Device {
    pub(super) context: Handle<ibv_context>,
    pub(super) verbs: &'static Verbs,
    name: String,
    limits: DeviceLimits,
}

/// What a device can hold.
#[derive(Clone, Copy, Debug)]
pub struct DeviceLimits {
    /// Ports, which are numbered from one.
    pub ports: u8,
    /// Queue pairs.
    pub queue_pairs: u32,
    /// Requests in one send queue.
    pub send_depth: u32,
    /// Buffers in one shared receive queue, or zero if the device has none.
    pub shared_receive_depth: u32,
    /// Entries in one completion queue.
    pub completion_depth: u32,
    /// Segments in one send.
    pub segments: u32,
    /// Bytes in one memory region.
    pub region_bytes: u64,
    /// Reads and atomics that one queue pair can have under way.
    pub reads_initiated: u32,
    /// Reads and atomics that one queue pair can serve at once.
    pub reads_served: u32,
    /// With whom the device's atomics are atomic.
    pub atomicity: Atomicity,
}

/// With whom a device's atomics are atomic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Atomicity {
    /// It has no atomics.
    None,
    /// With its own other atomics only.
    Device,
    /// With the processors and other devices too.
    Global,
}

/// A port, as it was when it was queried.
#[derive(Clone, Debug)]
pub struct Port {
    /// Its number on the device.
    pub number: u8,
    /// Whether it can carry traffic.
    pub active: bool,
    /// RoCE, as opposed to InfiniBand.
    pub ethernet: bool,
    /// Whether every packet needs a global route header, and so a GID. RoCE always does.
    pub needs_gid: bool,
    /// Its address in an InfiniBand subnet; zero on RoCE.
    pub lid: u16,
    /// The payload of one packet.
    pub mtu_bytes: usize,
    /// The longest message, read or write.
    pub message_bytes: usize,
    /// The entries of its table that are in use.
    pub gids: Vec<Gid>,
}

/// One of a port's global addresses.
#[derive(Clone, Copy, Debug)]
pub struct Gid {
    /// Its place in the port's table.
    pub index: u8,
    /// The address. On RoCE it is an interface's IP address, mapped if that is IPv4.
    pub address: Ipv6Addr,
    /// The protocol that it selects.
    pub kind: GidKind,
}

/// The protocol that a GID selects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GidKind {
    /// InfiniBand.
    InfiniBand,
    /// RoCE in Ethernet frames.
    RoceV1,
    /// RoCE in UDP.
    RoceV2,
}

/// Something that happened outside any work request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AsyncEvent {
    /// The queue pair with this number is in the error state.
    QueuePairFailed(u32),
    /// The queue pair with this number has failed, because its peer asked for something forbidden.
    QueuePairViolated(u32),
    /// The failed queue pair with this number will take no more from its shared receive queue.
    QueuePairDrained(u32),
    /// The port with this number has lost its link.
    PortDown(u8),
    /// The device, a completion queue or a shared receive queue cannot be used any more.
    Fatal,
    /// Something that needs no answer.
    Other,
}

impl Device {
    /// Opens every InfiniBand and RoCE device, and gives at least one.
    pub fn open_all() -> std::result::Result<Vec<Arc<Self>>, Missing> {
        let verbs = Verbs::get()?;
        let absent = Missing("there is no RDMA device (`ibv_devices` lists none)");
        let mut count = 0;
        // SAFETY: the list has `count` devices, which are valid until it is freed; one that is open
        // stays valid afterwards.
        let opened: Vec<_> = unsafe {
            let list = (verbs.ibv_get_device_list)(&mut count);
            if list.is_null() {
                return Err(absent);
            }
            let opened = (0..count as usize)
                .map(|index| *list.add(index))
                .filter(|&device| (*device).transport_type == IBV_TRANSPORT_IB)
                .map(|device| Self::open(verbs, device))
                .collect();
            (verbs.ibv_free_device_list)(list);
            opened
        };
        let missing = match (count, opened.len()) {
            (0, _) => absent,
            (_, 0) => {
                Missing("no RDMA device is InfiniBand or RoCE (iWARP and EFA are not supported)")
            }
            _ => Missing(
                "no RDMA device can be opened (check access to /dev/infiniband, and `ulimit -n`)",
            ),
        };
        let devices: Vec<_> = opened.into_iter().flatten().map(Arc::new).collect();
        if devices.is_empty() { Err(missing) } else { Ok(devices) }
    }

    /// # Safety
    ///
    /// `device` is from a list that is not yet freed.
    unsafe fn open(verbs: &'static Verbs, device: *mut ibv_device) -> Result<Self> {
        let mut found = ibv_device_attr::ZERO;
        // SAFETY: the caller's promise, and each call gets what the one before it made.
        let (context, name) = unsafe {
            let context = || with_stdio_reserved(|| (verbs.ibv_open_device)(device));
            let context = Handle::new(context, verbs.ibv_close_device, "open the RDMA device")?;
            check((verbs.ibv_query_device)(context.raw(), &mut found), "query the RDMA device")?;
            (context, name_of(device))
        };
        let limits = DeviceLimits {
            ports: found.phys_port_cnt,
            queue_pairs: found.max_qp,
            send_depth: found.max_qp_wr,
            shared_receive_depth: if found.max_srq == 0 { 0 } else { found.max_srq_wr },
            completion_depth: found.max_cqe,
            segments: found.max_sge,
            region_bytes: found.max_mr_size,
            reads_initiated: found.max_qp_init_rd_atom,
            reads_served: found.max_qp_rd_atom,
            atomicity: match found.atomic_cap {
                IBV_ATOMIC_HCA => Atomicity::Device,
                IBV_ATOMIC_GLOB => Atomicity::Global,
                _ => Atomicity::None,
            },
        };
        let device = Self { context, verbs, name, limits };
        never_block(device.as_fd())?;
        Ok(device)
    }

    /// The kernel's name for it, such as `mlx5_0`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What it can hold.
    pub fn limits(&self) -> &DeviceLimits {
        &self.limits
    }

    /// The ports that answer a query.
    pub fn ports(&self) -> impl Iterator<Item = Port> {
        (1..=self.limits.ports).filter_map(|number| self.port(number))
    }

    fn port(&self, number: u8) -> Option<Port> {
        let mut found = ibv_port_attr::ZERO;
        // SAFETY: the context is open. The exported function fills the fields up to `flags`.
        let status = unsafe { (self.verbs.ibv_query_port)(self.context.raw(), number, &mut found) };
        let ethernet = u32::from(found.link_layer) == IBV_LINK_LAYER_ETHERNET;
        // An address handle has eight bits for the index.
        let indices = (0..=u8::MAX).take(found.gid_tbl_len as usize);
        (status == 0).then(|| Port {
            number,
            active: found.state == IBV_PORT_ACTIVE,
            ethernet,
            needs_gid: ethernet || u32::from(found.flags) & IBV_QPF_GRH_REQUIRED != 0,
            // irdma reports 1 on RoCE, where a LID means nothing.
            lid: if ethernet { 0 } else { found.lid },
            mtu_bytes: 128 << found.active_mtu.clamp(IBV_MTU_256, IBV_MTU_4096),
            message_bytes: found.max_msg_sz as usize,
            gids: indices.filter_map(|index| self.gid(number, index)).collect(),
        })
    }

    fn gid(&self, port: u8, index: u8) -> Option<Gid> {
        let mut found = ibv_gid_entry::ZERO;
        let (query, size) = (self.verbs._ibv_query_gid_ex, size_of_val(&found));
        // SAFETY: the context is open, and the entry has the size given.
        let status =
            unsafe { query(self.context.raw(), port.into(), index.into(), &mut found, 0, size) };
        let kind = match found.gid_type {
            IBV_GID_TYPE_ROCE_V1 => GidKind::RoceV1,
            IBV_GID_TYPE_ROCE_V2 => GidKind::RoceV2,
            _ => GidKind::InfiniBand,
        };
        // An unused InfiniBand entry may keep the subnet's prefix.
        (status == 0 && found.gid[1] != 0).then(|| Gid {
            index,
            address: gid_address(found.gid),
            kind,
        })
    }

    /// The next asynchronous event. It is acknowledged at once, so no destructor waits for it.
    pub fn next_event(&self) -> Option<AsyncEvent> {
        let mut event = ibv_async_event::ZERO;
        // SAFETY: the context is open. An event's object cannot be destroyed until the event is
        // acknowledged, and its type says which member of the union is set.
        unsafe {
            if (self.verbs.ibv_get_async_event)(self.context.raw(), &mut event) != 0 {
                return None;
            }
            let queue_pair = || (*event.element.cast::<ibv_qp>()).qp_num;
            let meaning = match event.event_type {
                IBV_EVENT_QP_FATAL => AsyncEvent::QueuePairFailed(queue_pair()),
                IBV_EVENT_QP_REQ_ERR | IBV_EVENT_QP_ACCESS_ERR => {
                    AsyncEvent::QueuePairViolated(queue_pair())
                }
                IBV_EVENT_QP_LAST_WQE_REACHED => AsyncEvent::QueuePairDrained(queue_pair()),
                IBV_EVENT_PORT_ERR => {
                    AsyncEvent::PortDown((&raw const event.element).cast::<u32>().read() as u8)
                }
                IBV_EVENT_CQ_ERR | IBV_EVENT_SRQ_ERR | IBV_EVENT_DEVICE_FATAL => AsyncEvent::Fatal,
                _ => AsyncEvent::Other,
            };
            (self.verbs.ibv_ack_async_event)(&mut event);
            Some(meaning)
        }
    }
}

/// Readable while [`Device::next_event`] has something.
impl AsFd for Device {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the context owns the descriptor.
        unsafe { BorrowedFd::borrow_raw((*self.context.raw()).async_fd) }
    }
}

/// # Safety
///
/// `device` is valid.
pub(super) unsafe fn name_of(device: *const ibv_device) -> String {
    // SAFETY: the caller's promise; the name ends with a zero.
    unsafe { CStr::from_ptr((*device).name.as_ptr()) }.to_string_lossy().into_owned()
}

pub(super) fn gid_address(words: [u64; 2]) -> Ipv6Addr {
    let [high, low] = words.map(|word| u128::from(u64::from_be(word)));
    Ipv6Addr::from_bits(high << 64 | low)
}

pub(super) fn gid_words(address: Ipv6Addr) -> [u64; 2] {
    [(address.to_bits() >> 64) as u64, address.to_bits() as u64].map(u64::to_be)
}
