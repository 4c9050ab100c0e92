//! Python's arguments, as the library's values.

use std::path::PathBuf;
use std::time::Duration;

use pyo3::exceptions::{PyOverflowError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyString};
use spinwire::{Access, Address, Atomic, Builder, Connect, Key, Name};

use crate::errors::{exception, setup_exception};
use crate::export::Export;

/// Infinity is as long as can be.
pub fn seconds(seconds: f64) -> PyResult<Duration> {
    if seconds.is_nan() || seconds < 0.0 {
        return Err(PyValueError::new_err("a time must be zero or more seconds"));
    }
    Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}

#[inline]
pub fn deadline(timeout: Option<f64>) -> PyResult<Option<Duration>> {
    timeout.map(seconds).transpose()
}

/// A worker's options: those of the environment, changed by keyword arguments.
pub fn builder(settings: Option<&Bound<'_, PyDict>>) -> PyResult<Builder> {
    let mut builder = spinwire::Worker::builder();
    for (name, value) in settings.into_iter().flatten() {
        let name: String = name.extract()?;
        if name == "may_sleep" || name == "housekeeping" {
            let advice = "to keep a worker awake, raise `spin`";
            return Err(PyValueError::new_err(format!(
                "`{name}` is not a setting in Python ({advice})"
            )));
        }
        let Err(error) = builder.set(&name, &setting_text(&value)?) else { continue };
        // A number that is no size may be a time, which Python gives in seconds.
        let time = value.extract().ok().and_then(|it| Duration::try_from_secs_f64(it).ok());
        if time.is_none_or(|time| builder.set(&name, &format!("{}ns", time.as_nanos())).is_err()) {
            return Err(setup_exception(error));
        }
    }
    Ok(builder.may_sleep(true).housekeeping(Some(Duration::from_millis(1))))
}

fn setting_text(value: &Bound<'_, PyAny>) -> PyResult<String> {
    if value.is_none() {
        Ok("off".into())
    } else if let Ok(switch) = value.cast::<PyBool>() {
        Ok(if switch.is_true() { "yes" } else { "no" }.into())
    } else if !value.is_instance_of::<PyString>()
        && let Ok(items) = value.try_iter()
    {
        Ok(items.map(|item| item?.extract()).collect::<PyResult<Vec<String>>>()?.join(","))
    } else {
        value.str()?.extract()
    }
}

/// A `str` as it is, and a path in a form that is not taken for a local name.
fn text_of(name: &Bound<'_, PyAny>) -> PyResult<String> {
    if name.is_instance_of::<PyString>() {
        return name.extract();
    }
    let path = PathBuf::from(".").join(name.extract::<PathBuf>()?).into_os_string();
    path.into_string().map_err(|_| PyValueError::new_err("a socket path must be UTF-8"))
}

/// A host's name is looked up here, so the GIL is released.
pub fn name(name: &Bound<'_, PyAny>) -> PyResult<Name> {
    let text = text_of(name)?;
    name.py().detach(|| text.parse()).map_err(exception)
}

/// A worker's address or a listener's name, which asyncio can have looked up by another thread.
#[pyclass(frozen, module = "spinwire._native")]
#[derive(Clone, Copy)]
pub struct Target {
    pub connect: Connect,
    pub is_address: bool,
}

#[pymethods]
impl Target {
    #[new]
    pub fn new(target: &Bound<'_, PyAny>) -> PyResult<Self> {
        if let Ok(target) = target.cast::<Self>() {
            return Ok(*target.get());
        }
        let text = text_of(target)?;
        let damaged = match text.parse::<Address>() {
            Ok(address) => {
                return Ok(Self { connect: Connect::address(&address), is_address: true });
            }
            Err(error) => text.to_ascii_lowercase().contains("spinwire:").then_some(error),
        };
        let name = name(target).map_err(|error| damaged.map_or(error, exception))?;
        Ok(Self { connect: Connect::listener(name), is_address: false })
    }
}

pub fn key(key: &Bound<'_, PyAny>) -> PyResult<Key> {
    Key::from_bytes(Export::readable(key)?.bytes()).map_err(exception)
}

pub fn access(letters: &str) -> PyResult<Access> {
    let right = |letter: char| match letter.to_ascii_lowercase() {
        'r' => Ok(Access::READ),
        'w' => Ok(Access::WRITE),
        'a' => Ok(Access::ATOMIC),
        _ => Err(PyValueError::new_err("access is made of r (read), w (write) and a (atomics)")),
    };
    letters.chars().map(right).collect()
}

/// An atomic operation on a word of either size.
pub enum Update {
    Narrow(Atomic<u32>),
    Wide(Atomic<u64>),
}

impl Update {
    /// `expected` makes it a compare-and-swap.
    pub fn new(operation: &str, value: i128, expected: Option<i128>, bits: u32) -> PyResult<Self> {
        if bits != 32 && bits != 64 {
            return Err(PyValueError::new_err("an atomic's word has 32 or 64 bits"));
        }
        let range = -(1 << (bits - 1))..1 << bits;
        if !range.contains(&value) || !range.contains(&expected.unwrap_or_default()) {
            return Err(PyOverflowError::new_err(format!("the value does not fit {bits} bits")));
        }
        // A negative value becomes its two's complement.
        match bits {
            32 => atomic(operation, value as u32, expected.map(|it| it as u32)).map(Self::Narrow),
            _ => atomic(operation, value as u64, expected.map(|it| it as u64)).map(Self::Wide),
        }
    }
}

fn atomic<W>(operation: &str, value: W, expected: Option<W>) -> PyResult<Atomic<W>> {
    Ok(match (operation, expected) {
        (_, Some(expected)) => Atomic::CompareSwap { expected, new: value },
        ("add", _) => Atomic::Add(value),
        ("and", _) => Atomic::And(value),
        ("or", _) => Atomic::Or(value),
        ("xor", _) => Atomic::Xor(value),
        ("swap", _) => Atomic::Swap(value),
        _ => return Err(PyValueError::new_err("an atomic is add, and, or, xor or swap")),
    })
}
