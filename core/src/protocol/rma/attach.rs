//! The initiator's side of attaching: how each of a peer's regions is reached.

#![allow(unsafe_code)]

use core::ptr::NonNull;

use super::{Initiator, SLOTS};
use crate::protocol::{Blocked, Connection};
use crate::state::{EndpointEntry, PendingControl, Senders, Span};
use crate::transport::Transport;
use crate::types::{Access, Error, LinkId, Refusal, RemoteAddress, Window};
use crate::wire::Frame;

/// How an operation reaches its range.
#[derive(Clone, Copy)]
pub(super) enum RmaPath {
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
    Requested,
    /// The owner does not share the region.
    Denied,
    Attached,
    /// The owner wants it back, and is told so once no operation uses it.
    Detaching,
}

#[derive(Clone, Copy, Default)]
struct Attachment {
    status: Status,
    /// The operations that bypass the owner.
    access: Access,
    /// The transport has attached it, and has to detach it.
    in_transport: bool,
    users: u32,
    len: u64,
    mapped: Option<Span>,
    window: Window,
}

impl Attachment {
    fn detach(&mut self, transport: &mut impl Transport, link: LinkId) {
        (self.access, self.mapped) = (Access::empty(), None);
        if core::mem::take(&mut self.in_transport) {
            transport.detach(link, &self.window);
        }
    }
}

#[derive(Default)]
pub(crate) struct Attachments {
    /// What the peer calls each slot's region. It means nothing while the slot is free.
    regions: [u64; SLOTS],
    slots: [Attachment; SLOTS],
    /// Where the search for a denied slot to reuse starts.
    next_victim: usize,
}

impl<T: Transport> Initiator<'_, '_, T> {
    /// How an operation that needs `right` reaches `len` bytes at `address`.
    #[inline]
    pub(super) fn path(
        &mut self,
        address: RemoteAddress,
        len: usize,
        right: Access,
    ) -> Result<RmaPath, Blocked> {
        if !self.connection.endpoint.thresholds().link.shares_regions {
            return Ok(RmaPath::Frames);
        }
        let Attachments { regions, slots, .. } = &*self.attachments;
        let is_wanted =
            |&slot: &usize| regions[slot] == address.region && slots[slot].status != Status::Free;
        let Some(slot) = (0..SLOTS).find(is_wanted) else {
            return self.attachments.request(self.connection, address.region);
        };
        let attachment = &slots[slot];
        match attachment.status {
            Status::Wanted | Status::Requested => Err(Blocked::Wait),
            Status::Attached if attachment.access.contains(right) => {
                self.flushes.check_fence(self.connection)?;
                attachment.access.permits(right, attachment.len, address.offset, len as u64)?;
                Ok(match attachment.mapped {
                    Some(span) => RmaPath::Mapped(span.part(address.offset, len)?),
                    None => RmaPath::Native(slot as u8, attachment.window),
                })
            }
            _ => Ok(RmaPath::Frames),
        }
    }
}

impl Attachments {
    /// Asks for a region. With every slot in use, the answer is not worth waiting for.
    #[cold]
    fn request<T: Transport>(
        &mut self,
        connection: &mut Connection<T>,
        region: u64,
    ) -> Result<RmaPath, Blocked> {
        let free = self.slots.iter().position(|it| it.status == Status::Free);
        let mut victims = (0..SLOTS).map(|at| (self.next_victim + at) % SLOTS);
        let denied = || victims.find(|&slot| self.slots[slot].status == Status::Denied);
        if let Some(slot) = free.or_else(denied) {
            self.slots[slot] = Attachment { status: Status::Wanted, ..Attachment::default() };
            (self.regions[slot], self.next_victim) = (region, slot + 1);
            connection.trace_step("stall", "attaching");
            connection.endpoint.raise_control(PendingControl::ATTACHMENTS);
        }
        if free.is_some() { Err(Blocked::Wait) } else { Ok(RmaPath::Frames) }
    }

    /// Sends each `Attach` and `Detached` that is due.
    pub fn send_frames<T: Transport>(
        &mut self,
        connection: &mut Connection<T>,
    ) -> Result<(), Refusal> {
        for (slot, (attachment, &region)) in (0..).zip(self.slots.iter_mut().zip(&self.regions)) {
            let (frame, next) = match attachment.status {
                Status::Wanted => (Frame::Attach { slot, region }, Status::Requested),
                Status::Detaching if attachment.users == 0 => {
                    attachment.detach(connection.transport, connection.endpoint.link());
                    (Frame::Detached { slot }, Status::Free)
                }
                _ => continue,
            };
            connection.send_frame(frame, false)?;
            attachment.status = next;
        }
        Ok(())
    }

    fn in_status(&mut self, slot: u8, status: Status) -> Option<&mut Attachment> {
        self.slots.get_mut(usize::from(slot)).filter(|it| it.status == status)
    }

    pub fn on_attached<T: Transport>(
        &mut self,
        connection: &mut Connection<T>,
        slot: u8,
        grant: Option<(Window, u64, Access)>,
    ) -> Result<(), Error> {
        let attachment = self
            .in_status(slot, Status::Requested)
            .ok_or(Error::Protocol("it shares a region that was not asked for"))?;
        attachment.status = if grant.is_some() { Status::Attached } else { Status::Denied };
        let link = connection.endpoint.link();
        if let Some((window, len, access)) = grant
            && let Ok(bytes) = usize::try_from(len)
            && let Some(reach) = connection.transport.attach(link, &window, bytes, access)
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
            let access = access & reach.access & possible;
            *attachment =
                Attachment { access, in_transport: true, len, mapped, window, ..*attachment };
        }
        connection.endpoint.wake(Senders::PROGRAM);
        Ok(())
    }

    pub fn on_detach_request(
        &mut self,
        endpoint: &mut EndpointEntry,
        slot: u8,
    ) -> Result<(), Error> {
        let attachment = self
            .in_status(slot, Status::Attached)
            .ok_or(Error::Protocol("it wants back a region that is not attached"))?;
        attachment.status = Status::Detaching;
        endpoint.raise_control(PendingControl::ATTACHMENTS);
        endpoint.wake(Senders::PROGRAM);
        Ok(())
    }

    pub(super) fn add_user(&mut self, slot: u8) {
        self.slots[usize::from(slot)].users += 1;
    }

    pub(super) fn remove_user(&mut self, endpoint: &mut EndpointEntry, slot: u8) {
        let attachment = &mut self.slots[usize::from(slot)];
        attachment.users -= 1;
        if attachment.users == 0 && attachment.status == Status::Detaching {
            endpoint.raise_control(PendingControl::ATTACHMENTS);
        }
    }

    /// Lets go of every region, before the link is closed.
    pub fn detach_all(&mut self, transport: &mut impl Transport, link: LinkId) {
        for attachment in &mut self.slots {
            attachment.detach(transport, link);
        }
    }
}
