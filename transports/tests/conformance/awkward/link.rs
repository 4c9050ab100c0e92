//! One link's unfinished work, which advances by chance.

use std::collections::VecDeque;
use std::ptr::NonNull;

use spinwire::transport::{Header, LinkEvent, LinkId, Token, Window};
use spinwire::{Atomic, Error};

use super::network::{Network, WINDOW};

/// A xorshift generator.
pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        (self.0 >> 32) as usize % bound
    }
}

pub enum Body {
    Copied(Vec<u8>),
    /// Read only when the frame leaves, so that a buffer that was given back early shows.
    Gathered(NonNull<[u8]>, Token),
}

pub enum Native {
    Read(NonNull<[u8]>),
    Write(NonNull<[u8]>),
    Atomic(Atomic),
}

#[derive(Default)]
pub struct Link {
    pub end: usize,
    pub outbox: VecDeque<(Header, Body)>,
    pub natives: Vec<(Window, u64, Native, Token)>,
    /// What is left of a destination, and of the body that goes there.
    pub filling: Option<(NonNull<[u8]>, Vec<u8>)>,
    /// From `receive_into` until the core has taken `Filled`.
    pub stalled: bool,
    pub refused: bool,
    pub down: bool,
}

impl Link {
    pub fn is_full(&self) -> bool {
        self.outbox.len() >= WINDOW || self.natives.len() >= WINDOW
    }

    fn can_send(&self, network: &Network) -> bool {
        !self.outbox.is_empty() && network.ends[self.end ^ 1].inbound.len() < WINDOW
    }

    pub fn can_receive(&self, network: &Network) -> bool {
        !self.down && !self.stalled && !network.ends[self.end].inbound.is_empty()
    }

    pub fn has_work(&self, network: &Network) -> bool {
        let is_due = self.refused && !self.is_full() || network.ends[self.end ^ 1].closed;
        let is_busy = self.stalled || !self.natives.is_empty();
        !self.down && (is_due || is_busy || self.can_send(network) || self.can_receive(network))
    }

    pub fn advance(
        &mut self,
        link: LinkId,
        network: &mut Network,
        dice: &mut Dice,
        events: &mut VecDeque<LinkEvent>,
    ) {
        if self.down {
            return;
        }
        if self.fill(dice) {
            events.push_back(LinkEvent::Filled(link));
        }
        if network.ends[self.end ^ 1].closed {
            if !self.stalled && network.ends[self.end].inbound.is_empty() {
                self.down = true;
                events.push_back(LinkEvent::Down(link, Error::PeerLost));
            }
            return;
        }
        let mut finish =
            |token, fetched| events.push_back(LinkEvent::Finished { link, token, fetched });
        while self.can_send(network) && dice.below(6) != 0 {
            let (header, body) = self.outbox.pop_front().unwrap();
            let body = match body {
                Body::Copied(bytes) => bytes,
                Body::Gathered(bytes, token) => {
                    finish(token, 0);
                    // SAFETY: the core keeps the body readable until it hears that the send finished.
                    unsafe { bytes.as_ref() }.to_vec()
                }
            };
            network.deliver(self.end, header, body);
        }
        // Native operations pass frames and each other, and are passed by them.
        while !self.natives.is_empty() && dice.below(3) == 0 {
            let (window, offset, native, token) =
                self.natives.swap_remove(dice.below(self.natives.len()));
            let span = network.nodes[network.ends[self.end ^ 1].node].spans[&window.key];
            let mut fetched = 0;
            match native {
                // SAFETY: the core keeps the memory writable until it hears that the read finished.
                Native::Read(mut into) => span.read(offset, unsafe { into.as_mut() }),
                // SAFETY: the core keeps the memory readable until it hears that the write finished.
                Native::Write(from) => span.write(offset, unsafe { from.as_ref() }),
                Native::Atomic(operation) => fetched = span.update(offset, operation),
            }
            finish(token, fetched);
        }
        if self.refused && !self.is_full() && dice.below(2) == 0 {
            self.refused = false;
            events.push_back(LinkEvent::Writable(link));
        }
    }

    /// Writes a part of the destination, and says whether that was the last.
    fn fill(&mut self, dice: &mut Dice) -> bool {
        let Some((destination, mut body)) = self.filling.take() else { return false };
        let (left, start) = (destination.len().min(body.len()), destination.cast::<u8>());
        let part = left.min(dice.below(400));
        // SAFETY: the part lies inside the destination, which stays writable until it is filled.
        let rest = unsafe {
            start.as_ptr().copy_from(body.as_ptr(), part);
            NonNull::slice_from_raw_parts(start.add(part), left - part)
        };
        self.filling = (part < left).then(|| (rest, body.split_off(part)));
        part == left
    }
}
