//! Noticing a path that carries short datagrams and silently drops long ones.
//!
//! The sign is that the oldest packet is lost again and again, while the peer answers. The sender
//! then cuts packets into shorter fragments. If it cannot, or that does not help, the link fails.

use super::wire::{Fallback, Parameters};

/// Losses in a row before each step down.
const LOSSES_PER_FALLBACK: u32 = 4;
/// Enough for every fallback to have had its turn.
const LOSSES_BEFORE_FAILURE: u32 = 3 * LOSSES_PER_FALLBACK;
/// Full datagrams are tried again after this long: the losses may have been chance.
const FALLBACK_NS: u64 = 60_000_000_000;

#[derive(Default)]
pub(super) struct BlackHoleDetector {
    /// Of the oldest packet.
    losses: u32,
    first_loss_ns: u64,
    last_loss_ns: u64,
    /// Whether the peer has shown, since the last probe, that it reads its datagrams.
    is_peer_polling: bool,
    fallback: Fallback,
    fallback_until_ns: u64,
}

impl BlackHoleDetector {
    pub fn fallback(&self) -> Fallback {
        self.fallback
    }

    /// An `Ack` or a `Ping` has come. Data proves less: a peer can send without making progress.
    pub fn on_answer(&mut self) {
        self.is_peer_polling = true;
    }

    pub fn on_oldest_acknowledged(&mut self, now_ns: u64) {
        (self.losses, self.is_peer_polling) = (0, false);
        if now_ns >= self.fallback_until_ns {
            self.fallback = Fallback::None;
        }
    }

    /// The oldest packet, of `len` bytes, has timed out.
    pub fn on_probe(&mut self, len: usize, parameters: Parameters, now_ns: u64) {
        if self.is_peer_polling {
            self.on_oldest_lost(len, parameters, now_ns);
        }
    }

    pub fn on_oldest_lost(&mut self, len: usize, parameters: Parameters, now_ns: u64) {
        if self.losses == 0 {
            self.first_loss_ns = now_ns;
        }
        (self.losses, self.last_loss_ns) = (self.losses.saturating_add(1), now_ns);
        self.is_peer_polling = false;
        if parameters.is_extended && self.losses.is_multiple_of(LOSSES_PER_FALLBACK) {
            let dropped_bytes = len.min(parameters.fragment_bytes(self.fallback));
            let mut steps = [Fallback::To1200, Fallback::To512].into_iter();
            if let Some(step) = steps.find(|&it| parameters.fragment_bytes(it) < dropped_bytes) {
                (self.fallback, self.fallback_until_ns) =
                    (step, now_ns.saturating_add(FALLBACK_NS));
            }
        }
    }

    /// Whether one packet has kept being lost for `timeout_ns`.
    pub fn has_failed(&self, timeout_ns: u64) -> bool {
        self.losses >= LOSSES_BEFORE_FAILURE && self.last_loss_ns - self.first_loss_ns >= timeout_ns
    }
}
