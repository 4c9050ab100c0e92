//! From receive completions to frames for the core.

#![allow(unsafe_code)]

use std::ptr::NonNull;

use spinwire_core::Error;
use spinwire_core::transport::{Arrival, Header, LinkId};
use spinwire_linux::verbs::{Completion, Status};

use super::FRAME_BYTES;
use super::connection::State;
use super::links::Links;
use super::send::failure;
use crate::common::system;
use crate::rdma::Batch;

/// A frame that waits for the core.
#[derive(Clone, Copy)]
pub(super) struct Frame {
    pub(super) link: LinkId,
    /// `None` for the link's greeting.
    pub(super) slot: Option<u32>,
    /// With its header.
    pub(super) len: usize,
}

impl Links {
    /// Takes one batch of receive completions, and returns their number.
    pub(super) fn poll_receives(&mut self) -> usize {
        let mut batch = Batch::new();
        if let Err(error) = self.shared.received.poll(&mut batch) {
            self.fail_device(system(error));
        }
        self.may_have_input = batch.is_full();
        for completion in &batch {
            let (slot, len) = (completion.id() as u32, completion.received_bytes());
            let link = self.by_queue_pair.get(&completion.queue_pair()).copied();
            match link.map(|link| (link, self.check_receive(link, completion))) {
                Some((link, Ok(true))) => {
                    self.arrivals.push_back(Frame { link, slot: Some(slot), len });
                }
                Some((link, Err(error))) => {
                    self.fail(link, error);
                    self.recycle(slot);
                }
                _ => self.recycle(slot),
            }
        }
        batch.len()
    }

    /// Takes a completion's grant, and says whether there is a frame to deliver too.
    fn check_receive(&mut self, link: LinkId, completion: &Completion) -> Result<bool, Error> {
        if completion.status() != Status::Success {
            return Err(failure(completion.status()));
        }
        let Some(connection) = self.connection(link) else { return Ok(false) };
        let state = connection.state;
        if matches!(state, State::Down | State::Failed(Error::Protocol(_))) {
            return Ok(false);
        }
        if !completion.immediate().is_some_and(|grant| connection.credit.take_grant(grant)) {
            return Err(Error::Protocol("it granted credit for frames that were never sent"));
        }
        let is_frame = match completion.received_bytes() {
            0 => false,
            Header::BYTES..=FRAME_BYTES if connection.credit.receive() => true,
            Header::BYTES..=FRAME_BYTES => return Err(Error::Protocol("it sent without credit")),
            _ => return Err(Error::Protocol("a frame has an impossible length")),
        };
        connection.arrivals += u32::from(is_frame);
        connection.has_received = true;
        // Data can overtake rdma_cm's confirmation.
        if state == State::Accepted {
            self.establish(link)
        } else {
            self.notify_writable(link)
        }
        Ok(is_frame)
    }

    pub(super) fn receive(&mut self) -> Option<Arrival> {
        if self.arrivals.is_empty() && self.may_have_input {
            self.poll_receives();
        }
        let Frame { link, slot, len } = self.arrivals.pop_front()?;
        let connection = self.connections[link.index()].as_deref_mut()?;
        connection.arrivals -= 1;
        self.current_slot = slot;
        let start: NonNull<u8> = match slot {
            Some(slot) => self.shared.incoming.bytes(slot, len).cast(),
            None => {
                *self.current_greeting = connection.greeting.take()?;
                NonNull::from(&self.current_greeting.words).cast()
            }
        };
        // SAFETY: a frame is at least a header long, and the device has finished with its slot.
        let (header, body) = unsafe { (start.cast().read(), start.add(Header::BYTES)) };
        let header = Header::from_bytes(header);
        Some(Arrival { link, header, len: len - Header::BYTES, body: Some(body) })
    }

    pub(super) fn consume(&mut self, link: LinkId) {
        let Some(slot) = self.current_slot.take() else { return };
        self.recycle(slot);
        if let Some(connection) = self.connection(link) {
            connection.credit.consume();
            if connection.credit.needs_grant() {
                self.grant(link);
            }
        }
    }

    pub(super) fn discard_arrivals(&mut self, link: LinkId) {
        for _ in 0..self.arrivals.len() {
            match self.arrivals.pop_front() {
                Some(frame) if frame.link != link => self.arrivals.push_back(frame),
                Some(Frame { slot: Some(slot), .. }) => self.recycle(slot),
                _ => {}
            }
        }
    }

    fn recycle(&mut self, slot: u32) {
        // SAFETY: each caller took the slot from its completion, from `arrivals` or from `current_slot`,
        // which were its only owners.
        if let Err(error) = unsafe { self.shared.recycle(slot) } {
            self.fail_device(error);
        }
    }
}
