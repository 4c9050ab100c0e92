//! Remote atomics.

use super::Way;
use crate::{
    Atomic, Context, Endpoint, Error, Key, Posted, Word,
    data::Data,
    engine::{
        Flow, Step,
        operation::{Expects, Phase},
    },
    transport::{Token, Transport},
    wire::{Frame, Label, Serial, Spot, Ticket, Update},
};

impl<T: Transport> Context<T> {
    /// Updates a word in a peer's region. As with a put, it takes a [`flush`](Self::flush) to know
    /// that it is done.
    pub fn atomic<W: Word>(
        &mut self,
        peer: Endpoint,
        key: &Key,
        offset: u64,
        atomic: Atomic<W>,
    ) -> Result<Posted, Error> {
        self.start_atomic(peer, key, offset, atomic.into(), false)
    }

    /// Updates a word in a peer's region, and completes with its earlier value in `fetched`.
    ///
    /// ```
    #[doc = connected!()]
    /// let region = worker.register(Buffer::copy_of(&40u64), Access::ATOMIC)?;
    /// let key = worker.key(region)?;
    /// let adding = worker.fetch_atomic(peer, &key, 0, Atomic::Add(2u64))?;
    /// assert_eq!(worker.wait_for(&mut Hold, adding, patience)?.checked()?.fetched, 40);
    /// # Ok::<(), spinwire::Error>(())
    /// ```
    pub fn fetch_atomic<W: Word>(
        &mut self,
        peer: Endpoint,
        key: &Key,
        offset: u64,
        atomic: Atomic<W>,
    ) -> Result<Posted, Error> {
        self.start_atomic(peer, key, offset, atomic.into(), true)
    }

    fn start_atomic(
        &mut self,
        peer: Endpoint,
        key: &Key,
        offset: u64,
        update: Update,
        fetch: bool,
    ) -> Result<Posted, Error> {
        let aim = self.aim(peer, key, offset, update.len(), update.right())?;
        self.reserve_requests(1)?;
        let handle = self.start_remote(
            aim,
            Phase::Atomic { update, fetch },
            Label::default(),
            Data::default(),
        );
        Ok(self.posted(handle))
    }

    pub(crate) fn step_atomic(&mut self, request: u32, update: Update, fetch: bool) -> Step {
        let way = self.way_of(request, update.len(), update.right())?;
        let ticket = fetch.then(|| self.ticket(request));
        let operation = &mut self.requests[request];
        let (peer, spot) = (operation.peer(), operation.work.spot);
        let frame = Frame::Atomic { ticket, spot, update, epoch: operation.work.epoch };
        match way {
            Way::Mapped(word) => {
                let earlier = word.update(update)?;
                operation.fetched = if fetch { earlier } else { 0 };
                self.count_mapped(peer, update.len());
            }
            Way::Native(slot, window) => {
                if let Err(obstacle) = self.transport.atomic(
                    self.peers[peer].link,
                    &window,
                    spot.offset,
                    update.operation,
                    Token(request),
                ) {
                    return self.sidestep(request, obstacle);
                }
                operation.work.parts += 1;
                self.take_off(request, Some(slot));
            }
            Way::Frames if fetch => {
                self.ask(request, frame)?;
                self.requests[request].expect(Expects::Word);
            }
            Way::Frames => {
                self.send_frame(peer, frame, true)?;
                self.peers[peer].flushes.note_frame_write();
            }
        }
        Ok(Flow::Done)
    }

    pub(crate) fn on_atomic(
        &mut self,
        peer: u32,
        ticket: Option<Ticket>,
        spot: Spot,
        update: Update,
        epoch: Serial,
    ) -> Result<(), Error> {
        let record = ticket.map(|ticket| self.admit_question(peer, ticket)).transpose()?;
        match (record, self.apply(spot, update)) {
            (Some(record), outcome) => self.answer(record, outcome),
            (None, Err(error)) => self.report_at_flush(peer, error, epoch),
            (None, Ok(_)) => {}
        }
        Ok(())
    }
}
