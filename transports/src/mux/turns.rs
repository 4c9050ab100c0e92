//! A pass in which more than shared memory takes part.
//!
//! Transports take turns, each up to a quota. A pass that runs out of budget resumes where it
//! stopped, so that none starves.

use spinwire_core::transport::{Arrival, LinkEvent, Transport};

use super::Transports;
use super::kinds::Kinds;
use super::members::with;
use crate::common::{Member, TransportKind};

const FRAMES_PER_TURN: u32 = 64;

pub(super) struct Turns {
    /// Those that are polled, besides shared memory. While it is empty, each call has a fast path.
    pub(super) active: Kinds,
    /// From when on a pass must look at them again, although `active` is empty.
    pub(super) due_ns: u64,
    /// Those that have a link.
    pub(super) linked: Kinds,
    /// Those that a call may have given something to say, until they have said it.
    stirred: Kinds,
    /// Those that have yielded a frame in this pass.
    flowing: Kinds,
    /// Those that have yet to finish their turn in this pass.
    left: Kinds,
    current: TransportKind,
    quota: u32,
}

impl Turns {
    pub(super) fn new() -> Self {
        let none = Kinds::default();
        let (current, quota) = (TransportKind::Shm, FRAMES_PER_TURN);
        Self {
            active: none,
            due_ns: 0,
            linked: none,
            stirred: none,
            flowing: none,
            left: none,
            current,
            quota,
        }
    }

    /// Has `kind` polled from now until it runs dry, at least.
    pub(super) fn stir(&mut self, kind: TransportKind) {
        if kind != TransportKind::Shm {
            (self.stirred, self.active) = (self.stirred.with(kind), self.active.with(kind));
            self.due_ns = 0;
        }
    }

    fn everyone(&self) -> Kinds {
        self.active.with(TransportKind::Shm)
    }
}

impl Transports {
    /// Polls all but shared memory, unless they rest.
    #[inline(never)]
    pub(super) fn poll_others(&mut self, now_ns: u64) {
        let turns = &mut self.turns;
        let unfinished = turns.stirred.union(turns.left).union(std::mem::take(&mut turns.flowing));
        (turns.active, turns.due_ns) = (unfinished.without(TransportKind::Shm), u64::MAX);
        for kind in turns.linked.without(TransportKind::Shm) {
            match with!(&self.members, kind, |member| member.rests_until_ns()) {
                Some(end_ns) if end_ns > now_ns => turns.due_ns = turns.due_ns.min(end_ns),
                _ => turns.active = turns.active.with(kind),
            }
        }
        if !turns.active.is_empty() {
            turns.due_ns = 0;
        }
        turns.left = turns.everyone();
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
                    turns.flowing = turns.flowing.with(turns.current);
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
