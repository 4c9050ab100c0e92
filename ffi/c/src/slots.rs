//! Where workers live. A slot is never freed, so a stale worker handle is noticed like any other.

use std::cell::{Cell, RefCell, UnsafeCell};
use std::collections::HashMap;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError, RwLock};

use spinwire::{Buffer, Context, Error, Message, Waker};

use crate::handler::Callbacks;
use crate::handles::Worker;
use crate::status::{STALE_WORKER, Status, Success, guarded};
use crate::topics::Topics;

/// The most workers that a process can have at once.
pub const SPINWIRE_MAX_WORKERS: usize = 1024;

pub(crate) struct State {
    pub worker: spinwire::Worker,
    pub callbacks: Callbacks,
    /// What `spinwire_allocate_shared` has given out, by address.
    pub shared: HashMap<usize, Buffer>,
}

/// A line of its own, since different threads spin on different slots.
#[repr(align(128))]
pub(crate) struct Slot {
    /// The live worker's handle, or zero.
    handle: AtomicU64,
    state: UnsafeCell<Option<Box<State>>>,
    /// While a callback runs, the worker is borrowed, and calls go through the callback's context.
    pub lent: Cell<Option<NonNull<Context>>>,
    /// The message that `on_message` is looking at, until it is kept.
    pub message: Cell<Option<NonNull<Option<Message<'static>>>>>,
    pub topics: RefCell<Topics>,
    /// The one part that other threads and signal handlers use. It is written only while the slot
    /// has no handle, so a reader never has to wait.
    waker: RwLock<Option<Waker>>,
}

// SAFETY: the header lets only one thread at a time use a worker, apart from its waker.
unsafe impl Sync for Slot {}

static SLOTS: [Slot; SPINWIRE_MAX_WORKERS] = [const {
    Slot {
        handle: AtomicU64::new(0),
        state: UnsafeCell::new(None),
        lent: Cell::new(None),
        message: Cell::new(None),
        topics: RefCell::new(Topics::new()),
        waker: RwLock::new(None),
    }
}; SPINWIRE_MAX_WORKERS];

/// Held by whoever fills or empties a slot.
static CHANGING: Mutex<()> = Mutex::new(());

impl Slot {
    pub fn fill(state: State) -> Result<Worker, Error> {
        static SERIAL: AtomicU64 = AtomicU64::new(1);
        let _changing = CHANGING.lock();
        let vacant = SLOTS.iter().zip(0..).find(|(slot, _)| slot.handle().bits == 0);
        let (slot, index) = vacant.ok_or(Error::Invalid("the process has 1024 workers already"))?;
        slot.set_waker(Some(state.worker.waker()));
        // SAFETY: the slot is vacant, so no handle leads to it, and the lock keeps others out.
        unsafe { *slot.state.get() = Some(Box::new(state)) };
        let bits = SERIAL.fetch_add(1, Ordering::Relaxed) * SPINWIRE_MAX_WORKERS as u64 + index;
        // Release: pairs with the Acquire in `of`, which must see the state.
        slot.handle.store(bits, Ordering::Release);
        Ok(Worker { bits })
    }

    /// Makes the worker's handle stale, and gives the worker up.
    pub fn empty(&self) -> Result<Box<State>, Error> {
        self.check_not_lent()?;
        self.topics.replace(Topics::new());
        let _changing = CHANGING.lock();
        self.handle.store(0, Ordering::Relaxed);
        self.set_waker(None);
        // SAFETY: this thread has the worker, and no callback is using it.
        unsafe { (*self.state.get()).take() }.ok_or(STALE_WORKER)
    }

    pub fn of(worker: Worker) -> Result<&'static Self, Error> {
        let slot = &SLOTS[(worker.bits % SPINWIRE_MAX_WORKERS as u64) as usize];
        if worker.bits != 0 && slot.handle.load(Ordering::Acquire) == worker.bits {
            Ok(slot)
        } else {
            Err(STALE_WORKER)
        }
    }

    pub fn handle(&self) -> Worker {
        Worker { bits: self.handle.load(Ordering::Relaxed) }
    }

    fn set_waker(&self, waker: Option<Waker>) {
        *self.waker.write().unwrap_or_else(PoisonError::into_inner) = waker;
    }

    /// Says whether the worker was there. It neither blocks nor allocates.
    pub fn wake(&self) -> bool {
        self.waker.try_read().is_ok_and(|waker| waker.as_ref().map(Waker::wake).is_some())
    }

    fn check_not_lent(&self) -> Result<(), Error> {
        self.lent
            .get()
            .map_or(Ok(()), |_| Err(Error::Invalid("this call is not allowed inside a callback")))
    }
}

/// The body of a call that a callback may not make.
#[inline(always)]
pub(crate) fn with_state<S: Success>(
    worker: Worker,
    body: impl FnOnce(&mut State) -> Result<S, Error>,
) -> Status {
    guarded(|| {
        let slot = Slot::of(worker)?;
        slot.check_not_lent()?;
        // SAFETY: this thread has the worker, and only a callback could be using it already.
        body(unsafe { (*slot.state.get()).as_mut() }.ok_or(STALE_WORKER)?)
    })
}

/// The body of a call that a callback may make too.
#[inline(always)]
pub(crate) fn with_context<S: Success>(
    worker: Worker,
    body: impl FnOnce(&mut Context) -> Result<S, Error>,
) -> Status {
    guarded(|| {
        let slot = Slot::of(worker)?;
        body(match slot.lent.get() {
            // SAFETY: the running callback has lent its context, and `body` runs no other callback.
            Some(mut context) => unsafe { context.as_mut() },
            // SAFETY: this thread has the worker, and no callback is using it.
            None => &mut unsafe { (*slot.state.get()).as_mut() }.ok_or(STALE_WORKER)?.worker,
        })
    })
}
