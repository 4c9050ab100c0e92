//! Memory that peers can reach.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyTuple};
use spinwire::{Error, Key, Resource};

use crate::arguments::deadline;
use crate::engine::Engine;
use crate::messages::NONE;

/// A buffer that is registered for peers to reach, until this or its worker is closed.
#[pyclass(frozen, module = "spinwire")]
pub struct Region {
    pub engine: Arc<Engine>,
    pub region: spinwire::Region,
    pub key: Key,
}

#[pymethods]
impl Region {
    /// What a peer needs to reach the region: 32 bytes.
    #[getter]
    fn key<'py>(&self, py: Python<'py>) -> Bound<'py, PyBytes> {
        PyBytes::new(py, &self.key.to_bytes())
    }

    /// Makes the key stale, and waits until no peer can reach the buffer.
    #[pyo3(signature = (*, timeout = None))]
    fn close(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<Py<PyAny>> {
        let (engine, region) = (Arc::clone(&self.engine), self.region);
        self.engine.run(py, deadline(timeout)?, async move {
            match engine.worker.submit(|cx| cx.deregister(region)).await.map_err(Error::from) {
                Err(error) if error != Error::Stale(Resource::Region) && !engine.has_ended() => {
                    Err(error)
                }
                _ => Ok(NONE),
            }
        })
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, py: Python<'_>, _exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        self.close(py, None).map(drop)
    }

    fn __repr__(&self) -> String {
        format!("<spinwire.Region nbytes={}>", self.key.region_len())
    }
}
