//! The memory that a link's peer can reach: exposures for one transfer, and shared regions.

#![allow(unsafe_code)]

use std::ptr::NonNull;

use spinwire_core::{Access, Atomic, transport::*};

use super::{
    heap,
    links::{Links, Medium},
};
use crate::{
    coverage,
    random::{US, now_ns, percent, pick, soon},
};

/// The first word of a window's key; the second is an index in the owner's end.
const EXPOSURE: u64 = 1;
const REGION: u64 = 2;

pub struct Exposed {
    memory: NonNull<[u8]>,
    writable: bool,
    written: usize,
    /// The writer has lost its processor in the middle of a copy.
    claimed_until_ns: u64,
    pub is_revoked: bool,
}

pub struct Shared(NonNull<[u8]>);

#[derive(Clone, Copy)]
pub enum Task {
    Read(NonNull<[u8]>),
    Write(NonNull<[u8]>),
    Atomic(Atomic),
}

pub struct Job {
    due_ns: u64,
    task: Task,
    window: Window,
    offset: u64,
    token: Token,
}

fn window(memory: NonNull<[u8]>, sort: u64, index: usize) -> Window {
    Window { address: memory.addr().get() as u64, key: [sort, index as u64] }
}

impl Links {
    pub fn expose(
        &mut self,
        end: usize,
        memory: NonNull<[u8]>,
        writable: bool,
    ) -> Option<(Exposure, Window)> {
        let exposures = &mut self.ends[end].exposures;
        (!percent(self.refusal_percent)).then(|| {
            let index = exposures.len();
            let exposed =
                Exposed { memory, writable, written: 0, claimed_until_ns: 0, is_revoked: false };
            exposures.push(exposed);
            (Exposure(index as u32), window(memory, EXPOSURE, index))
        })
    }

    pub fn revoke(&mut self, end: usize, Exposure(index): Exposure) -> Revocation {
        let exposed = &mut self.ends[end].exposures[index as usize];
        assert!(!exposed.is_revoked, "an exposure is revoked twice");
        heap::with(|heap| heap.check_lent(exposed.memory));
        if exposed.claimed_until_ns > now_ns() {
            coverage::count("revocation", "busy");
            return Revocation::Busy;
        }
        exposed.is_revoked = true;
        Revocation::Done { written: exposed.written }
    }

    pub fn share(&mut self, end: usize, memory: NonNull<[u8]>) -> Option<(Window, Access)> {
        let shared = &mut self.ends[end].shared;
        let access =
            pick(&[Access::all(), Access::all(), Access::READ | Access::WRITE, Access::READ]);
        percent(85).then(|| {
            shared.push(Shared(memory));
            (window(memory, REGION, shared.len() - 1), access)
        })
    }

    pub fn attach(&mut self, end: usize, window: &Window, access: Access) -> Option<Reach> {
        let Shared(memory) = self.ends[self.ends[end].peer].shared[window.key[1] as usize];
        let state = &mut self.ends[end];
        let mapped = (state.kind.medium == Medium::Memory).then_some(memory.cast());
        percent(90).then(|| {
            state.attached += 1;
            Reach { mapped, access }
        })
    }

    /// Whether the peer of a closed end has lost all means to write through it.
    pub fn may_release(&self, end: usize) -> bool {
        let state = &self.ends[end];
        assert!(state.closed, "a link is released before it is closed");
        assert!(state.exposures.iter().all(|it| it.is_revoked), "an exposure was never revoked");
        state.kind.medium != Medium::Memory
            || state.shared.is_empty()
            || self.ends[state.peer].closed
    }

    pub fn start(
        &mut self,
        end: usize,
        task: Task,
        window: &Window,
        offset: u64,
        token: Token,
    ) -> Result<Finish, Obstacle> {
        let kind = self.ends[end].kind;
        if let Task::Read(range) | Task::Write(range) = task {
            assert!(range.len() <= kind.properties.max_copy, "a copy passes `max_copy`");
        }
        if kind.medium != Medium::Memory {
            self.admit(end).map_err(Obstacle::Refused)?;
        }
        if percent(self.refusal_percent) {
            return Err(Obstacle::Unable);
        }
        let job = Job { due_ns: soon(3 * kind.delay_ns), task, window: *window, offset, token };
        if kind.medium == Medium::Memory {
            return self.run(end, &job).map(|_| Finish::Now).ok_or(Obstacle::Unable);
        }
        self.ends[end].jobs.push(job);
        Ok(Finish::Later)
    }

    pub fn run_jobs(&mut self, end: usize) {
        while let Some(index) = self.ends[end].jobs.iter().position(|job| job.due_ns <= now_ns()) {
            let job = self.ends[end].jobs.remove(index);
            match self.run(end, &job) {
                Some(fetched) => self.ends[end].finished.push_back((job.token, fetched)),
                None => return self.sever(end),
            }
        }
    }

    /// Does a job, unless its window was revoked, and gives the word that it fetched.
    fn run(&mut self, end: usize, &Job { task, window, offset, .. }: &Job) -> Option<u64> {
        let (peer, word) =
            (self.ends[self.ends[end].first].peer, self.ends[end].kind.properties.read_alignment);
        let writer = self.ends[end].node;
        let (owner, index) = (&mut self.ends[peer], window.key[1] as usize);
        let memory = if window.key[0] == REGION {
            owner.shared[index].0
        } else {
            let exposed = Some(&mut owner.exposures[index]).filter(|it| !it.is_revoked)?;
            if let Task::Write(source) = task {
                assert!(exposed.writable && offset as usize == exposed.written);
                exposed.written += source.len();
                self.victim = Some(writer);
                exposed.claimed_until_ns = soon(pick(&[0, 50 * US, 500 * US]));
            }
            exposed.memory
        };
        heap::with(|heap| heap.check_lent(memory));
        let remote = |len: usize, slack: usize| {
            let start = (offset as usize).wrapping_add(slack);
            assert!(start + len <= memory.len() + 2 * slack, "a copy passes its window");
            // SAFETY: the range is in the window, or in the guard bytes around it.
            unsafe { memory.cast::<u8>().offset(offset as isize) }
        };
        match task {
            Task::Read(destination) => {
                let (len, source) = (destination.len(), remote(destination.len(), word - 1));
                assert!((source.addr().get() | len).is_multiple_of(word), "a read is not aligned");
                heap::with(|heap| heap.check_lent(destination));
                // SAFETY: both ranges were just checked.
                unsafe { source.copy_to(destination.cast(), len) };
            }
            Task::Write(source) => {
                let len = source.len();
                heap::copy(source, NonNull::slice_from_raw_parts(remote(len, 0), len));
            }
            Task::Atomic(operation) => {
                assert!(matches!(operation, Atomic::Add(_) | Atomic::CompareSwap { .. }));
                // SAFETY: the word was just checked, and a region for atomics is aligned.
                let word = unsafe { remote(8, 0).cast::<u64>().as_mut() };
                return Some(std::mem::replace(word, updated(*word, operation)));
            }
        }
        Some(0)
    }
}

/// What an atomic makes of a word.
pub fn updated(word: u64, operation: Atomic) -> u64 {
    match operation {
        Atomic::Add(operand) => word.wrapping_add(operand),
        Atomic::And(operand) => word & operand,
        Atomic::Or(operand) => word | operand,
        Atomic::Xor(operand) => word ^ operand,
        Atomic::Swap(new) => new,
        Atomic::CompareSwap { expected, new } if word == expected => new,
        _ => word,
    }
}
