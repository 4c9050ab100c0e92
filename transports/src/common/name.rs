//! What a listener is called.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::str::FromStr;

use arrayvec::ArrayString;
use spinwire_core::Error;

use super::bare;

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
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Name(pub(crate) Place);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Place {
    Local(ArrayString<MAX_LOCAL_BYTES>),
    Path(ArrayString<MAX_PATH_BYTES>),
    Network(SocketAddr),
}

impl Name {
    /// The host's address and the port, if this is a network name.
    pub fn socket_addr(&self) -> Option<SocketAddr> {
        match self.0 {
            Place::Network(address) => Some(address),
            Place::Local(_) | Place::Path(_) => None,
        }
    }
}

impl From<SocketAddr> for Name {
    fn from(address: SocketAddr) -> Self {
        Self(Place::Network(address))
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
            resolve(text).map(Place::Network)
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

fn resolve(text: &str) -> Result<SocketAddr, &'static str> {
    const NO_PORT: &str = "the host needs a port, as in `10.0.0.7:9000` or `[::1]:9000`";
    if let Ok(address) = text.parse() {
        return Ok(address);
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
        None if matches!(host, "" | "*") => return Ok((Ipv4Addr::UNSPECIFIED, port).into()),
        None => host,
    };
    // The resolver would read `10.0.0.010` as 10.0.0.8, and `10.0.7` as 10.0.0.7.
    if host.chars().all(|c| c.is_ascii_digit() || c == '.') && host.parse::<Ipv4Addr>().is_err() {
        return Err("an IPv4 address is four numbers from 0 to 255, without leading zeros");
    }
    // Both sides must pick the same address for a host that has several, and IPv4 works everywhere.
    let found = (host, port).to_socket_addrs().ok();
    found.and_then(|all| all.min_by_key(SocketAddr::is_ipv6)).ok_or("the host's name is not known")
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
        assert_eq!("localhost:80".parse::<Name>(), "127.0.0.1:80".parse());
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
