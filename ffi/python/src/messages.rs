//! What a receive returns.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyMemoryView};
use spinwire::futures::{self, Messages};
use spinwire::{Completion, Endpoint, Error};

use crate::engine::Engine;
use crate::memory::Data;
use crate::peer::Peer;

/// Where a tagged message came from, and what it was.
#[pyclass(frozen, module = "spinwire")]
pub struct Envelope {
    engine: Arc<Engine>,
    source: Option<Endpoint>,
    /// The whole tag.
    #[pyo3(get)]
    tag: u64,
    /// The message's length.
    #[pyo3(get)]
    nbytes: usize,
}

impl Envelope {
    pub fn new(engine: Arc<Engine>, received: &Completion) -> Self {
        Self { engine, source: received.endpoint, tag: received.tag, nbytes: received.len }
    }
}

#[pymethods]
impl Envelope {
    /// The sender.
    #[getter]
    fn peer(&self) -> Option<Peer> {
        self.source.map(|source| Peer::of(&self.engine, source))
    }

    fn __repr__(&self) -> String {
        format!("<spinwire.Envelope tag={} nbytes={}>", self.tag, self.nbytes)
    }
}

/// A message that was sent with `send_active`.
#[pyclass(frozen, module = "spinwire")]
pub struct ActiveMessage {
    engine: Arc<Engine>,
    source: Endpoint,
    /// The id that the sender chose.
    #[pyo3(get)]
    id: u16,
    /// The header, which may be empty.
    #[pyo3(get)]
    header: Py<PyBytes>,
    /// The data.
    #[pyo3(get)]
    data: Py<PyMemoryView>,
}

#[pymethods]
impl ActiveMessage {
    /// The sender.
    #[getter]
    fn peer(&self) -> Peer {
        Peer::of(&self.engine, self.source)
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        Ok(format!("<spinwire.ActiveMessage id={} nbytes={}>", self.id, self.data.bind(py).len()?))
    }
}

/// An [`ActiveMessage`] that was received without the GIL.
pub struct Arrived(Arc<Engine>, futures::ActiveMessage);

pub async fn next_active(engine: Arc<Engine>, mut messages: Messages) -> Result<Arrived, Error> {
    messages.recv().await.unwrap_or(Err(Error::Closed)).map(|message| Arrived(engine, message))
}

impl<'py> IntoPyObject<'py> for Arrived {
    type Target = ActiveMessage;
    type Output = Bound<'py, ActiveMessage>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        let Self(engine, message) = self;
        let (source, id) = (message.endpoint(), message.id());
        let header = PyBytes::new(py, message.header()).unbind();
        let data = Data(message.into_buffer()).into_pyobject(py)?.unbind();
        Bound::new(py, ActiveMessage { engine, source, id, header, data })
    }
}

/// The result of an operation that has none. `()` would become an empty tuple.
pub const NONE: Option<bool> = None;
