//! What active and tagged sends share: a send is copied out at once, or else takes a request.

use core::hint::cold_path;

use crate::progress::Context;
use crate::state::{Data, Delivery};
use crate::transport::Transport;
use crate::types::{
    Buffer, Completion, Endpoint, Handle, MessageHeader, Posted, Refused, Request, SendOptions,
};

/// A send that was accepted. It is smaller than [`Posted`].
enum Sent {
    Now(Buffer),
    Later(Request),
}

impl<T: Transport> Context<T> {
    /// Sends a buffer that the program hands over.
    #[inline(always)]
    pub(super) fn send_buffer(
        &mut self,
        peer: Endpoint,
        message: MessageHeader,
        options: SendOptions,
        mut buffer: Buffer,
    ) -> Result<Posted, Refused> {
        let header = message.frame_header(None);
        if options.synchronous || !self.send_at_once(peer, header, &buffer, options.more) {
            cold_path();
            buffer = match self.send_with_request(peer, message, options, buffer.into())? {
                Sent::Now(buffer) => buffer,
                Sent::Later(request) => return Ok(Posted::Pending(request)),
            };
        }
        // The completion is made in this one place, so that it stays in registers.
        Ok(Posted::Done(Completion::immediate(peer, buffer.len(), buffer)))
    }

    #[inline(never)]
    fn send_with_request(
        &mut self,
        peer: Endpoint,
        message: MessageHeader,
        options: SendOptions,
        data: Data,
    ) -> Result<Sent, Refused> {
        let handle = self.post_send(peer, message, options, data, Delivery::Caller)?;
        match self.posted(handle) {
            Posted::Pending(request) => Ok(Sent::Later(request)),
            Posted::Done(Completion { status: Ok(()), buffer, .. }) => Ok(Sent::Now(buffer)),
            Posted::Done(Completion { status: Err(error), buffer, .. }) => {
                Err(Refused { error, buffer })
            }
        }
    }

    /// Checks the endpoint, reserves a request, and starts the send.
    pub(super) fn post_send(
        &mut self,
        peer: Endpoint,
        message: MessageHeader,
        options: SendOptions,
        data: Data,
        delivery: Delivery,
    ) -> Result<Handle, Refused> {
        let sendable = self.endpoints.get(peer).and_then(|entry| entry.check_sendable());
        let reserved = sendable.and_then(|()| self.reserve_requests(Some(peer), 1));
        let ((), data) = data.unless_refused(reserved)?;
        Ok(self.start_send(peer, message, options, data, delivery))
    }
}
