//! The ports that a worker uses, and their addresses.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use spinwire_core::Error;
use spinwire_linux::net::{InterfaceAddress, interface_addresses};
use spinwire_linux::verbs::{
    ConnectionId, Device, EventChannel, Gid, GidKind, Missing, Path, Port, Service,
};

/// A port that a worker uses, with its device.
#[derive(Clone)]
pub(crate) struct DevicePort {
    pub(crate) device: Arc<Device>,
    pub(crate) port: Port,
    /// The source of this side's packets, where they need one.
    pub(crate) gid: Gid,
    /// The address by which rdma_cm knows the port.
    address: Option<IpAddr>,
}

pub(super) fn unavailable(missing: Missing) -> Error {
    Error::Unavailable(missing.0)
}

impl DevicePort {
    /// The first usable port that `wanted` allows, by its device, interface or address. Those with
    /// an IP address come first.
    pub(crate) fn choose(wanted: &[String]) -> Result<Self, Error> {
        Self::choose_nth(wanted, 0)
    }

    /// Like `choose`, past `skipped` ports. The device is opened anew, so its events are this port's alone.
    pub(crate) fn choose_nth(wanted: &[String], skipped: usize) -> Result<Self, Error> {
        let devices = Device::open_all().map_err(unavailable)?;
        let interfaces = rdma_interfaces();
        let is_wanted = |name: &str| wanted.is_empty() || wanted.iter().any(|it| it == name);
        let mut reason = "no RDMA port is active (check the cable and the subnet manager)";
        let mut candidates = Vec::new();
        for device in devices {
            for port in device.ports().filter(|port| port.active) {
                reason = "no active RDMA port belongs to the chosen interfaces";
                let whole_device = is_wanted(device.name());
                let address = interfaces
                    .iter()
                    .filter(|(_, name, number)| name == device.name() && *number == port.number)
                    .map(|(interface, ..)| interface)
                    .find(|it| {
                        whole_device || is_wanted(&it.name) || is_wanted(&it.address.to_string())
                    })
                    .map(|interface| interface.address);
                if whole_device || address.is_some() {
                    let candidate =
                        |gid| Self { device: device.clone(), port: port.clone(), gid, address };
                    candidates.extend(best_gid(&port, address).map(candidate));
                }
            }
        }
        if !candidates.is_empty() {
            reason = "the RDMA device has no shared receive queues";
        }
        candidates.retain(|it| it.device.limits().shared_receive_depth != 0);
        candidates.sort_by_key(|it| it.address.is_none());
        let mut usable = candidates.into_iter().filter(|it| skipped == 0 || it.address.is_some());
        usable.nth(skipped).ok_or(Error::Unavailable(reason))
    }

    /// The address by which rdma_cm knows the port.
    pub(crate) fn address(&self) -> Result<IpAddr, Error> {
        const NONE: &str = "rdma_cm needs an IP address on the RDMA port (on InfiniBand, by IPoIB)";
        self.address.ok_or(Error::Unavailable(NONE))
    }

    /// RDMA has no loopback interface, so the port's own address stands for "this host".
    pub(crate) fn substitute_loopback(&self, mut name: SocketAddr) -> Result<SocketAddr, Error> {
        let own = self.address()?;
        if name.ip().is_loopback() || name.ip().is_unspecified() {
            name = SocketAddr::new(own, name.port());
        }
        Ok(name)
    }

    /// The path to another port.
    pub(crate) fn path_to(&self, lid: u16, gid: Option<Ipv6Addr>) -> Path {
        Path::new(self.port.number, lid, gid.map(|gid| (self.gid, gid)))
    }

    /// This port's LID, and its GID if packets need one.
    pub(crate) fn own_destination(&self) -> (u16, Option<Ipv6Addr>) {
        (self.port.lid, self.port.needs_gid.then_some(self.gid.address))
    }

    /// Whether `path` ends at this very port.
    pub(crate) fn is_end_of(&self, path: Path) -> bool {
        match path.destination() {
            (_, Some(gid)) => self.port.gids.iter().any(|own| own.address == gid),
            (lid, None) => lid == self.port.lid,
        }
    }

    /// Whether rdma_cm has bound `id` to this port.
    pub(crate) fn serves(&self, id: &ConnectionId) -> bool {
        id.device()
            .is_some_and(|(name, port)| name == self.device.name() && port == self.port.number)
    }
}

/// The addresses that lead to an RDMA port, IPv4 first, each with its device and port number.
fn rdma_interfaces() -> Vec<(InterfaceAddress, String, u8)> {
    let Ok(channel) = EventChannel::new(Service::Reliable) else { return Vec::new() };
    let mut interfaces = interface_addresses().unwrap_or_default();
    interfaces.retain(|it| !it.address.is_loopback() && !is_link_local(mapped(it.address)));
    interfaces.sort_by_key(|interface| interface.address.is_ipv6());
    let bind = |interface: InterfaceAddress| {
        let mut id = ConnectionId::new(&channel, 0).ok()?;
        id.bind(SocketAddr::new(interface.address, 0)).ok()?;
        id.device().map(|(device, port)| (interface, device, port))
    };
    interfaces.into_iter().filter_map(bind).collect()
}

/// On RoCE, version 2 and the port's chosen address; on InfiniBand, the first.
fn best_gid(port: &Port, address: Option<IpAddr>) -> Option<Gid> {
    let rank = |gid: &Gid| {
        let is_other = address.map(mapped) != Some(gid.address);
        (gid.kind == GidKind::RoceV1, is_other, port.ethernet && is_link_local(gid.address))
    };
    port.gids.iter().copied().min_by_key(rank)
}

fn mapped(address: IpAddr) -> Ipv6Addr {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    }
}

fn is_link_local(address: Ipv6Addr) -> bool {
    address.is_unicast_link_local()
}
