//! Listeners and endpoints.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;
use std::time::Duration;

use spinwire::{Connect, Error, PrivateData, TransportKind};

use crate::arguments::{Growable, bytes, required, text, write_text};
use crate::handles::{Endpoint, Listener, Worker};
use crate::requests::{Completion, Options, post};
use crate::slots::with_context;
use crate::status::Status;

/// How to connect.
#[repr(C)]
pub struct ConnectOptions {
    /// `sizeof` this struct.
    size: usize,
    /// Unless zero: keep trying while nothing answers, and give up after this long.
    retry_ns: u64,
    /// Unless null: sent instead of the worker's own private data.
    private_data: *const c_void,
    /// Its length.
    private_data_len: usize,
    /// Unless null: the only transport to take, such as "shm".
    transport: *const c_char,
}

// SAFETY: it starts with its size, and has only integers and raw pointers.
unsafe impl Growable for ConnectOptions {}

unsafe fn connect(
    worker: Worker,
    target: *const c_char,
    options: *const ConnectOptions,
    endpoint: Option<&mut MaybeUninit<Endpoint>>,
    parse: fn(&str) -> Result<Connect, Error>,
) -> Status {
    with_context(worker, |cx| {
        // SAFETY: the crate's contract.
        let (target, options) = unsafe { (text(target)?, ConnectOptions::read(options)?) };
        let (out, mut connect) = (required(endpoint)?, parse(target)?);
        if options.retry_ns != 0 {
            connect = connect.retry_for(Duration::from_nanos(options.retry_ns));
        }
        if !options.private_data.is_null() {
            // SAFETY: the crate's contract.
            connect = connect.private_data(PrivateData::new(unsafe {
                bytes(options.private_data, options.private_data_len)
            }?)?);
        }
        if !options.transport.is_null() {
            // SAFETY: the crate's contract.
            connect =
                connect.transport(unsafe { text(options.transport) }?.parse::<TransportKind>()?);
        }
        out.write(cx.connect_with(connect)?.into());
        Ok(())
    })
}

/// Connects to the worker with this address, and returns at once. Operations that queue may follow
/// immediately; an event says how wireup ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinwire_connect(
    worker: Worker,
    address: *const c_char,
    options: *const ConnectOptions,
    endpoint: Option<&mut MaybeUninit<Endpoint>>,
) -> Status {
    // SAFETY: the crate's contract.
    unsafe {
        connect(worker, address, options, endpoint, |address| {
            Ok(Connect::address(&address.parse()?))
        })
    }
}

/// Like `spinwire_connect`, to a listener. Looking up a host's name may block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinwire_connect_listener(
    worker: Worker,
    name: *const c_char,
    options: *const ConnectOptions,
    endpoint: Option<&mut MaybeUninit<Endpoint>>,
) -> Status {
    // SAFETY: the crate's contract.
    unsafe { connect(worker, name, options, endpoint, |name| Ok(Connect::listener(name.parse()?))) }
}

/// Listens under a local name, a socket path or `host:port`. Requests go to `on_request`, and wait
/// while the worker has no handler.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinwire_listen(
    worker: Worker,
    name: *const c_char,
    listener: Option<&mut MaybeUninit<Listener>>,
) -> Status {
    with_context(worker, |cx| {
        // SAFETY: the crate's contract.
        let (out, name) = (required(listener)?, unsafe { text(name) }?.parse()?);
        out.write(cx.listen(&name)?.into());
        Ok(())
    })
}

/// Writes the name under which a listener is bound, which has the real port if it was given port 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinwire_listener_name(
    worker: Worker,
    listener: Listener,
    text: *mut c_char,
    capacity: usize,
) -> Status {
    // SAFETY: the crate's contract.
    with_context(worker, |cx| unsafe {
        write_text(&cx.listener_name(listener.get()?)?.to_string(), text, capacity)
    })
}

/// Stops a listener. The endpoints that came through it go on.
#[unsafe(no_mangle)]
pub extern "C" fn spinwire_stop_listening(worker: Worker, listener: Listener) -> Status {
    with_context(worker, |cx| cx.stop_listening(listener.get()?))
}

/// Attaches a number that comes back with each of the endpoint's messages and events.
#[unsafe(no_mangle)]
pub extern "C" fn spinwire_set_endpoint_data(
    worker: Worker,
    peer: Endpoint,
    user_data: u64,
) -> Status {
    with_context(worker, |cx| cx.set_endpoint_data(peer.get()?, user_data))
}

/// Holds an endpoint's active messages until it is resumed.
#[unsafe(no_mangle)]
pub extern "C" fn spinwire_pause(worker: Worker, peer: Endpoint) -> Status {
    with_context(worker, |cx| cx.pause(peer.get()?))
}

/// Lets a paused endpoint's messages through again, in order.
#[unsafe(no_mangle)]
pub extern "C" fn spinwire_resume(worker: Worker, peer: Endpoint) -> Status {
    with_context(worker, |cx| cx.resume(peer.get()?))
}

/// Cancels every queued operation of which nothing has left.
#[unsafe(no_mangle)]
pub extern "C" fn spinwire_purge(worker: Worker, peer: Endpoint) -> Status {
    with_context(worker, |cx| cx.purge(peer.get()?).map(drop))
}

/// Flushes, tells the peer, and releases the endpoint. Success means that the peer can receive
/// everything that was sent; otherwise it completes with an error within the timeout.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinwire_close(
    worker: Worker,
    peer: Endpoint,
    timeout_ns: u64,
    options: *const Options,
    completion: *mut Completion,
) -> Status {
    // SAFETY: the crate's contract.
    unsafe {
        post(worker, 0, options, completion, |cx, _| {
            cx.close(peer.get()?, Duration::from_nanos(timeout_ns))
        })
    }
}

/// Like `spinwire_close`, but first takes all that the peer has accepted for sending, which can still
/// be answered. The peer gets `SPINWIRE_EVENT_DRAINING`. The close begins once its last message has
/// been taken, and the worker has no completion left to hand out. If the endpoint ends before that,
/// it gives its event and must be released.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spinwire_drain(
    worker: Worker,
    peer: Endpoint,
    timeout_ns: u64,
    options: *const Options,
    completion: *mut Completion,
) -> Status {
    // SAFETY: the crate's contract.
    unsafe {
        post(worker, 0, options, completion, |cx, _| {
            cx.drain(peer.get()?, Duration::from_nanos(timeout_ns))
        })
    }
}

/// Releases an endpoint at once, with its stored messages. If it is still connected, this is a
/// forced close: what is outstanding is cancelled, and the peer sees a failure.
#[unsafe(no_mangle)]
pub extern "C" fn spinwire_release(worker: Worker, peer: Endpoint) -> Status {
    with_context(worker, |cx| cx.release(peer.get()?))
}
