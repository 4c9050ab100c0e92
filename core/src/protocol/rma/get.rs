//! Gets. Where the transport reads only aligned words, the two ends go through bounce words.

#![allow(unsafe_code)]

use zerocopy::IntoBytes;

use super::{Initiator, Operation, RmaPath, copy_mapped};
use crate::{
    protocol::{
        connection::{Connection, Direction},
        outcome::{Outcome, Step},
    },
    state::requests::{Awaited, RequestEntry},
    transport::Transport,
    types::{Obstacle, Window},
    wire::Frame,
};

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
                let started = self.read_aligned(initiator.connection, request, &window);
                self.note_native(initiator, slot, started)?;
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

    /// Reads the next run of whole words straight into place, or else one word into a bounce word.
    fn read_aligned<T: Transport>(
        &mut self,
        connection: &mut Connection<T>,
        request: &mut RequestEntry,
        window: &Window,
    ) -> Result<(), Obstacle> {
        let word = connection.endpoint.thresholds().link.read_alignment;
        let (offset, remaining) = (self.next_address(request).offset, request.remaining());
        let skip = (window.address.wrapping_add(offset) % word as u64) as usize;
        if skip == 0 && remaining.len() >= word {
            let whole_words = remaining.len() / word * word;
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
