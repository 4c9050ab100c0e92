//! What the transports share. Nothing here knows a transport's type, the multiplexer or the worker.

mod block;
mod events;
mod exposures;
mod geometry;
mod heap;
mod listeners;
mod logging;
mod member;
mod name;
mod pace;
mod ports;
mod regions;
mod settings;
mod system;
mod text;

pub(crate) use block::{Block, origin_words, private_data_words, text_words};
pub(crate) use events::EventQueue;
pub(crate) use exposures::{Claims, Exposures, claim_of, locate};
pub(crate) use geometry::{MAX_BODY_BYTES, geometry};
pub(crate) use heap::Heap;
pub(crate) use listeners::{ListenSocket, ListenSockets};
pub(crate) use logging::{report, warn_once, warn_user};
pub(crate) use member::{Capabilities, FastMember, Member, Scope};
pub use name::Name;
pub(crate) use name::Place;
pub(crate) use pace::Pace;
pub(crate) use ports::on_first_free;
pub(crate) use regions::{Region, Regions};
pub(crate) use settings::Settings;
pub use settings::TransportKind;
pub(crate) use system::{nanoseconds, system};
pub(crate) use text::bare;
