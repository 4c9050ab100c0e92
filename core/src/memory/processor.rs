//! Where processors differ in how a cache line changes hands.

/// Whether a prefetch for writing does nothing for a line of which this processor has a shared copy,
/// as the writer of a ring has. Only a store then takes the line from its readers.
///
/// That was measured on AMD's Zen 4. It is assumed of its successors, which also have AVX-512.
pub(crate) fn only_stores_take_lines() -> bool {
    cfg_select! {
        all(target_arch = "x86_64", not(miri)) => {
            use core::arch::x86_64::{__cpuid, __cpuid_count};
            use core::sync::atomic::{AtomicU8, Ordering::Relaxed};

            const UNKNOWN: u8 = 2;
            const AVX_512: u32 = 1 << 16;
            // The question takes microseconds in a virtual machine.
            static ANSWER: AtomicU8 = AtomicU8::new(UNKNOWN);
            if ANSWER.load(Relaxed) == UNKNOWN {
                let maker = __cpuid(0);
                let is_amd = maker.ebx.to_le_bytes() == *b"Auth" && maker.eax >= 7;
                ANSWER.store(u8::from(is_amd && __cpuid_count(7, 0).ebx & AVX_512 != 0), Relaxed);
            }
            ANSWER.load(Relaxed) == 1
        }
        _ => { false }
    }
}
