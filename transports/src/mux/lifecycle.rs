//! What the members do after a fork, and when the worker is dropped.

use spinwire_core::Error;

use super::members::{capabilities, with};
use super::schedule::Schedule;
use super::{KINDS, Transports};
use crate::common::{Member, TransportKind};

/// A change in the life of the worker, of which the core knows nothing.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Transition {
    /// A forked child has taken the worker over. It has no link.
    TakenOver,
    /// Another process has the worker since a fork. Nothing that they share may be touched again.
    Lost,
    /// The core is about to be dropped.
    Dropping,
}

impl Transports {
    pub(crate) fn notify(&mut self, transition: Transition) {
        match transition {
            Transition::TakenOver => {
                for kind in self.open.filter(|&kind| !capabilities(kind).survives_fork) {
                    self.drop_member(kind);
                }
            }
            Transition::Lost => {
                TransportKind::ALL.iter().for_each(|&kind| self.drop_member(kind));
                self.owners.fill(None);
                (self.link_counts, self.schedule) = ([0; KINDS], Schedule::new());
            }
            Transition::Dropping => {
                for kind in self.open {
                    with!(&mut self.members, kind, |member| member.prepare_drop());
                }
            }
        }
    }

    fn drop_member(&mut self, kind: TransportKind) {
        self.members.close(kind);
        (self.open, self.status[kind as usize]) = (self.open.without(kind), Err(Error::Forked));
    }
}
