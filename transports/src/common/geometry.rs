//! The size of a ring of frames, for `shm` and `self`.

use spinwire_core::Error;
use spinwire_core::fifo::{Geometry, LINE_BYTES};

const LONGEST_BODY_BYTES: usize = 16 * 1024;
/// Room beside a body of a round size, for an active message's header.
const BODY_SLACK_BYTES: usize = 128;
/// The longest body of any ring.
pub(crate) const MAX_BODY_BYTES: usize = LONGEST_BODY_BYTES + BODY_SLACK_BYTES;

/// The rings that a pair of settings stands for: `bytes`, and a line for each of `slots`.
pub(crate) fn geometry(slots: usize, bytes: usize) -> Result<Geometry, Error> {
    if !slots.is_power_of_two() || !(8..=1 << 16).contains(&slots) {
        return Err(Error::Invalid("`ring_slots` must be a power of two from 8 to 65,536"));
    }
    if !bytes.is_power_of_two() || !(4 << 10..=64 << 20).contains(&bytes) {
        return Err(Error::Invalid("`ring_bytes` must be a power of two from 4 KiB to 64 MiB"));
    }
    Geometry::new(
        bytes + slots * LINE_BYTES,
        (bytes / 4).min(LONGEST_BODY_BYTES) + BODY_SLACK_BYTES,
    )
}
