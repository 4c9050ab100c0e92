//! Who may use a link that has been full.
//!
//! While nobody has been refused, everybody sends freely. Afterwards the room that appears goes
//! round-robin to those who wait for it, so that no endless stream starves the others.

bitflags::bitflags! {
    /// The kinds of traffic that share a link, in the order of their turns.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub(crate) struct Senders: u8 {
        /// The program's `try_` calls.
        const IMMEDIATE = 1;
        const REPLIES = 2;
        const OPERATIONS = 4;
        const RENDEZVOUS_DATA = 8;
        const COPIES = 16;
        /// Control frames. They are few and short, so they go first, up to a limit.
        const CONTROL = 32;
        /// The task that sends on an endpoint's lanes.
        const PIECES = 64;
        /// What the program sends, now or from its queue.
        const PROGRAM = 1 | 4;
    }
}

/// How long room is kept for a refused immediate send, which the program may never try again.
const RESERVATION_NS: u64 = 1_000_000;

/// After so many control frames, one who has waited meanwhile goes first. A peer can cause an endless
/// stream of grants or acknowledgements, which would fill a small link.
const MAX_CONTROL_RUN: u8 = 8;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Turns {
    waiting: Senders,
    /// Whose turn ended last.
    last: Senders,
    /// The control frames that have passed waiting senders since one of those had a turn.
    control_run: u8,
    /// When an immediate send loses its place. It is set once there may be room.
    reserved_until_ns: Option<u64>,
}

impl Turns {
    pub fn is_contended(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn is_waiting(&self, sender: Senders) -> bool {
        self.waiting.contains(sender)
    }

    /// Says whether `sender` may use the link now. If not, it waits for the end of another's turn.
    pub fn claim(&mut self, sender: Senders, now_ns: u64) -> bool {
        self.expire(now_ns);
        if !self.is_contended() || (sender == Senders::CONTROL && !self.control_yields()) {
            return true;
        }
        self.waiting |= sender;
        self.holder() == sender
    }

    /// Drops an immediate send whose room has been kept long enough.
    pub fn expire(&mut self, now_ns: u64) {
        if self.reserved_until_ns.take_if(|&mut until_ns| until_ns <= now_ns).is_some() {
            self.waiting -= Senders::IMMEDIATE;
            self.control_run = 0;
        }
    }

    fn control_yields(&self) -> bool {
        self.control_run == MAX_CONTROL_RUN && !(self.waiting - Senders::CONTROL).is_empty()
    }

    /// Counts a control frame that has left. Returns those who go before the next one.
    pub fn note_control_frame(&mut self) -> Senders {
        let passed = self.waiting - Senders::CONTROL;
        self.control_run = MAX_CONTROL_RUN.min(self.control_run + u8::from(!passed.is_empty()));
        if self.control_yields() { passed } else { Senders::empty() }
    }

    /// The first waiting sender after the one that went last.
    fn holder(&self) -> Senders {
        if self.waiting.contains(Senders::CONTROL) && !self.control_yields() {
            return Senders::CONTROL;
        }
        let others = self.waiting - Senders::CONTROL;
        let later = others.iter().find(|sender| sender.bits() > self.last.bits());
        later.or_else(|| others.iter().next()).unwrap_or_default()
    }

    /// Notes that `sender` was refused.
    pub fn wait(&mut self, sender: Senders) {
        self.waiting |= sender;
        if sender == Senders::IMMEDIATE {
            self.reserved_until_ns = None;
        }
    }

    /// Notes that `sender` has sent, or no longer wants to. Returns those who must try again.
    ///
    /// After a turn, queues claim their places anew in the next pass. An immediate send keeps its
    /// place, since only the program can repeat it. Control frames, and a sender that gives up before
    /// its turn, take nobody's place away: they could do so each time that room appears.
    pub fn end(&mut self, sender: Senders) -> Senders {
        if !self.waiting.contains(sender) {
            return Senders::empty();
        }
        if sender == Senders::IMMEDIATE {
            self.reserved_until_ns = None;
        }
        let had_turn = sender != Senders::CONTROL && sender == self.holder();
        self.waiting -= sender;
        let others = self.waiting;
        if had_turn {
            (self.last, self.control_run) = (sender, 0);
            self.waiting &= Senders::IMMEDIATE | Senders::CONTROL;
        }
        others
    }

    /// Starts the time for which room is kept for a waiting immediate send.
    pub fn reserve(&mut self, now_ns: u64) {
        if self.waiting.contains(Senders::IMMEDIATE) {
            self.reserved_until_ns.get_or_insert(now_ns.saturating_add(RESERVATION_NS));
        }
    }

    /// When those who wait behind a reservation must try again.
    pub fn retry_at_ns(&self) -> Option<u64> {
        self.reserved_until_ns.filter(|_| self.waiting != Senders::IMMEDIATE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_waiting_sender_goes_once_before_any_goes_twice() {
        let all = [Senders::REPLIES, Senders::OPERATIONS, Senders::RENDEZVOUS_DATA];
        let (mut turns, mut served) = (Turns::default(), Vec::new());
        for _ in 0..6 {
            all.iter().for_each(|&sender| turns.wait(sender));
            let next = all.into_iter().find(|&sender| turns.claim(sender, 0)).unwrap();
            turns.end(next);
            served.push(next);
        }
        assert_eq!(served, [all, all].concat());
    }

    #[test]
    fn refused_control_frame_holds_everything_else_back() {
        let mut turns = Turns::default();
        turns.wait(Senders::CONTROL);
        assert!(!turns.claim(Senders::IMMEDIATE, 0) && !turns.claim(Senders::REPLIES, 0));
        assert_eq!(turns.end(Senders::CONTROL), Senders::IMMEDIATE | Senders::REPLIES);
    }

    #[test]
    fn only_the_end_of_a_turn_takes_places_away() {
        for leaving in [Senders::CONTROL, Senders::COPIES] {
            let mut turns = Turns::default();
            turns.wait(Senders::REPLIES);
            turns.wait(leaving);
            assert_eq!(turns.end(leaving), Senders::REPLIES);
            assert!(!turns.claim(Senders::OPERATIONS, 0) && turns.claim(Senders::REPLIES, 0));
        }
    }

    #[test]
    fn endless_control_frames_let_a_waiting_sender_through() {
        let mut turns = Turns::default();
        turns.wait(Senders::OPERATIONS);
        for _ in 0..MAX_CONTROL_RUN {
            assert!(turns.claim(Senders::CONTROL, 0));
            turns.note_control_frame();
        }
        assert!(!turns.claim(Senders::CONTROL, 0) && turns.claim(Senders::OPERATIONS, 0));
        turns.end(Senders::OPERATIONS);
        assert!(turns.claim(Senders::CONTROL, 0));
    }

    #[test]
    fn room_is_kept_for_an_immediate_send_only_for_a_while() {
        let mut turns = Turns::default();
        turns.wait(Senders::IMMEDIATE);
        turns.reserve(5);
        assert!(!turns.claim(Senders::REPLIES, 6));
        let retry_ns = turns.retry_at_ns().unwrap();
        assert!(turns.claim(Senders::REPLIES, retry_ns));
    }
}
