//! A pass in which more than shared memory takes part.
//!
//! Transports take turns, each up to a quota. A pass that runs out of budget resumes where it
//! stopped, so that none starves.

use spinwire_core::transport::{Arrival, LinkEvent, Transport};

use super::Transports;
use super::kinds::Kinds;
use super::members::with;
use crate::settings::TransportKind;

const FRAMES_PER_TURN: u32 = 64;

pub(super) struct Turns {
    /// Those that are polled, besides shared memory. While it is empty, each call has a fast path.
    pub(super) active: Kinds,
    /// Those that have a link.
    pub(super) linked: Kinds,
    /// Those that housekeeping may have given something to say, until they have said it.
    stirred: Kinds,
    /// Those that have yet to finish their turn in this pass.
    left: Kinds,
    current: TransportKind,
    quota: u32,
}

impl Turns {
    pub(super) fn new() -> Self {
        let none = Kinds::default();
        let (current, quota) = (TransportKind::Shm, FRAMES_PER_TURN);
        Self { active: none, linked: none, stirred: none, left: none, current, quota }
    }

    /// Has `kind` polled from now until it runs dry, at least.
    pub(super) fn stir(&mut self, kind: TransportKind) {
        self.stirred = self.stirred.with(kind).without(TransportKind::Shm);
        self.active = self.active.union(self.stirred);
    }

    fn everyone(&self) -> Kinds {
        self.active.with(TransportKind::Shm)
    }
}

impl Transports {
    /// Polls all but shared memory.
    #[inline(never)]
    pub(super) fn poll_others(&mut self, now_ns: u64) {
        self.turns.active = self.turns.linked.union(self.turns.stirred).without(TransportKind::Shm);
        self.turns.left = self.turns.everyone();
        for kind in self.turns.active {
            with!(&mut self.members, kind, |member| member.poll(now_ns));
        }
    }

    #[inline(never)]
    pub(super) fn push_others(&mut self) {
        for kind in self.turns.active {
            with!(&mut self.members, kind, |member| member.push());
        }
    }

    #[inline(never)]
    pub(super) fn receive_in_turn(&mut self) -> Option<Arrival> {
        let turns = &mut self.turns;
        loop {
            turns.current = turns.left.first_from(turns.current)?;
            if turns.quota != 0 {
                let arrival = with!(&mut self.members, turns.current, |member| member.receive());
                if let Some(arrival) = arrival.flatten() {
                    turns.quota -= 1;
                    return Some(arrival);
                }
            }
            turns.left = turns.left.without(turns.current);
            turns.quota = FRAMES_PER_TURN;
            // With no turn left in this pass, the next pass starts with the next transport too.
            let others = turns.everyone().without(turns.current);
            turns.current = others.first_from(turns.current).unwrap_or(turns.current);
        }
    }

    #[inline(never)]
    pub(super) fn event_in_turn(&mut self) -> Option<LinkEvent> {
        let mut left = self.turns.everyone();
        // The transport that spoke last is asked last.
        let mut kind = left.without(self.speaker).first_from(self.speaker).unwrap_or(self.speaker);
        loop {
            kind = left.first_from(kind)?;
            if let Some(Some(event)) = with!(&mut self.members, kind, |member| member.event()) {
                self.speaker = kind;
                return Some(event);
            }
            left = left.without(kind);
            self.turns.stirred = self.turns.stirred.without(kind);
        }
    }
}
