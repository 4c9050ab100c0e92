//! Receive credits, which keep one peer from taking the whole shared receive queue.

/// The frames that a side may send beyond those that it knows to be consumed.
const WINDOW: u32 = 64;
const FIRST: u32 = u32::MAX - 20;

/// Both directions of one connection, as cumulative counts of frames.
pub(super) struct Credit {
    sent: u32,
    /// What the peer last said it had consumed.
    granted: u32,
    received: u32,
    consumed: u32,
    /// What the peer was last told of `consumed`.
    announced: u32,
}

impl Credit {
    pub(super) const NEW: Self =
        Self { sent: FIRST, granted: FIRST, received: FIRST, consumed: FIRST, announced: FIRST };

    pub(super) fn can_send(&self) -> bool {
        self.sent.wrapping_sub(self.granted) < WINDOW
    }

    pub(super) fn spend(&mut self) {
        self.sent = self.sent.wrapping_add(1);
    }

    /// The grant to put on a send.
    pub(super) fn announce(&mut self) -> u32 {
        self.announced = self.consumed;
        self.consumed
    }

    /// Takes the peer's grant, unless it goes backwards or covers frames that were never sent.
    pub(super) fn take_grant(&mut self, grant: u32) -> bool {
        let is_valid = grant.wrapping_sub(self.granted) <= self.sent.wrapping_sub(self.granted);
        if is_valid {
            self.granted = grant;
        }
        is_valid
    }

    /// Counts a frame, and says whether the peer had the credit for it.
    pub(super) fn receive(&mut self) -> bool {
        self.received = self.received.wrapping_add(1);
        self.received.wrapping_sub(self.announced) <= WINDOW
    }

    pub(super) fn consume(&mut self) {
        self.consumed = self.consumed.wrapping_add(1);
    }

    /// Whether a grant should go without waiting for a frame to carry it.
    pub(super) fn needs_grant(&self) -> bool {
        self.consumed.wrapping_sub(self.announced) >= WINDOW / 2
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sender_without_credit_always_gets_a_grant() {
        let (mut sender, mut receiver) = (Credit::NEW, Credit::NEW);
        for _ in 0..3 {
            let mut frames = 0;
            while sender.can_send() {
                sender.spend();
                assert!(receiver.receive());
                receiver.consume();
                frames += 1;
            }
            assert_eq!(frames, WINDOW);
            assert!(receiver.needs_grant() && sender.take_grant(receiver.announce()));
            assert!(!receiver.needs_grant());
        }
    }

    #[test]
    fn peer_cannot_invent_credit() {
        let mut credit = Credit::NEW;
        credit.spend();
        assert!(!credit.take_grant(FIRST + 2) && !credit.take_grant(FIRST - 1));
        assert!((0..WINDOW).all(|_| credit.receive()));
        assert!(!credit.receive());
    }
}
