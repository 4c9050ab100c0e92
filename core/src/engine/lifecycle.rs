//! A request's way from its pool to its completion.

use core::hint::cold_path;

use super::{
    Context, more_memory,
    operation::{Delivery, Expects, Operation, Roll, Stage},
};
use crate::{
    Buffer, Completion, Endpoint, Error, Posted, Refused, Request, Resource, callbacks::Pollers,
    data::Data, limits::MAX_ENTRIES, memory::Handle, transport::Transport, wire::Ticket,
};

impl<T: Transport> Context<T> {
    /// Makes sure that `count` requests can be opened.
    #[inline(always)]
    pub(crate) fn reserve_requests(&mut self, count: usize) -> Result<(), Error> {
        let needed = self.requests.used() + count;
        if needed <= self.requests.first_capacity() { Ok(()) } else { self.grow_requests(needed) }
    }

    #[cold]
    fn grow_requests(&mut self, needed: usize) -> Result<(), Error> {
        if needed <= self.requests.capacity() {
            return Ok(());
        }
        if !self.config.grows || needed > MAX_ENTRIES / 2 {
            return Err(Error::Exhausted(Resource::Request));
        }
        let capacity = self.requests.capacity_after(needed * 2);
        let arena = &mut more_memory(
            self.host,
            self.requests.growth_bytes(capacity) + self.receives.growth_bytes(capacity),
        )?;
        self.requests.grow_to(arena, capacity);
        self.receives.grow_to(arena, capacity);
        Ok(())
    }

    /// Takes a request that was reserved. The caller sets its stage.
    #[inline(always)]
    pub(crate) fn open_request(
        &mut self,
        endpoint: Option<Endpoint>,
        data: Data,
    ) -> (Handle, &mut Operation) {
        let (handle, operation) = self.requests.take().expect("the request was reserved");
        operation.roll = None;
        operation.delivery = Delivery::Caller;
        operation.endpoint = endpoint;
        operation.user_data = 0;
        operation.len = data.len();
        operation.data = data;
        operation.words = [0, 0];
        operation.fetched = 0;
        operation.error = None;
        (handle, operation)
    }

    /// Hands a request that has just been started to the program.
    #[inline(always)]
    pub(crate) fn posted(&mut self, handle: Handle) -> Posted {
        let operation = &mut self.requests[handle.index()];
        if operation.stage == Stage::Complete {
            return Posted::Done(Completion { request: None, ..self.take_completion(handle) });
        }
        operation.delivery = Delivery::Handler;
        Posted::Pending(Request(handle))
    }

    /// Starts an operation that has passed its checks, if there is a request for it.
    #[inline(always)]
    pub(crate) fn start<Checked>(
        &mut self,
        checked: Result<Checked, Error>,
        mut data: Data,
        start: impl FnOnce(&mut Self, Checked, Data) -> Handle,
    ) -> Result<Handle, Refused> {
        match checked.and_then(|checked| self.reserve_requests(1).map(|()| checked)) {
            Ok(checked) => Ok(start(self, checked, data)),
            Err(error) => Err(Refused { error, buffer: data.finish() }),
        }
    }

    /// Like [`start`](Self::start), for the owned form.
    #[inline(always)]
    pub(crate) fn post<Checked>(
        &mut self,
        checked: Result<Checked, Error>,
        buffer: Buffer,
        start: impl FnOnce(&mut Self, Checked, Data) -> Handle,
    ) -> Result<Posted, Refused> {
        let handle = self.start(checked, buffer.into(), start)?;
        Ok(self.posted(handle))
    }

    /// Puts a request in one of its peer's lists, and out of any other.
    #[inline]
    pub(crate) fn enroll(&mut self, request: u32, roll: Roll) {
        self.unroll(request);
        let operation = &mut self.requests[request];
        operation.roll = Some(roll);
        self.peers[operation.peer()].rolls[roll as usize].push(&mut self.requests, request);
    }

    #[inline]
    pub(crate) fn unroll(&mut self, request: u32) {
        let operation = &mut self.requests[request];
        if let Some(roll) = operation.roll.take() {
            self.peers[operation.peer()].rolls[roll as usize].remove(&mut self.requests, request);
        }
    }

    pub(crate) fn ticket(&self, request: u32) -> Ticket {
        self.requests.handle(request).into()
    }

    /// The request that `peer` names, and what it expects of that peer.
    pub(crate) fn redeem(&self, peer: u32, ticket: Ticket) -> (u32, Expects) {
        let operation = self
            .requests
            .live(ticket.index)
            .filter(|&handle| Ticket::from(handle) == ticket)
            .map(|handle| &self.requests[handle.index()]);
        let theirs = operation
            .filter(|it| it.stage == Stage::Working && it.endpoint == Some(self.endpoint(peer)));
        (ticket.index, theirs.map_or(Expects::Nothing, |operation| operation.work.expects))
    }

    /// Ends the part that was an expected answer.
    pub(crate) fn answered(&mut self, request: u32, result: Result<(), Error>) {
        let operation = &mut self.requests[request];
        operation.work.expects = Expects::Nothing;
        operation.note(result);
        self.end_part(request);
    }

    /// Ends one part of a request, and with the last one the request.
    #[inline]
    pub(crate) fn end_part(&mut self, request: u32) {
        let work = &mut self.requests[request].work;
        work.parts -= 1;
        if work.parts == 0 {
            self.conclude(request);
        }
    }

    /// Gives back what a request's work held, and completes it.
    pub(crate) fn conclude(&mut self, request: u32) {
        let operation = &mut self.requests[request];
        let (peer, outstanding) = (operation.peer(), operation.roll == Some(Roll::Outstanding));
        if let Some((exposure, _)) = operation.work.exposure.take() {
            self.transport.revoke(self.peers[peer].link, exposure);
        }
        if let Some(error) =
            operation.error.filter(|&error| outstanding && error != Error::Cancelled)
        {
            self.peers[peer].flushes.note_error(error, operation.work.epoch);
        }
        if let Some(record) = operation.work.record.take() {
            self.answer(record, Ok(0));
        }
        if self.requests[request].work.in_flight {
            self.land(request);
        }
        self.complete(request);
        if outstanding {
            self.ripen_flushes(peer);
        }
    }

    #[inline(always)]
    pub(crate) fn complete(&mut self, request: u32) {
        let operation = &mut self.requests[request];
        operation.stage = Stage::Complete;
        let delivery = operation.delivery;
        if operation.roll.is_some() {
            self.unroll(request);
        }
        match delivery {
            Delivery::Handler => self.queue_completion(request),
            Delivery::Caller | Delivery::Scope => {}
            Delivery::Nobody | Delivery::Parent(_) => self.complete_unseen(request, delivery),
        }
    }

    #[inline(always)]
    pub(crate) fn queue_completion(&mut self, request: u32) {
        self.completed.push(&mut self.requests, request);
        self.pollers |= Pollers::COMPLETIONS;
    }

    #[inline(never)]
    fn complete_unseen(&mut self, request: u32, delivery: Delivery) {
        let status = self.take_completion(self.requests.handle(request)).status;
        if let Delivery::Parent(parent) = delivery {
            self.requests[parent].note(status);
            self.end_part(parent);
        }
    }

    /// Frees a complete request that is in no list.
    #[inline(always)]
    pub(crate) fn take_completion(&mut self, handle: Handle) -> Completion {
        let operation = self.requests.entry(handle.index()).vacate();
        let mut status = Ok(());
        if let Some(error) = &operation.error {
            cold_path();
            status = Err(*error);
        }
        Completion {
            request: Some(Request(handle)),
            buffer: operation.data.finish(),
            user_data: operation.user_data,
            endpoint: operation.endpoint,
            status,
            len: operation.len,
            tag: operation.words[0],
            extra: operation.words[1],
            fetched: operation.fetched,
        }
    }

    /// Changes who gets a request's completion, whether or not it is complete.
    pub(crate) fn redirect(&mut self, request: u32, delivery: Delivery) {
        let operation = &mut self.requests[request];
        let before = core::mem::replace(&mut operation.delivery, delivery);
        if operation.stage == Stage::Complete {
            if before == Delivery::Handler {
                self.completed.remove(&mut self.requests, request);
            }
            self.complete(request);
        }
    }
}
