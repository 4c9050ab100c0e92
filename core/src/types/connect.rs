//! How a program asks for a connection.

use core::{fmt, ops::Deref, time::Duration};

use super::{Address, Error, Target};

/// Whom to connect to, and how.
#[derive(Clone, Copy)]
pub struct Connect<Name> {
    pub(crate) target: Target<Name>,
    pub(crate) secret: u64,
    pub(crate) private_data: Option<PrivateData>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) transport: Option<&'static str>,
}

impl<Name> Connect<Name> {
    /// To the worker with this address.
    pub fn address(address: &Address) -> Self {
        let target = Target::Worker(address.id, address.routes);
        Self { target, secret: address.secret, private_data: None, timeout: None, transport: None }
    }

    /// To whichever worker listens under this name.
    pub fn listener(name: Name) -> Self {
        let target = Target::Listener(name);
        Self { target, secret: 0, private_data: None, timeout: None, transport: None }
    }

    /// Sends this instead of the worker's own private data.
    pub fn private_data(self, private_data: PrivateData) -> Self {
        Self { private_data: Some(private_data), ..self }
    }

    /// Takes only this transport, and fails instead of falling back to another. It is given by its
    /// name, such as `"shm"`, or as a `TransportKind`.
    pub fn transport(self, transport: impl Into<&'static str>) -> Self {
        Self { transport: Some(transport.into()), ..self }
    }

    /// Keeps trying while nothing answers, and gives up after this long, whatever the peer does,
    /// with [`Error::Timeout`]. An endpoint that has connected once never does so again.
    ///
    /// Without it, each route is tried once, and a peer that is there but not polling is waited for.
    pub fn retry_for(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }
}

impl<Name: fmt::Debug> fmt::Debug for Connect<Name> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connect")
            .field("target", &self.target)
            .field("timeout", &self.timeout)
            .field("transport", &self.transport)
            .finish_non_exhaustive()
    }
}

/// A few bytes of the program's own, which a peer gets at wireup: a rank, a role, a token.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct PrivateData {
    bytes: [u8; Self::MAX_BYTES],
    len: u8,
}

impl PrivateData {
    /// What is left of the 56 bytes of an rdma_cm request.
    pub const MAX_BYTES: usize = 32;
    /// No data.
    pub const EMPTY: Self = Self { bytes: [0; Self::MAX_BYTES], len: 0 };

    /// A copy of `bytes`, unless they exceed [`PrivateData::MAX_BYTES`].
    pub fn new(bytes: &[u8]) -> Result<Self, Error> {
        let mut data = Self::EMPTY;
        data.bytes
            .get_mut(..bytes.len())
            .ok_or(Error::TooLong { limit: Self::MAX_BYTES })?
            .copy_from_slice(bytes);
        data.len = bytes.len() as u8;
        Ok(data)
    }
}

impl Deref for PrivateData {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[..usize::from(self.len)]
    }
}

impl fmt::Debug for PrivateData {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "b\"{}\"", self.escape_ascii())
    }
}
