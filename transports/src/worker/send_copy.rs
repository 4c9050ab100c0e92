//! Sends that copy their data, and queue the copy if it cannot leave at once.

use spinwire_core::transport::Transport;

use crate::{Active, Buffer, Context, Endpoint, Error, HeapBuffer, Posted, Tag};

/// Sends of any length that need no [`Buffer`] and give no completion.
///
/// A message that cannot leave at once is copied to the heap, which allocates, and takes a request
/// until it has left. If it is lost with its endpoint, the endpoint's event and the next flush say so.
///
/// ```
/// # use spinwire::*;
/// let mut worker = Worker::new()?;
/// let address = worker.address();
/// let peer = worker.connect(&address)?;
/// worker.send_copy(peer, 1, b"filled")?;
/// # Ok::<(), spinwire::Error>(())
/// ```
pub trait SendCopy: sealed::Sealed {
    /// Sends an active message, after all earlier sends on this endpoint.
    fn send_copy(
        &mut self,
        peer: Endpoint,
        id: impl Into<Active>,
        bytes: &[u8],
    ) -> Result<(), Error>;

    /// Sends a tagged message, after all earlier sends on this endpoint.
    fn send_tagged_copy(
        &mut self,
        peer: Endpoint,
        tag: impl Into<Tag>,
        bytes: &[u8],
    ) -> Result<(), Error>;
}

mod sealed {
    pub trait Sealed {}
    impl<T: super::Transport> Sealed for crate::Context<T> {}
}

impl<T: Transport> SendCopy for Context<T> {
    #[inline]
    fn send_copy(
        &mut self,
        peer: Endpoint,
        id: impl Into<Active>,
        bytes: &[u8],
    ) -> Result<(), Error> {
        let id = id.into();
        self.try_send(peer, id, bytes).or_else(|_| {
            let posted = self.send(peer, id, Buffer::copy_of(bytes))?;
            forget(self, posted)
        })
    }

    #[inline]
    fn send_tagged_copy(
        &mut self,
        peer: Endpoint,
        tag: impl Into<Tag>,
        bytes: &[u8],
    ) -> Result<(), Error> {
        let tag = tag.into();
        self.try_send_tagged(peer, tag, bytes).or_else(|_| {
            let posted = self.send_tagged(peer, tag, Buffer::copy_of(bytes))?;
            forget(self, posted)
        })
    }
}

fn forget<T: Transport>(cx: &mut Context<T>, posted: Posted) -> Result<(), Error> {
    match posted {
        Posted::Done(completion) => completion.status,
        Posted::Pending(request) => cx.forget(request),
    }
}
