//! Keeps a program's panic out of the middle of a step.

use core::mem;

/// Runs a program's code in the middle of a protocol step, which must not be left half done.
#[cold]
pub(crate) fn no_unwind<R>(work: impl FnOnce() -> R) -> R {
    struct PanicAgain;
    impl Drop for PanicAgain {
        fn drop(&mut self) {
            panic!(
                "a `Pack`, an `Unpack`, a release function or the host panicked, which aborts the process"
            );
        }
    }
    let guard = PanicAgain;
    let result = work();
    mem::forget(guard);
    result
}
