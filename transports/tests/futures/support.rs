use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
pub use std::time::{Duration, Instant};

pub use spinwire::futures::*;
pub use spinwire::*;

pub const PATIENCE: Duration = Duration::from_secs(60);
/// Long enough for a rendezvous of several passes.
pub const LONG: usize = 1 << 20;

pub fn builder(kind: TransportKind) -> Builder {
    let builder = Builder::ignoring_environment().may_sleep(true).transports([kind]);
    if kind == TransportKind::Shm { builder } else { builder.port(Some(0)).interfaces(["lo"]) }
}

pub fn on_tokio(builder: Builder) -> AsyncWorker {
    let (worker, driver) = AsyncWorker::new(builder.build().unwrap());
    tokio::spawn(driver.run_on_tokio().unwrap());
    worker
}

/// Runs a test on shared memory with one thread, and on TCP with two.
pub fn on_each_runtime(test: impl AsyncFn(AsyncWorker, AsyncWorker)) {
    let mut two_threads = tokio::runtime::Builder::new_multi_thread();
    two_threads.worker_threads(2);
    let one_thread = tokio::runtime::Builder::new_current_thread();
    for (kind, mut runtime) in [(TransportKind::Shm, one_thread), (TransportKind::Tcp, two_threads)]
    {
        runtime.enable_all().build().unwrap().block_on(async {
            let running = test(on_tokio(builder(kind)), on_tokio(builder(kind)));
            tokio::time::timeout(PATIENCE, running).await.expect("the test hangs");
        });
    }
}

pub async fn connect(a: &AsyncWorker, b: &AsyncWorker) -> (Peer, Peer) {
    let (to_a, to_b) = (a.address(), b.address());
    tokio::try_join!(a.connect(&to_b), b.connect(&to_a)).unwrap()
}

pub fn pattern(seed: u64, len: usize) -> Buffer {
    let mut bytes = seed.to_le_bytes().repeat(len.div_ceil(8));
    bytes.truncate(len);
    Buffer::from_vec(bytes)
}

#[derive(Default)]
struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// A future that is polled only when it was woken, so that a lost wakeup shows as a hang.
pub struct Task<'a, T> {
    future: Pin<Box<dyn Future<Output = T> + 'a>>,
    woken: Arc<Flag>,
}

impl<'a, T> Task<'a, T> {
    pub fn new(future: impl Future<Output = T> + 'a) -> Self {
        Self { future: Box::pin(future), woken: Arc::new(Flag(AtomicBool::new(true))) }
    }

    /// A task that has been polled once, and waits.
    pub fn started(future: impl Future<Output = T> + 'a) -> Self {
        let mut task = Self::new(future);
        assert!(task.poll().is_none());
        task
    }

    pub fn is_woken(&self) -> bool {
        self.woken.0.load(Ordering::Relaxed)
    }

    pub fn poll(&mut self) -> Option<T> {
        if !self.woken.0.swap(false, Ordering::Relaxed) {
            return None;
        }
        let waker = Waker::from(Arc::clone(&self.woken));
        match self.future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => Some(output),
            Poll::Pending => None,
        }
    }
}

/// The drivers of two workers, which make one pass for each turn that the test gives them.
pub struct Drivers(pub [Driver; 2]);

impl Drivers {
    /// Also returns each worker's connection to the other.
    pub fn connected(kind: TransportKind) -> (Self, Peer, Peer) {
        let [(a, first), (b, second)] =
            [(); 2].map(|()| AsyncWorker::new(builder(kind).build().unwrap()));
        let mut drivers = Self([first, second].map(|driver| driver.spin_for(Duration::ZERO)));
        let (to_b, to_a) = drivers.run(connect(&a, &b));
        (drivers, to_b, to_a)
    }

    pub fn turn(&mut self) {
        self.0.iter_mut().for_each(|driver| _ = driver.turn(Waker::noop()));
    }

    pub fn until(&mut self, mut is_done: impl FnMut() -> bool) {
        let start = Instant::now();
        while !is_done() {
            assert!(start.elapsed() < PATIENCE, "the test hangs");
            self.turn();
        }
    }

    pub fn finish<T>(&mut self, mut task: Task<T>) -> T {
        let mut output = None;
        self.until(|| task.poll().map(|it| output = Some(it)).is_some());
        output.unwrap()
    }

    pub fn run<T>(&mut self, future: impl Future<Output = T>) -> T {
        self.finish(Task::new(pin!(future)))
    }
}

pub fn stats(worker: &AsyncWorker) -> Stats {
    worker.with(|cx| Ok(cx.stats())).unwrap()
}
