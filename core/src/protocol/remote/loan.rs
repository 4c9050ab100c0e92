//! The owner's side of attaching: which regions a link's peer can reach without us.
//!
//! Loans belong to the link, since after a forced close the peer can write until it notices.

use super::SLOTS;
use crate::{
    Context, Error,
    engine::peer::Owed,
    transport::{LinkId, Refusal, Transport},
    wire::Frame,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Loan {
    #[default]
    Free,
    /// The peer waits to hear about the region with this handle.
    Asked(u64),
    Lent(u32),
    /// The peer must be told to let go.
    Due(u32),
    Recalled(u32),
}

#[derive(Default)]
pub(crate) struct Loans([Loan; SLOTS]);

impl<T: Transport> Context<T> {
    fn loan(&mut self, peer: u32, slot: u8) -> Option<&mut Loan> {
        self.links[self.peers[peer].link.0].loans.0.get_mut(usize::from(slot))
    }

    pub(crate) fn on_attach(&mut self, peer: u32, slot: u8, region: u64) -> Result<(), Error> {
        let loan = self.loan(peer, slot).filter(|loan| **loan == Loan::Free);
        *loan.ok_or(Error::Protocol("it attaches in a slot that is not free"))? =
            Loan::Asked(region);
        self.owe(peer, Owed::ATTACHMENTS);
        Ok(())
    }

    pub(crate) fn on_detached(&mut self, peer: u32, slot: u8) -> Result<(), Error> {
        let Some(loan @ &mut Loan::Recalled(region)) = self.loan(peer, slot) else {
            return Err(Error::Protocol("it detached a region that was not recalled"));
        };
        *loan = Loan::Free;
        self.let_go(region);
        Ok(())
    }

    pub(super) fn send_loan_frames(&mut self, peer: u32) -> Result<(), Refusal> {
        let link = self.peers[peer].link;
        for slot in 0..SLOTS as u8 {
            let next = match self.links[link.0].loans.0[usize::from(slot)] {
                Loan::Asked(bits) => self.answer_attach(peer, slot, bits)?,
                Loan::Due(region) => self
                    .send_frame(peer, Frame::Recall { slot }, false)
                    .map(|()| Loan::Recalled(region))?,
                unchanged => unchanged,
            };
            self.links[link.0].loans.0[usize::from(slot)] = next;
        }
        Ok(())
    }

    fn answer_attach(&mut self, peer: u32, slot: u8, bits: u64) -> Result<Loan, Refusal> {
        let shared = self.named_region(bits).and_then(|region| {
            Some((region, self.transport.share(self.peers[peer].link, region)?))
        });
        let grant = shared.map(|(region, (window, access))| {
            let registration = &self.regions[region];
            (window, registration.span().raw().len() as u64, access & registration.access)
        });
        self.send_frame(peer, Frame::Attached { slot, grant }, false)?;
        let Some((region, _)) = shared else { return Ok(Loan::Free) };
        self.regions[region].holds += 1;
        Ok(Loan::Lent(region))
    }

    /// Asks every peer that has a region attached to let go.
    pub(super) fn recall(&mut self, region: u32) {
        // The deregistration itself is one of the holds.
        let mut unfound = self.regions[region].holds - 1;
        for link in (0..self.links.capacity() as u32).map(LinkId) {
            if unfound == 0 {
                break;
            }
            let before = unfound;
            for loan in
                self.links[link.0].loans.0.iter_mut().filter(|loan| **loan == Loan::Lent(region))
            {
                *loan = Loan::Due(region);
                unfound -= 1;
            }
            if let Some(peer) = self.owner(link).filter(|_| unfound != before) {
                self.owe(peer, Owed::ATTACHMENTS);
            }
        }
    }

    /// A link was released, so its peer can reach nothing any more.
    pub(crate) fn end_loans(&mut self, link: LinkId) {
        for loan in core::mem::take(&mut self.links[link.0].loans).0 {
            if let Loan::Lent(region) | Loan::Due(region) | Loan::Recalled(region) = loan {
                self.let_go(region);
            }
        }
    }
}
