//! What a program can do with a request.

use crate::progress::Context;
use crate::state::Delivery;
use crate::transport::Transport;
use crate::types::{Completion, Endpoint, Envelope, Error, Handle, Posted, Request};

impl<T: Transport> Context<T> {
    /// Takes a request's completion if it has one, so that no handler sees it. Makes no progress.
    #[inline(always)]
    pub fn test(&mut self, request: Request) -> Result<Option<Completion>, Error> {
        self.requests.test(request)
    }

    /// Ends an unmatched receive, or an operation of which nothing has left. It then completes with
    /// [`Error::Cancelled`], in the usual way. For any other, the answer is [`Error::TooLate`].
    pub fn cancel(&mut self, request: Request) -> Result<(), Error> {
        self.requests.get(request)?;
        self.cancel_request(request.index())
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
    #[doc(hidden)]
    pub fn matched(&self, receive: Request) -> Result<Option<Envelope>, Error> {
        Ok(self.requests.get(receive)?.envelope())
    }

    /// Drops a request's completion and, when it ends, its buffer. The operation goes on.
    pub fn forget(&mut self, request: Request) -> Result<(), Error> {
        self.requests.get(request)?;
        self.requests.redirect(request.index(), Delivery::Nobody);
        Ok(())
    }

    /// Attaches a number that comes back in the request's completion.
    #[inline]
    pub fn set_request_data(&mut self, request: Request, user_data: u64) -> Result<(), Error> {
        self.requests.get(request)?;
        self.requests[request.index()].set_user_data(user_data);
        Ok(())
    }

    /// Checks that an endpoint takes new operations, and that there is a request for one.
    pub(super) fn reserve_on(&mut self, peer: Endpoint) -> Result<(), Error> {
        self.endpoints.usable(peer)?;
        self.reserve_requests(Some(peer), 1)
    }

    /// What the program gets for a request that has just been started: its completion if it has one
    /// already, or else its handle.
    #[inline(always)]
    pub(super) fn posted(&mut self, handle: Handle) -> Posted {
        match self.requests.take_or_publish(handle.index()) {
            Some(completion) => Posted::Done(completion),
            None => Posted::Pending(Request(handle)),
        }
    }
}
