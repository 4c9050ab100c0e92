//! Once connected, traffic allocates nothing, faults no page in, starts no thread and, on shared
//! memory, makes no system call but the timed housekeeping.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use spinwire::{Completion, Context, Handler, Message, Worker};

use crate::support::*;

tests!([shm tcp udp]
    first_messages_make_no_allocation_page_fault_or_thread,
);
tests!([shm]
    traffic_makes_no_system_call_but_the_timed_housekeeping,
    traffic_makes_no_system_call_at_all_without_timed_housekeeping,
);

static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: it passes each call on. Growing and zeroing go through `alloc`.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(start, layout) }
    }
}

const LONGEST: usize = 1 << 20;
const LENGTHS: [usize; 9] = [0, 8, 100, 1024, 4000, 12_000, 16_000, 100_000, LONGEST];
const BURST: u64 = 300;

/// Counts active messages.
struct Count(u64);

impl Handler for Count {
    fn on_message(&mut self, _: &mut Context, _: Message) {
        self.0 += 1;
    }
}

/// One of two sides that do the same, in memory that they got beforehand.
struct Side {
    worker: Worker,
    peer: Endpoint,
    key: Key,
    outgoing: Buffer,
    incoming: Buffer,
    deadline: Instant,
}

impl Side {
    /// Meets the other side through the parent, and sends it nothing yet.
    fn new(builder: spinwire::Builder, parent: &Parent, is_shareable: bool) -> Self {
        let mut node = Node::with(builder);
        let [outgoing, incoming, open] = [(); 3].map(|()| node.memory(is_shareable, LONGEST));
        let region = node.register(open, Access::all()).unwrap();
        parent.tell(node.address());
        parent.tell(key_text(node.key(region).unwrap()));
        let peer = node.connect(&parent.hear()).unwrap();
        let key = parse_key(&parent.hear::<String>());
        node.until(|node| {
            node.housekeep();
            !node.seen.connected.is_empty()
        });
        let (worker, deadline) = (node.worker, Instant::now() + PATIENCE);
        Self { worker, peer, key, outgoing, incoming, deadline }
    }

    /// Makes progress until `look` has an answer. Completions wait to be asked for.
    fn until<T>(&mut self, mut look: impl FnMut(&mut Worker) -> Option<T>) -> T {
        loop {
            if let Some(answer) = look(&mut self.worker) {
                return answer;
            }
            self.pass(&mut Hold);
        }
    }

    fn pass(&mut self, handler: &mut impl Handler) {
        assert!(Instant::now() < self.deadline, "no end in sight: {:?}", self.worker);
        if self.worker.progress(handler) == 0 {
            std::thread::sleep(Duration::from_micros(20));
        }
    }

    fn finish(&mut self, operation: Posted) -> Completion {
        let completion = match operation {
            Posted::Done(completion) => completion,
            Posted::Pending(request) => self.until(|worker| worker.test(request).unwrap()),
        };
        completion.checked().unwrap()
    }

    fn take_buffers(&mut self, len: usize) -> [Buffer; 2] {
        [&mut self.outgoing, &mut self.incoming].map(|buffer| {
            buffer.set_len(len).unwrap();
            std::mem::take(buffer)
        })
    }

    /// Waits until the other side has come this far, and serves it meanwhile.
    fn meet(&mut self, parent: &Parent) {
        parent.tell("here");
        self.until(|_| parent.has_cued().then_some(()));
    }

    fn exercise(&mut self) {
        let (peer, key) = (self.peer, self.key);
        for (len, is_expected) in LENGTHS.into_iter().flat_map(|len| [(len, true), (len, false)]) {
            let [mut outgoing, incoming] = self.take_buffers(len);
            stream::fill(len as u64, &mut outgoing);
            let tag = if is_expected { Tag::new(1).synchronous() } else { Tag::new(1) };
            let send = self.worker.send_tagged(peer, tag, outgoing).unwrap();
            if !is_expected {
                self.until(|worker| worker.probe(1).unwrap());
            }
            let receive = self.worker.recv_tagged(1, incoming).unwrap();
            let [outgoing, incoming] = [send, receive].map(|it| self.finish(it).buffer);
            assert!(is_content(len as u64, len, &incoming));

            let put = self.worker.put(peer, &key, 0, outgoing).unwrap();
            self.worker.fence(peer).unwrap();
            let get = self.worker.get(peer, &key, 0, incoming).unwrap();
            [self.outgoing, self.incoming] = [put, get].map(|it| self.finish(it).buffer);
            let add = self.worker.fetch_atomic(peer, &key, 0, Atomic::Add(1u64)).unwrap();
            let flush = self.worker.flush_all().unwrap();
            drop([add, flush].map(|it| self.finish(it)));
        }
        // More than the link and the credit hold, so that sends are refused and messages stored.
        let (mut count, mut sent) = (Count(0), 0);
        while sent < BURST || count.0 < BURST {
            while sent < BURST && self.worker.try_send(peer, 1, &[7; 1000]).is_ok() {
                sent += 1;
            }
            self.pass(&mut Hold);
            self.pass(&mut count);
        }
    }
}

/// Runs two children against each other, and passes their lines on until each says `end`.
fn run_pair(kind: TransportKind, role: process::Role) -> [String; 2] {
    let sides = [(); 2].map(|()| Child::spawn(kind, role));
    loop {
        let lines = sides.each_ref().map(|side| side.hear::<String>());
        if lines[0].starts_with("end") {
            return lines;
        }
        sides.iter().zip(lines.iter().rev()).for_each(|(side, line)| side.tell(line));
    }
}

/// Brings in the program's code, its static data and its stack, which are not the worker's to touch.
fn fault_in_the_program() {
    std::hint::black_box(&mut [1u8; 256 << 10]);
    for line in std::fs::read_to_string("/proc/self/maps").unwrap().lines() {
        if line.contains(" /") && !line.contains("memfd:") {
            let mut bounds = line.split(['-', ' ']).map(|hex| usize::from_str_radix(hex, 16));
            let [start, end] = [(); 2].map(|()| bounds.next().unwrap().unwrap());
            for advice in [libc::MADV_POPULATE_READ, libc::MADV_POPULATE_WRITE] {
                // SAFETY: this advice changes no byte.
                unsafe { libc::madvise(start as *mut _, end - start, advice) };
            }
        }
    }
}

fn page_faults() -> i64 {
    // SAFETY: zero is a valid `rusage`, which the call fills.
    let usage = unsafe {
        let mut usage = std::mem::zeroed::<libc::rusage>();
        libc::getrusage(libc::RUSAGE_SELF, &raw mut usage);
        usage
    };
    usage.ru_minflt + usage.ru_majflt
}

fn first_messages_make_no_allocation_page_fault_or_thread(kind: TransportKind) {
    let side = |kind, parent: Parent| {
        fault_in_the_program();
        let mut side = Side::new(builder(kind), &parent, false);
        let before = (ALLOCATIONS.load(Relaxed), page_faults());
        (0..2).for_each(|_| side.exercise());
        let (allocations, faults) =
            (ALLOCATIONS.load(Relaxed) - before.0, page_faults() - before.1);
        side.meet(&parent);
        let threads = system::status("Threads");
        parent.tell(format!("end: {allocations} allocations, {faults} faults, {threads} thread"));
    };
    // The kernel may move or reclaim pages at any time, in bursts, and each costs a fault. The
    // worker's own faults would recur after any pause.
    let mut reports = Vec::new();
    while reports.last() != Some(&["end: 0 allocations, 0 faults, 1 thread"; 2].map(String::from)) {
        assert!(reports.len() < 6, "{reports:?}");
        std::thread::sleep(millis(400) * reports.len() as u32);
        reports.push(run_pair(kind, side));
    }
}

static HOUSEKEEPING_CALLS: AtomicU64 = AtomicU64::new(0);
static OTHER_CALL: AtomicI64 = AtomicI64::new(-1);

/// Counts a system call that the filter has caught, and makes it return zero: nothing is ready.
extern "C" fn note_call(_: i32, info: *mut libc::siginfo_t, context: *mut libc::ucontext_t) {
    // SAFETY: the kernel passes both. For SIGSYS, the call's number is the seventh 32-bit word.
    let (number, registers) =
        unsafe { (info.cast::<i32>().add(6).read(), &mut (*context).uc_mcontext) };
    cfg_select! {
        target_arch = "x86_64" => { registers.gregs[libc::REG_RAX as usize] = 0; }
        target_arch = "aarch64" => { registers.regs[0] = 0; }
        _ => { registers.__gregs[libc::REG_A0] = 0; }
    }
    match number.into() {
        libc::SYS_epoll_pwait => drop(HOUSEKEEPING_CALLS.fetch_add(1, Relaxed)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_epoll_wait => drop(HOUSEKEEPING_CALLS.fetch_add(1, Relaxed)),
        other => OTHER_CALL.store(other, Relaxed),
    }
}

/// Runs traffic on shareable memory under a filter, and returns the calls for each millisecond.
fn housekeeping_rate(parent: &Parent, housekeeping: Option<Duration>) -> f64 {
    /// What the test itself needs: its line, its pauses, the clock where it is no vDSO, and a panic.
    const OWN_CALLS: [libc::c_long; 8] = [
        libc::SYS_sendto,
        libc::SYS_recvfrom,
        libc::SYS_clock_nanosleep,
        libc::SYS_nanosleep,
        libc::SYS_clock_gettime,
        libc::SYS_rt_sigreturn,
        libc::SYS_write,
        libc::SYS_exit_group,
    ];
    let mut side = Side::new(builder(Shm).housekeeping(housekeeping), parent, true);
    // The first use of a shareable segment passes it to the peer, whose housekeeping maps it.
    side.exercise();
    side.meet(parent);
    side.worker.housekeep();
    // Both sides have connected, and the link that lost is unmapped in slices.
    while side.worker.progress(&mut Hold) != 0 {}
    // SAFETY: zero is a valid `sigaction`, and the handler has the signature that its flag states.
    unsafe {
        let mut action = std::mem::zeroed::<libc::sigaction>();
        (action.sa_sigaction, action.sa_flags) =
            (note_call as *const () as usize, libc::SA_SIGINFO);
        libc::sigaction(libc::SIGSYS, &raw const action, std::ptr::null_mut());
    }
    let start = Instant::now();
    seccomp::filter(&OWN_CALLS, libc::SECCOMP_RET_ALLOW, libc::SECCOMP_RET_TRAP);
    (0..10).for_each(|_| side.exercise());
    side.meet(parent);
    assert_eq!(OTHER_CALL.load(Relaxed), -1, "the system call of this number was made");
    std::mem::forget(side);
    HOUSEKEEPING_CALLS.load(Relaxed) as f64 / (start.elapsed().as_millis() + 2) as f64
}

fn traffic_makes_no_system_call_but_the_timed_housekeeping(kind: TransportKind) {
    run_pair(kind, |_, parent| {
        let rate = housekeeping_rate(&parent, Some(millis(1)));
        assert!(rate > 0.0 && rate <= 1.0, "{rate} calls for each millisecond");
        parent.tell("end");
    });
}

fn traffic_makes_no_system_call_at_all_without_timed_housekeeping(kind: TransportKind) {
    run_pair(kind, |_, parent| {
        assert_eq!(housekeeping_rate(&parent, None), 0.0);
        parent.tell("end");
    });
}
