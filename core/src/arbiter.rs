//! Fair turns for queues that compete for the right to send.
//!
//! Groups are FIFOs of elements, served round-robin at their heads. A dispatch is a loop in the
//! caller, so that the work between `next` and `answer` is free to push, schedule and remove:
//!
//! ```text
//! let mut budget = arbiter.begin(64);
//! while let Some(turn) = arbiter.next(&mut budget) {
//!     let answer = serve(turn.element);
//!     arbiter.answer(nodes, &mut budget, turn, answer);
//! }
//! ```

use core::ops::DerefMut;

use crate::memory::{Links, List, Nodes};

/// What becomes of the element that was just served, and of its group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// Drop the element. The group goes on up to its quota, then rotates.
    Remove,
    /// Keep it. The group rotates, and is seen again in this dispatch.
    NextGroup,
    /// Keep it. The group sits out this dispatch, and is in the next.
    Reschedule,
    /// Keep it. The group is parked until it is scheduled again.
    Deschedule,
    /// Keep it. The dispatch ends, and this group is first next time.
    Stop,
}

impl Answer {
    pub(crate) fn name(self) -> &'static str {
        ["remove", "next group", "reschedule", "deschedule", "stop"][self as usize]
    }
}

/// The element at the head of the group whose turn it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Turn {
    /// The group's number.
    pub group: u32,
    /// Its oldest element.
    pub element: u32,
}

/// The turns that a dispatch has left.
#[derive(Debug)]
pub struct Budget(u32);

impl Budget {
    /// Ends the dispatch, after a turn that was a whole pass's worth of work.
    pub fn exhaust(&mut self) {
        self.0 = 0;
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Place {
    #[default]
    Parked,
    Ready,
    SittingOut,
}

/// The arbiter's storage for one group.
#[derive(Clone, Copy, Debug, Default)]
pub struct Group<const CHAIN: usize = 0> {
    elements: List<CHAIN>,
    links: Links,
    place: Place,
    /// Elements removed in this turn. It outlasts a dispatch, so a small budget is fair too.
    served: u32,
}

impl<const CHAIN: usize> Nodes<0> for [Group<CHAIN>] {
    fn links(&self, index: u32) -> &Links {
        &self[index as usize].links
    }

    fn links_mut(&mut self, index: u32) -> &mut Links {
        &mut self[index as usize].links
    }
}

/// Serves groups of elements, which are linked through chain `CHAIN` of the caller's nodes.
pub struct Arbiter<const CHAIN: usize = 0, Groups = &'static mut [Group<CHAIN>]> {
    groups: Groups,
    ready: List,
    sitting_out: List,
    quota: u32,
}

impl<const CHAIN: usize, Groups: DerefMut<Target = [Group<CHAIN>]>> Arbiter<CHAIN, Groups> {
    /// An arbiter that removes up to `quota` elements of one group in a row.
    pub fn new(groups: Groups, quota: u32) -> Self {
        Self { groups, ready: List::default(), sitting_out: List::default(), quota }
    }

    /// Whether no group is scheduled.
    pub fn is_idle(&self) -> bool {
        self.ready.is_empty() && self.sitting_out.is_empty()
    }

    /// A group's elements in order. A purge walks them, and removes those that it wants.
    pub fn elements(&self, group: u32) -> List<CHAIN> {
        self.groups[group as usize].elements
    }

    /// Appends an element to a group, and does not schedule it.
    pub fn push(&mut self, nodes: &mut (impl Nodes<CHAIN> + ?Sized), group: u32, element: u32) {
        self.groups[group as usize].elements.push(nodes, element);
    }

    /// Takes an element out of its group. A group that becomes empty is parked.
    pub fn remove(&mut self, nodes: &mut (impl Nodes<CHAIN> + ?Sized), group: u32, element: u32) {
        let elements = &mut self.groups[group as usize].elements;
        elements.remove(nodes, element);
        if elements.is_empty() {
            self.move_to(group, Place::Parked);
        }
    }

    /// Gives a group turns, unless it is empty or has them already.
    pub fn schedule(&mut self, group: u32) {
        let Group { elements, place, .. } = self.groups[group as usize];
        if place == Place::Parked && !elements.is_empty() {
            self.move_to(group, Place::Ready);
        }
    }

    /// Starts a dispatch of at most `turns` turns.
    pub fn begin(&mut self, turns: u32) -> Budget {
        while let Some(group) = self.sitting_out.first() {
            self.move_to(group, Place::Ready);
        }
        Budget(turns)
    }

    /// The next turn of this dispatch.
    pub fn next(&self, budget: &mut Budget) -> Option<Turn> {
        let group = self.ready.first()?;
        budget.0 = budget.0.checked_sub(1)?;
        Some(Turn { group, element: self.elements(group).first()? })
    }

    /// Ends a turn, whose element must still be in its group.
    pub fn answer(
        &mut self,
        nodes: &mut (impl Nodes<CHAIN> + ?Sized),
        budget: &mut Budget,
        turn: Turn,
        answer: Answer,
    ) {
        match answer {
            Answer::Remove => {
                self.groups[turn.group as usize].served += 1;
                self.remove(nodes, turn.group, turn.element);
                if self.groups[turn.group as usize].served >= self.quota.max(1) {
                    self.move_to(turn.group, Place::Ready);
                }
            }
            Answer::NextGroup => self.move_to(turn.group, Place::Ready),
            Answer::Reschedule => self.move_to(turn.group, Place::SittingOut),
            Answer::Deschedule => self.move_to(turn.group, Place::Parked),
            Answer::Stop => budget.exhaust(),
        }
    }

    /// Puts a group at the back of `place`, with a fresh quota.
    fn move_to(&mut self, group: u32, place: Place) {
        let groups = &mut *self.groups;
        groups[group as usize].served = 0;
        match core::mem::replace(&mut groups[group as usize].place, place) {
            Place::Parked => {}
            Place::Ready => self.ready.remove(groups, group),
            Place::SittingOut => self.sitting_out.remove(groups, group),
        }
        match place {
            Place::Parked => {}
            Place::Ready => self.ready.push(groups, group),
            Place::SittingOut => self.sitting_out.push(groups, group),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Answer::*, *};

    /// Three scheduled groups with a quota of two; group `g` holds `10 g` to `10 g + 2`.
    struct Fixture(Arbiter<0, Vec<Group>>, Vec<Links>);

    impl Fixture {
        fn new() -> Self {
            let mut this =
                Self(Arbiter::new(vec![Group::default(); 3], 2), vec![Links::default(); 30]);
            for group in 0..3 {
                (0..3).for_each(|at| this.0.push(&mut this.1[..], group, group * 10 + at));
                this.0.schedule(group);
            }
            this
        }

        /// Gives the scripted answers and then `Remove`, and lists the elements seen.
        fn dispatch(&mut self, turns: u32, script: &[Answer]) -> Vec<u32> {
            let mut seen = Vec::new();
            let mut budget = self.0.begin(turns);
            while let Some(turn) = self.0.next(&mut budget) {
                self.0.answer(
                    &mut self.1[..],
                    &mut budget,
                    turn,
                    *script.get(seen.len()).unwrap_or(&Remove),
                );
                seen.push(turn.element);
            }
            seen
        }
    }

    #[test]
    fn group_rotates_after_its_quota_whatever_the_budget() {
        let expected = [0, 1, 10, 11, 20, 21, 2, 12, 22];
        assert_eq!(Fixture::new().dispatch(99, &[]), expected);
        let mut fixture = Fixture::new();
        assert_eq!(expected.map(|_| fixture.dispatch(1, &[])[0]), expected);
        assert!(fixture.0.is_idle());
    }

    #[test]
    fn kept_groups_return_now_next_time_or_when_scheduled() {
        let mut fixture = Fixture::new();
        assert_eq!(
            fixture.dispatch(99, &[NextGroup, Reschedule, Deschedule]),
            [0, 10, 20, 0, 1, 2]
        );
        assert_eq!(fixture.dispatch(99, &[]), [10, 11, 12]);
        assert!(fixture.0.is_idle());
        [0, 2, 2].into_iter().for_each(|group| fixture.0.schedule(group));
        assert_eq!(fixture.dispatch(99, &[]), [20, 21, 22]);
    }

    #[test]
    fn stopped_group_is_first_next_time() {
        let mut fixture = Fixture::new();
        assert_eq!(fixture.dispatch(99, &[Reschedule, Stop]), [0, 10]);
        assert_eq!(fixture.dispatch(1, &[]), [10]);
    }

    #[test]
    fn pushing_does_not_schedule() {
        let mut fixture = Fixture::new();
        fixture.dispatch(99, &[]);
        fixture.0.push(&mut fixture.1[..], 1, 5);
        assert_eq!(fixture.dispatch(99, &[]), []);
    }
}
