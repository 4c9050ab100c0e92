//! What workers meet in production: limits, and peers that stop, hang, log in twice or shut down.
//!
//! One thread drives all the workers of a test, so a peer is stopped by leaving it out.

/// Makes each function a test on each transport that needs no device.
macro_rules! on_each_transport {
    ($($test:ident,)*) => {
        on_each_transport!(shm Shm $($test)*);
        on_each_transport!(tcp Tcp $($test)*);
        on_each_transport!(udp Udp $($test)*);
    };
    ($module:ident $kind:ident $($test:ident)*) => {
        mod $module {
            $(#[test]
            fn $test() {
                super::$test(spinwire::TransportKind::$kind);
            })*
        }
    };
}

mod draining;
mod endpoints;
mod heartbeats;
mod lengths;
mod peers;
mod pools;
mod support;
mod time;
