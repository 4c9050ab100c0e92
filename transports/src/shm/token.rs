//! What each descriptor in the transport's epoll set stands for.

use spinwire_core::transport::LinkId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Watched {
    /// A listening socket, by its serial number.
    Listener(u32),
    /// An accepted socket whose hello is awaited, by its serial number.
    AwaitingHello(u32),
    Socket(LinkId),
    Process(LinkId),
}

impl Watched {
    pub(super) fn token(self) -> u64 {
        let (kind, number) = match self {
            Self::Listener(serial) => (0, serial),
            Self::AwaitingHello(serial) => (1, serial),
            Self::Socket(link) => (2, link.0),
            Self::Process(link) => (3, link.0),
        };
        kind << 32 | u64::from(number)
    }

    pub(super) fn from_token(token: u64) -> Self {
        let number = token as u32;
        match token >> 32 {
            0 => Self::Listener(number),
            1 => Self::AwaitingHello(number),
            2 => Self::Socket(LinkId(number)),
            _ => Self::Process(LinkId(number)),
        }
    }
}
