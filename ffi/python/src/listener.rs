//! A listener.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use spinwire::futures::AsyncListener;

use crate::arguments::deadline;
use crate::engine::{Engine, SETTLING_PASSES};
use crate::peer::Peer;

/// Takes connections under a name.
#[pyclass(frozen, module = "spinwire")]
pub struct Listener {
    pub listener: Arc<AsyncListener>,
    pub engine: Arc<Engine>,
}

#[pymethods]
impl Listener {
    /// The name, which has the real port if it was given port 0.
    #[getter]
    fn name(&self) -> String {
        self.listener.name().to_string()
    }

    /// Waits for the next connection.
    #[pyo3(signature = (*, timeout = None))]
    fn accept(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<Py<PyAny>> {
        let (listener, engine) = (Arc::clone(&self.listener), Arc::clone(&self.engine));
        let accepting = async move { listener.accept().await.map(|peer| Peer::new(engine, peer)) };
        self.engine.run(py, deadline(timeout)?, accepting)
    }

    /// Stops listening. The connections that were accepted go on.
    fn close(&self) {
        self.listener.close();
        self.engine.push(SETTLING_PASSES);
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyTuple>) {
        self.close();
    }

    fn __repr__(&self) -> String {
        format!("<spinwire.Listener {:?}>", self.name())
    }
}
