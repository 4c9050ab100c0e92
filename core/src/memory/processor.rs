//! Where processors differ in how a cache line changes hands.

/// Its extended family in `cpuid`. Later AMD processors have higher ones.
const ZEN_4: u8 = 10;
/// Stands for every processor but those of AMD with AVX-512.
const OTHER: u8 = 0;

/// Whether a prefetch for writing does nothing for a line of which this processor has a shared copy,
/// as the writer of a ring has. Only a store then takes the line from its readers.
///
/// That was measured on AMD's Zen 4 and Zen 5, and is assumed of their successors.
pub(crate) fn only_stores_take_lines() -> bool {
    family() >= ZEN_4
}

/// Whether a topic's writer gains by storing to a block of lines ahead of its messages. That doubles
/// the rate of short messages on Zen 4, and costs up to 40% of it on Zen 5.
pub(crate) fn gains_by_early_stores() -> bool {
    family() == ZEN_4
}

fn family() -> u8 {
    cfg_select! {
        all(target_arch = "x86_64", not(miri)) => {
            use core::arch::x86_64::{__cpuid, __cpuid_count};
            use core::sync::atomic::{AtomicU8, Ordering::Relaxed};

            const UNKNOWN: u8 = u8::MAX;
            const AVX_512: u32 = 1 << 16;
            // The question takes microseconds in a virtual machine.
            static ANSWER: AtomicU8 = AtomicU8::new(UNKNOWN);
            if ANSWER.load(Relaxed) == UNKNOWN {
                let maker = __cpuid(0);
                let is_amd = maker.ebx.to_le_bytes() == *b"Auth" && maker.eax >= 7;
                let is_known = is_amd && __cpuid_count(7, 0).ebx & AVX_512 != 0;
                ANSWER.store(if is_known { (__cpuid(1).eax >> 20) as u8 } else { OTHER }, Relaxed);
            }
            ANSWER.load(Relaxed)
        }
        _ => { OTHER }
    }
}
