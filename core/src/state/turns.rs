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
        /// Control frames. They are few and short, so they always go first.
        const CONTROL = 32;
        /// What the program sends, now or from its queue.
        const PROGRAM = 1 | 4;
    }
}

/// How long room is kept for a refused immediate send, which the program may never try again.
const RESERVATION_NS: u64 = 1_000_000;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Turns {
    waiting: Senders,
    /// Whose turn ended last.
    last: Senders,
    /// When an immediate send loses its place. It is set once there may be room.
    reserved_until_ns: Option<u64>,
}

impl Turns {
    #[inline]
    pub fn is_contended(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn is_waiting(&self, sender: Senders) -> bool {
        self.waiting.contains(sender)
    }

    /// Says whether `sender` may use the link now. If not, it waits for the end of another's turn.
    pub fn claim(&mut self, sender: Senders, now_ns: u64) -> bool {
        if !self.is_contended() || sender == Senders::CONTROL {
            return true;
        }
        self.expire(now_ns);
        self.waiting |= sender;
        self.holder() == sender
    }

    /// Drops an immediate send whose room has been kept long enough.
    pub fn expire(&mut self, now_ns: u64) {
        if self.reserved_until_ns.take_if(|&mut until_ns| until_ns <= now_ns).is_some() {
            self.waiting -= Senders::IMMEDIATE;
        }
    }

    /// The first waiting sender after the one that went last.
    fn holder(&self) -> Senders {
        if self.waiting.contains(Senders::CONTROL) {
            return Senders::CONTROL;
        }
        let later = self.waiting.iter().find(|sender| sender.bits() > self.last.bits());
        later.or_else(|| self.waiting.iter().next()).unwrap_or_default()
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
    /// Queues do that in the next pass, and so claim their places anew. An immediate send keeps its
    /// place, since only the program can repeat it.
    pub fn end(&mut self, sender: Senders) -> Senders {
        if !self.waiting.contains(sender) {
            return Senders::empty();
        }
        match sender {
            Senders::CONTROL => {}
            Senders::IMMEDIATE => (self.last, self.reserved_until_ns) = (sender, None),
            _ => self.last = sender,
        }
        let others = self.waiting - sender;
        self.waiting = others & (Senders::IMMEDIATE | Senders::CONTROL);
        others
    }

    /// Starts the time for which room is kept for a waiting immediate send.
    pub fn reserve(&mut self, now_ns: u64) {
        if self.waiting.contains(Senders::IMMEDIATE) {
            self.reserved_until_ns.get_or_insert(now_ns.saturating_add(RESERVATION_NS));
        }
    }

    /// When those who wait behind a reservation must try again.
    #[inline]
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
    fn room_is_kept_for_an_immediate_send_only_for_a_while() {
        let mut turns = Turns::default();
        turns.wait(Senders::IMMEDIATE);
        turns.reserve(5);
        assert!(!turns.claim(Senders::REPLIES, 6));
        let retry_ns = turns.retry_at_ns().unwrap();
        assert!(turns.claim(Senders::REPLIES, retry_ns));
    }
}
