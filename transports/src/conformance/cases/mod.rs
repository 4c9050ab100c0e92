//! The cases. Each is named for the rule that it holds, and is listed in `list.rs`.

#![allow(missing_docs)]

pub mod tagged;

mod prelude {
    pub use super::super::pattern::{assert_pattern, fill};
    pub use super::super::stage::{Stage, Tested};
    pub use super::super::steps::Started;
    pub use crate::*;
}
