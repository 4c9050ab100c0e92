//! Processes, workers that remember what they saw, and traffic that checks itself.

pub mod node;
pub mod process;
pub mod seccomp;
pub mod stream;
pub mod system;

use std::time::Duration;

pub use node::{Faults, Node, Wait, builder, key_text, parse_key, serve};
pub use process::{Child, Parent, Spawn};
pub use spinwire::TransportKind::{self, Rc, Shm, Tcp, Ud, Udp};
pub use spinwire::conformance::node::PATIENCE;
pub use spinwire::{
    Access, Address, Atomic, Buffer, Connect, Endpoint, Error, EventKind, HeapBuffer, Hold, Key,
    Match, Name, Posted, Tag,
};
pub use stream::{Stream, content, is_content};

/// Makes a test of each function for each transport, or for the listed ones.
macro_rules! tests {
    ($($test:ident),+ $(,)?) => { tests!([shm tcp udp rc ud] $($test),+); };
    ($kinds:tt $($(#[$attribute:meta])* $test:ident),+ $(,)?) => {
        $(tests!(@module $kinds $test [$(#[$attribute])*]);)+
    };
    (@module [$($kind:ident)+] $test:ident $attributes:tt) => {
        mod $test { $(tests!(@test $kind $test $attributes);)+ }
    };
    (@test rc $test:ident []) => { tests!(@test rc $test [#[ignore = "needs an RDMA device"]]); };
    (@test ud $test:ident []) => { tests!(@test ud $test [#[ignore = "needs an RDMA device"]]); };
    (@test $kind:ident $test:ident [$(#[$attribute:meta])*]) => {
        #[test]
        $(#[$attribute])*
        fn $kind() {
            let kind = stringify!($kind).parse().unwrap();
            $crate::support::process::isolate(kind, |kind, _| super::$test(kind));
        }
    };
}

pub const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// A count of rounds, which is smaller for RDMA, since that is tested in an emulated machine.
pub fn scaled(kind: TransportKind, rounds: u64) -> u64 {
    if matches!(kind, Rc | Ud) { rounds.div_ceil(25).max(2) } else { rounds }
}

/// Seeded numbers, by SplitMix64.
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, bound: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ mixed >> 31) % bound
    }

    pub fn micros(&mut self, bound: u64) -> Duration {
        Duration::from_micros(self.below(bound))
    }
}

/// A listener's name that is free now, and that no other test takes while its server is down.
pub fn stable_name(kind: TransportKind, number: u32) -> Name {
    let process = std::process::id();
    if kind == Shm {
        return format!("faults-{process}-{number}").parse().unwrap();
    }
    // The kernel hands out no port below 32,768 by itself.
    let port = |attempt: u32| 10_000 + ((process + attempt) * 8 + number) % 22_000;
    let mut names = (0..100).map(|attempt| format!("127.0.0.1:{}", port(attempt)).parse().unwrap());
    names.find(|name| Node::new(kind).listen(name).is_ok()).expect("a port is free")
}
