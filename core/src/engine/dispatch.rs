//! Gives queued requests and replies their turns.

use super::{
    Context,
    operation::{Expects, Phase, Roll},
    peer::{News, Owed},
};
use crate::{
    Error,
    arbiter::Answer,
    callbacks::Pollers,
    transport::{Refusal, Transport},
};

/// The most turns in a pass, and the most steps that an operation takes when it is posted.
const TURNS: u32 = 64;

/// A peer's queues. They wait for different things, so none may block another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lane {
    /// The program's operations, in order. They need credit and room on the link.
    Sends,
    /// Frames of matched transfers, which need only room on the link.
    Streams,
    /// Copies between address spaces, which need neither.
    Copies,
}

impl Lane {
    pub const ALL: [Self; 3] = [Self::Sends, Self::Streams, Self::Copies];

    #[inline]
    pub fn group(self, peer: u32) -> u32 {
        peer * Self::ALL.len() as u32 + self as u32
    }
}

/// What a step achieved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flow {
    /// It was the last.
    Done,
    Again,
    /// It waits for the peer's copy, and lets those behind it go first.
    Yield,
    /// It keeps its place, and is tried again once the next pass has read its frames.
    Pause,
}

/// Why a step did nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Halt {
    Refused(Refusal),
    /// Whatever it waits for will schedule its group.
    Wait,
    Failed(Error),
}

impl From<Refusal> for Halt {
    #[inline]
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<Error> for Halt {
    #[inline]
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub(crate) type Step = Result<Flow, Halt>;

fn answer_to(step: Step) -> Answer {
    match step {
        Ok(Flow::Done) | Err(Halt::Failed(_)) => Answer::Remove,
        Ok(Flow::Again) => Answer::NextGroup,
        Ok(Flow::Yield | Flow::Pause) => Answer::Reschedule,
        Err(Halt::Refused(Refusal::Link) | Halt::Wait) => Answer::Deschedule,
        Err(Halt::Refused(Refusal::Transport)) => Answer::Stop,
    }
}

impl<T: Transport> Context<T> {
    /// Starts one of the program's operations: at once if it overtakes nothing, else in its turn.
    pub(crate) fn submit(&mut self, request: u32, more: bool) {
        let peer = self.requests[request].peer();
        self.requests[request].work.epoch = self.peers[peer].flushes.epoch;
        self.enroll(request, Roll::Outstanding);
        if !self.peers[peer].is_clear() {
            return self.enqueue(request, Lane::Sends);
        }
        self.attempt(request, Lane::Sends);
        if !more {
            self.transport.push();
        }
    }

    /// Takes a request's steps until one cannot be taken, and queues it for the rest.
    pub(crate) fn attempt(&mut self, request: u32, lane: Lane) {
        self.copied = false;
        for _ in 0..TURNS {
            match answer_to(self.step(request)) {
                Answer::Remove => return self.stepped_last(request),
                Answer::NextGroup if !self.copied => {}
                Answer::Deschedule => return self.enqueue(request, lane),
                _ => break,
            }
        }
        self.enqueue(request, lane);
        self.schedule(self.requests[request].peer(), lane);
    }

    #[inline]
    pub(crate) fn enqueue(&mut self, request: u32, lane: Lane) {
        let operation = &mut self.requests[request];
        let peer = operation.peer();
        operation.work.lane = Some(lane);
        self.sends.push(&mut self.requests, lane.group(peer), request);
        if lane == Lane::Sends {
            let peer = &mut self.peers[peer];
            peer.queued += 1;
            peer.express_below = 0;
        }
    }

    /// Takes a request out of its queue, and says whether it was in one.
    pub(crate) fn dequeue(&mut self, request: u32) -> bool {
        let operation = &self.requests[request];
        let (peer, Some(lane)) = (operation.peer(), operation.work.lane) else { return false };
        self.sends.remove(&mut self.requests, lane.group(peer), request);
        self.left_queue(request);
        self.schedule(peer, lane);
        true
    }

    #[inline]
    fn left_queue(&mut self, request: u32) {
        let operation = &mut self.requests[request];
        if operation.work.lane.take() == Some(Lane::Sends) {
            let peer = operation.peer();
            self.peers[peer].queued -= 1;
            if self.peers[peer].queued == 0 {
                self.peers[peer].refresh();
                self.offer_room(peer);
            }
        }
    }

    #[inline]
    pub(crate) fn schedule(&mut self, peer: u32, lane: Lane) {
        self.stopped -= Pollers::SENDS;
        if self.peers[peer].is_open() && !self.sends.elements(lane.group(peer)).is_empty() {
            self.sends.schedule(lane.group(peer));
            self.pollers |= Pollers::SENDS;
        }
    }

    /// Something that the program's operations wait for has come: credit, room or an answer.
    pub(crate) fn unblock_sends(&mut self, peer: u32) {
        self.schedule(peer, Lane::Sends);
        self.offer_room(peer);
    }

    fn offer_room(&mut self, peer: u32) {
        let state = &mut self.peers[peer];
        if state.is_clear() && core::mem::take(&mut state.wants_room) {
            self.tell(peer, News::WRITABLE);
        }
    }

    /// A peer's link has room again.
    pub(crate) fn unblock_link(&mut self, peer: u32) {
        self.owe(peer, Owed::empty());
        self.schedule_replies(peer);
        self.schedule(peer, Lane::Streams);
        self.schedule(peer, Lane::Copies);
        self.unblock_sends(peer);
        self.resume_close(peer);
    }

    pub(crate) fn schedule_replies(&mut self, peer: u32) {
        if !self.replies.elements(peer).is_empty() {
            self.replies.schedule(peer);
            self.pollers |= Pollers::REPLIES;
        }
    }

    fn step(&mut self, request: u32) -> Step {
        let phase = self.requests[request].work.phase;
        let step = match phase {
            Phase::Message { synchronous } => self.step_message(request, synchronous),
            Phase::Fragments => self.step_fragments(request),
            Phase::Stream => self.step_stream(request),
            Phase::Abandon { stream } => self.step_abandon(request, stream),
            Phase::Assist => self.step_assist(request),
            Phase::Copy => self.step_copy(request),
            Phase::Pull => self.step_pull(request),
            Phase::Put => self.step_put(request),
            Phase::Notify => self.step_notify(request),
            Phase::Get => self.step_get(request),
            Phase::Atomic { update, fetch } => self.step_atomic(request, update, fetch),
            Phase::Fence => self.step_fence(request),
            Phase::Confirm => self.step_confirm(request),
            Phase::Passive | Phase::Flush => Ok(Flow::Done),
        };
        let Err(Halt::Failed(error)) = step else { return step };
        let operation = &mut self.requests[request];
        operation.note(Err(error));
        if let Phase::Fragments | Phase::Stream = phase {
            operation.work.phase = Phase::Abandon { stream: phase == Phase::Stream };
            return Ok(Flow::Again);
        }
        Ok(Flow::Done)
    }

    #[inline]
    fn stepped_last(&mut self, request: u32) {
        let operation = &self.requests[request];
        if operation.work.expects == Expects::Match {
            // The message has left whole, so no flush waits for its match.
            let peer = operation.peer();
            self.enroll(request, Roll::Tied);
            self.ripen_flushes(peer);
        } else if operation.work.phase == Phase::Confirm {
            return self.await_confirmation(request);
        }
        self.end_part(request);
    }

    pub(super) fn dispatch_sends(&mut self) -> usize {
        let mut work = 0;
        let mut budget = self.sends.begin(TURNS);
        self.copied = false;
        while let Some(turn) = self.sends.next(&mut budget) {
            let step = self.step(turn.element);
            let answer = self.account(Pollers::SENDS, step, &mut work);
            self.sends.answer(&mut self.requests, &mut budget, turn, answer);
            match answer {
                Answer::Remove => {
                    self.left_queue(turn.element);
                    self.stepped_last(turn.element);
                }
                Answer::Reschedule
                    if step == Ok(Flow::Yield)
                        && self
                            .sends
                            .elements(turn.group)
                            .after(&self.requests, turn.element)
                            .is_some() =>
                {
                    self.sends.remove(&mut self.requests, turn.group, turn.element);
                    self.sends.push(&mut self.requests, turn.group, turn.element);
                }
                _ => {}
            }
            if self.copied {
                budget.exhaust();
            }
        }
        self.pollers.set(Pollers::SENDS, !self.sends.is_idle());
        work
    }

    pub(super) fn dispatch_replies(&mut self) -> usize {
        let mut work = 0;
        let mut budget = self.replies.begin(TURNS);
        while let Some(turn) = self.replies.next(&mut budget) {
            let step = self.step_reply(turn.element);
            let answer = self.account(Pollers::REPLIES, step, &mut work);
            self.replies.answer(&mut self.store.records, &mut budget, turn, answer);
            if answer == Answer::Remove {
                self.free_record(turn.element);
                self.resume_close(turn.group);
            }
        }
        self.pollers.set(Pollers::REPLIES, !self.replies.is_idle());
        work
    }

    #[inline]
    fn account(&mut self, dispatcher: Pollers, step: Step, work: &mut usize) -> Answer {
        let answer = answer_to(step);
        *work += usize::from(
            matches!(answer, Answer::Remove | Answer::NextGroup) || step == Ok(Flow::Pause),
        );
        self.stopped.set(dispatcher, answer == Answer::Stop);
        self.trace_step("arbiter", answer.name());
        answer
    }
}
