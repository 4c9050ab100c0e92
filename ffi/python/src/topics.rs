//! Publishers and subscribers.

use std::sync::Arc;

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyStopIteration, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyMemoryView, PyTuple};
use spinwire::Error;
use spinwire::futures::{self, AsyncPublisher, AsyncSubscriber};
use spinwire::topic::{self, Mode, Start, SubscriberId};

use crate::arguments::deadline;
use crate::engine::Engine;
use crate::errors::ConnectionClosedError;
use crate::export::Export;
use crate::memory::Data;
use crate::messages::NONE;
use crate::peer::CLOSE_SECONDS;

const MODES: [(&str, Mode); 3] =
    [("lossy", Mode::Lossy), ("reliable", Mode::Reliable), ("latest", Mode::Latest)];

pub fn mode(name: &str) -> PyResult<Mode> {
    let mode = MODES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name.trim()));
    mode.map(|it| it.1).ok_or_else(|| PyValueError::new_err("a mode is lossy, reliable or latest"))
}

pub fn start(start: &Bound<'_, PyAny>) -> PyResult<Start> {
    let Ok(name) = start.extract::<&str>() else { return start.extract().map(Start::Sequence) };
    match name.trim().to_ascii_lowercase().as_str() {
        "next" => Ok(Start::Next),
        "oldest" => Ok(Start::Oldest),
        _ => Err(PyValueError::new_err("a start is next, oldest or a sequence number")),
    }
}

/// Publishes a topic.
#[pyclass(frozen, module = "spinwire")]
pub struct Publisher {
    pub publisher: Arc<AsyncPublisher>,
    pub engine: Arc<Engine>,
}

#[pymethods]
impl Publisher {
    /// The topic's name, with the real port if any free one was asked for.
    #[getter]
    fn name(&self) -> String {
        self.publisher.name().to_string()
    }

    /// Publishes a copy of `data`, and returns its sequence number. It waits while a reliable
    /// subscriber is a ring behind.
    #[pyo3(signature = (data, tag = 0, *, timeout = None))]
    fn publish(
        &self,
        data: &Bound<'_, PyAny>,
        tag: u64,
        timeout: Option<f64>,
    ) -> PyResult<Py<PyAny>> {
        let (py, timeout, data) = (data.py(), deadline(timeout)?, Export::readable(data)?);
        let at_once = || self.publisher.with(|publisher| publisher.publish(tag, data.bytes())).ok();
        let sequence = match self.engine.is_blocking().then(at_once).flatten() {
            Some(sequence) => sequence.into_py_any(py),
            None => {
                let (publisher, data) = (Arc::clone(&self.publisher), data.lend());
                self.engine.run(py, timeout, async move { publisher.publish(tag, &data).await })
            }
        };
        // It takes a pass to wake sleepers, and to send to other hosts.
        self.engine.push(1);
        sequence
    }

    /// The subscribers, in the order in which they joined.
    fn subscribers(&self) -> PyResult<Vec<SubscriberInfo>> {
        self.engine.push(1);
        let subscribers = self.engine.check(self.publisher.with(|it| Ok(it.subscribers())))?;
        Ok(subscribers.iter().map(SubscriberInfo::new).collect())
    }

    /// Ends the subscription with this id, and says whether it was still there.
    fn evict(&self, id: u64) -> PyResult<bool> {
        let evicted = self.publisher.with(|it| it.evict(SubscriberId::from_bits(id)));
        self.engine.push(1);
        self.engine.check(evicted)
    }

    /// Closes the topic, and waits until the subscribers on other hosts have everything.
    #[pyo3(signature = (*, timeout = CLOSE_SECONDS))]
    fn close(&self, py: Python<'_>, timeout: f64) -> PyResult<Py<PyAny>> {
        if self.engine.has_ended() {
            return Ok(py.None());
        }
        let publisher = Arc::clone(&self.publisher);
        self.engine.run(py, deadline(Some(timeout))?, async move {
            publisher.close().await.map(|()| NONE)
        })
    }

    /// Ends the topic by force, which its subscribers see as a failure.
    fn abort(&self) {
        self.publisher.abort();
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (kind, *_rest))]
    fn __exit__(&self, kind: &Bound<'_, PyAny>, _rest: &Bound<'_, PyTuple>) -> PyResult<()> {
        if kind.is_none() {
            self.close(kind.py(), CLOSE_SECONDS)?;
        } else {
            self.abort();
        }
        Ok(())
    }

    fn __repr__(&self) -> String {
        format!("<spinwire.Publisher {:?}>", self.name())
    }
}

/// A subscriber, as its publisher sees it.
#[pyclass(frozen, get_all, module = "spinwire")]
pub struct SubscriberInfo {
    /// Its number for `Publisher.evict`.
    id: u64,
    /// What happens when it falls behind.
    mode: &'static str,
    /// The messages that it has yet to read.
    lag: u64,
    /// The messages that it has missed or skipped.
    missed: u64,
}

impl SubscriberInfo {
    fn new(info: &topic::SubscriberInfo) -> Self {
        let mode = MODES.iter().find(|(_, mode)| *mode == info.mode).map_or("", |it| it.0);
        Self { id: info.id.to_bits(), mode, lag: info.lag, missed: info.missed }
    }
}

#[pymethods]
impl SubscriberInfo {
    fn __repr__(&self) -> String {
        let Self { id, mode, lag, missed } = self;
        format!("<spinwire.SubscriberInfo id={id} mode={mode} lag={lag} missed={missed}>")
    }
}

/// Reads a topic. Iterating gives its messages until it is closed.
#[pyclass(frozen, module = "spinwire")]
pub struct Subscriber {
    pub subscriber: Arc<AsyncSubscriber>,
    pub engine: Arc<Engine>,
}

#[pymethods]
impl Subscriber {
    /// Waits until a publisher has let it in, after which it is sure to hear of later messages.
    #[pyo3(signature = (*, timeout = None))]
    fn wait_joined(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<Py<PyAny>> {
        let subscriber = Arc::clone(&self.subscriber);
        self.engine.run(
            py,
            deadline(timeout)?,
            async move { subscriber.joined().await.map(|()| NONE) },
        )
    }

    /// Waits for the next message.
    #[pyo3(signature = (*, timeout = None))]
    fn recv(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<Py<PyAny>> {
        let subscriber = Arc::clone(&self.subscriber);
        self.engine.run(py, deadline(timeout)?, async move {
            subscriber.recv().await.unwrap_or(Err(Error::Closed)).map(Arrived)
        })
    }

    /// Unsubscribes.
    fn close(&self) {
        self.subscriber.close();
    }

    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        self.recv(py, None).map_err(|error| {
            match error.is_instance_of::<ConnectionClosedError>(py) {
                true => PyStopIteration::new_err(()),
                false => error,
            }
        })
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyTuple>) {
        self.close();
    }
}

/// A message of a topic.
#[pyclass(frozen, get_all, module = "spinwire")]
pub struct TopicMessage {
    /// The data.
    data: Py<PyMemoryView>,
    /// The 64 bits that the publisher gave it.
    tag: u64,
    /// Its number. A stream's first message has 1.
    sequence: u64,
    /// How many messages the subscriber has missed or skipped since the one before.
    missed: u64,
    /// The publisher's random number, which is another after a restart.
    stream: u64,
}

#[pymethods]
impl TopicMessage {
    fn __repr__(&self) -> String {
        let Self { sequence, tag, missed, .. } = self;
        format!("<spinwire.TopicMessage sequence={sequence} tag={tag} missed={missed}>")
    }
}

/// A [`TopicMessage`] that was received without the GIL.
struct Arrived(futures::TopicMessage);

impl<'py> IntoPyObject<'py> for Arrived {
    type Target = TopicMessage;
    type Output = Bound<'py, TopicMessage>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        let Self(message) = self;
        let (tag, sequence) = (message.tag(), message.sequence());
        let (missed, stream) = (message.missed(), message.stream());
        let data = Data(message.into_buffer()).into_pyobject(py)?.unbind();
        Bound::new(py, TopicMessage { data, tag, sequence, missed, stream })
    }
}
