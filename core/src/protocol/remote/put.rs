//! Puts, and their notifications.

use core::ptr::NonNull;

use super::{Span, Way};
use crate::{
    Access, Active, Buffer, Completion, Context, Endpoint, Error, Key, Posted, Refused,
    credit::Credit,
    engine::{Flow, Halt, Step, operation::Phase, peer::Filling},
    protocol::flush::merge,
    transport::{Obstacle, Transport},
    wire::{Fault, Frame, Label, Serial, Spot},
};

/// The initiator.
impl<T: Transport> Context<T> {
    /// Copies `bytes` to a peer's region now, or has no effect. The rules are those of
    /// [`try_send`](Self::try_send); the first put to a region may be refused while it is attached.
    #[inline(always)]
    pub fn try_put(
        &mut self,
        peer: Endpoint,
        key: &Key,
        offset: u64,
        bytes: &[u8],
    ) -> Result<(), Error> {
        self.put_express(peer, key, offset, bytes, true)
            .map_err(|halt| self.explain(peer, bytes.len(), halt))
    }

    /// Writes a buffer to a peer's region. Completion only gives the buffer back: it takes a
    /// [`flush`](Self::flush) to know that the data is there, or that the key was stale.
    ///
    /// ```
    #[doc = connected!()]
    /// let region = worker.register(Buffer::zeroed(64), Access::WRITE)?;
    /// let key = worker.key(region)?;
    /// let _ = worker.put(peer, &key, 8, Buffer::copy_of(b"halo"))?;
    /// let flushing = worker.flush(peer)?;
    /// worker.wait_for(&mut Hold, flushing, patience)?.checked()?;
    ///
    /// let mut seen = [0; 4];
    /// worker.read_region(region, 8, &mut seen)?;
    /// assert_eq!(seen, *b"halo");
    /// # Ok::<(), spinwire::Error>(())
    /// ```
    #[inline(always)]
    pub fn put(
        &mut self,
        peer: Endpoint,
        key: &Key,
        offset: u64,
        buffer: Buffer,
    ) -> Result<Posted, Refused> {
        if self.put_express(peer, key, offset, &buffer, false).is_ok() {
            return Ok(Posted::Done(Completion::immediate(peer, buffer.len(), buffer)));
        }
        self.put_queued(peer, key, offset, buffer, Label::default())
    }

    /// Like [`put`](Self::put), and the peer's handler gets an empty active message once the data
    /// is there. It gets none if the put fails.
    pub fn put_notify(
        &mut self,
        peer: Endpoint,
        key: &Key,
        offset: u64,
        buffer: Buffer,
        notification: impl Into<Active>,
    ) -> Result<Posted, Refused> {
        self.put_queued(peer, key, offset, buffer, notification.into().label)
    }

    #[inline(never)]
    fn put_queued(
        &mut self,
        peer: Endpoint,
        key: &Key,
        offset: u64,
        buffer: Buffer,
        label: Label,
    ) -> Result<Posted, Refused> {
        let aim = self.aim(peer, key, offset, buffer.len(), Access::WRITE);
        self.post(aim, buffer, |cx, aim, data| cx.start_remote(aim, Phase::Put, label, data))
    }

    /// A native write would borrow `bytes`, so it is replaced by a frame, or else left to a request.
    #[inline(always)]
    fn put_express(
        &mut self,
        endpoint: Endpoint,
        key: &Key,
        offset: u64,
        bytes: &[u8],
        instead_of_native: bool,
    ) -> Result<(), Halt> {
        let (peer, state) = (endpoint.0.index(), self.peer(endpoint)?);
        let spot = key.spot(state.id, offset, bytes.len(), Access::WRITE)?;
        if bytes.len() >= state.express_below {
            return Err(Halt::Wait);
        }
        match self.way_to(peer, spot, bytes.len(), Access::WRITE)? {
            Way::Mapped(span) => {
                span.write(bytes);
                self.count_mapped(peer, bytes.len());
            }
            Way::Native(..) if !instead_of_native => return Err(Halt::Wait),
            Way::Native(..) | Way::Frames => {
                let state = &self.peers[peer];
                self.send_copy(
                    state.link,
                    Frame::Put { spot, epoch: state.flushes.epoch }.header(),
                    bytes,
                    false,
                )?;
                self.peers[peer].flushes.note_frame_write();
            }
        }
        self.peers[peer].traffic.remote_operations += 1;
        Ok(())
    }

    #[inline(always)]
    pub(super) fn count_mapped(&mut self, peer: u32, len: usize) {
        let traffic = &mut self.peers[peer].traffic;
        traffic.native_operations += 1;
        traffic.native_bytes += len as u64;
    }

    /// Copies the next part of a request's data to or from its mapped range.
    pub(super) fn copy_mapped(
        &mut self,
        request: u32,
        range: Span,
        into_data: bool,
    ) -> Result<(), Error> {
        let operation = &mut self.requests[request];
        let (state, done) = (&mut self.peers[operation.peer()], operation.work.done);
        let len = (operation.work.end - done).min(state.sizes.link.max_copy);
        let part = range.part(done as u64, len)?;
        match into_data {
            true => part.read(operation.data.bytes_mut(done, len).ok_or(Error::Packing)?),
            false => part.write(operation.data.bytes(done, len).ok_or(Error::Packing)?),
        }
        state.traffic.native_operations += u64::from(done == 0);
        state.traffic.native_bytes += len as u64;
        (operation.work.done, operation.work.started) = (done + len, true);
        self.copied |= len == state.sizes.link.max_copy;
        Ok(())
    }

    pub(crate) fn step_put(&mut self, request: u32) -> Step {
        let way = self.way_of(request, self.requests[request].len, Access::WRITE)?;
        let operation = &self.requests[request];
        let (peer, work) = (operation.peer(), &operation.work);
        let (spot, left) = (
            Spot { offset: work.spot.offset + work.done as u64, ..work.spot },
            work.end - work.done,
        );
        match way {
            Way::Mapped(range) => self.copy_mapped(request, range, false)?,
            Way::Native(..) if left == 0 => {}
            Way::Native(slot, window) => match self.write_part(
                request,
                &window,
                spot.offset,
                left.min(self.peers[peer].sizes.link.max_copy),
            ) {
                Ok(()) => self.take_off(request, Some(slot)),
                Err(obstacle) => return self.sidestep(request, obstacle),
            },
            Way::Frames => {
                self.send_part(request, Frame::Put { spot, epoch: work.epoch }.header(), false)?;
                self.peers[peer].flushes.note_frame_write();
            }
        }
        let work = &mut self.requests[request].work;
        if work.flow() == Flow::Done && work.label.active.is_some() {
            (work.phase, work.started) = (Phase::Notify, true);
            return Ok(Flow::Again);
        }
        Ok(work.flow())
    }

    /// What a step does when its native operation did not start.
    pub(super) fn sidestep(&mut self, request: u32, obstacle: Obstacle) -> Step {
        match obstacle {
            Obstacle::Refused(refusal) => return Err(refusal.into()),
            Obstacle::Unable => self.requests[request].work.by_frames = true,
        }
        self.trace_step("remote", "fell back to frames");
        Ok(Flow::Again)
    }

    pub(crate) fn step_notify(&mut self, request: u32) -> Step {
        let operation = &self.requests[request];
        let (peer, work) = (operation.peer(), &operation.work);
        if work.slot.is_some() && work.parts > 1 {
            self.trace_step("stall", "notification");
            return Err(Halt::Wait);
        }
        if !self.peers[peer].allowance.available.covers(Credit::HEADER) {
            return Err(self.starve(peer));
        }
        let label = work.label;
        self.send_frame(
            peer,
            if work.by_frames {
                Frame::Notice(label)
            } else {
                Frame::Message { label, ticket: None }
            },
            true,
        )?;
        self.peers[peer].count_sent(Credit::HEADER, 0);
        Ok(Flow::Done)
    }
}

/// The target.
impl<T: Transport> Context<T> {
    pub(crate) fn on_put(
        &mut self,
        peer: u32,
        spot: Spot,
        epoch: Serial,
        body: &[u8],
    ) -> Result<(), Error> {
        if let Some((_, range)) = self.check_put(peer, spot, epoch, body.len()) {
            range.write(body);
        }
        Ok(())
    }

    pub(crate) fn put_destination(
        &mut self,
        peer: u32,
        spot: Spot,
        epoch: Serial,
        len: usize,
    ) -> Option<(Filling, NonNull<[u8]>)> {
        let (region, range) = self.check_put(peer, spot, epoch, len)?;
        self.regions[region].holds += 1;
        Some((Filling::Region(region), range.raw()))
    }

    fn check_put(
        &mut self,
        peer: u32,
        spot: Spot,
        epoch: Serial,
        len: usize,
    ) -> Option<(u32, Span)> {
        let located = self.locate(spot, len as u64, Access::WRITE);
        self.peers[peer].flushes.peer_put_failed = located.is_err();
        located.inspect_err(|&error| self.report_at_flush(peer, error, epoch)).ok()
    }

    /// Keeps the error of an operation that has no answer for the peer's next flush.
    pub(super) fn report_at_flush(&mut self, peer: u32, error: Error, epoch: Serial) {
        merge(&mut self.peers[peer].flushes.peer_fault, Fault { error, first: epoch, last: epoch });
    }

    pub(crate) fn on_notice(&mut self, peer: u32, label: Label) -> Result<(), Error> {
        if self.peers[peer].flushes.peer_put_failed {
            self.return_credit(peer, Credit::HEADER);
            return Ok(());
        }
        self.on_begin(peer, label, 0, None).and_then(|()| self.on_more(peer, &[]))
    }
}
