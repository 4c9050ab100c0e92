//! A connection.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyTuple};
use spinwire::{Active, Endpoint, EndpointInfo, EndpointState, Match, Tag, futures};

use crate::arguments::{self, Update, deadline, seconds};
use crate::engine::{Engine, SETTLING_PASSES};
use crate::errors::exception;
use crate::export::Export;
use crate::memory::Data;
use crate::messages::{NONE, next_active};

/// How long a close may take, unless the caller says.
pub const CLOSE_SECONDS: f64 = 10.0;

/// A connection to one other worker.
#[pyclass(frozen, module = "spinwire")]
pub struct Peer {
    peer: Arc<futures::Peer>,
    /// Dropped after `peer`, which may start a close.
    owner: Owner,
}

struct Owner {
    engine: Arc<Engine>,
    endpoint: Endpoint,
}

impl Owner {
    fn info<R>(&self, read: impl FnOnce(EndpointInfo<'_>) -> R) -> Option<R> {
        self.engine.worker.with(|cx| cx.endpoint_info(self.endpoint).map(read)).ok()
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        if self.info(|info| info.state) == Some(EndpointState::Closing) {
            self.engine.push(SETTLING_PASSES);
        }
    }
}

impl Peer {
    pub fn new(engine: Arc<Engine>, peer: futures::Peer) -> Self {
        Self { owner: Owner { engine, endpoint: peer.endpoint() }, peer: Arc::new(peer) }
    }

    pub fn of(engine: &Arc<Engine>, endpoint: Endpoint) -> Self {
        Self::new(Arc::clone(engine), engine.worker.peer(endpoint))
    }

    #[inline]
    fn parts(&self) -> (&Arc<Engine>, Arc<futures::Peer>) {
        (&self.owner.engine, Arc::clone(&self.peer))
    }

    fn update(
        &self,
        key: &Bound<'_, PyAny>,
        offset: u64,
        update: Update,
        timeout: Option<f64>,
    ) -> PyResult<Py<PyAny>> {
        let ((engine, peer), py, key) = (self.parts(), key.py(), arguments::key(key)?);
        engine.run(py, deadline(timeout)?, async move {
            match update {
                Update::Narrow(atomic) => peer.fetch_atomic(&key, offset, atomic).await,
                Update::Wide(atomic) => peer.fetch_atomic(&key, offset, atomic).await,
            }
        })
    }
}

#[pymethods]
impl Peer {
    /// Sends a tagged message. A long one, or a `synchronous` one, waits for its receive.
    #[pyo3(signature = (data, tag = 0, *, synchronous = false, timeout = None))]
    fn send(
        &self,
        data: &Bound<'_, PyAny>,
        tag: u64,
        synchronous: bool,
        timeout: Option<f64>,
    ) -> PyResult<Py<PyAny>> {
        let (py, timeout, data) = (data.py(), deadline(timeout)?, Export::readable(data)?);
        let tag = if synchronous { Tag::new(tag).synchronous() } else { Tag::new(tag) };
        let Owner { engine, endpoint } = &self.owner;
        // An event loop takes the long way, which now and then lets its other tasks run.
        if engine.is_blocking()
            && engine.worker.with(|cx| cx.try_send_tagged(*endpoint, tag, data.bytes())).is_ok()
        {
            return Ok(py.None());
        }
        let (peer, buffer) = (Arc::clone(&self.peer), data.lend());
        engine.run(
            py,
            timeout,
            async move { Ok(peer.send_tagged(tag, buffer).await.map(|_| NONE)?) },
        )
    }

    /// Receives a tagged message of any length, as a new `memoryview`.
    #[pyo3(signature = (tag = 0, *, mask = u64::MAX, timeout = None))]
    fn recv(
        &self,
        py: Python<'_>,
        tag: u64,
        mask: u64,
        timeout: Option<f64>,
    ) -> PyResult<Py<PyAny>> {
        let (engine, peer) = self.parts();
        engine.run(py, deadline(timeout)?, async move {
            Ok(Data(peer.recv_tagged_alloc(Match::tag(tag).mask(mask)).await?.buffer))
        })
    }

    /// Receives a tagged message into `buffer`, and returns its length in bytes.
    #[pyo3(signature = (buffer, tag = 0, *, mask = u64::MAX, timeout = None))]
    fn recv_into(
        &self,
        buffer: &Bound<'_, PyAny>,
        tag: u64,
        mask: u64,
        timeout: Option<f64>,
    ) -> PyResult<Py<PyAny>> {
        let ((engine, peer), py, timeout) = (self.parts(), buffer.py(), deadline(timeout)?);
        let buffer = Export::writable(buffer)?.lend();
        engine.run(py, timeout, async move {
            Ok(peer.recv_tagged(Match::tag(tag).mask(mask), buffer).await?.len)
        })
    }

    /// Sends an active message, with a 16-bit id and a header of up to 16 bytes.
    #[pyo3(signature = (data, id = 0, *, header = None, timeout = None))]
    fn send_active(
        &self,
        data: &Bound<'_, PyAny>,
        id: u16,
        header: Option<&Bound<'_, PyAny>>,
        timeout: Option<f64>,
    ) -> PyResult<Py<PyAny>> {
        let ((engine, peer), py, timeout) = (self.parts(), data.py(), deadline(timeout)?);
        let header = header.map(Export::readable).transpose()?;
        let label = Active::new(id).header(header.as_ref().map_or(&[], Export::bytes));
        let (label, buffer) = (label.map_err(exception)?, Export::readable(data)?.lend());
        engine.run(py, timeout, async move { Ok(peer.send(label, buffer).await.map(|_| NONE)?) })
    }

    /// Receives this peer's next active message.
    #[pyo3(signature = (*, timeout = None))]
    fn recv_active(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<Py<PyAny>> {
        let engine = &self.owner.engine;
        engine.run(py, deadline(timeout)?, next_active(Arc::clone(engine), self.peer.messages()))
    }

    /// Writes into the peer's region. It takes a `flush` to know that the data is there.
    #[pyo3(signature = (data, key, offset = 0, *, timeout = None))]
    fn put(
        &self,
        data: &Bound<'_, PyAny>,
        key: &Bound<'_, PyAny>,
        offset: u64,
        timeout: Option<f64>,
    ) -> PyResult<Py<PyAny>> {
        let ((engine, peer), py, timeout) = (self.parts(), data.py(), deadline(timeout)?);
        let (key, buffer) = (arguments::key(key)?, Export::readable(data)?.lend());
        engine.run(
            py,
            timeout,
            async move { Ok(peer.put(&key, offset, buffer).await.map(|_| NONE)?) },
        )
    }

    /// Fills `buffer` from the peer's region.
    #[pyo3(signature = (buffer, key, offset = 0, *, timeout = None))]
    fn get_into(
        &self,
        buffer: &Bound<'_, PyAny>,
        key: &Bound<'_, PyAny>,
        offset: u64,
        timeout: Option<f64>,
    ) -> PyResult<Py<PyAny>> {
        let ((engine, peer), py, timeout) = (self.parts(), buffer.py(), deadline(timeout)?);
        let (key, buffer) = (arguments::key(key)?, Export::writable(buffer)?.lend());
        engine.run(
            py,
            timeout,
            async move { Ok(peer.get(&key, offset, buffer).await.map(|_| NONE)?) },
        )
    }

    /// Does `add`, `and`, `or`, `xor` or `swap` on a word of the peer's region, and returns the
    /// word's earlier value.
    #[pyo3(signature = (operation, value, key, offset = 0, *, bits = 64, timeout = None))]
    fn atomic(
        &self,
        operation: &str,
        value: i128,
        key: &Bound<'_, PyAny>,
        offset: u64,
        bits: u32,
        timeout: Option<f64>,
    ) -> PyResult<Py<PyAny>> {
        self.update(key, offset, Update::new(operation, value, None, bits)?, timeout)
    }

    /// Replaces a word of the peer's region if it equals `expected`, and returns its earlier value.
    #[pyo3(signature = (expected, value, key, offset = 0, *, bits = 64, timeout = None))]
    fn compare_swap(
        &self,
        expected: i128,
        value: i128,
        key: &Bound<'_, PyAny>,
        offset: u64,
        bits: u32,
        timeout: Option<f64>,
    ) -> PyResult<Py<PyAny>> {
        self.update(key, offset, Update::new("swap", value, Some(expected), bits)?, timeout)
    }

    /// Orders earlier puts, gets and atomics before all later operations.
    fn fence(&self) -> PyResult<()> {
        self.owner.engine.check(self.peer.fence())
    }

    /// Waits until earlier puts are visible, and earlier messages are with the peer.
    #[pyo3(signature = (*, timeout = None))]
    fn flush(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<Py<PyAny>> {
        let (engine, peer) = self.parts();
        engine.run(py, deadline(timeout)?, async move { peer.flush().await.map(|()| NONE) })
    }

    /// Closes the connection, and raises unless the peer can receive everything that was sent.
    #[pyo3(signature = (*, timeout = CLOSE_SECONDS))]
    fn close(&self, py: Python<'_>, timeout: f64) -> PyResult<Py<PyAny>> {
        let ((engine, peer), timeout) = (self.parts(), seconds(timeout)?);
        if engine.has_ended() {
            return Ok(py.None());
        }
        engine.run(py, None, async move { peer.close(timeout).await.map(|()| NONE) })
    }

    /// Closes the connection by force, which the peer sees as a failure.
    fn abort(&self) {
        self.peer.abort();
        self.owner.engine.push(SETTLING_PASSES);
    }

    /// Whether either side has closed the connection, or it has failed, as far as is known.
    #[getter]
    fn closed(&self) -> bool {
        let state = self.owner.info(|info| info.state);
        !matches!(state, Some(EndpointState::Connecting | EndpointState::Connected))
    }

    /// The name of the transport, such as `shm`, while there is one.
    #[getter]
    fn transport(&self) -> Option<&'static str> {
        self.owner.info(|info| info.transport).flatten()
    }

    /// What the peer sent along when it connected.
    #[getter]
    fn private_data<'py>(&self, py: Python<'py>) -> Bound<'py, PyBytes> {
        PyBytes::new(py, &self.owner.info(|info| info.private_data).unwrap_or_default())
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    /// After an exception the peer sees a failure, and no error of the close hides that exception.
    #[pyo3(signature = (kind, *_rest))]
    fn __exit__(&self, kind: &Bound<'_, PyAny>, _rest: &Bound<'_, PyTuple>) -> PyResult<()> {
        if kind.is_none() {
            self.close(kind.py(), CLOSE_SECONDS)?;
        } else {
            self.abort();
        }
        Ok(())
    }

    fn __eq__(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.owner.engine, &other.owner.engine)
            && self.owner.endpoint == other.owner.endpoint
    }

    fn __hash__(&self) -> u64 {
        self.owner.endpoint.to_bits()
    }

    fn __repr__(&self) -> String {
        let state = if self.closed() { "closed" } else { self.transport().unwrap_or("connecting") };
        format!("<spinwire.Peer {state}>")
    }
}
