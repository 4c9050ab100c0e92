//! Errors as Python's exceptions.

use pyo3::PyErr;
use pyo3::exceptions::{
    PyBlockingIOError, PyConnectionAbortedError, PyConnectionError, PyConnectionRefusedError,
    PyConnectionResetError, PyIndexError, PyMemoryError, PyOSError, PyPermissionError,
    PyRuntimeError, PyTimeoutError, PyValueError,
};
use spinwire::{Error, Resource, SetupError};

pyo3::import_exception!(spinwire._errors, ConnectionClosedError);
pyo3::import_exception!(spinwire._errors, TruncatedError);

pub fn exception(error: Error) -> PyErr {
    with_text(error, error.to_string())
}

pub fn setup_exception(error: SetupError) -> PyErr {
    with_text(error.kind(), error.to_string())
}

fn with_text(error: Error, text: String) -> PyErr {
    match error {
        Error::Closed | Error::Stale(Resource::Endpoint) => {
            ConnectionClosedError::new_err("the connection is closed")
        }
        Error::PeerLost | Error::Evicted => PyConnectionResetError::new_err(text),
        Error::Cancelled => PyConnectionAbortedError::new_err("the connection was aborted"),
        Error::Unreachable | Error::Rejected | Error::WrongWorker | Error::PeerFull => {
            PyConnectionRefusedError::new_err(text)
        }
        Error::Version { .. } | Error::Protocol(_) | Error::Declined => {
            PyConnectionError::new_err(text)
        }
        Error::Timeout => PyTimeoutError::new_err(text),
        Error::Full | Error::NotConnected => PyBlockingIOError::new_err(text),
        Error::Truncated { len } => TruncatedError::new_err((text, len)),
        Error::Stale(Resource::Listener) => PyValueError::new_err("the listener is closed"),
        Error::TooLong { .. }
        | Error::Invalid(_)
        | Error::Stale(_)
        | Error::StaleKey
        | Error::Misaligned => PyValueError::new_err(text),
        Error::OutOfBounds => PyIndexError::new_err(text),
        Error::AccessDenied => PyPermissionError::new_err(text),
        Error::OutOfMemory { .. } => PyMemoryError::new_err(text),
        Error::Forked => PyRuntimeError::new_err(text),
        Error::System { code, .. } => PyOSError::new_err((code, text)),
        _ => PyOSError::new_err(text),
    }
}
