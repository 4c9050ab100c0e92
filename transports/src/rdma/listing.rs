//! The machine's RDMA devices, for people to read.

use std::net::Ipv6Addr;

use spinwire_core::Error;
use spinwire_linux::Shortage;
use spinwire_linux::verbs::{Atomicity, Device, Gid, GidKind, Port};

use super::port::unavailable;

/// An InfiniBand or RoCE device.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RdmaDevice {
    /// The kernel's name for it, such as `mlx5_0`.
    pub name: String,
    /// Its ports.
    pub ports: Vec<RdmaPort>,
    /// The most queue pairs. `rc` needs one for each peer.
    pub max_queue_pairs: u32,
    /// The most requests in one send queue.
    pub max_send_depth: u32,
    /// The most buffers in one shared receive queue.
    pub max_receive_depth: u32,
    /// The most entries in one completion queue.
    pub max_completions: u32,
    /// The most reads and atomics that one queue pair can have under way.
    pub max_reads: u32,
    /// The most bytes in one registration.
    pub max_region_bytes: u64,
    /// With whom its atomics are atomic: `"none"`, `"device"` or `"global"`.
    pub atomics: &'static str,
}

/// A port of an [`RdmaDevice`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RdmaPort {
    /// Its number on the device, from one.
    pub number: u8,
    /// Whether it can carry traffic.
    pub active: bool,
    /// `"InfiniBand"` or `"Ethernet"`.
    pub link_layer: &'static str,
    /// Its address in an InfiniBand subnet; zero on RoCE.
    pub lid: u16,
    /// The payload of one packet.
    pub mtu_bytes: usize,
    /// The longest read or write.
    pub max_message_bytes: usize,
    /// Its global addresses.
    pub gids: Vec<RdmaGid>,
}

/// A global address of an [`RdmaPort`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct RdmaGid {
    /// Its place in the port's table.
    pub index: u8,
    /// The address.
    pub address: Ipv6Addr,
    /// `"InfiniBand"`, `"RoCE v1"` or `"RoCE v2"`.
    pub protocol: &'static str,
}

/// Lists the RDMA devices, or says why there is none.
pub fn rdma_devices() -> Result<Vec<RdmaDevice>, Error> {
    Ok(Device::open_all().map_err(unavailable)?.iter().map(|it| describe_device(it)).collect())
}

/// How much memory this process may register with RDMA devices (`ulimit -l`), or `None` for any
/// amount. The limit does not bind a process that has `CAP_IPC_LOCK`.
pub fn rdma_lockable_bytes() -> Option<u64> {
    Shortage::Locked.limit()
}

fn describe_device(device: &Device) -> RdmaDevice {
    let limits = device.limits();
    RdmaDevice {
        name: device.name().to_owned(),
        ports: device.ports().map(describe_port).collect(),
        max_queue_pairs: limits.queue_pairs,
        max_send_depth: limits.send_depth,
        max_receive_depth: limits.shared_receive_depth,
        max_completions: limits.completion_depth,
        max_reads: limits.reads_initiated,
        max_region_bytes: limits.region_bytes,
        atomics: match limits.atomicity {
            Atomicity::None => "none",
            Atomicity::Device => "device",
            Atomicity::Global => "global",
        },
    }
}

fn describe_port(port: Port) -> RdmaPort {
    RdmaPort {
        number: port.number,
        active: port.active,
        link_layer: if port.ethernet { "Ethernet" } else { "InfiniBand" },
        lid: port.lid,
        mtu_bytes: port.mtu_bytes,
        max_message_bytes: port.message_bytes,
        gids: port.gids.into_iter().map(describe_gid).collect(),
    }
}

fn describe_gid(Gid { index, address, kind }: Gid) -> RdmaGid {
    let protocol = match kind {
        GidKind::InfiniBand => "InfiniBand",
        GidKind::RoceV1 => "RoCE v1",
        GidKind::RoceV2 => "RoCE v2",
    };
    RdmaGid { index, address, protocol }
}
