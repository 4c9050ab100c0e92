//! Where processors differ in how a cache line changes hands.

use core::sync::atomic::{AtomicU8, Ordering::Relaxed};

/// Stands for every processor but those of AMD from Zen 3 on.
const OTHER: u8 = 1;
const ZEN_3: u8 = 3;
const ZEN_4: u8 = 4;
/// Stands for its successors too.
const ZEN_5: u8 = 5;

/// Whether a prefetch for writing does nothing for a line of which this processor has a shared copy,
/// as the writer of a ring has. Only a store then takes the line from its readers.
///
/// That was measured on AMD's Zen 3, 4 and 5, and is assumed of their successors.
pub(crate) fn only_stores_take_lines() -> bool {
    generation() >= ZEN_3
}

/// Whether a topic's writer gains by storing to a block of lines ahead of its messages. That doubles
/// the rate of short messages on Zen 4, halves it on Zen 3, and costs up to 40% of it on Zen 5.
pub(crate) fn gains_by_early_stores() -> bool {
    generation() == ZEN_4
}

/// Whether the string instruction is the fastest copy from and to lines that another processor has.
/// It also takes lines without help. That was measured on Zen 5, and is assumed of its successors.
#[inline]
pub(super) fn has_fast_string_copy() -> bool {
    generation() == ZEN_5
}

#[inline]
fn generation() -> u8 {
    const UNKNOWN: u8 = 0;
    // Kept, since `cpuid` takes microseconds in a virtual machine. A ring asks when it is made.
    static GENERATION: AtomicU8 = AtomicU8::new(UNKNOWN);
    if GENERATION.load(Relaxed) == UNKNOWN {
        GENERATION.store(read_generation(), Relaxed);
    }
    GENERATION.load(Relaxed)
}

#[cold]
fn read_generation() -> u8 {
    cfg_select! {
        all(target_arch = "x86_64", not(miri)) => {
            use core::arch::x86_64::{__cpuid, __cpuid_count};

            const AVX_512: u32 = 1 << 16;
            let maker = __cpuid(0);
            let is_amd = maker.ebx.to_le_bytes() == *b"Auth" && maker.eax >= 7;
            // Zen 3 and Zen 4 have the same extended family.
            match is_amd.then(|| (__cpuid(1).eax >> 20) as u8) {
                Some(10) if __cpuid_count(7, 0).ebx & AVX_512 == 0 => ZEN_3,
                Some(10) => ZEN_4,
                Some(11..) => ZEN_5,
                _ => OTHER,
            }
        }
        _ => { OTHER }
    }
}
