//! What a listener is called.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::str::FromStr;

use arrayvec::ArrayString;
use spinwire_core::Error;
use spinwire_linux::net::is_local_address;

use super::{bare, warn_once};

/// A Unix socket's address has 108 bytes, and a path ends with a zero.
const MAX_PATH_BYTES: usize = 107;
const MAX_LOCAL_BYTES: usize = 80;

/// A listener's name, which stays the same when its process restarts.
///
/// | Text | Meaning |
/// |---|---|
/// | `quotes` | A local name of up to 80 bytes, seen within one network namespace |
/// | `/run/quotes.sock`, `./quotes` | A socket path of up to 107 bytes, which containers can share |
/// | `node7:9000`, `[::1]:9000`, `:9000` | A host and port; without a host, every IPv4 address |
///
/// A host's name is looked up when the text is parsed, which may block; connecting never does.
/// It keeps up to 16 addresses: a caller tries each, and a listener opens each that its host has.
/// It prints as the first.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Name(pub(crate) Place);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Place {
    Local(ArrayString<MAX_LOCAL_BYTES>),
    Path(ArrayString<MAX_PATH_BYTES>),
    Network(Addresses),
}

/// A host's addresses, best first, which all have one port.
#[derive(Clone, Copy)]
pub(crate) struct Addresses {
    first: SocketAddr,
    others: [Option<IpAddr>; Name::MAX_ADDRESSES - 1],
    /// Whether they were looked up by a name that other hosts may know too. Not part of equality.
    is_host_name: bool,
}

impl PartialEq for Addresses {
    fn eq(&self, other: &Self) -> bool {
        (self.first, self.others) == (other.first, other.others)
    }
}

impl Eq for Addresses {}

impl Hash for Addresses {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.first.hash(state);
    }
}

impl fmt::Display for Addresses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.first.fmt(f)
    }
}

impl Name {
    pub(crate) const MAX_ADDRESSES: usize = 16;

    /// The host's first address and the port, if this is a network name.
    pub fn socket_addr(&self) -> Option<SocketAddr> {
        self.socket_addrs().next()
    }

    /// Each of the host's addresses with the port, best first. None unless this is a network name.
    pub fn socket_addrs(&self) -> impl Iterator<Item = SocketAddr> + Clone + use<> {
        let addresses = if let Place::Network(addresses) = self.0 { Some(addresses) } else { None };
        addresses.into_iter().flat_map(|Addresses { first, others, .. }| {
            let others = others.into_iter().flatten().map(move |ip| (ip, first.port()).into());
            std::iter::once(first).chain(others)
        })
    }

    /// What a socket on this host may be bound to if it has this name: each of the name's addresses
    /// that is this host's, or a wildcard that covers it.
    pub(crate) fn local_bindings(&self) -> impl Iterator<Item = SocketAddr> + use<> {
        let local = self.socket_addrs().filter(|address| is_local_address(address.ip()));
        local.flat_map(|address| {
            let (ip, port) = (address.ip().to_canonical(), address.port());
            let every_v4 = ip.is_ipv4().then_some((Ipv4Addr::UNSPECIFIED, port).into());
            [Some(address), every_v4, Some((Ipv6Addr::UNSPECIFIED, port).into())]
                .into_iter()
                .flatten()
        })
    }

    /// A name for the first addresses, which all get the port of the first.
    pub(crate) fn from_addresses(all: impl IntoIterator<Item = SocketAddr>) -> Option<Self> {
        let mut all = all.into_iter().fuse();
        let first = all.next()?;
        let others = std::array::from_fn(|_| all.next().map(|address| address.ip()));
        Some(Self(Place::Network(Addresses { first, others, is_host_name: false })))
    }

    /// Whether this was a host's name, by which callers on other hosts may expect to reach it.
    pub(crate) fn is_host_name(&self) -> bool {
        matches!(self.0, Place::Network(Addresses { is_host_name: true, .. }))
    }
}

impl From<SocketAddr> for Name {
    fn from(first: SocketAddr) -> Self {
        Self(Place::Network(Addresses { first, others: Default::default(), is_host_name: false }))
    }
}

impl FromStr for Name {
    type Err = Error;

    /// Forgives what pasting puts around text: white space, line ends and quotes.
    fn from_str(text: &str) -> Result<Self, Error> {
        let text = bare(text);
        let place = if text.is_empty() {
            Err("the name is empty")
        } else if text.contains(char::is_control) {
            Err("the name contains a line break or another control character")
        } else if text.contains("://") {
            Err("a name has no scheme: write `host:port`, a socket path or a local name")
        } else if text.split_once('/').is_some_and(|(first, _)| first.contains(':')) {
            Err("write `host:port` without a slash, or a socket path that starts with `/` or `./`")
        } else if text.contains('/') {
            let path = ArrayString::from(text);
            path.map(Place::Path).map_err(|_| "a socket path has at most 107 bytes")
        } else if text.contains(':') || starts_with_ip_address(text) {
            resolve(text).map(|name| name.0)
        } else {
            let local = ArrayString::from(text);
            local.map(Place::Local).map_err(|_| "a local name has at most 80 bytes")
        };
        place.map(Self).map_err(Error::Invalid)
    }
}

fn starts_with_ip_address(text: &str) -> bool {
    text.split_whitespace().next().is_some_and(|word| word.parse::<IpAddr>().is_ok())
}

fn resolve(text: &str) -> Result<Name, &'static str> {
    const NO_PORT: &str = "the host needs a port, as in `10.0.0.7:9000` or `[::1]:9000`";
    if let Ok(address) = text.parse::<SocketAddr>() {
        return Ok(address.into());
    }
    if text.ends_with(']') || text.parse::<Ipv6Addr>().is_ok() {
        return Err(NO_PORT);
    }
    let (host, port) = text.rsplit_once(':').ok_or(NO_PORT)?;
    let (host, port) = (host.trim(), port.trim());
    if host.eq_ignore_ascii_case("spinwire") && port.len() > 5 {
        return Err("this is a worker's address, not a listener's name");
    }
    let port = port.parse().map_err(|_| "the port must be a number from 0 to 65535")?;
    let host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(bracketed) => bracketed,
        None if host.contains(':') => return Err("an IPv6 address needs brackets: `[::1]:9000`"),
        None if matches!(host, "" | "*") => {
            return Ok(SocketAddr::from((Ipv4Addr::UNSPECIFIED, port)).into());
        }
        None => host,
    };
    // The resolver would read `10.0.0.010` as 10.0.0.8, and `10.0.7` as 10.0.0.7.
    if host.chars().all(|c| c.is_ascii_digit() || c == '.') && host.parse::<Ipv4Addr>().is_err() {
        return Err("an IPv4 address is four numbers from 0 to 255, without leading zeros");
    }
    look_up(host, port).ok_or("the host's name is not known")
}

fn look_up(host: &str, port: u16) -> Option<Name> {
    let mut found = Vec::new();
    for address in (host, port).to_socket_addrs().ok()? {
        if !found.contains(&address) {
            found.push(address);
        }
    }
    // IPv4 works everywhere, and so goes first. The best of IPv6 always stays.
    found.sort_by_key(SocketAddr::is_ipv6);
    while found.len() > Name::MAX_ADDRESSES {
        let has_spare_ipv6 = found[found.len() - 2].is_ipv6() || found[found.len() - 1].is_ipv4();
        let left_out = found.remove(found.len() - if has_spare_ipv6 { 1 } else { 2 });
        warn_once!(
            "{host:?} has more than 16 addresses; leaving out {} and perhaps more",
            left_out.ip()
        );
    }
    let mut name = Name::from_addresses(found)?;
    if let Place::Network(addresses) = &mut name.0 {
        let says_loopback =
            ["localhost", "loopback"].map(|word| host.to_lowercase().contains(word));
        addresses.is_host_name = host.parse::<IpAddr>().is_err() && says_loopback == [false; 2];
    }
    Some(name)
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Place::Local(text) => f.pad(text),
            Place::Path(text) => f.pad(text),
            Place::Network(address) => address.fmt(f),
        }
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Name({self})")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pasted_name_reads_like_a_clean_one() {
        for clean in ["quotes", "/run/my quotes.sock", "./q:1", "127.0.0.1:9000", "[::1]:9000"] {
            for pasted in [
                clean.into(),
                format!(" {clean}\r\n"),
                format!("\u{feff}\"{clean}\""),
                format!("“{clean}”"),
            ] {
                assert_eq!(pasted.parse::<Name>().unwrap().to_string(), clean);
            }
        }
    }

    #[test]
    fn host_is_resolved_when_parsed() {
        assert_eq!("localhost:80".parse::<Name>().unwrap().to_string(), "127.0.0.1:80");
        assert_eq!(":80".parse::<Name>(), "0.0.0.0:80".parse());
    }

    #[test]
    fn malformed_name_is_an_error_that_names_the_cause() {
        let (long_name, long_path) = ("n".repeat(81), "/".repeat(108));
        for (text, cause) in [
            (" \n", "empty"),
            ("a\nb", "line break"),
            ("tcp://localhost:1", "scheme"),
            ("localhost:65536", "port"),
            ("localhost:", "port"),
            ("127.0.0.1", "needs a port"),
            ("127.0.0.1 9000", "needs a port"),
            ("127.0.0.010:9000", "leading zeros"),
            ("127.0.1:9000", "four numbers"),
            ("127.0.0.1:9000/", "without a slash"),
            ("unix:/run/quotes.sock", "starts with `/`"),
            ("[::1]", "needs a port"),
            ("::1:70:1:2:3:4:5:9000", "brackets"),
            ("spinwire:40123456", "worker's address"),
            (&long_name, "80 bytes"),
            (&long_path, "107 bytes"),
        ] {
            let error = text.parse::<Name>().unwrap_err().to_string();
            assert!(error.contains(cause), "{text:?}: {error}");
        }
    }
}
