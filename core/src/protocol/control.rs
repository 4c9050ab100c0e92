//! Control frames, which wait as bits and so can never fill a queue; among them, credit.

use crate::{
    Context, Error,
    credit::Credit,
    engine::{
        Halt, more_memory,
        peer::{News, Owed},
        tasks::Task,
    },
    transport::{Refusal, Transport},
    wire::Frame,
};

impl<T: Transport> Context<T> {
    /// Adds to the control frames that a peer is owed, and sends all that the link takes.
    pub(crate) fn owe(&mut self, peer: u32, owed: Owed) {
        if !self.peers[peer].linked {
            return;
        }
        self.peers[peer].owed |= owed;
        while let Some(next) = self.peers[peer].owed.iter().next() {
            self.peers[peer].owed -= next;
            if let Err(refusal) = self.send_control(peer, next) {
                self.peers[peer].owed |= next;
                if refusal == Refusal::Transport {
                    self.defer(Task::Control.of(peer));
                }
                return;
            }
        }
        self.resume_close(peer);
    }

    fn send_control(&mut self, peer: u32, which: Owed) -> Result<(), Refusal> {
        match which {
            Owed::HELLO => self.send_hello(peer),
            Owed::WELCOME => self.send_welcome(peer),
            Owed::READY => self.send_ready(peer),
            Owed::GRANT => {
                // Unless the peer waits for it, it can ride on a reply, or leave with the next pass.
                let ledger = &self.peers[peer].ledger;
                self.send_frame(peer, Frame::Grant(ledger.total()), !ledger.is_stalled())?;
                self.peers[peer].ledger.settle();
                Ok(())
            }
            Owed::STARVED => {
                self.send_frame(peer, Frame::Starved(self.peers[peer].allowance.granted), false)
            }
            Owed::PROBED => self.send_probed(peer),
            Owed::PROBE => self.send_probe(peer),
            _ => self.send_attachment_frames(peer),
        }
    }

    /// Gives back the credit of a message that takes no room any more; in batches, unless starved.
    #[inline(always)]
    pub(crate) fn return_credit(&mut self, peer: u32, cost: Credit) {
        if self.peers[peer].ledger.free(cost) {
            self.grant(peer);
        }
    }

    #[cold]
    pub(crate) fn grant(&mut self, peer: u32) {
        if !self.peers[peer].owed.contains(Owed::GRANT) {
            self.owe(peer, Owed::GRANT);
        }
    }

    pub(crate) fn on_grant(&mut self, peer: u32, total: Credit) -> Result<(), Error> {
        self.peers[peer].allowance.grant(total);
        self.peers[peer].owed -= Owed::STARVED;
        self.unblock_sends(peer);
        Ok(())
    }

    /// Tells the peer, once for each grant, that we lack credit.
    #[cold]
    pub(crate) fn starve(&mut self, peer: u32) -> Halt {
        let state = &mut self.peers[peer];
        if !core::mem::replace(&mut state.allowance.complained, true) {
            state.traffic.stalls += 1;
            self.trace_step("stall", "credit");
            self.owe(peer, Owed::STARVED);
        }
        Halt::Wait
    }

    pub(crate) fn on_starved(&mut self, peer: u32, seen: Credit) -> Result<(), Error> {
        let ledger = &self.peers[peer].ledger;
        if seen != ledger.granted {
            // A grant is on its way, after which the peer complains again if it must.
        } else if ledger.owes() || self.enlarge_share(peer) {
            self.grant(peer);
        } else if self.peers[peer].ledger.stall() && self.peers[peer].receiving {
            self.tell(peer, News::STALLED);
        }
        self.transport.push();
        Ok(())
    }

    /// Doubles the part of a peer's share that is mostly in use, if the store may grow and can.
    fn enlarge_share(&mut self, peer: u32) -> bool {
        let ledger = &mut self.peers[peer].ledger;
        let double = |held: u32, share: u32| if held >= share / 2 { share } else { 0 };
        let (held, share) = (ledger.held, ledger.share);
        let extra = Credit {
            messages: double(held.messages, share.messages),
            blocks: double(held.blocks, share.blocks),
        };
        let grown = self.config.grows
            && self.store.promise(extra, |bytes| more_memory(self.host, bytes)).is_ok();
        if grown {
            ledger.enlarge(extra);
            self.trace_step("stall", "store grew");
        }
        grown
    }
}
