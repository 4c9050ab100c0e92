//! `rc` and `ud` by themselves, on a real device, with the test in the core's role.

#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::time::{Duration, Instant};

use spinwire_core::transport::{
    Finish, Greeting, Header, LinkEvent, LinkId, Refusal, Target, Token, Transport, Window,
};
use spinwire_core::{Access, Atomic, Error, WorkerId};
use spinwire_linux::monotonic_ns;

use crate::common::{Member, Settings};
use crate::rdma::rc::Rc;
use crate::rdma::ud::Ud;

const LINK: LinkId = LinkId(0);
const HEADER: Header = Header([1, 2, 3]);

struct Side<T> {
    transport: T,
    bodies: Vec<Vec<u8>>,
    events: Vec<LinkEvent>,
    accepted: u32,
    deadline: Instant,
}

impl<T: Member> Side<T> {
    fn new(timeout: Duration) -> Self {
        let mut settings = Settings::new(WorkerId::new(1), 64);
        settings.tcp_timeout = timeout;
        let deadline = Instant::now() + Duration::from_secs(30);
        let transport = T::open(&settings).unwrap();
        Self { transport, bodies: Vec::new(), events: Vec::new(), accepted: 0, deadline }
    }

    fn pass(&mut self) {
        assert!(Instant::now() < self.deadline, "{} frames, {:?}", self.bodies.len(), self.events);
        std::thread::yield_now();
        let (transport, now_ns) = (&mut self.transport, monotonic_ns());
        transport.serve_descriptor(now_ns);
        transport.housekeep(now_ns);
        transport.poll(now_ns);
        while let Some(arrival) = transport.receive() {
            let body = NonNull::slice_from_raw_parts(arrival.body.unwrap(), arrival.len);
            assert!(arrival.header == HEADER && body.addr().get().is_multiple_of(8));
            // SAFETY: the body is readable until `consume`.
            self.bodies.push(unsafe { body.as_ref() }.to_vec());
            transport.consume(arrival.link);
        }
        while let Some(event) = transport.event() {
            if let LinkEvent::Incoming { .. } = event {
                transport.accept(Some(LinkId(self.accepted)));
                self.accepted += 1;
            }
            self.events.push(event);
        }
    }

    fn failure(&mut self) -> Error {
        loop {
            self.pass();
            if let Some(&LinkEvent::Down(_, error)) = self.events.last() {
                return error;
            }
        }
    }

    fn fetched(&mut self, wanted: u32) -> u64 {
        loop {
            self.pass();
            match self.events.pop() {
                Some(LinkEvent::Finished { token, fetched, .. }) if token.0 == wanted => {
                    return fetched;
                }
                other => assert_eq!(other, None),
            }
        }
    }
}

struct Pair<T> {
    client: Side<T>,
    server: Side<T>,
}

impl<T: Member> Pair<T> {
    /// Connects `links` links, each as far as the server's answer.
    fn answered(links: u32, answer: Greeting) -> Self {
        // The tests with several links count requests, so no keepalive may be among them.
        let timeout = Duration::from_secs(if links == 1 { 4 } else { 400 });
        let mut pair = Self { client: Side::new(timeout), server: Side::new(timeout) };
        let name = pair.server.transport.listen(3, &"127.0.0.1:0".parse().unwrap()).unwrap();
        for link in (0..links).map(LinkId) {
            pair.client.transport.connect(link, &Target::Listener(name), 0).unwrap();
            pair.until(|pair| pair.client.events.contains(&LinkEvent::Up(link)));
            pair.client.transport.greet(link, Greeting::Request, HEADER, &[7; 32]).unwrap();
            pair.until(|pair| !pair.server.bodies.is_empty());
            assert_eq!(pair.server.bodies.pop().unwrap(), [7; 32]);
            assert_eq!(pair.server.events.pop(), Some(LinkEvent::Incoming { listener: Some(3) }));
            pair.server.transport.greet(link, answer, HEADER, &[8; 5]).unwrap();
            if answer == Greeting::Reject {
                pair.server.transport.close(link);
            }
            pair.until(|pair| !pair.client.bodies.is_empty());
            assert_eq!(pair.client.bodies.pop().unwrap(), [8; 5]);
        }
        pair.client.events.retain(|event| !matches!(event, LinkEvent::Up(_)));
        pair
    }

    fn new() -> Self {
        Self::answered(1, Greeting::Accept)
    }

    fn until(&mut self, is_done: impl Fn(&Self) -> bool) {
        while !is_done(self) {
            self.client.pass();
            self.server.pass();
        }
    }
}

fn frames_arrive_in_order_and_before_the_close<T: Member>() {
    let mut pair = Pair::<T>::new();
    let longest = pair.client.transport.properties(LINK).max_body;
    let body = |index: usize| vec![index as u8; [0, 1, 104, 105, 1000, longest][index % 6]];
    for index in 0..600 {
        while pair.client.transport.send(LINK, HEADER, &body(index), false).is_err() {
            pair.client.events.clear();
            pair.until(|pair| pair.client.events.contains(&LinkEvent::Writable(LINK)));
        }
    }
    pair.until(|pair| pair.server.bodies.len() == 600);
    assert!(pair.server.bodies.iter().cloned().eq((0..600).map(body)));
    while !pair.server.transport.arm() {
        pair.server.pass();
    }
    pair.client.pass();
    while pair.client.transport.send(LINK, HEADER, b"last", false).is_err() {
        pair.client.pass();
    }
    // The frame has reached the server, which has yet to take it, once the server cannot sleep.
    while pair.server.transport.arm() {
        pair.client.pass();
    }
    pair.client.transport.close(LINK);
    assert_eq!(pair.server.failure(), Error::PeerLost);
    assert_eq!(pair.server.bodies[600..], [b"last"]);
}

#[test]
#[ignore = "needs an RDMA device"]
fn frames_arrive_in_order_and_before_the_close_on_rc() {
    frames_arrive_in_order_and_before_the_close::<Rc>();
}

#[test]
#[ignore = "needs an RDMA device"]
fn frames_arrive_in_order_and_before_the_close_on_ud() {
    frames_arrive_in_order_and_before_the_close::<Ud>();
}

#[test]
#[ignore = "needs an RDMA device"]
fn rejection_reaches_the_client_although_the_link_closes_at_once() {
    assert_eq!(Pair::<Rc>::answered(1, Greeting::Reject).client.failure(), Error::Rejected);
    Pair::<Ud>::answered(1, Greeting::Reject);
}

#[test]
#[ignore = "needs an RDMA device"]
fn link_without_credit_is_refused_until_a_grant() {
    let Pair { mut client, mut server } = Pair::<Rc>::new();
    let mut sent = 0;
    while client.transport.counters().credit_stalls == 0 {
        sent += usize::from(client.transport.send(LINK, HEADER, &[], false).is_ok());
        client.pass();
    }
    client.events.clear();
    assert_eq!((sent, client.transport.send(LINK, HEADER, &[], false)), (64, Err(Refusal::Link)));
    while !client.events.contains(&LinkEvent::Writable(LINK)) || server.bodies.len() < 64 {
        server.pass();
        client.pass();
    }
    assert!(server.transport.counters().grants > 0);
}

#[test]
#[ignore = "needs an RDMA device"]
fn stalled_links_share_the_completion_queue_and_lose_nothing_when_it_is_full() {
    let mut pair = Pair::<Rc>::answered(36, Greeting::Accept);
    pair.client.transport.limit_outstanding(256);
    // No completion is polled meanwhile, as if every peer had stalled.
    let mut fill = |link| {
        let mut send = || pair.client.transport.send(LinkId(link), HEADER, &[], false);
        (0..).find_map(|sent| Some((sent, send().err()?))).unwrap()
    };
    let outcomes: Vec<(usize, Refusal)> = (0..36).map(&mut fill).collect();
    // Two links take half the queue, and each further one only its small share of the rest.
    assert!(outcomes[3..30].iter().all(|&it| it == (4, Refusal::Link)), "{outcomes:?}");
    let sent = outcomes.iter().map(|outcome| outcome.0).sum();
    assert_eq!(outcomes[35], (0, Refusal::Transport));
    pair.until(|pair| pair.server.bodies.len() == sent);
    assert_eq!(pair.client.transport.send(LinkId(35), HEADER, &[], false), Ok(()));
}

/// Registers memory that is never freed as the server's region 0.
fn share(pair: &mut Pair<Rc>, words: usize, access: Access) -> (NonNull<[u8]>, Window, Access) {
    let start = NonNull::from(vec![0_u64; words].leak()).cast();
    let memory = NonNull::slice_from_raw_parts(start, 8 * words);
    // SAFETY: the memory is never freed.
    unsafe { pair.server.transport.register(0, memory, access) }.unwrap();
    let (window, offered) = pair.server.transport.share(LINK, 0).unwrap();
    (memory, window, offered)
}

#[test]
#[ignore = "needs an RDMA device"]
fn write_and_read_move_exact_bytes_by_every_route() {
    let mut pair = Pair::<Rc>::new();
    let (_, window, _) = share(&mut pair, 1 << 14, Access::READ | Access::WRITE);
    let client = &mut pair.client;
    for len in [1, 128, 129, 8384, 8385, 100_001] {
        let source: Vec<u8> = (0..len).map(|at| (at % 251 + len) as u8).collect();
        let mut back = vec![0xee; len + 2];
        // SAFETY: each operation finishes before its memory is touched.
        unsafe {
            client.transport.write(LINK, &window, 3, source[..].into(), Token(1)).unwrap();
            client.fetched(1);
            client.transport.read(LINK, &window, 3, (&mut back[1..=len]).into(), Token(2)).unwrap();
            client.fetched(2);
        }
        assert!(back == [&[0xee], &source[..], &[0xee]].concat(), "{len} bytes");
    }
    assert_eq!(client.transport.counters().transfer_registrations, 4);
}

#[test]
#[ignore = "needs an RDMA device"]
fn body_in_a_region_is_sent_without_a_copy() {
    let mut pair = Pair::<Rc>::new();
    let memory = NonNull::from(vec![9; 4096].leak());
    let client = &mut pair.client.transport;
    // SAFETY: the memory is never freed.
    unsafe {
        assert_eq!(client.send_gathered(LINK, HEADER, memory, Token(1)), Ok(Finish::Now));
        client.register(5, memory, Access::READ).unwrap();
        assert_eq!(client.send_gathered(LINK, HEADER, memory, Token(1)), Ok(Finish::Later));
    }
    client.deregister(5);
    assert_eq!((client.counters().copied_sends, client.counters().zero_copy_sends), (1, 1));
    pair.client.fetched(1);
    pair.until(|pair| pair.server.bodies.len() == 2);
    assert!(pair.server.bodies == [[9; 4096]; 2]);
}

#[test]
#[ignore = "needs an RDMA device"]
fn owner_and_peer_share_a_word_through_the_device() {
    let mut pair = Pair::<Rc>::new();
    let (_, window, offered) = share(&mut pair, 2, Access::ATOMIC_BASIC);
    let Pair { client, server } = &mut pair;
    assert_eq!(offered, Access::ATOMIC_BASIC);
    client.transport.atomic(LINK, &window, 8, Atomic::Add(5), Token(1)).unwrap();
    assert_eq!(client.fetched(1), 0);
    if super::rdma_devices().unwrap()[0].atomics == "device" {
        assert!(!server.transport.cede_atomics(0));
        assert_eq!(server.transport.device_atomic(0, 8, Atomic::Add(1)), Some(Ok(5)));
        assert_eq!(server.transport.device_atomic(0, 8, Atomic::Xor(3)), Some(Ok(6)));
    }
    let swap = Atomic::CompareSwap { expected: 5, new: 9 };
    client.transport.atomic(LINK, &window, 8, swap, Token(2)).unwrap();
    assert_eq!(client.fetched(2), 5);
}

#[test]
#[ignore = "needs an RDMA device"]
fn write_to_memory_that_is_gone_loses_the_peer_and_changes_nothing() {
    let mut pair = Pair::<Rc>::new();
    let (memory, window, _) = share(&mut pair, 1, Access::WRITE);
    pair.server.transport.deregister(0);
    // SAFETY: the source is static.
    unsafe { pair.client.transport.write(LINK, &window, 0, b"12345678"[..].into(), Token(1)) }
        .unwrap();
    assert_eq!(pair.client.failure(), Error::PeerLost);
    pair.client.transport.close(LINK);
    pair.server.failure();
    // SAFETY: nothing can write the memory any more.
    assert_eq!(unsafe { memory.as_ref() }, [0; 8]);
}

#[test]
#[ignore = "needs an RDMA device"]
fn memory_is_untouched_once_close_has_returned() {
    let mut pair = Pair::<Rc>::new();
    let (_, window, _) = share(&mut pair, 1 << 17, Access::READ);
    let mut destinations = vec![vec![1_u8; 1 << 20]; 4];
    for destination in &mut destinations {
        let destination = NonNull::from(&mut destination[..]);
        // SAFETY: the link is closed before the memory is touched.
        unsafe { pair.client.transport.read(LINK, &window, 0, destination, Token(1)) }.unwrap();
    }
    pair.client.transport.close(LINK);
    destinations.iter_mut().for_each(|destination| destination.fill(2));
    // A queue pair that is destroyed can write nothing more.
    while pair.client.transport.leftovers() != (0, 0) {
        pair.client.pass();
    }
    assert!(std::hint::black_box(destinations) == vec![vec![2; 1 << 20]; 4]);
}

#[test]
#[ignore = "needs an RDMA device"]
fn keepalives_spare_a_paused_peer_and_find_one_whose_device_is_silent() {
    let Pair { mut client, mut server } = Pair::<Rc>::new();
    let start = Instant::now();
    while start.elapsed() < Duration::from_millis(4500) {
        std::thread::sleep(Duration::from_millis(20));
        client.pass();
    }
    assert_eq!(client.events, []);
    server.transport.stop_answering(LINK);
    assert_eq!(client.failure(), Error::PeerLost);
}

#[test]
#[ignore = "needs an RDMA device"]
fn queue_pair_outlasts_a_close_that_interrupts_reads_into_a_region() {
    let mut pair = Pair::<Rc>::new();
    let (_, window, _) = share(&mut pair, 1 << 17, Access::READ);
    let (client, memory) = (&mut pair.client, NonNull::from(vec![1_u8; 1 << 20].leak()));
    // SAFETY: the memory is never freed, and is touched only after the close.
    unsafe {
        client.transport.register(0, memory, Access::READ).unwrap();
        for _ in 0..4 {
            client.transport.read(LINK, &window, 0, memory, Token(1)).unwrap();
        }
        client.transport.close(LINK);
        (*memory.as_ptr()).fill(2);
    }
    assert_eq!(client.transport.leftovers(), (1, 0));
    while client.transport.leftovers() != (0, 0) {
        client.pass();
    }
    assert_eq!(client.events, []);
    // SAFETY: the queue pair is gone.
    assert!(unsafe { memory.as_ref() }.iter().all(|&byte| byte == 2));
}

#[test]
#[ignore = "needs an RDMA device"]
fn frames_that_had_not_left_at_the_close_never_arrive() {
    let mut pair = Pair::<Rc>::answered(5, Greeting::Accept);
    // The first four links take the server's receive buffers, so the last is told "not ready".
    for link in (0..5).map(LinkId) {
        for _ in 0..if link.0 < 4 { 64 } else { 8 } {
            while pair.client.transport.send(link, HEADER, &[link.0 as u8; 200], false).is_err() {
                pair.client.pass();
            }
        }
        while link.0 < 4 && pair.client.transport.leftovers().1 != 0 {
            pair.client.pass();
        }
    }
    pair.client.transport.close(LinkId(4));
    assert_eq!(pair.server.failure(), Error::PeerLost);
    while pair.client.transport.leftovers().0 != 0 || pair.server.bodies.len() < 256 {
        pair.client.pass();
        pair.server.pass();
    }
    assert!(pair.server.bodies.iter().all(|body| body[0] != 4));
}

fn one_listener_takes_both_loopback_addresses<T: Member>() {
    let mut side = Side::<T>::new(Duration::from_secs(4));
    let first = side.transport.listen(0, &"127.0.0.1:0".parse().unwrap()).unwrap();
    let second = format!("[::1]:{}", first.socket_addr().unwrap().port()).parse().unwrap();
    assert_eq!(side.transport.listen(0, &second), Ok(second));
    assert!(side.transport.listen(1, &second).is_err());
}

#[test]
#[ignore = "needs an RDMA device"]
fn addresses_of_a_name_that_stand_for_the_same_port_do_not_collide() {
    one_listener_takes_both_loopback_addresses::<Rc>();
    one_listener_takes_both_loopback_addresses::<Ud>();
}
