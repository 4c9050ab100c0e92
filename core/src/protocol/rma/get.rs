//! Gets. Where the transport reads only aligned words, the two ends go through bounce words.

#![allow(unsafe_code)]

use zerocopy::IntoBytes;

use super::{Initiator, Operation, RmaPath, copy_mapped, is_spread, is_spread_by_frames};
use crate::protocol::{Connection, Direction, Outcome, Step};
use crate::state::{Awaited, RequestEntry};
use crate::transport::Transport;
use crate::types::{Obstacle, Window};
use crate::wire::Frame;

/// The words that hold the unaligned start and end of a get until it completes.
#[derive(Clone, Copy, Default)]
pub(super) struct Bounce {
    words: [u64; 2],
    /// For each word: where its wanted bytes start, and how many there are.
    wanted: [(u8, u8); 2],
}

impl Bounce {
    pub fn copy_into(&self, request: &mut RequestEntry) {
        for (end, (skip, len)) in self.wanted.into_iter().enumerate() {
            let bytes = &self.words[end].as_bytes()[skip.into()..][..len.into()];
            request.receive(if end == 0 { 0 } else { request.len() - bytes.len() }, bytes);
        }
    }
}

impl Operation {
    pub(super) fn step_get<T: Transport>(
        &mut self,
        initiator: &mut Initiator<T>,
        request: &mut RequestEntry,
    ) -> Outcome {
        match self.path(initiator, request)? {
            RmaPath::Mapped(range) => {
                copy_mapped(initiator.connection, request, range, Direction::Read)?
            }
            RmaPath::Native(..) if request.remaining().is_empty() => {}
            RmaPath::Native(slot, window) => {
                let (skip, whole_words) = self.alignment(initiator.connection, request, &window);
                if whole_words != 0 && is_spread(initiator.connection, request) {
                    return self.spread(initiator, request, Some((slot, window)), whole_words);
                }
                let connection = &mut *initiator.connection;
                let started = self.read_aligned(connection, request, &window, (skip, whole_words));
                self.note_native(initiator, slot, started)?;
            }
            RmaPath::Frames if is_spread_by_frames(initiator.connection, request) => {
                return self.spread(initiator, request, None, usize::MAX);
            }
            RmaPath::Frames => {
                let frame = Frame::Get {
                    request: request.id(),
                    address: self.next_address(request),
                    len: request.remaining().len() as u64,
                    short_frames: !request.data().is_contiguous(),
                };
                return self.send_for_reply(initiator, request, frame, Awaited::Data);
            }
        }
        Ok(Step::after_moving(request))
    }

    /// How far into a word the rest of it starts, and the bytes of the whole words that start there.
    fn alignment<T>(
        &self,
        connection: &Connection<T>,
        request: &RequestEntry,
        window: &Window,
    ) -> (usize, usize) {
        let word = connection.endpoint.thresholds().link.read_alignment;
        let start = window.address.wrapping_add(self.next_address(request).offset);
        let skip = (start % word as u64) as usize;
        (skip, if skip == 0 { request.remaining().len() / word * word } else { 0 })
    }

    /// Reads the next run of whole words straight into place, or else one word into a bounce word.
    fn read_aligned<T: Transport>(
        &mut self,
        connection: &mut Connection<T>,
        request: &mut RequestEntry,
        window: &Window,
        (skip, whole_words): (usize, usize),
    ) -> Result<(), Obstacle> {
        let word = connection.endpoint.thresholds().link.read_alignment;
        let (offset, remaining) = (self.next_address(request).offset, request.remaining());
        if whole_words != 0 {
            return connection.copy_part(request, Direction::Read, window, offset, whole_words);
        }
        let (end, len) = (usize::from(remaining.start != 0), remaining.len().min(word - skip));
        let (offset, bounce) = (offset.wrapping_sub(skip as u64), &mut self.bounce.words[end]);
        // SAFETY: a request's state never moves, and each word is read into once, and next used when
        // the request has lost its last reference.
        unsafe { connection.read_word(request, window, offset, bounce, len) }?;
        self.bounce.wanted[end] = (skip as u8, len as u8);
        Ok(())
    }
}
