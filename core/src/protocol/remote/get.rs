//! Gets. Where the transport reads only aligned words, the two ends are bounced.

use zerocopy::IntoBytes;

use super::Way;
use crate::{
    Access, Buffer, Context, Endpoint, Error, Key, Posted, Refused,
    engine::{
        Flow, Halt, Step,
        operation::{Expects, Operation, Phase},
    },
    store::{Content, Record},
    transport::{Finish, Obstacle, Transport, Window},
    wire::{Frame, Label, Spot, Ticket},
};

/// The words that hold the unaligned start and end of a get until it completes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Bounce {
    pub words: [u64; 2],
    /// For each word: where its wanted bytes start, and how many there are.
    wanted: [(u8, u8); 2],
}

impl Operation {
    /// Copies the bounced ends into place.
    pub(super) fn unbounce(&mut self) {
        let Bounce { words, wanted } = self.work.bounce;
        for (end, (skip, len)) in
            wanted.map(|(skip, len)| (usize::from(skip), usize::from(len))).into_iter().enumerate()
        {
            let offset = if end == 0 { 0 } else { self.len - len };
            self.receive(offset, &words[end].as_bytes()[skip..][..len]);
        }
    }
}

/// The initiator.
impl<T: Transport> Context<T> {
    /// Fills a buffer from a peer's region. Any offset and length works.
    ///
    /// ```
    #[doc = connected!()]
    /// let region = worker.register(Buffer::copy_of(b"remote memory"), Access::READ)?;
    /// let key = worker.key(region)?;
    /// let getting = worker.get(peer, &key, 7, Buffer::zeroed(6))?;
    /// assert_eq!(worker.wait_for(&mut Hold, getting, patience)?.checked()?.data(), b"memory");
    /// # Ok::<(), spinwire::Error>(())
    /// ```
    pub fn get(
        &mut self,
        peer: Endpoint,
        key: &Key,
        offset: u64,
        buffer: Buffer,
    ) -> Result<Posted, Refused> {
        let aim = self.aim(peer, key, offset, buffer.len(), Access::READ);
        self.post(aim, buffer, |cx, aim, data| {
            cx.start_remote(aim, Phase::Get, Label::default(), data)
        })
    }

    pub(crate) fn step_get(&mut self, request: u32) -> Step {
        match self.way_of(request, self.requests[request].len, Access::READ)? {
            Way::Mapped(range) => self.copy_mapped(request, range, true)?,
            Way::Native(..) if self.requests[request].len == 0 => {}
            Way::Native(slot, window) => match self.read_aligned(request, &window) {
                Ok(()) => self.take_off(request, Some(slot)),
                Err(obstacle) => return self.sidestep(request, obstacle),
            },
            Way::Frames => {
                let operation = &self.requests[request];
                let (work, in_pieces) = (&operation.work, !operation.data.is_contiguous());
                let spot = Spot { offset: work.spot.offset + work.done as u64, ..work.spot };
                self.ask(
                    request,
                    Frame::Get {
                        ticket: self.ticket(request),
                        spot,
                        len: (work.end - work.done) as u64,
                        in_pieces,
                    },
                )?;
                self.requests[request].expect(Expects::Data);
                return Ok(Flow::Done);
            }
        }
        Ok(self.requests[request].work.flow())
    }

    /// Reads the next run of whole words straight into place, or else one word into a bounce.
    fn read_aligned(&mut self, request: u32, window: &Window) -> Result<(), Obstacle> {
        let operation = &self.requests[request];
        let (limits, work) = (&self.peers[operation.peer()].sizes.link, &operation.work);
        let (word, offset, left) =
            (limits.read_alignment, work.spot.offset + work.done as u64, work.end - work.done);
        let skip = (window.address.wrapping_add(offset) % word as u64) as usize;
        if skip == 0 && left >= word {
            return self.read_part(
                request,
                window,
                offset,
                left.min(limits.max_copy) / word * word,
            );
        }
        let (end, len) = (usize::from(work.done != 0), left.min(word - skip));
        self.read_bounced(request, window, offset.wrapping_sub(skip as u64), end, len)?;
        self.requests[request].work.bounce.wanted[end] = (skip as u8, len as u8);
        Ok(())
    }
}

/// The target.
impl<T: Transport> Context<T> {
    pub(crate) fn on_get(
        &mut self,
        peer: u32,
        ticket: Ticket,
        spot: Spot,
        len: u64,
        in_pieces: bool,
    ) -> Result<(), Error> {
        let record = self.admit_question(peer, ticket)?;
        match self.locate(spot, len, Access::READ) {
            Ok((region, _)) if len != 0 => {
                self.regions[region].holds += 1;
                self.store[record].len = len as usize;
                self.store[record].content = Content::Range {
                    region,
                    offset: spot.offset as usize,
                    in_pieces,
                    in_flight: 0,
                };
                self.reply(record);
            }
            outcome => self.answer(record, outcome.map(|_| 0)),
        }
        Ok(())
    }

    /// Sends the next part of a get's reply.
    ///
    /// The last byte frees the peer's reply slot, so the record must be free by then too: that
    /// byte is copied, and only after every gathered part has finished.
    pub(crate) fn step_range(&mut self, record: u32, ticket: Ticket) -> Step {
        let Record {
            peer,
            len,
            done,
            content: Content::Range { region, offset, in_pieces, in_flight },
            ..
        } = self.store[record]
        else {
            return Ok(Flow::Done);
        };
        let (link, limits, header) =
            (self.peers[peer].link, self.peers[peer].sizes.link, Frame::Data { ticket }.header());
        let rest = self.regions[region].span().part((offset + done) as u64, len - done)?;
        let gathered =
            (len - done - 1).min(if in_pieces { limits.max_body } else { limits.max_gathered });
        let sent = if len - done > limits.max_body && gathered >= limits.gather_from {
            let late =
                self.send_span(link, header, rest.part(0, gathered)?, record)? == Finish::Later;
            self.store[record].content = Content::Range {
                region,
                offset,
                in_pieces,
                in_flight: in_flight + u32::from(late),
            };
            gathered
        } else if len - done <= limits.max_body && in_flight != 0 {
            self.trace_step("stall", "gathered reply");
            return Err(Halt::Wait);
        } else {
            self.send_built(link, header, (len - done).min(limits.max_body), true, |slot| {
                rest.part(0, slot.len())?.read(slot);
                Ok(slot.len())
            })?
        };
        self.store[record].done += sent;
        Ok(if done + sent == len { Flow::Done } else { Flow::Again })
    }

    /// A gathered part of a reply has finished.
    pub(crate) fn range_sent(&mut self, record: u32) {
        if let Record { peer, content: Content::Range { in_flight, .. }, .. } =
            &mut self.store[record]
        {
            *in_flight -= 1;
            let peer = *peer;
            self.schedule_replies(peer);
        }
    }
}
