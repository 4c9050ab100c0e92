//! Which members a pass polls besides the fast one, and in what order.
//!
//! The others go first, each up to a quota. The rest of the pass belongs to the fast member, whose
//! frames therefore take the inlined path whatever else is active. If a pass ends before the fast
//! member's turn, the next starts one member further on, so that none starves.

use spinwire_core::transport::{Arrival, LinkEvent, Transport};

use super::Transports;
use super::kinds::Kinds;
use super::members::{FAST, with};
use crate::common::{Member, TransportKind};

const FRAMES_PER_TURN: u32 = 64;

pub(super) struct Schedule {
    /// The members that this pass polls. The fast one is never listed.
    active: Kinds,
    /// From when on a pass must work `active` out again.
    due_ns: u64,
    /// Those that have a link.
    linked: Kinds,
    /// Those that a call may have given an event, until they yield none.
    may_have_events: Kinds,
    /// Those that may have frames left after this pass.
    may_have_frames: Kinds,
    /// Those that have yet to finish their turn before the fast member has the rest of the pass.
    waiting: Kinds,
    current: TransportKind,
    quota: u32,
}

impl Schedule {
    pub(super) fn new() -> Self {
        let none = Kinds::default();
        Self {
            active: none,
            due_ns: 0,
            linked: none,
            may_have_events: none,
            may_have_frames: none,
            waiting: none,
            current: FAST,
            quota: FRAMES_PER_TURN,
        }
    }

    #[inline(always)]
    pub(super) fn is_due(&self, now_ns: u64) -> bool {
        now_ns >= self.due_ns
    }

    #[inline(always)]
    pub(super) fn others_are_active(&self) -> bool {
        !self.active.is_empty()
    }

    /// Whether the next frame, and the current one, are the fast member's.
    #[inline(always)]
    pub(super) fn is_fast_turn(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Has `kind` polled from now on, at least until it yields nothing.
    pub(super) fn mark_active(&mut self, kind: TransportKind) {
        if kind != FAST {
            self.may_have_events = self.may_have_events.with(kind);
            (self.active, self.due_ns) = (self.active.with(kind), 0);
        }
    }

    pub(super) fn set_linked(&mut self, kind: TransportKind, has_links: bool) {
        self.linked = if has_links { self.linked.with(kind) } else { self.linked.without(kind) };
    }
}

impl Transports {
    /// Begins a pass for the other members, except those whose pace says to wait.
    #[inline(never)]
    pub(super) fn poll_others(&mut self, now_ns: u64) {
        let schedule = &mut self.schedule;
        let unfinished = std::mem::take(&mut schedule.may_have_frames).union(schedule.waiting);
        let mut active = unfinished.union(schedule.may_have_events).without(FAST);
        let mut due_ns = u64::MAX;
        for kind in schedule.linked.without(FAST) {
            match with!(&mut self.members, kind, |member| member.pace().map(|it| it.next_ns())) {
                Some(Some(next_ns)) if next_ns > now_ns => due_ns = due_ns.min(next_ns),
                _ => active = active.with(kind),
            }
        }
        (schedule.active, schedule.due_ns) = (active, if active.is_empty() { due_ns } else { 0 });
        schedule.quota = FRAMES_PER_TURN;
        if schedule.is_fast_turn() {
            schedule.waiting = active;
        } else {
            schedule.waiting = active.with(FAST);
            schedule.current = schedule.waiting.next_after(schedule.current);
        }
        for kind in active {
            with!(&mut self.members, kind, |member| member.poll(now_ns));
        }
    }

    #[inline(never)]
    pub(super) fn push_others(&mut self) {
        for kind in self.schedule.active {
            with!(&mut self.members, kind, |member| member.push());
        }
    }

    /// The next frame of the members that are waiting. After `None`, it is the fast member's turn.
    #[inline(never)]
    pub(super) fn receive_in_turn(&mut self) -> Option<Arrival> {
        let schedule = &mut self.schedule;
        loop {
            let kind = schedule.waiting.first_from(schedule.current)?;
            schedule.current = kind;
            if schedule.quota != 0
                && let Some(Some(arrival)) =
                    with!(&mut self.members, kind, |member| member.receive())
            {
                schedule.quota -= 1;
                // Once the fast member has a frame, the others wait for the next pass.
                let left_off = match kind {
                    FAST => std::mem::take(&mut schedule.waiting),
                    _ => Kinds::only(kind),
                };
                schedule.may_have_frames = schedule.may_have_frames.union(left_off);
                return Some(arrival);
            }
            (schedule.waiting, schedule.quota) = (schedule.waiting.without(kind), FRAMES_PER_TURN);
        }
    }

    #[inline(never)]
    pub(super) fn event_in_turn(&mut self) -> Option<LinkEvent> {
        let mut unasked = self.schedule.active.with(FAST);
        let mut kind = unasked.next_after(self.last_reporter);
        loop {
            kind = unasked.first_from(kind)?;
            if let Some(Some(event)) = with!(&mut self.members, kind, |member| member.event()) {
                self.last_reporter = kind;
                return Some(event);
            }
            unasked = unasked.without(kind);
            self.schedule.may_have_events = self.schedule.may_have_events.without(kind);
        }
    }
}
