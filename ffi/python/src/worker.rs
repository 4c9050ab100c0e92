//! The worker.

use std::future::pending;
use std::sync::Arc;

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use spinwire::topic::{Publish, Subscribe};
use spinwire::{EndpointState, Match, PrivateData};

use crate::arguments::{self, Target, deadline, seconds};
use crate::blocking::Threads;
use crate::engine::{Engine, Mode, SETTLING_PASSES};
use crate::errors::exception;
use crate::event_loop::Reactor;
use crate::export::{Export, release_returned};
use crate::listener::Listener;
use crate::memory::Data;
use crate::messages::{Envelope, NONE, next_active};
use crate::peer::{CLOSE_SECONDS, Peer};
use crate::region::Region;
use crate::topics::{self, Publisher, Subscriber};

/// Connects, listens and moves data. It does so only while a thread waits in one of its calls.
///
/// After work it spins for `spin` seconds before it sleeps. The other keywords are Spinwire's
/// settings, such as `transports=["shm", "tcp"]` or `port=9000`.
#[pyclass(frozen, module = "spinwire")]
pub struct Worker {
    engine: Arc<Engine>,
}

#[pymethods]
impl Worker {
    #[new]
    #[pyo3(signature = (*, spin = 0.0002, **settings))]
    fn new(spin: f64, settings: Option<&Bound<'_, PyDict>>) -> PyResult<Self> {
        let mode = Mode::Blocking(Threads::default());
        Ok(Self { engine: Engine::new(arguments::builder(settings)?, seconds(spin)?, mode)? })
    }

    /// A worker whose calls never wait, but return an `Operation`, and what drives it.
    #[staticmethod]
    fn _for_event_loop(spin: f64, settings: &Bound<'_, PyDict>) -> PyResult<(Self, Reactor)> {
        let (woken, builder) = (Arc::default(), arguments::builder(Some(settings))?);
        let engine = Engine::new(builder, seconds(spin)?, Mode::EventLoop(Arc::clone(&woken)))?;
        let reactor = Reactor::new(&engine, &woken);
        Ok((Self { engine }, reactor))
    }

    /// What a peer needs to connect to this worker. Whoever has it may connect.
    #[getter]
    fn address(&self) -> String {
        self.engine.worker.address().to_string()
    }

    /// Connects to a worker's address or a listener's name. With a `timeout` it keeps trying for
    /// that long. Without one it tries once, and does not wait for the worker at an address.
    #[pyo3(signature = (target, *, timeout = None, private_data = None))]
    fn connect(
        &self,
        target: &Bound<'_, PyAny>,
        timeout: Option<f64>,
        private_data: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Py<PyAny>> {
        let (py, engine) = (target.py(), Arc::clone(&self.engine));
        let Target { mut connect, is_address } = Target::new(target)?;
        if let Some(timeout) = deadline(timeout)? {
            connect = connect.retry_for(timeout);
        }
        if let Some(bytes) = private_data {
            let data = PrivateData::new(Export::readable(bytes)?.bytes());
            connect = connect.private_data(data.map_err(exception)?);
        }
        let peer = engine.check(engine.worker.start_connect(connect))?;
        // The other worker answers only inside a call, which may depend on what this side does next.
        if is_address && timeout.is_none() && engine.is_blocking() {
            engine.push(SETTLING_PASSES);
            let state = engine.worker.with(|cx| Ok(cx.endpoint_info(peer.endpoint())?.state));
            if state == Ok(EndpointState::Connecting) {
                return Peer::new(engine, peer).into_py_any(py);
            }
        }
        self.engine
            .run(py, None, async move { peer.connected().await.map(|()| Peer::new(engine, peer)) })
    }

    /// Takes connections under a local name, a socket path or `host:port`.
    fn listen(&self, name: &Bound<'_, PyAny>) -> PyResult<Listener> {
        let listener = self.engine.check(self.engine.worker.listen(&arguments::name(name)?))?;
        Ok(Listener { listener: Arc::new(listener), engine: Arc::clone(&self.engine) })
    }

    /// Receives a tagged message from any peer, and returns a new `memoryview` and an `Envelope`.
    #[pyo3(signature = (tag = 0, *, mask = u64::MAX, timeout = None))]
    fn recvfrom(
        &self,
        py: Python<'_>,
        tag: u64,
        mask: u64,
        timeout: Option<f64>,
    ) -> PyResult<Py<PyAny>> {
        let engine = Arc::clone(&self.engine);
        self.engine.run(py, deadline(timeout)?, async move {
            let received = engine.worker.recv_tagged_alloc(Match::tag(tag).mask(mask)).await?;
            let envelope = Envelope::new(engine, &received);
            Ok((Data(received.buffer), envelope))
        })
    }

    /// Receives a tagged message from any peer into `buffer`, and returns its `Envelope`.
    #[pyo3(signature = (buffer, tag = 0, *, mask = u64::MAX, timeout = None))]
    fn recvfrom_into(
        &self,
        buffer: &Bound<'_, PyAny>,
        tag: u64,
        mask: u64,
        timeout: Option<f64>,
    ) -> PyResult<Py<PyAny>> {
        let (py, engine, timeout) = (buffer.py(), Arc::clone(&self.engine), deadline(timeout)?);
        let buffer = Export::writable(buffer)?.lend();
        self.engine.run(py, timeout, async move {
            let received = engine.worker.recv_tagged(Match::tag(tag).mask(mask), buffer).await?;
            Ok(Envelope::new(engine, &received))
        })
    }

    /// Receives the next active message of any peer.
    #[pyo3(signature = (*, timeout = None))]
    fn recv_active(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<Py<PyAny>> {
        let receiving = next_active(Arc::clone(&self.engine), self.engine.worker.messages());
        self.engine.run(py, deadline(timeout)?, receiving)
    }

    /// Zeroed memory that peers on this host reach directly, as a `memoryview`.
    fn allocate_shared(&self, nbytes: usize) -> PyResult<Data> {
        self.engine.check(self.engine.worker.allocate_shared(nbytes)).map(Data)
    }

    /// Opens a buffer to peers that have its key: for reading (r), writing (w) and atomics (a).
    #[pyo3(signature = (buffer, access = "rw"))]
    fn register(&self, buffer: &Bound<'_, PyAny>, access: &str) -> PyResult<Region> {
        let (py, access) = (buffer.py(), arguments::access(access)?);
        let buffer = Export::writable(buffer)?.lend();
        let registered = self.engine.worker.with(|cx| {
            let region = cx.register(buffer, access)?;
            cx.key(region).map(|key| (region, key))
        });
        release_returned(py);
        let (region, key) = self.engine.check(registered)?;
        Ok(Region { engine: Arc::clone(&self.engine), region, key })
    }

    /// Opens a topic. Under `host:port` it serves other hosts too, by `multicast` if that names a
    /// group and port.
    #[pyo3(signature = (name, *, ring_bytes = 1048576, max_subscribers = 256, allow_reliable = true, evict_after = None, multicast = None))]
    fn publisher(
        &self,
        name: &Bound<'_, PyAny>,
        ring_bytes: usize,
        max_subscribers: usize,
        allow_reliable: bool,
        evict_after: Option<f64>,
        multicast: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Publisher> {
        let mut options = Publish::at(arguments::name(name)?)
            .ring_bytes(ring_bytes)
            .max_subscribers(max_subscribers)
            .allow_reliable(allow_reliable);
        if let Some(timeout) = deadline(evict_after)? {
            options = options.evict_after(timeout);
        }
        if let Some(group) = multicast {
            let no_group = || PyValueError::new_err("`multicast` is a group's address and a port");
            options =
                options.multicast(arguments::name(group)?.socket_addr().ok_or_else(no_group)?);
        }
        let publisher = self.engine.check(self.engine.worker.publisher(options))?;
        Ok(Publisher { publisher: Arc::new(publisher), engine: Arc::clone(&self.engine) })
    }

    /// Subscribes to a topic, whose publisher may come later. With a `tag` or a `mask` it takes only
    /// the messages that a receive with those would match.
    #[pyo3(signature = (name, *, mode = "lossy", start = None, tag = None, mask = u64::MAX, rejoin = false))]
    fn subscriber(
        &self,
        name: &Bound<'_, PyAny>,
        mode: &str,
        start: Option<&Bound<'_, PyAny>>,
        tag: Option<u64>,
        mask: u64,
        rejoin: bool,
    ) -> PyResult<Subscriber> {
        let options = Subscribe::to(arguments::name(name)?)
            .mode(topics::mode(mode)?)
            .start(start.map(topics::start).transpose()?.unwrap_or_default())
            .filter(tag.unwrap_or(0), if tag.is_none() && mask == u64::MAX { 0 } else { mask })
            .rejoin(rejoin);
        let subscriber = self.engine.check(self.engine.worker.subscriber(options))?;
        Ok(Subscriber { subscriber: Arc::new(subscriber), engine: Arc::clone(&self.engine) })
    }

    /// Answers peers for `duration` seconds: their connections, subscriptions, puts, gets and atomics.
    #[pyo3(signature = (duration = 0.0))]
    fn progress(&self, py: Python<'_>, duration: f64) -> PyResult<()> {
        let (engine, duration) = (&self.engine, seconds(duration)?);
        if let Mode::Blocking(threads) = &engine.mode {
            threads.block_on(py, engine, Some(duration), pending::<()>())?;
        }
        release_returned(py);
        engine.check(engine.worker.with(|_| Ok(())))
    }

    /// Closes every connection, gracefully if that takes no longer than `timeout`, and then the worker.
    #[pyo3(signature = (*, timeout = CLOSE_SECONDS))]
    fn close(&self, py: Python<'_>, timeout: f64) -> PyResult<Py<PyAny>> {
        let (engine, timeout) = (Arc::clone(&self.engine), seconds(timeout)?);
        let closed = self.engine.run(py, None, async move {
            engine.worker.close_all(timeout).await;
            Ok(NONE)
        });
        // An event loop has yet to await that, and then aborts.
        if self.engine.is_blocking() {
            self.abort(py);
        }
        closed
    }

    /// Closes the worker at once, which its peers see as a failure.
    fn abort(&self, py: Python<'_>) {
        self.engine.end();
        release_returned(py);
    }

    /// Whether the worker is closed, as a forked child's copy is.
    #[getter]
    fn closed(&self) -> bool {
        self.engine.has_ended()
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    /// After an exception, Ctrl-C among them, nothing is waited for.
    #[pyo3(signature = (kind, *_rest))]
    fn __exit__(&self, kind: &Bound<'_, PyAny>, _rest: &Bound<'_, PyTuple>) -> PyResult<()> {
        if kind.is_none() {
            self.close(kind.py(), CLOSE_SECONDS)?;
        } else {
            self.abort(kind.py());
        }
        Ok(())
    }

    /// The address is a secret, so only the identity is shown.
    fn __repr__(&self) -> String {
        let state = if self.closed() { " closed" } else { "" };
        format!("<spinwire.Worker {}{state}>", self.engine.worker.address().id())
    }
}
