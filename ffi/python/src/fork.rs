//! A forked child drops its copy of every worker at once, so that it keeps no listener open.

use std::cell::RefCell;
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockWriteGuard, Weak};

use pyo3::prelude::*;
use pyo3::types::IntoPyDict;

use crate::engine::{Engine, lock};

static ENGINES: Mutex<Vec<Weak<Engine>>> = Mutex::new(Vec::new());
/// Read while a thread without the GIL takes any of our locks, and written across a fork, which has
/// the GIL. So a child inherits no lock that is held.
static FORKING: RwLock<()> = RwLock::new(());

thread_local! {
    static HELD: RefCell<Option<RwLockWriteGuard<'static, ()>>> = const { RefCell::new(None) };
}

pub fn track(engine: &Arc<Engine>) {
    let mut engines = lock(&ENGINES);
    engines.retain(|engine| engine.strong_count() != 0);
    engines.push(Arc::downgrade(engine));
}

/// Keeps a fork from happening during `body`, which must not need the GIL.
pub fn excluded<R>(body: impl FnOnce() -> R) -> R {
    let _reading = FORKING.read().unwrap_or_else(PoisonError::into_inner);
    body()
}

#[pyfunction]
fn before() {
    HELD.set(Some(FORKING.write().unwrap_or_else(PoisonError::into_inner)));
}

#[pyfunction]
fn after_in_parent() {
    HELD.set(None);
}

#[pyfunction]
fn after_in_child() {
    HELD.set(None);
    let engines = std::mem::take(&mut *lock(&ENGINES));
    engines.iter().filter_map(Weak::upgrade).for_each(|engine| engine.end_in_child());
}

pub fn register_hooks(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let hooks = [
        ("before", wrap_pyfunction!(before, module)?),
        ("after_in_parent", wrap_pyfunction!(after_in_parent, module)?),
        ("after_in_child", wrap_pyfunction!(after_in_child, module)?),
    ];
    let py = module.py();
    py.import("os")?.call_method("register_at_fork", (), Some(&hooks.into_py_dict(py)?))?;
    Ok(())
}
