//! The initiator's side of attaching: how each of a peer's regions is reached.

#![allow(unsafe_code)]

use core::ptr::NonNull;

use super::{SLOTS, Span};
use crate::{
    Access, Context, Error,
    engine::{Halt, peer::Owed},
    transport::{Refusal, Transport, Window},
    wire::{Frame, Spot},
};

/// How an operation reaches its range.
#[derive(Clone, Copy)]
pub(super) enum Way {
    Frames,
    /// By loads and stores of exactly this range.
    Mapped(Span),
    /// By the transport, through the attachment in this slot.
    Native(u8, Window),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Status {
    #[default]
    Free,
    /// The owner must be asked.
    Wanted,
    Asked,
    /// The owner does not share the region.
    Denied,
    Attached,
    /// The owner must be told that we have let go, once no operation uses it.
    Recalled,
}

#[derive(Clone, Copy, Default)]
struct Attachment {
    status: Status,
    /// The operations that bypass the owner.
    access: Access,
    /// Whether the transport has to detach it.
    taken_up: bool,
    users: u32,
    len: u64,
    mapped: Option<Span>,
    window: Window,
}

#[derive(Default)]
pub(crate) struct Attachments {
    /// The handle of each slot's region, or zero.
    regions: [u64; SLOTS],
    slots: [Attachment; SLOTS],
    /// Where the search for a denied slot to reuse starts.
    victim: usize,
}

impl Attachments {
    pub fn add_user(&mut self, slot: u8) {
        self.slots[usize::from(slot)].users += 1;
    }
}

impl<T: Transport> Context<T> {
    #[inline(always)]
    pub(super) fn way_to(
        &mut self,
        peer: u32,
        spot: Spot,
        len: usize,
        right: Access,
    ) -> Result<Way, Halt> {
        let state = &self.peers[peer];
        if !state.sizes.link.shares_regions {
            return Ok(Way::Frames);
        }
        let Some(slot) = state.attachments.regions.iter().position(|&region| region == spot.region)
        else {
            return self.start_attaching(peer, spot.region);
        };
        let attachment = &state.attachments.slots[slot];
        match attachment.status {
            Status::Wanted | Status::Asked => Err(Halt::Wait),
            Status::Attached if attachment.access.contains(right) => {
                if state.flushes.is_fenced() {
                    return Err(self.await_fence(peer));
                }
                attachment.access.permits(right, attachment.len, spot.offset, len as u64)?;
                Ok(match attachment.mapped {
                    Some(span) => Way::Mapped(span.part(spot.offset, len)?),
                    None => Way::Native(slot as u8, attachment.window),
                })
            }
            _ => Ok(Way::Frames),
        }
    }

    /// Asks for a region. With every slot in use, the answer is not worth waiting for.
    #[cold]
    fn start_attaching(&mut self, peer: u32, region: u64) -> Result<Way, Halt> {
        let Attachments { regions, slots, victim } = &mut self.peers[peer].attachments;
        let free = slots.iter().position(|it| it.status == Status::Free);
        let denied = || {
            (0..SLOTS)
                .map(|at| (*victim + at) % SLOTS)
                .find(|&slot| slots[slot].status == Status::Denied)
        };
        if let Some(slot) = free.or_else(denied) {
            (regions[slot], slots[slot], *victim) =
                (region, Attachment { status: Status::Wanted, ..Attachment::default() }, slot + 1);
            self.trace_step("stall", "attaching");
            self.owe(peer, Owed::ATTACHMENTS);
        }
        if free.is_some() { Err(Halt::Wait) } else { Ok(Way::Frames) }
    }

    pub(crate) fn send_attachment_frames(&mut self, peer: u32) -> Result<(), Refusal> {
        for slot in 0..SLOTS {
            let attachments = &self.peers[peer].attachments;
            let (frame, next) = match attachments.slots[slot] {
                Attachment { status: Status::Wanted, .. } => (
                    Frame::Attach { slot: slot as u8, region: attachments.regions[slot] },
                    Status::Asked,
                ),
                Attachment { status: Status::Recalled, users: 0, .. } => {
                    self.detach(peer, slot);
                    (Frame::Detached { slot: slot as u8 }, Status::Free)
                }
                _ => continue,
            };
            self.send_frame(peer, frame, false)?;
            self.peers[peer].attachments.slots[slot].status = next;
            if next == Status::Free {
                self.peers[peer].attachments.regions[slot] = 0;
            }
        }
        self.send_loan_frames(peer)
    }

    pub(crate) fn on_attached(
        &mut self,
        peer: u32,
        slot: u8,
        grant: Option<(Window, u64, Access)>,
    ) -> Result<(), Error> {
        let state = &mut self.peers[peer];
        let attachment = state
            .attachments
            .slots
            .get_mut(usize::from(slot))
            .filter(|it| it.status == Status::Asked);
        let attachment =
            attachment.ok_or(Error::Protocol("it shares a region that was not asked for"))?;
        attachment.status = if grant.is_some() { Status::Attached } else { Status::Denied };
        if let Some((window, len, access)) = grant
            && let Ok(bytes) = usize::try_from(len)
            && let Some(reach) = self.transport.attach(state.link, &window, bytes, access)
        {
            // SAFETY: the transport keeps the mapping until `detach`, which ends all use of it.
            let mapped = reach
                .mapped
                .map(|start| unsafe { Span::new(NonNull::slice_from_raw_parts(start, bytes)) });
            let possible = match mapped {
                Some(_) if cfg!(target_has_atomic = "64") => Access::all(),
                Some(_) => Access::READ | Access::WRITE,
                None => Access::READ | Access::WRITE | Access::ATOMIC_BASIC,
            };
            *attachment = Attachment {
                access: access & reach.access & possible,
                taken_up: true,
                len,
                mapped,
                window,
                ..*attachment
            };
        }
        self.unblock_sends(peer);
        Ok(())
    }

    pub(crate) fn on_recall(&mut self, peer: u32, slot: u8) -> Result<(), Error> {
        let attachment = self.peers[peer]
            .attachments
            .slots
            .get_mut(usize::from(slot))
            .filter(|it| it.status == Status::Attached);
        attachment.ok_or(Error::Protocol("it recalls a region that is not attached"))?.status =
            Status::Recalled;
        self.owe(peer, Owed::ATTACHMENTS);
        self.unblock_sends(peer);
        Ok(())
    }

    pub(super) fn remove_user(&mut self, peer: u32, slot: u8) {
        let attachment = &mut self.peers[peer].attachments.slots[usize::from(slot)];
        attachment.users -= 1;
        if attachment.users == 0 && attachment.status == Status::Recalled {
            self.owe(peer, Owed::ATTACHMENTS);
        }
    }

    fn detach(&mut self, peer: u32, slot: usize) {
        let state = &mut self.peers[peer];
        let attachment = &mut state.attachments.slots[slot];
        (attachment.access, attachment.mapped) = (Access::empty(), None);
        if core::mem::take(&mut attachment.taken_up) {
            self.transport.detach(state.link, &attachment.window);
        }
    }

    pub(crate) fn detach_all(&mut self, peer: u32) {
        (0..SLOTS).for_each(|slot| self.detach(peer, slot));
    }
}
