//! The driver in tokio's reactor.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Poll, ready};
use std::time::Duration;

use spinwire_linux::wait_readable;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::task::yield_now;

use super::{Driver, Turn};
use crate::Error;

impl Driver {
    /// Runs on tokio: it [spins](Self::spin_for) after work, and then sleeps in the reactor. The
    /// worker must have been built with [`may_sleep`](crate::Builder::may_sleep).
    ///
    /// # Panics
    ///
    /// Outside a runtime that has I/O enabled, as tokio's own sockets do.
    pub fn run_on_tokio(mut self) -> Result<impl Future<Output = ()> + Send, Error> {
        let descriptor = self.descriptor()?;
        #[allow(unsafe_code)]
        // SAFETY: an `OwnedFd` is open and the same for as long as it exists, and is never replaced.
        let registered = unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) };
        let descriptor = registered.map_err(|error| {
            let code = std::io::Error::from(error).raw_os_error().unwrap_or_default();
            Error::System { action: "add the worker to tokio's reactor", code }
        })?;
        Ok(poll_fn(move |task| {
            match self.turn(task.waker()) {
                Turn::Finished => return Poll::Ready(()),
                // While a spawned task is ready, tokio polls its main future only after 61 others.
                // This way of yielding goes behind that future too, but costs a system call.
                Turn::Again if self.is_task_late => return pin!(yield_now()).poll(task),
                Turn::Again => {}
                // The reactor reports edges, so readiness is cleared only once it is really gone.
                Turn::Sleep => loop {
                    let Ok(mut readiness) = ready!(descriptor.poll_read_ready(task)) else {
                        // The runtime is shutting down.
                        return Poll::Ready(());
                    };
                    if wait_readable(descriptor.get_ref(), Some(Duration::ZERO)) {
                        break;
                    }
                    readiness.clear_ready();
                },
            }
            task.waker().wake_by_ref();
            Poll::Pending
        }))
    }
}
