//! Turns each case into a test.

/// Defines the suite's tests for one [`Fixture`](crate::conformance::Fixture), in the current module.
///
/// `conformance!(Mine)` defines them all, and `conformance!(Mine: basics, peers)` some groups.
/// Attributes before the fixture go on each test: `conformance!(#[ignore = "needs a device"] Mine)`.
///
/// | Group | Needs |
/// |---|---|
/// | `basics` | One link, which may lead back to the same worker |
/// | `peers` | Several workers, whose links can be closed and made again |
/// | `listeners` | `listen`, and a name that has `Display` and `FromStr` |
/// | `wakeup` | `arm`, and a descriptor that is [watched](crate::TransportSetup::watch) |
#[macro_export]
macro_rules! conformance {
    ($(#[$attribute:meta])* $fixture:ty) => {
        $crate::conformance!($(#[$attribute])* $fixture: basics, peers, listeners, wakeup);
    };
    ($(#[$attribute:meta])* $fixture:ty: $($group:ident),+) => {
        type ConformanceFixture = $fixture;
        $crate::conformance_cases!(groups [$(#[$attribute])*] $($group)+);
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! conformance_cases {
    (groups $attributes:tt $($group:ident)+) => {
        $($crate::conformance_cases!($group $attributes);)+
    };
    (topics $attributes:tt $($topic:ident { $($case:ident)+ })*) => {
        $(mod $topic { $($crate::conformance_cases!(case $attributes $topic $case);)+ })*
    };
    (case [$(#[$attribute:meta])*] $topic:ident $case:ident) => {
        #[test]
        $(#[$attribute])*
        fn $case() {
            let stage = $crate::conformance::Stage::of::<super::ConformanceFixture>();
            $crate::conformance::cases::$topic::$case(stage);
        }
    };
    (basics $attributes:tt) => {
        $crate::conformance_cases! { topics $attributes
            tagged {
                every_length_arrives_in_a_posted_receive
                every_length_arrives_unexpected
                every_length_arrives_between_every_kind_of_memory
            }
        }
    };
    (peers $attributes:tt) => {
        $crate::conformance_cases! { topics $attributes
        }
    };
    (listeners $attributes:tt) => {
        $crate::conformance_cases! { topics $attributes
        }
    };
    (wakeup $attributes:tt) => {
        $crate::conformance_cases! { topics $attributes
        }
    };
}
