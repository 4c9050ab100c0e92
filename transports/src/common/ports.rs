//! Finding a free port in a range.

use std::ops::RangeInclusive;

use spinwire_core::Error;
use spinwire_linux::Errno;

/// How often the kernel is asked to pick a port, which may be taken for another protocol.
const PICKS: usize = 32;

/// Calls `bind` with each port until one is not in use. Port zero leaves the choice to the kernel.
pub(crate) fn on_first_free<T>(
    ports: RangeInclusive<u16>,
    mut bind: impl FnMut(u16) -> Result<T, Error>,
) -> Result<T, Error> {
    let (is_range, tries) = (ports.len() > 1, if ports == (0..=0) { PICKS } else { ports.len() });
    let in_use = Errno::ADDRINUSE.raw_os_error();
    let mut refusal =
        Error::System { action: "find a free port in the range `port`", code: in_use };
    for port in ports.cycle().take(tries) {
        match bind(port) {
            Err(error @ Error::System { code, .. }) if code == in_use => {
                refusal = if is_range { refusal } else { error };
            }
            outcome => return outcome,
        }
    }
    Err(refusal)
}
