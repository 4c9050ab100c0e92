//! Logging from inside a transport.

/// Like [`log::log!`], but a panic in the program's logger stops here: no transport may unwind.
macro_rules! report {
    ($level:expr, $($message:tt)+) => {{
        let write = std::panic::AssertUnwindSafe(|| log::log!($level, $($message)+));
        // Dropping a panic's payload could panic again.
        std::mem::forget(std::panic::catch_unwind(write));
    }};
}

pub(crate) use report;
