//! What a peer needs to reach a region.

use super::{Access, Error, RemoteAddress, WorkerId, address::checksum};

/// Names a region of one worker. Send it to peers as bytes; it works on every transport.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key {
    pub(crate) owner: WorkerId,
    pub(crate) region: u64,
    pub(crate) len: u64,
    pub(crate) access: Access,
}

const FORMAT: u64 = 1;

impl Key {
    /// The length of [`Key::to_bytes`].
    pub const BYTES: usize = 32;

    /// The key of the region that `owner` gave to [`register_as`](crate::Context::register_as) with
    /// this number. It claims every length and right, so only the owner's checks apply.
    pub fn numbered(owner: WorkerId, number: u64) -> Self {
        Self { owner, region: number, len: u64::MAX, access: Access::all() }
    }

    /// The region's length.
    pub fn region_len(&self) -> u64 {
        self.len
    }

    /// The region's rights.
    pub fn access(&self) -> Access {
        self.access
    }

    /// The key as bytes.
    pub fn to_bytes(&self) -> [u8; Self::BYTES] {
        let words =
            [self.owner.0, self.region, self.len, FORMAT | u64::from(self.access.bits()) << 8];
        let mut bytes: [u8; Self::BYTES] = zerocopy::transmute!(words.map(u64::to_le));
        bytes[Self::BYTES - 1] = checksum(&bytes[..Self::BYTES - 1]);
        bytes
    }

    /// Reads what [`Key::to_bytes`] wrote.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        let bytes: [u8; Self::BYTES] =
            bytes.try_into().map_err(|_| Error::Invalid("a key is 32 bytes long"))?;
        let words: [u64; 4] = zerocopy::transmute!(bytes);
        let [owner, region, len, rest] = words.map(u64::from_le);
        let access = Access::from_bits_truncate((rest >> 8) as u8);
        let key = Some(Self { owner: WorkerId(owner), region, len, access });
        key.filter(|key| key.to_bytes() == bytes)
            .ok_or(Error::Invalid("the key is damaged, or of an unknown format"))
    }

    /// Checks an operation on the region of `peer`, before anything is sent.
    #[inline]
    pub(crate) fn address(
        &self,
        peer: Option<WorkerId>,
        offset: u64,
        len: usize,
        right: Access,
    ) -> Result<RemoteAddress, Error> {
        if peer.is_some_and(|peer| peer != self.owner) {
            return Err(Error::StaleKey);
        }
        self.access.permits(right, self.len, offset, len as u64)?;
        Ok(RemoteAddress { region: self.region, offset })
    }
}
