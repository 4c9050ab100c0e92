//! Logging from inside a transport.

/// Like [`log::log!`], but a panic in the program's logger stops here: no transport may unwind.
macro_rules! report {
    ($level:expr, $($message:tt)+) => {{
        let write = std::panic::AssertUnwindSafe(|| log::log!($level, $($message)+));
        // Dropping a panic's payload could panic again.
        std::mem::forget(std::panic::catch_unwind(write));
    }};
}

/// Gives a warning that must be seen: to the program's logger, or without one on standard error.
pub(crate) fn warn_user(warning: std::fmt::Arguments<'_>) {
    if log::max_level() >= log::Level::Warn {
        report!(log::Level::Warn, "{warning}");
    } else {
        let line = format!("spinwire: {warning}\n");
        // A closed standard error is no reason to fail.
        let _ = std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes());
    }
}

/// Like [`warn_user`], once in a process's life, for what each of its workers would repeat.
macro_rules! warn_once {
    ($($message:tt)+) => {{
        static WARNED: std::sync::atomic::AtomicBool = std::sync::atomic::AtomicBool::new(false);
        if !WARNED.swap(true, std::sync::atomic::Ordering::Relaxed) {
            $crate::common::warn_user(format_args!($($message)+));
        }
    }};
}

pub(crate) use {report, warn_once};
