//! Addresses as libfabric's programs hold them: 64 opaque bytes.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use spinwire::{Address, Error, Name};

pub const ADDRESS_BYTES: usize = Address::MAX_BYTES;
/// The first byte of a service's address. That of a worker's has other top bits.
const SERVICE_FORMAT: u8 = 0b10 << 6;

#[derive(Clone, Copy)]
pub enum FabricAddress {
    /// From `fi_getname`.
    Worker(Address),
    /// From a `node` and a `service`. As a source, zeros stand for any interface and for no service.
    Service(SocketAddr),
}

impl FabricAddress {
    pub const ANY_SOURCE: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0);

    /// `node` is a host, or a whole address as it prints. Without one, a source is every interface
    /// and a destination is this host.
    pub fn resolve(
        node: Option<&str>,
        service: Option<&str>,
        is_source: bool,
    ) -> Result<Self, Error> {
        let node = node.unwrap_or(if is_source { "0.0.0.0" } else { "127.0.0.1" }).trim();
        if service.is_none() {
            if node.contains("spinwire:") {
                return node.parse().map(Self::Worker);
            } else if let Ok(address) = node.parse() {
                return Ok(Self::Service(address));
            }
        }
        let port = service.unwrap_or("0");
        let name: Name = match node.parse::<Ipv6Addr>() {
            Ok(host) => format!("[{host}]:{port}").parse()?,
            Err(_) => format!("{node}:{port}").parse()?,
        };
        name.socket_addr().map(Self::Service).ok_or(Error::Invalid("the node is not a host"))
    }

    pub fn to_bytes(self) -> [u8; ADDRESS_BYTES] {
        let service = match self {
            Self::Worker(address) => return address.to_bytes(),
            Self::Service(service) => service,
        };
        let host = match service.ip() {
            IpAddr::V4(host) => host.to_ipv6_mapped(),
            IpAddr::V6(host) => host,
        };
        let mut bytes = [0; ADDRESS_BYTES];
        bytes[0] = SERVICE_FORMAT;
        bytes[1..3].copy_from_slice(&service.port().to_be_bytes());
        bytes[3..19].copy_from_slice(&host.octets());
        bytes
    }

    pub fn from_bytes(bytes: &[u8; ADDRESS_BYTES]) -> Result<Self, Error> {
        let host = Ipv6Addr::from(std::array::from_fn::<u8, 16, _>(|at| bytes[3 + at]));
        let port = u16::from_be_bytes([bytes[1], bytes[2]]);
        let service = Self::Service(SocketAddr::new(host.to_canonical(), port));
        if service.to_bytes() == *bytes {
            Ok(service)
        } else {
            Address::from_bytes(bytes).map(Self::Worker)
        }
    }
}

impl fmt::Display for FabricAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Worker(address) => address.fmt(f),
            Self::Service(service) => service.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn service_survives_bytes_and_text() {
        for (node, text) in [("localhost", "127.0.0.1:9000"), ("::1", "[::1]:9000")] {
            let bytes = FabricAddress::resolve(Some(node), Some("9000"), false).unwrap().to_bytes();
            assert_eq!(FabricAddress::from_bytes(&bytes).unwrap().to_string(), text);
            assert_eq!(FabricAddress::resolve(Some(text), None, false).unwrap().to_bytes(), bytes);
        }
    }
}
