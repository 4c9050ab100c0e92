//! What a program can do with a request.

use crate::{
    Completion, Context, Endpoint, Envelope, Error, Match, Request, Resource,
    engine::{
        Lane,
        operation::{Delivery, Operation, Stage},
    },
    transport::Transport,
};

impl Match {
    /// Whether a receive with this pattern would take a message from `source` with this tag.
    #[inline]
    pub fn accepts(&self, source: Endpoint, tag: u64) -> bool {
        (self.tag ^ tag) & self.mask == 0 && self.source.is_none_or(|wanted| wanted == source)
    }
}

impl<T: Transport> Context<T> {
    /// Takes a request's completion if it has one, so that no handler sees it. Makes no progress.
    #[inline(always)]
    pub fn test(&mut self, request: Request) -> Result<Option<Completion>, Error> {
        let Operation { stage: Stage::Complete, delivery, .. } = *self.request(request)? else {
            return Ok(None);
        };
        if delivery == Delivery::Handler {
            self.completed.remove(&mut self.requests, request.0.index());
        }
        Ok(Some(self.take_completion(request.0)))
    }

    /// Ends an unmatched receive, or an operation of which nothing has left. It then completes with
    /// [`Error::Cancelled`], in the usual way. For any other, the answer is [`Error::TooLate`].
    pub fn cancel(&mut self, request: Request) -> Result<(), Error> {
        self.request(request)?;
        self.cancel_request(request.0.index())
    }

    /// Describes the tagged message that a receive has matched, whose data may still be on its way.
    /// It means nothing for any other kind of request.
    ///
    /// ```
    #[doc = connected!()]
    /// let receiving = worker.recv_tagged(Match::ANY, Buffer::zeroed(8))?.request().unwrap();
    /// assert_eq!(worker.matched(receiving)?, None);
    /// let sending = worker.send_tagged(peer, Tag::new(7).synchronous(), Buffer::zeroed(4))?;
    /// worker.wait_for(&mut Hold, sending, patience)?.checked()?;
    /// let envelope = worker.matched(receiving)?.unwrap();
    /// assert_eq!((envelope.source, envelope.tag, envelope.len), (peer, 7, 4));
    /// assert!(Match::tag(7).from(peer).accepts(peer, 7) && !Match::tag(8).accepts(peer, 7));
    /// # Ok::<(), spinwire::Error>(())
    /// ```
    pub fn matched(&self, receive: Request) -> Result<Option<Envelope>, Error> {
        let Operation { stage, endpoint, words: [tag, extra], len, error, .. } =
            *self.request(receive)?;
        // A receive that ended unmatched has an error, and never learned a length.
        let is_matched = stage != Stage::Unmatched && (error.is_none() || len != 0);
        Ok(endpoint.filter(|_| is_matched).map(|source| Envelope { source, tag, extra, len }))
    }

    /// Drops a request's completion and, when it ends, its buffer. The operation goes on.
    pub fn forget(&mut self, request: Request) -> Result<(), Error> {
        self.request(request)?;
        self.redirect(request.0.index(), Delivery::Nobody);
        Ok(())
    }

    /// Attaches a number that comes back in the request's completion.
    #[inline]
    pub fn set_request_data(&mut self, request: Request, user_data: u64) -> Result<(), Error> {
        self.request(request)?;
        self.requests[request.0.index()].user_data = user_data;
        Ok(())
    }

    /// Attaches a number that comes back with each of the endpoint's messages and events.
    pub fn set_endpoint_data(&mut self, peer: Endpoint, user_data: u64) -> Result<(), Error> {
        self.peer_mut(peer).map(|state| state.user_data = user_data)
    }

    /// What [`set_endpoint_data`](Self::set_endpoint_data) attached, or zero.
    #[inline]
    pub fn endpoint_data(&self, peer: Endpoint) -> Result<u64, Error> {
        self.peer(peer).map(|state| state.user_data)
    }

    /// A request that the program holds. Those of a scope and our own are not its to touch.
    #[inline(always)]
    pub(crate) fn request(&self, request: Request) -> Result<&Operation, Error> {
        let operation = self
            .requests
            .get(request.0)
            .filter(|it| matches!(it.delivery, Delivery::Handler | Delivery::Caller));
        operation.ok_or(Error::Stale(Resource::Request))
    }

    pub(crate) fn cancel_request(&mut self, request: u32) -> Result<(), Error> {
        let operation = &mut self.requests[request];
        match operation.stage {
            Stage::Unmatched => {
                operation.error = Some(Error::Cancelled);
                self.receives.cancel(request);
                self.complete(request);
            }
            Stage::Working
                if operation.work.lane == Some(Lane::Sends) && !operation.work.started =>
            {
                operation.error = Some(Error::Cancelled);
                self.dequeue(request);
                self.conclude(request);
            }
            _ => return Err(Error::TooLate),
        }
        Ok(())
    }
}
