//! The bindings against a real device.

#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrayvec::ArrayVec;

use super::*;
use crate::{Errno, Mapping, wait_readable};

const PATIENCE: Duration = Duration::from_secs(10);
const CAPACITY: Capacity = Capacity { depth: 4, segments: 1, inline_bytes: 64 };

struct Bench {
    region: MemoryRegion,
    memory: Mapping,
    port: Port,
    domain: Arc<ProtectionDomain>,
    completions: Arc<CompletionQueue>,
    receive_queue: Arc<SharedReceiveQueue>,
}

impl Bench {
    fn new() -> Self {
        let device = Device::open_all().unwrap().remove(0);
        let domain = ProtectionDomain::new(&device).unwrap();
        let memory = Mapping::private(4096).unwrap();
        Self {
            // SAFETY: the region is dropped before the mapping.
            region: unsafe { MemoryRegion::new(&domain, memory.bytes(), Rights::all()) }.unwrap(),
            memory,
            port: device.ports().find(|port| port.active).unwrap(),
            completions: CompletionQueue::new(&device, 16).unwrap(),
            receive_queue: SharedReceiveQueue::new(&domain, 4).unwrap(),
            domain,
        }
    }

    fn path(&self) -> Path {
        let gid = *self.port.gids.last().unwrap();
        Path::new(
            self.port.number,
            self.port.lid,
            self.port.needs_gid.then_some((gid, gid.address)),
        )
    }

    fn looped(&self) -> QueuePair {
        let pair =
            QueuePair::reliable(&self.receive_queue, [&self.completions; 2], CAPACITY).unwrap();
        let tuning = Tuning { reads_initiated: 1, reads_served: 1, ack_timeout_exponent: 18 };
        pair.connect_to_itself(&self.port, self.path(), tuning).unwrap();
        pair
    }

    fn bytes(&self, offset: usize, len: usize) -> NonNull<[u8]> {
        // SAFETY: the tests stay within the page.
        NonNull::slice_from_raw_parts(unsafe { self.memory.start().add(offset) }, len)
    }

    fn read<T>(&self, offset: usize) -> T {
        // SAFETY: the tests read only integers, and only while the device is idle.
        unsafe { self.bytes(offset, 0).cast().read_unaligned() }
    }

    fn remote(&self) -> Remote {
        Remote { address: self.memory.start().addr().get() as u64, key: self.region.remote_key() }
    }

    /// Posts a request, whose data is `inline` or else the word at offset 8, and sleeps for it.
    fn run(&self, pair: &QueuePair, operation: Operation<'_>, inline: Option<u64>) -> Completion {
        let bytes = inline.map(u64::to_ne_bytes);
        let segments = &[match &bytes {
            Some(bytes) => Segment::inline(NonNull::from(&bytes[..])),
            None => self.region.segment(self.bytes(8, 8)),
        }];
        let work = Work { id: 7, operation, segments, signalled: true, inline: inline.is_some() };
        self.completions.clear_notifications();
        self.completions.notify().unwrap();
        // SAFETY: the request ends before this function does.
        unsafe { pair.post(&work) }.unwrap();
        assert!(wait_readable(&*self.completions, Some(PATIENCE)), "no wakeup");
        self.next()
    }

    fn next(&self) -> Completion {
        let (mut batch, start) = (ArrayVec::<_, 1>::new(), Instant::now());
        while batch.is_empty() {
            assert!(start.elapsed() < PATIENCE, "no completion");
            std::thread::yield_now();
            self.completions.poll(&mut batch).unwrap();
        }
        batch[0]
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn write_read_and_atomics_reach_registered_memory() {
    let bench = Bench::new();
    let (pair, at) = (bench.looped(), bench.remote());
    assert_eq!(bench.run(&pair, Operation::Write(at), Some(40)).status(), Status::Success);
    for (operation, fetched) in [
        (Operation::FetchAdd(at, 2), 40),
        (Operation::CompareSwap(at, 41, 0), 42),
        (Operation::CompareSwap(at, 42, 99), 42),
        (Operation::Read(at), 99),
    ] {
        let done = bench.run(&pair, operation, None);
        assert_eq!((done.id(), done.status(), bench.read::<u64>(8)), (7, Status::Success, fetched));
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn access_outside_the_region_is_denied() {
    let bench = Bench::new();
    let at = Remote { address: bench.remote().address + 4096, ..bench.remote() };
    let done = bench.run(&bench.looped(), Operation::Write(at), Some(1));
    assert!(matches!(done.status(), Status::Denied | Status::Flushed), "{:?}", done.status());
}

#[test]
#[ignore = "needs an RDMA device"]
fn datagram_starts_after_the_route_header_and_can_be_answered() {
    let bench = Bench::new();
    let (queue, port) = (&bench.receive_queue, bench.port.number);
    let pair = QueuePair::datagram(queue, [&bench.completions; 2], CAPACITY, port).unwrap();
    let mut path = bench.path();
    for word in [11, 12] {
        let buffer = (1, bench.region.segment(bench.bytes(1024, 1024)));
        // SAFETY: the buffer is read only after its completion.
        unsafe { queue.post(&ArrayVec::from([buffer])) }.unwrap();
        let address = &AddressHandle::new(&bench.domain, path).unwrap();
        let send = Operation::SendTo { address, queue_pair: pair.number(), immediate: 5 };
        let both = [bench.run(&pair, send, Some(word)), bench.next()];
        let received = both.into_iter().find(|done| done.id() == 1).unwrap();
        assert_eq!((received.received_bytes(), received.immediate()), (GRH_BYTES + 8, Some(5)));
        assert_eq!(bench.read::<u64>(1024 + GRH_BYTES), word);
        path = Path::back(&bench.domain, port, received, &bench.read(1024)).unwrap();
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn forked_child_that_drops_its_copy_leaves_the_parent_working() {
    let bench = Bench::new();
    let pair = bench.looped();
    // SAFETY: the child only drops its copies and exits.
    unsafe {
        let (child, mut status) = (libc::fork(), -1);
        if child == 0 {
            drop((pair, bench));
            libc::_exit(0);
        }
        assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
    }
    assert_eq!(
        bench.run(&pair, Operation::Write(bench.remote()), Some(3)).status(),
        Status::Success
    );
    assert_eq!(bench.read::<u64>(0), 3);
}

#[test]
#[ignore = "needs an RDMA device"]
fn completion_queue_of_another_context_is_refused() {
    let (own, other) = (Bench::new(), Bench::new());
    let made =
        QueuePair::reliable(&own.receive_queue, [&own.completions, &other.completions], CAPACITY);
    assert_eq!(made.err().map(|error| error.errno()), Some(Errno::INVAL));
}

#[test]
#[ignore = "needs an RDMA device"]
fn identifier_without_a_device_refuses_what_needs_one() {
    let mut id = ConnectionId::new(&EventChannel::new(Service::Reliable).unwrap(), 0).unwrap();
    let parameters = Parameters { reads_initiated: 1, reads_served: 1, ..Parameters::default() };
    for result in
        [id.resolve_route(), id.connect(parameters), id.accept(parameters), id.establish()]
    {
        assert_eq!(result.unwrap_err().errno(), Errno::INVAL);
    }
}
