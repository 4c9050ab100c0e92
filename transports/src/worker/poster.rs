//! Work that other threads hand to a worker.

#![allow(unsafe_code)]

use std::fmt;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::sync::atomic::{AtomicBool, Ordering, fence};
use std::sync::{Arc, Mutex, PoisonError};

use spinwire_core::Error;
use spinwire_core::fifo::{Entry, Mpsc};
use spinwire_core::transport::Transport;

use crate::{Context, Transports, Waker};

/// The most jobs in a pass.
const BUDGET: usize = 32;

type Room = MaybeUninit<[u128; 7]>;

/// A closure that is stored in place, so that posting allocates nothing.
struct Job<T: Transport> {
    room: Room,
    /// Moves the closure out, and calls it if there is a context.
    consume: unsafe fn(&Room, Option<&mut Context<T>>),
}

impl<T: Transport> Job<T> {
    fn new<F: FnOnce(&mut Context<T>) + Send + 'static>(work: F) -> Self {
        const {
            let fits = size_of::<F>() <= size_of::<Room>() && align_of::<F>() <= align_of::<Room>();
            assert!(fits, "posted work may capture at most 112 bytes; box what is larger");
        }
        let mut room = Room::uninit();
        // SAFETY: the room is large and aligned enough.
        unsafe { room.as_mut_ptr().cast::<F>().write(work) };
        let consume = |room: &Room, cx: Option<&mut Context<T>>| {
            // SAFETY: the room holds an `F`, and `consume` is called at most once.
            let work = unsafe { room.as_ptr().cast::<F>().read() };
            if let Some(cx) = cx {
                work(cx);
            }
        };
        Self { room, consume }
    }

    fn run(self, cx: &mut Context<T>) {
        let job = ManuallyDrop::new(self);
        // SAFETY: the job is not dropped, so this is the only call.
        unsafe { (job.consume)(&job.room, Some(cx)) };
    }
}

impl<T: Transport> Drop for Job<T> {
    fn drop(&mut self) {
        // SAFETY: a job that is dropped has not run.
        unsafe { (self.consume)(&self.room, None) };
    }
}

type Jobs<T> = Mpsc<Job<T>, Box<[Entry<Job<T>>]>>;

struct Queue<T: Transport> {
    jobs: Jobs<T>,
    waker: Option<Waker>,
    closed: AtomicBool,
    /// Of threads that pop at once, all but one may find nothing, so they take turns.
    draining: Mutex<()>,
}

impl<T: Transport> Queue<T> {
    /// Drops the jobs of a closed queue. Their posters may be waiting for what they have captured.
    #[cold]
    fn drain(&self) {
        let pop = || {
            let _turn = self.draining.lock().unwrap_or_else(PoisonError::into_inner);
            self.jobs.pop()
        };
        std::iter::from_fn(pop).for_each(drop);
    }
}

/// The worker's end of the queue.
pub(super) struct PostQueue<T: Transport>(Arc<Queue<T>>);

impl<T: Transport> PostQueue<T> {
    pub fn new(capacity: usize, waker: Option<Waker>) -> Self {
        let entries = (0..capacity.next_power_of_two().max(4)).map(|_| Entry::new()).collect();
        let jobs =
            Mpsc::new(entries).expect("the capacity is a power of two, and the builder bounds it");
        Self(Arc::new(Queue {
            jobs,
            waker,
            closed: AtomicBool::new(false),
            draining: Mutex::new(()),
        }))
    }

    pub fn poster(&self) -> Poster<T> {
        Poster(Arc::clone(&self.0))
    }

    pub fn is_empty(&self) -> bool {
        self.0.jobs.is_empty()
    }

    #[inline(never)]
    pub fn run(&self, cx: &mut Context<T>) -> usize {
        std::iter::from_fn(|| self.0.jobs.pop()).take(BUDGET).map(|job| job.run(cx)).count()
    }
}

impl<T: Transport> Drop for PostQueue<T> {
    fn drop(&mut self) {
        self.0.closed.store(true, Ordering::Relaxed);
        // Pairs with the fence in `post`: either this sees the job, or its poster sees the close.
        fence(Ordering::SeqCst);
        self.0.drain();
    }
}

/// Posts work to a worker from any thread, without a lock or an allocation.
pub struct Poster<T: Transport = Transports>(Arc<Queue<T>>);

/// Work that was not posted.
#[non_exhaustive]
pub struct Unposted<F> {
    /// [`Error::Full`], or [`Error::Closed`] if the worker is gone.
    pub error: Error,
    /// The closure, to post again.
    pub work: F,
}

impl<T: Transport> Poster<T> {
    /// Has the worker call `work` in one of its next passes, after this thread's earlier posts, and
    /// wakes it if it sleeps. Work that is still queued when the worker is dropped is dropped too.
    ///
    /// A closure that captures more than 112 bytes does not compile.
    ///
    /// ```
    /// let mut worker = spinwire::Worker::new()?;
    /// let poster = worker.poster();
    /// poster.post(|cx| println!("{:?}", cx.stats()))?;
    /// drop(worker);
    /// assert_eq!(poster.post(|_| ()).unwrap_err().to_string(), "the worker is gone");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn post<F: FnOnce(&mut Context<T>) + Send + 'static>(
        &self,
        work: F,
    ) -> Result<(), Unposted<F>> {
        if self.0.closed.load(Ordering::Relaxed) {
            return Err(Unposted { error: Error::Closed, work });
        }
        if let Err(job) = self.0.jobs.push(Job::new(work)).map_err(ManuallyDrop::new) {
            // SAFETY: this is the job that was just made from an `F`, and it is not dropped.
            let work = unsafe { job.room.as_ptr().cast::<F>().read() };
            return Err(Unposted { error: Error::Full, work });
        }
        fence(Ordering::SeqCst);
        if self.0.closed.load(Ordering::Relaxed) {
            self.0.drain();
        } else if let Some(waker) = &self.0.waker {
            waker.wake();
        }
        Ok(())
    }
}

impl<T: Transport> Clone for Poster<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T: Transport> fmt::Debug for Poster<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Poster").finish_non_exhaustive()
    }
}

impl<F> fmt::Debug for Unposted<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Unposted").field("error", &self.error).finish_non_exhaustive()
    }
}

impl<F> fmt::Display for Unposted<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.error {
            Error::Full => "the worker's queue is full (try again, or raise the `posts` limit)",
            _ => "the worker is gone",
        })
    }
}

impl<F> std::error::Error for Unposted<F> {}

impl<F> From<Unposted<F>> for Error {
    fn from(unposted: Unposted<F>) -> Self {
        unposted.error
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::thread;

    use super::*;

    #[test]
    fn no_job_outlives_the_worker_even_if_it_is_posted_during_the_drop() {
        for _ in 0..200 {
            let post_queue = PostQueue::<Transports>::new(64, None);
            let (poster, (answer, answers)) = (post_queue.poster(), mpsc::channel::<()>());
            let post = |answer: mpsc::Sender<()>| poster.post(move |_| drop(answer)).is_ok();
            assert!(post(answer.clone()));
            thread::scope(|scope| {
                scope.spawn(move || while post(answer.clone()) {});
                drop(post_queue);
            });
            assert_eq!(answers.try_recv(), Err(mpsc::TryRecvError::Disconnected));
        }
    }
}
