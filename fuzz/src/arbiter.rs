//! The arbiter against plain queues.

use std::collections::VecDeque;

use spinwire_core::arbiter::{Answer, Arbiter, Group, Turn};
use spinwire_core::memory::Links;

use super::input::Input;

const GROUPS: usize = 4;
const ELEMENTS: u32 = 32;
const ANSWERS: [Answer; 5] =
    [Answer::Remove, Answer::NextGroup, Answer::Reschedule, Answer::Deschedule, Answer::Stop];

struct Pair {
    real: Arbiter<0, Vec<Group>>,
    links: Vec<Links>,
    groups: [VecDeque<u32>; GROUPS],
    /// Scheduled groups in order, each with the elements removed in its present turn.
    ready: VecDeque<(u32, u32)>,
    sitting_out: Vec<u32>,
    quota: u32,
}

impl Pair {
    fn push_or_schedule(&mut self, input: &mut Input) {
        let group = input.below(GROUPS) as u32;
        if input.flag() {
            self.real.schedule(group);
            let scheduled = self.sitting_out.contains(&group)
                || self.ready.iter().any(|entry| entry.0 == group);
            if !scheduled && !self.groups[group as usize].is_empty() {
                self.ready.push_back((group, 0));
            }
        } else if let Some(element) =
            (0..ELEMENTS).find(|element| !self.groups.iter().any(|group| group.contains(element)))
        {
            self.real.push(&mut self.links[..], group, element);
            self.groups[group as usize].push_back(element);
        }
    }

    fn purge(&mut self, group: u32, chosen: u8) {
        let elements: Vec<u32> = self.real.elements(group).iter(&self.links[..]).collect();
        assert_eq!(self.groups[group as usize], elements);
        let unwanted = |element: &u32| chosen >> (element % 8) & 1 == 1;
        elements
            .into_iter()
            .filter(unwanted)
            .for_each(|element| self.real.remove(&mut self.links[..], group, element));
        self.groups[group as usize].retain(|element| !unwanted(element));
        if self.groups[group as usize].is_empty() {
            self.ready.retain(|entry| entry.0 != group);
            self.sitting_out.retain(|&other| other != group);
        }
    }

    fn dispatch(&mut self, input: &mut Input) {
        let mut turns = input.below(12) as u32;
        let mut budget = self.real.begin(turns);
        self.ready.extend(self.sitting_out.drain(..).map(|group| (group, 0)));
        while let Some(&(group, served)) = self.ready.front().filter(|_| turns > 0) {
            let turn = Turn { group, element: self.groups[group as usize][0] };
            assert_eq!(self.real.next(&mut budget), Some(turn));
            if input.flag() {
                self.push_or_schedule(input);
            }
            let answer = ANSWERS[input.below(ANSWERS.len())];
            self.real.answer(&mut self.links[..], &mut budget, turn, answer);
            turns -= 1;
            self.ready.pop_front();
            match answer {
                Answer::Remove if self.groups[group as usize].len() == 1 => {}
                Answer::Remove if served + 1 < self.quota => {
                    self.ready.push_front((group, served + 1))
                }
                Answer::Remove | Answer::NextGroup => self.ready.push_back((group, 0)),
                Answer::Reschedule => self.sitting_out.push(group),
                Answer::Deschedule => {}
                Answer::Stop => {
                    self.ready.push_front((group, served));
                    turns = 0;
                }
            }
            if answer == Answer::Remove {
                self.groups[group as usize].pop_front();
            }
        }
        assert_eq!(self.real.next(&mut budget), None);
    }
}

/// Pushes, schedules, purges and dispatches in any order.
pub fn run(data: &[u8]) {
    let input = &mut Input(data);
    let quota = 1 + input.below(4) as u32;
    let (real, links) = (
        Arbiter::new(vec![Group::default(); GROUPS], quota),
        vec![Links::default(); ELEMENTS as usize],
    );
    let mut pair = Pair {
        real,
        links,
        groups: Default::default(),
        ready: VecDeque::new(),
        sitting_out: Vec::new(),
        quota,
    };
    while let Some(step) = input.step() {
        match step % 8 {
            0 => pair.purge(input.below(GROUPS) as u32, input.byte()),
            1 | 2 => pair.dispatch(input),
            _ => pair.push_or_schedule(input),
        }
        assert_eq!(pair.real.is_idle(), pair.ready.is_empty() && pair.sitting_out.is_empty());
    }
}
