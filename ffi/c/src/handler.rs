//! Callbacks.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};

use spinwire::{Context, Error, EventKind, Verdict};

use crate::arguments::{Growable, required};
use crate::handles::{Endpoint, Listener, Stored, Worker};
use crate::requests::Completion;
use crate::slots::{Slot, with_context, with_state};
use crate::stats::Origin;
use crate::status::{SPINWIRE_OK, Status, report};

/// Wireup has finished. For a peer that connected to us, this is the first sight of its endpoint.
pub const SPINWIRE_EVENT_CONNECTED: u32 = 1;
/// An immediate operation was refused for lack of room, and is worth trying again.
pub const SPINWIRE_EVENT_WRITABLE: u32 = 2;
/// The peer cannot send until we receive or discard some of its messages.
pub const SPINWIRE_EVENT_STALLED: u32 = 3;
/// The peer closed gracefully. Release the endpoint.
pub const SPINWIRE_EVENT_CLOSED: u32 = 4;
/// Wireup failed, or the peer was lost. Release the endpoint.
pub const SPINWIRE_EVENT_FAILED: u32 = 5;
/// The peer has made no progress for the `heartbeat_timeout` setting. The endpoint goes on.
pub const SPINWIRE_EVENT_SILENT: u32 = 6;
/// A peer that was silent has been heard again.
pub const SPINWIRE_EVENT_RESPONSIVE: u32 = 7;
/// The peer is about to close. New sends fail; earlier ones are delivered, and may be answered.
pub const SPINWIRE_EVENT_DRAINING: u32 = 8;

/// An active message. It and what it points at are lent for the callback.
#[repr(C)]
pub struct Message {
    /// `sizeof` this struct in the library.
    size: usize,
    /// The sender.
    endpoint: Endpoint,
    /// What `spinwire_set_endpoint_data` attached to it.
    user_data: u64,
    /// The header.
    header: *const c_void,
    /// Its length, which may be zero.
    header_len: usize,
    /// The data, 8-byte aligned. Null if it is longer than the `lent_bytes` setting: keep and fetch
    /// the message, or return to decline it.
    data: *const c_void,
    /// The length of the data, lent or not.
    len: usize,
    /// The id that the sender chose.
    id: u16,
}

/// Something that has happened to an endpoint.
#[repr(C)]
pub struct Event {
    /// `sizeof` this struct in the library.
    size: usize,
    /// Which.
    endpoint: Endpoint,
    /// What `spinwire_set_endpoint_data` attached to it.
    user_data: u64,
    /// A `SPINWIRE_EVENT_*`. Ignore those that you do not know.
    kind: u32,
    /// The cause of a failure.
    status: Status,
}

/// A request that reached a listener.
#[repr(C)]
pub struct ConnectRequest {
    /// `sizeof` this struct in the library.
    size: usize,
    /// The endpoint that it becomes if it is accepted.
    endpoint: Endpoint,
    /// The listener that it came to.
    listener: Listener,
    /// What the peer sent along.
    private_data: *const c_void,
    /// Its length.
    private_data_len: usize,
    /// Who is calling.
    origin: Origin,
}

/// What a worker calls while it makes progress. A callback may send, post and close, but may not
/// make progress, wait, destroy the worker, throw or `longjmp`. Any of them may be null.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Handler {
    /// `sizeof` this struct.
    size: usize,
    /// The first argument of each callback.
    context: *mut c_void,
    /// Without it, active messages are counted as unknown and dropped.
    on_message:
        Option<unsafe extern "C" fn(context: *mut c_void, worker: Worker, message: *const Message)>,
    /// Without it, completions that are not tested first are dropped.
    on_completion: Option<
        unsafe extern "C" fn(context: *mut c_void, worker: Worker, completion: *const Completion),
    >,
    /// Without it, events are dropped.
    on_event:
        Option<unsafe extern "C" fn(context: *mut c_void, worker: Worker, event: *const Event)>,
    /// Returns whether to accept. Without it, every request is accepted.
    on_request: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            worker: Worker,
            request: *const ConnectRequest,
        ) -> bool,
    >,
}

// SAFETY: it starts with its size, and has only integers and pointers that may be null.
unsafe impl Growable for Handler {}

/// Sets the callbacks. With null, as at the start, messages, events and requests to connect are held
/// in order for a later handler, and completions wait for it or for `spinwire_test`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinwire_set_handler(worker: Worker, handler: *const Handler) -> Status {
    with_state(worker, |state| {
        // SAFETY: the crate's contract.
        let (read, slot) = (unsafe { Handler::read(handler) }?, Slot::of(worker)?);
        state.callbacks = Callbacks((!handler.is_null()).then_some((read, slot)));
        Ok(())
    })
}

/// Inside `on_message`, keeps the message until it is fetched or discarded.
#[unsafe(no_mangle)]
pub extern "C" fn spinwire_keep(
    worker: Worker,
    stored: Option<&mut MaybeUninit<Stored>>,
) -> Status {
    with_context(worker, |cx| {
        let out = required(stored)?;
        // SAFETY: it points at a local of the running `on_message`, which is not using it.
        let message = Slot::of(worker)?
            .message
            .get()
            .and_then(|mut message| unsafe { message.as_mut() }.take());
        out.write(cx.keep(message.ok_or(Error::Invalid("there is no message to keep"))?)?.into());
        Ok(())
    })
}

#[derive(Default)]
pub(crate) struct Callbacks(Option<(Handler, &'static Slot)>);

type Callback<A, R> = Option<unsafe extern "C" fn(*mut c_void, Worker, *const A) -> R>;

impl Callbacks {
    /// Lends the context to one callback, if the program has set it.
    #[inline(always)]
    fn call<A, R>(
        &self,
        cx: &mut Context,
        pick: impl FnOnce(&Handler) -> Callback<A, R>,
        argument: &A,
    ) -> Option<R> {
        let (handler, slot) = self.0.as_ref()?;
        let callback = pick(handler)?;
        slot.lent.set(Some(cx.into()));
        // SAFETY: the program set this callback for such an argument, and it does not unwind.
        let result = unsafe { callback(handler.context, slot.handle(), argument) };
        slot.lent.set(None);
        Some(result)
    }
}

impl spinwire::Handler for Callbacks {
    #[inline]
    fn on_message(&mut self, cx: &mut Context, message: spinwire::Message<'_>) {
        let Some((Handler { on_message: Some(_), .. }, slot)) = self.0 else {
            return cx.drop_unknown(message);
        };
        let view = Message {
            size: size_of::<Message>(),
            endpoint: message.endpoint().into(),
            user_data: message.user_data(),
            header: message.header().as_ptr().cast(),
            header_len: message.header().len(),
            data: message.data().map_or(ptr::null(), |data| data.as_ptr().cast()),
            len: message.data_len(),
            id: message.id(),
        };
        let mut keepable = Some(message);
        slot.message.set(Some(NonNull::from(&mut keepable).cast()));
        self.call(cx, |handler| handler.on_message, &view);
        slot.message.set(None);
    }

    #[inline(always)]
    fn on_completion(&mut self, cx: &mut Context, completion: spinwire::Completion) {
        self.call(cx, |handler| handler.on_completion, &Completion::from(completion));
    }

    fn on_event(&mut self, cx: &mut Context, event: spinwire::Event) {
        let (kind, status) = match event.kind {
            EventKind::Connected => (SPINWIRE_EVENT_CONNECTED, SPINWIRE_OK),
            EventKind::Writable => (SPINWIRE_EVENT_WRITABLE, SPINWIRE_OK),
            EventKind::Stalled => (SPINWIRE_EVENT_STALLED, SPINWIRE_OK),
            EventKind::Closed => (SPINWIRE_EVENT_CLOSED, SPINWIRE_OK),
            EventKind::Failed(error) => (SPINWIRE_EVENT_FAILED, report(error)),
            EventKind::Silent => (SPINWIRE_EVENT_SILENT, SPINWIRE_OK),
            EventKind::Responsive => (SPINWIRE_EVENT_RESPONSIVE, SPINWIRE_OK),
            EventKind::Draining => (SPINWIRE_EVENT_DRAINING, SPINWIRE_OK),
            _ => return,
        };
        let event = Event {
            size: size_of::<Event>(),
            endpoint: event.endpoint.into(),
            user_data: event.user_data,
            kind,
            status,
        };
        self.call(cx, |handler| handler.on_event, &event);
    }

    fn on_request(&mut self, cx: &mut Context, request: &spinwire::ConnectRequest) -> Verdict {
        let view = ConnectRequest {
            size: size_of::<ConnectRequest>(),
            endpoint: request.endpoint.into(),
            listener: request.listener.into(),
            private_data: request.private_data.as_ptr().cast(),
            private_data_len: request.private_data.len(),
            origin: request.origin.into(),
        };
        if self.call(cx, |handler| handler.on_request, &view) == Some(false) {
            Verdict::Reject
        } else {
            Verdict::Accept
        }
    }

    fn on_topic(&mut self, cx: &mut Context, key: u64, delivery: spinwire::topic::Delivery<'_>) {
        if let Some((_, slot)) = self.0 {
            crate::topics::deliver(slot, cx, key, delivery);
        }
    }

    fn holds(&self) -> bool {
        self.0.is_none()
    }
}
