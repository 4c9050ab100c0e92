//! How a data transfer call reaches its endpoint and its buffers.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock};

use super::event_queue::EventQueueReference;
use super::member::DomainReference;
use super::object::{array, count, state_behind};
use crate::abi::*;
use crate::domain::EndpointId;
use crate::endpoint::{Endpoint, Header, Mode};
use crate::error::{Code, Result, ensure};
use crate::memory::{IOV_LIMIT, IoVector, UserBuffer};
use crate::resources::Resources;

/// An endpoint as the program holds it.
pub struct EndpointHandle {
    pub domain: DomainReference,
    /// Its index among the enabled endpoints, or the complement of that among the others, which is
    /// in no table. It changes only under the domain's lock.
    id: AtomicUsize,
    pub event_queue: OnceLock<EventQueueReference>,
    pub options: Mutex<Options>,
}

/// Options that the endpoint only remembers.
pub struct Options {
    pub permits_shared_memory: bool,
    /// The most bytes that the program has said it will transfer, from `FI_OPT_MAX_MSG_SIZE` on.
    pub size_limits: [Option<usize>; 8],
}

impl EndpointHandle {
    pub fn new(domain: DomainReference, id: EndpointId) -> Self {
        let options = Mutex::new(Options { permits_shared_memory: true, size_limits: [None; 8] });
        let handle =
            Self { domain, id: AtomicUsize::new(0), event_queue: OnceLock::new(), options };
        handle.set_id(id);
        handle
    }

    pub fn id(&self) -> EndpointId {
        let id = self.id.load(Ordering::Relaxed);
        if id.cast_signed() < 0 { EndpointId::Disabled(!id) } else { EndpointId::Enabled(id) }
    }

    pub fn set_id(&self, id: EndpointId) {
        let id = match id {
            EndpointId::Disabled(index) => !index,
            EndpointId::Enabled(index) => index,
        };
        self.id.store(id, Ordering::Relaxed);
    }
}

/// # Safety
///
/// `object` is an endpoint of this provider, as it is when the call came through one of its tables.
#[inline(always)]
pub unsafe fn handle<'a>(object: Fid) -> &'a EndpointHandle {
    // SAFETY: the caller's promise.
    unsafe { state_behind::<fid_ep, EndpointHandle>(object) }
}

/// Runs a data call on an endpoint, if that is enabled.
///
/// # Safety
///
/// As for [`handle`], under the contract of `entry`.
#[inline(always)]
pub unsafe fn with_endpoint(
    object: Fid,
    call: impl FnOnce(&mut Endpoint, &mut Resources) -> Result,
) -> isize {
    count(
        #[inline(always)]
        || {
            // SAFETY: the caller's promise.
            let (handle, mut guard) = unsafe { (handle(object), handle(object).domain.for_data()) };
            let domain = &mut *guard;
            let endpoint = domain.endpoints.get_mut(handle.id.load(Ordering::Relaxed));
            call(endpoint.ok_or(Code(FI_EOPBADSTATE))?, &mut domain.resources).map(|()| 0)
        },
    )
}

/// Of a call that takes no flags.
#[inline(always)]
pub fn header(to: u64, context: Opaque, data: Option<u64>) -> Header {
    Header { to, context, data, mode: Mode::Default }
}

#[inline(always)]
pub fn inject_header(to: u64, data: Option<u64>) -> Header {
    Header { to, context: 0, data, mode: Mode::Inject }
}

#[inline(always)]
pub fn header_with_flags(to: u64, context: Opaque, data: u64, flags: u64) -> Header {
    Header {
        to,
        context,
        data: (flags & FI_REMOTE_CQ_DATA != 0).then_some(data),
        mode: Mode::Flags(flags),
    }
}

/// A list of buffers or of remote ranges.
///
/// # Safety
///
/// `start` is null or has `len` elements.
#[inline(always)]
pub unsafe fn list<'a, T>(start: *const T, len: usize) -> Result<&'a [T]> {
    ensure(len <= IOV_LIMIT, FI_EINVAL)?;
    // SAFETY: the caller's promise.
    unsafe { array(start, len) }
}

/// # Safety
///
/// Each buffer is as for [`UserBuffer::new`].
pub unsafe fn io_vector(buffers: impl IntoIterator<Item = iovec>) -> Result<IoVector> {
    let mut vector = IoVector::default();
    for iovec { iov_base, iov_len } in buffers {
        // SAFETY: the caller's promise.
        vector.push(unsafe { UserBuffer::new(iov_base, iov_len) }?)?;
    }
    Ok(vector)
}
