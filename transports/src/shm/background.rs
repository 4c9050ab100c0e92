//! Mapping and unmapping, a slice in each pass, so that peers that come and go stall no other.

use std::collections::VecDeque;

use spinwire_core::transport::{LinkEvent, LinkId};
use spinwire_linux::{GradualMapping, GradualRelease, monotonic_ns};

use super::Shm;
use super::connection::Setup;
use super::peer::Peer;

/// A pass starts no further step after this long.
const SLICE_NS: u64 = 10_000;
/// For a program that seldom polls, a slice lasts the time between its passes divided by this, if
/// that is longer.
const SHARE_OF_GAP: u64 = 8;

pub(super) enum Job {
    Setup(Box<Setup>),
    /// Large rings for a link that is up.
    MapLargeRings(LinkId, GradualMapping),
    Unmap(GradualRelease),
    /// Closes the descriptors of a peer that has gone, and so waits for nothing.
    Close(Box<Peer>),
}

/// Jobs are done in order, so memory that a link has left is freed before the next link maps its
/// own.
#[derive(Default)]
pub(super) struct Background {
    jobs: VecDeque<Job>,
    /// When the last slice ended, and how long before it the one before did. Zero after an idle
    /// spell.
    ended_ns: u64,
    gap_ns: u64,
    /// This pass has made other system calls, so it skips its slice unless the last pass did.
    has_served_descriptors: bool,
    skipped_last_slice: bool,
}

impl Background {
    pub(super) fn is_idle(&self) -> bool {
        self.jobs.is_empty()
    }

    /// Skips the next slice, but never two in a row.
    pub(super) fn skip_next_slice(&mut self) {
        self.has_served_descriptors = true;
    }
}

impl Shm {
    pub(super) fn start_job(&mut self, job: Job) {
        self.background.jobs.push_back(job);
        self.has_slow_path_work = true;
    }

    /// Gives back memory that no other process uses.
    pub(super) fn discard(&mut self, memory: GradualMapping, is_ours: bool) {
        if let Some((_, mapping)) = memory.into_parts() {
            self.start_job(Job::Unmap(GradualRelease::new(mapping, is_ours)));
        }
    }

    /// Ends the jobs of a link that is being closed.
    pub(super) fn cancel_jobs(&mut self, id: LinkId) {
        let belongs_to_link = |job: &Job| match job {
            Job::Setup(setup) => setup.link == id,
            Job::MapLargeRings(link, _) => *link == id,
            Job::Unmap(_) | Job::Close(_) => false,
        };
        let index = self.background.jobs.iter().position(belongs_to_link);
        match index.and_then(|index| self.background.jobs.remove(index)) {
            Some(Job::Setup(setup)) => self.abandon_setup(*setup),
            Some(Job::MapLargeRings(_, memory)) => self.discard(memory, false),
            Some(Job::Unmap(_) | Job::Close(_)) | None => {}
        }
    }

    pub(super) fn work_in_background(&mut self) {
        let Background { has_served_descriptors, skipped_last_slice, .. } = &mut self.background;
        *skipped_last_slice = std::mem::take(has_served_descriptors) && !*skipped_last_slice;
        if !*skipped_last_slice {
            self.run_slice();
        }
        if self.background.is_idle() {
            self.background.ended_ns = 0;
        } else if self.events.is_empty() {
            self.events.push(LinkEvent::Worked);
        }
    }

    fn run_slice(&mut self) {
        let (start_ns, Background { ended_ns, gap_ns, .. }) =
            (monotonic_ns(), &mut self.background);
        let gap_now_ns = if *ended_ns == 0 { 0 } else { start_ns.saturating_sub(*ended_ns) };
        // One long gap may be a preemption of a loop that spins.
        let share_ns = gap_now_ns.min(std::mem::replace(gap_ns, gap_now_ns)) / SHARE_OF_GAP;
        let end_ns = start_ns.saturating_add(share_ns.max(SLICE_NS));
        while let Some(job) = self.background.jobs.pop_front() {
            if let Some(rest) = self.step(job) {
                self.background.jobs.push_front(rest);
            }
            self.background.ended_ns = monotonic_ns();
            if self.background.ended_ns >= end_ns {
                break;
            }
        }
    }

    /// Returns what is left of the job.
    fn step(&mut self, job: Job) -> Option<Job> {
        match job {
            Job::Setup(setup) => self.step_setup(setup).map(Job::Setup),
            Job::MapLargeRings(id, memory) if memory.is_ready() => {
                let (file, mapping) = memory.into_parts()?;
                self.install_large_rings(id, &file, mapping);
                None
            }
            Job::MapLargeRings(id, mut memory) => match memory.step() {
                Ok(()) => Some(Job::MapLargeRings(id, memory)),
                Err(_) => {
                    self.budget.release(id);
                    self.discard(memory, false);
                    None
                }
            },
            Job::Unmap(mut release) => (!release.step()).then_some(Job::Unmap(release)),
            Job::Close(peer) => {
                drop(peer);
                None
            }
        }
    }
}
