//! The kernel's random numbers.

use rustix::io::retry_on_intr;
use rustix::rand::{GetRandomFlags, getrandom};

use crate::{Error, Result};

/// Bytes that are fit for a secret.
pub fn random_bytes<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    let mut filled = 0;
    while filled < N {
        filled += retry_on_intr(|| getrandom(&mut bytes[filled..], GetRandomFlags::empty()))
            .map_err(Error::during("get random bytes"))?;
    }
    Ok(bytes)
}
