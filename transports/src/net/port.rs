//! One port number, on several addresses and for both protocols.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use spinwire_core::Error;
use spinwire_core::transport::Routes;
use spinwire_linux::Errno;
use spinwire_linux::net::UdpSocket;

use super::Host;
use crate::common::{Settings, on_first_free, system};

type Bind<Socket> = fn(SocketAddr) -> spinwire_linux::Result<(Socket, SocketAddr)>;

/// Binds a socket to each address, all on one port, and returns that. If `udp_follows`, the number
/// is free for UDP too.
fn bind_all<Socket>(
    addresses: &[IpAddr],
    mut port: u16,
    udp_follows: bool,
    bind: Bind<Socket>,
) -> spinwire_linux::Result<(Vec<Socket>, u16)> {
    let mut sockets = Vec::new();
    for &address in addresses {
        let (socket, bound) = bind(SocketAddr::new(address, port))?;
        if udp_follows {
            UdpSocket::bind(bound)?;
        }
        sockets.push(socket);
        port = bound.port();
    }
    Ok((sockets, port))
}

/// Opens the port behind the worker's address, if it was asked for, and gives the routes to it.
pub(crate) fn bind_worker_port<Socket>(
    settings: &Settings,
    host: &Host,
    udp_follows: bool,
    bind: Bind<Socket>,
) -> Result<(Vec<Socket>, Routes), Error> {
    let bound_port = settings.bound_port.get().map(|port| port..=port);
    let Some(ports) = bound_port.or(settings.ports.clone()) else {
        return Ok((Vec::new(), Routes::NONE));
    };
    let mut chosen = host.choose(&settings.interfaces)?;
    let (sockets, port) = on_first_free(ports, |port| {
        let on = |addresses: &[IpAddr]| bind_all(addresses, port, udp_follows, bind);
        if !settings.interfaces.is_empty() {
            return on(&chosen).map_err(system);
        }
        match on(&[Ipv6Addr::UNSPECIFIED.into()]) {
            Err(error) if matches!(error.errno(), Errno::AFNOSUPPORT | Errno::ADDRNOTAVAIL) => {
                chosen.retain(IpAddr::is_ipv4);
                on(&[Ipv4Addr::UNSPECIFIED.into()]).map_err(system)
            }
            bound => bound.map_err(system),
        }
    })?;
    settings.bound_port.set(Some(port));
    Ok((sockets, super::routes::encode(port, &chosen)))
}
