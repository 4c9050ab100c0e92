//! One port number, on several addresses and for both protocols.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use spinwire_core::Error;
use spinwire_core::transport::Routes;
use spinwire_linux::Errno;
use spinwire_linux::net::UdpSocket;

use super::Host;
use crate::common::{Settings, system};

type Bind<Socket> = fn(SocketAddr) -> spinwire_linux::Result<(Socket, SocketAddr)>;

/// How often the kernel is asked for a port before one is free everywhere.
const ATTEMPTS: usize = 32;

/// Binds a socket to each address, all on one port, and returns that. If the kernel is to choose
/// and `udp_follows`, the number is free for UDP too.
fn bind_all<Socket>(
    addresses: &[SocketAddr],
    udp_follows: bool,
    bind: Bind<Socket>,
) -> spinwire_linux::Result<(Vec<Socket>, u16)> {
    let asked = addresses.first().map_or(0, SocketAddr::port);
    let attempt = || {
        let (mut sockets, mut port) = (Vec::new(), asked);
        for mut address in addresses.iter().copied() {
            address.set_port(port);
            let (socket, bound) = bind(address)?;
            if asked == 0 && udp_follows {
                UdpSocket::bind(bound)?;
            }
            sockets.push(socket);
            port = bound.port();
        }
        Ok((sockets, port))
    };
    let is_taken = |error: &spinwire_linux::Error| asked == 0 && error.errno() == Errno::ADDRINUSE;
    let mut attempts = std::iter::repeat_with(attempt).take(ATTEMPTS);
    attempts.find(|outcome| !outcome.as_ref().is_err_and(is_taken)).unwrap_or_else(attempt)
}

/// Opens the port behind the worker's address, if it was asked for, and gives the routes to it.
pub(crate) fn bind_worker_port<Socket>(
    settings: &Settings,
    host: &Host,
    udp_follows: bool,
    bind: Bind<Socket>,
) -> Result<(Vec<Socket>, Routes), Error> {
    let Some(port) = settings.bound_port.get().or(settings.port) else {
        return Ok((Vec::new(), Routes::NONE));
    };
    let mut chosen = host.choose(&settings.interfaces)?;
    let on = |addresses: &[IpAddr]| {
        let addresses: Vec<_> = addresses.iter().map(|&ip| SocketAddr::new(ip, port)).collect();
        bind_all(&addresses, udp_follows, bind)
    };
    let bound = if settings.interfaces.is_empty() {
        match on(&[Ipv6Addr::UNSPECIFIED.into()]) {
            Err(error) if matches!(error.errno(), Errno::AFNOSUPPORT | Errno::ADDRNOTAVAIL) => {
                chosen.retain(IpAddr::is_ipv4);
                on(&[Ipv4Addr::UNSPECIFIED.into()])
            }
            bound => bound,
        }
    } else {
        on(&chosen)
    };
    let (sockets, port) = bound.map_err(system)?;
    settings.bound_port.set(Some(port));
    Ok((sockets, Host::routes(port, &chosen)))
}
