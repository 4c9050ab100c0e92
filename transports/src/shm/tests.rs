//! Links between two ends in one thread, driven by hand, so that each race can be provoked.

use std::slice;
use std::time::{Duration, Instant};

use spinwire_core::WorkerId;
use spinwire_linux::{
    LocalSocket, Received, RemoteMemory, guard_address, random_bytes, wait_readable,
};

use super::link::State;
use super::*;

const LINK: LinkId = LinkId(0);

struct End {
    shm: Shm,
    target: Target<Name>,
    accepted: u32,
    now_ns: u64,
    events: Vec<LinkEvent>,
    frames: Vec<(LinkId, Vec<u8>)>,
}

impl End {
    fn new() -> Self {
        Self::with(true)
    }

    /// One that may sleep has the smallest rings, and one that spins the default ones.
    fn with(may_sleep: bool) -> Self {
        let id = WorkerId::new(u64::from_ne_bytes(random_bytes().unwrap()));
        let settings = match may_sleep {
            true => {
                Settings { may_sleep, ring_slots: 8, ring_bytes: 4096, ..Settings::new(id, 70) }
            }
            false => Settings { large_rings: 1, ..Settings::new(id, 70) },
        };
        let (shm, target) = (Shm::open(&settings).unwrap(), Target::Worker(id, Routes::NONE));
        Self { shm, target, accepted: 0, now_ns: 0, events: Vec::new(), frames: Vec::new() }
    }

    fn pass(&mut self) {
        self.shm.poll(0);
        while let Some(arrival) = self.shm.receive() {
            // SAFETY: the body is valid until `consume`.
            let body =
                unsafe { slice::from_raw_parts(arrival.body.unwrap().as_ptr(), arrival.len) };
            self.frames.push((arrival.link, body.to_vec()));
            self.shm.consume(arrival.link);
        }
        while let Some(event) = self.shm.event() {
            if let LinkEvent::Incoming { .. } = event {
                self.shm.accept(Some(LinkId(self.accepted)));
                self.accepted += 1;
            } else if event != LinkEvent::Worked {
                self.events.push(event);
            }
        }
    }

    fn step(&mut self) {
        self.shm.serve_descriptor(0);
        self.shm.housekeep(self.now_ns);
        self.pass();
        while !self.shm.background.is_idle() {
            self.pass();
        }
    }

    fn step_until(&mut self, done: impl Fn(&Self) -> bool) {
        let deadline = Instant::now() + Duration::from_secs(10);
        while !done(self) {
            assert!(Instant::now() < deadline, "timed out with {:?}", self.events);
            self.step();
            std::thread::yield_now();
        }
    }

    fn send(&mut self, link: LinkId, body: &[u8]) -> Result<(), Refusal> {
        self.shm.send(link, Header::default(), body, false)
    }

    fn is_woken(&self) -> bool {
        wait_readable(self.shm.descriptor(), Some(Duration::ZERO))
    }
}

fn connected(links: u32) -> (End, End) {
    join(End::new(), End::new(), links)
}

fn join(mut client: End, mut server: End, links: u32) -> (End, End) {
    for link in (0..links).map(LinkId) {
        client.shm.connect(link, &server.target, 0).unwrap();
        server.step();
        client.step();
        assert_eq!(client.events.pop(), Some(LinkEvent::Up(link)));
    }
    (client, server)
}

/// A sandbox may forbid it.
fn copies_by_kernel() -> bool {
    let (from, mut to) = ([1u8], [0u8]);
    let memory = RemoteMemory { pid: std::process::id(), guard: guard_address().unwrap() };
    // SAFETY: the destination is a live array.
    unsafe { memory.read(from.as_ptr().expose_provenance() as u64, (&mut to[..]).into()).is_ok() }
}

#[test]
fn link_goes_down_only_after_the_frames_that_reached_it() {
    let (mut client, mut server) = connected(1);
    (0..8).for_each(|number| client.send(LINK, &vec![number; 40 * usize::from(number)]).unwrap());
    drop(client);
    server.step_until(|server| !server.events.is_empty());
    assert_eq!(server.events, [LinkEvent::Down(LINK, Error::PeerLost)]);
    let expected = (0..8).map(|number| (LINK, vec![number; 40 * usize::from(number)]));
    assert_eq!(server.frames, expected.collect::<Vec<_>>());
}

#[test]
fn parked_ring_is_read_in_the_next_pass() {
    let (mut client, mut server) = connected(65);
    (0..3).for_each(|_| server.step());
    for link in [LinkId(64), LinkId(3)] {
        assert_eq!(server.shm.links.get(link).unwrap().state, State::Parked);
        client.send(link, b"ring").unwrap();
        server.pass();
        assert_eq!(server.frames.pop(), Some((link, b"ring".to_vec())));
    }
}

#[test]
fn full_ring_is_not_polled_and_its_room_is_noticed_in_the_next_pass() {
    let (mut client, mut server) = connected(1);
    while client.send(LINK, b"fill").is_ok() {}
    (0..2).for_each(|_| client.step());
    assert_eq!((&client.shm.pending[..], &client.events[..]), (&[][..], &[][..]));
    server.step_until(|server| server.shm.links.get(LINK).unwrap().pair.consumer.is_empty());
    client.pass();
    assert_eq!(client.events, [LinkEvent::Writable(LINK)]);
}

#[test]
fn segments_are_passed_once_however_many_take_turns() {
    let (mut client, mut server) = connected(1);
    // One allocator would need 2 GiB to make so many.
    let mut allocators: Vec<_> = (0..40).map(|_| Allocator::default()).collect();
    let mut windows = Vec::new();
    for (id, allocator) in (1..).zip(&mut allocators) {
        allocator.skip_to_id(id);
        let mut buffer = allocator.allocate(8).unwrap();
        let segment = allocator.segment_of(NonNull::from(&mut buffer[..])).unwrap();
        assert!(server.shm.links.get_mut(LINK).unwrap().peer.export(segment));
        windows.push(Window { address: segment.address(), key: [0, segment.id] });
        client.step();
    }
    let imported = &client.shm.links.get(LINK).unwrap().peer.imported;
    assert!(windows.iter().all(|window| imported.find(window, 0, 8).is_some()));
}

#[test]
fn client_of_version_1_is_sent_to_the_network_or_told_the_version() {
    for (has_fallback, version) in [(true, 1), (false, 2)] {
        let mut server = End::new();
        if has_fallback {
            server.shm.acceptor.set_fallback(None);
        }
        let (socket, magic) = (address::connect(&server.target).unwrap(), 0x5357_736d);
        let hello: [u8; 28] = zerocopy::transmute!([magic, 1u32, 0, 512, 1 << 17, 0, 0]);
        socket.send(&hello, &[]).unwrap();
        server.step_until(|_| wait_readable(&socket, Some(Duration::ZERO)));
        let mut reply = [0u8; 12];
        socket.receive(&mut reply);
        let reply: [u32; 3] = zerocopy::transmute!(reply);
        assert_eq!(reply, [magic, version, 3]);
    }
}

#[test]
fn ring_that_rang_first_is_read_although_another_rang_after_it() {
    let (mut client, mut server) = connected(8);
    (0..3).for_each(|_| server.step());
    for link in [2, 5] {
        client.send(LinkId(link), b"ring").unwrap();
    }
    (0..2).for_each(|_| server.pass());
    assert_eq!(Vec::from_iter(server.frames.iter().map(|(link, _)| link.0)), [5, 2]);
    assert!(!server.shm.doorbell.is_rung());
}

impl End {
    /// The size of the ring into which a link sends, and whether the link has large rings.
    fn rings(&self, link: LinkId) -> (usize, bool) {
        let link = self.shm.links.get(link).unwrap();
        (link.pair.producer.geometry().bytes() >> 10, link.large.is_some())
    }

    /// Sends `count` numbered frames of each length in turn, and checks that `other` gets them so.
    fn stream(&mut self, other: &mut Self, link: LinkId, lens: &[usize], count: usize) {
        let bodies = || (0..count).map(|at| vec![at as u8; lens[at % lens.len()]]);
        for body in bodies() {
            while self.send(link, &body).is_err() {
                other.pass();
                self.pass();
            }
        }
        while other.frames.len() < count {
            other.pass();
        }
        assert!(other.frames.drain(..).eq(bodies().map(|body| (link, body))));
    }
}

#[test]
fn stream_of_long_frames_moves_to_the_large_ring_and_back_in_order() {
    let (mut client, mut server) = join(End::with(false), End::with(false), 1);
    for _ in 0..3 {
        client.stream(&mut server, LINK, &[8, 100], 5000);
        assert_eq!(client.rings(LINK), (160, true));
        client.stream(&mut server, LINK, &[8, 5000, 16_000], 1000);
        assert_eq!(client.rings(LINK), (2048, true));
        (0..2).for_each(|_| client.step());
    }
}

#[test]
fn busy_link_gets_the_large_rings_of_an_idle_one_whichever_side_sends() {
    let (mut client, mut server) = join(End::with(false), End::with(false), 2);
    for (busy, idle, client_sends) in [(LinkId(1), LINK, true), (LINK, LinkId(1), false)] {
        assert!(!client.rings(busy).1 && !server.rings(busy).1);
        let (sender, receiver) =
            if client_sends { (&mut client, &mut server) } else { (&mut server, &mut client) };
        for _ in 0..6 {
            for end in [&mut *sender, &mut *receiver] {
                end.step();
                end.now_ns += 50_000_000;
                end.step();
            }
            sender.stream(receiver, busy, &[16_000], 600);
        }
        assert_eq!((sender.rings(busy), receiver.rings(busy).1), ((2048, true), true));
        assert!(!sender.rings(idle).1 && !receiver.rings(idle).1);
    }
}

#[test]
fn memory_is_mapped_and_unmapped_in_slices_and_nobody_sleeps_meanwhile() {
    let (mut client, mut server) = (End::with(false), End::with(false));
    let run_jobs = |end: &mut End| {
        assert!(!end.shm.background.is_idle() && !end.shm.prepare_sleep());
        (1..).find(|_| {
            end.pass();
            end.shm.background.is_idle()
        })
    };
    client.shm.connect(LINK, &server.target, 0).unwrap();
    server.shm.serve_descriptor(0);
    server.pass();
    assert!(run_jobs(&mut server) > Some(2));
    client.step();
    drop(client);
    server.step_until(|server| !server.events.is_empty());
    server.shm.close(LINK);
    assert!(server.shm.release(LINK));
    assert!(run_jobs(&mut server) > Some(2));
}

#[test]
fn frame_that_is_being_read_survives_the_release_of_the_other_side() {
    let (mut client, mut server) = connected(1);
    client.send(LINK, b"still here").unwrap();
    server.shm.poll(0);
    let body = server.shm.receive().unwrap().body.unwrap();
    server.shm.close(LINK);
    client.step_until(|client| !client.events.is_empty());
    client.shm.close(LINK);
    assert!(client.shm.release(LINK));
    client.step();
    // SAFETY: the frame is not consumed.
    assert_eq!(unsafe { slice::from_raw_parts(body.as_ptr(), 10) }, b"still here");
}

#[test]
fn sweep_delivers_what_the_doorbell_missed() {
    let (mut client, mut server) = connected(8);
    (0..3).for_each(|_| server.step());
    client.send(LinkId(7), b"quiet").unwrap();
    server.shm.doorbell.answer(|_| {});
    server.pass();
    assert_eq!(server.frames, []);
    server.step_until(|server| server.frames.len() == 1);
}

#[test]
fn sleeper_is_woken_by_a_frame_and_by_room_and_by_nothing_else() {
    let (mut client, mut server) = connected(1);
    assert!(server.shm.arm() && !server.is_woken());
    while client.send(LINK, b"fill").is_ok() {}
    assert!(server.is_woken() && !server.shm.arm());
    server.shm.disarm();

    assert!(client.shm.arm() && !client.is_woken());
    server.step_until(|server| server.frames.len() >= 50);
    assert!(client.is_woken());
    client.shm.disarm();
    client.step();
    assert_eq!(client.events, [LinkEvent::Writable(LINK)]);

    assert!(client.shm.arm());
    server.step_until(|server| server.frames.len() == 71);
    assert!(!client.is_woken());
}

#[test]
fn clients_with_no_hello_or_a_bad_one_are_dropped_and_do_not_keep_others_out() {
    let mut server = End::new();
    let silent: Vec<LocalSocket> =
        (0..50).map(|_| address::connect(&server.target).unwrap()).collect();
    silent[49].send(b"GET / HTTP/1.1\r\n\r\n", &[]).unwrap();
    End::new().shm.connect(LINK, &server.target, 0).unwrap();
    server.step_until(|server| server.accepted == 1);
    server.shm.housekeep(server.shm.deadline_ns().unwrap());
    assert_eq!(server.shm.deadline_ns(), None);
    server.step_until(|_| silent.iter().all(|one| matches!(one.receive(&mut [0]), Received::End)));
}

#[test]
fn connection_that_the_core_refuses_is_to_be_tried_again() {
    let (mut client, mut server) = (End::new(), End::new());
    client.shm.connect(LINK, &server.target, 0).unwrap();
    server.shm.serve_descriptor(0);
    assert_eq!(server.shm.event(), Some(LinkEvent::Incoming { listener: None }));
    server.shm.accept(None);
    client.step_until(|client| client.events == [LinkEvent::Down(LINK, Error::Full)]);
}

#[test]
fn exposed_memory_is_reached_until_it_is_revoked() {
    let (mut client, mut server) = connected(1);
    let (mut shareable, mut heap) = (server.shm.allocator.allocate(5000).unwrap(), vec![0; 5000]);
    let mut local = [7; 1000];
    let local = NonNull::from(&mut local[..]);
    for (memory, works) in [(&mut shareable[..], true), (&mut heap[..], copies_by_kernel())] {
        let expected = if works { Ok(Finish::Now) } else { Err(Obstacle::Unable) };
        // SAFETY: all the memory outlives these calls.
        unsafe {
            let (exposure, window) = server.shm.expose(LINK, (&mut *memory).into(), true).unwrap();
            let mut write = |offset| client.shm.write(LINK, &window, offset, local, Token(0));
            assert_eq!(
                [0, 2000, 1000].map(&mut write),
                [expected, Err(Obstacle::Unable), expected]
            );
            let written = if works { 2000 } else { 0 };
            assert_eq!(server.shm.revoke(LINK, exposure), Revocation::Done { written });
            assert_eq!(write(2000), Err(Obstacle::Unable));
            assert_eq!(client.shm.read(LINK, &window, 0, local, Token(0)), Err(Obstacle::Unable));
            assert_eq!(memory.iter().filter(|&&byte| byte == 7).count(), written);
        }
    }
}

#[test]
fn claimed_memory_is_held_until_the_writer_is_gone() {
    let (client, mut server) = connected(1);
    let mut memory = [0; 64];
    // SAFETY: the memory outlives the exposure.
    let (exposure, window) =
        unsafe { server.shm.expose(LINK, (&mut memory[..]).into(), true) }.unwrap();
    let link = client.shm.links.get(LINK).unwrap();
    let (claim, exposure_key) = crate::common::claim_of(&link.pair.theirs().claims, &window);
    let ran = claim.write(exposure_key, 0, 64, || {
        server.shm.close(LINK);
        assert_eq!(server.shm.revoke(LINK, exposure), Revocation::Busy);
        assert!(!server.shm.release(LINK));
        link.peer.shut_down();
        assert_eq!(server.shm.revoke(LINK, exposure), Revocation::Done { written: 0 });
        server.shm.release(LINK)
    });
    assert!(ran);
}

#[test]
fn attached_region_stays_mapped_until_it_is_detached_and_freed() {
    let (mut client, mut server) = connected(1);
    let mut buffer = server.shm.allocator.allocate(2 << 20).unwrap();
    buffer[9] = 42;
    // SAFETY: the buffer outlives the registration.
    unsafe { server.shm.register(3, NonNull::from(&mut buffer[..]), Access::WRITE).unwrap() };
    let (window, access) = server.shm.share(LINK, 3).unwrap();
    assert_eq!(client.shm.attach(LINK, &window, (2 << 20) + 1, access), None);
    let start = client.shm.attach(LINK, &window, 2 << 20, access).unwrap().mapped.unwrap();

    server.shm.deregister(3);
    drop(buffer);
    server.step();
    client.step();
    // SAFETY: the region is still attached.
    assert_eq!(unsafe { start.add(9).read() }, 42);
    client.shm.detach(LINK, &window);
    assert_eq!(client.shm.attach(LINK, &window, 1, access), None);

    server.shm.close(LINK);
    assert!(!server.shm.release(LINK));
    client.shm.close(LINK);
    assert!(server.shm.release(LINK));
}

#[test]
fn staged_read_is_exact_whether_the_owner_helps_early_late_or_never() {
    let source: Vec<u8> = (0..700_001u32).map(|at| (at % 251) as u8).collect();
    for owner_passes in [0, 1, usize::MAX] {
        let (mut reader, mut owner) = join(End::with(false), End::with(false), 1);
        // SAFETY: the source outlives both ends.
        let (_, window) = unsafe { owner.shm.expose(LINK, source[..].into(), false) }.unwrap();
        // The second round meets the pieces that came too late for the first.
        for (token, offset) in [(Token(1), 3), (Token(2), 300_000)] {
            let mut copy = vec![0; 400_001];
            // SAFETY: the copy outlives the read.
            let started =
                unsafe { reader.shm.read(LINK, &window, offset, (&mut copy[..]).into(), token) };
            assert_eq!(started, Ok(Finish::Later));
            let (deadline, mut passes) = (Instant::now() + Duration::from_secs(10), 0);
            while reader.events.is_empty() {
                assert!(Instant::now() < deadline);
                if passes < owner_passes || !copies_by_kernel() {
                    owner.pass();
                }
                reader.pass();
                passes += 1;
            }
            assert_eq!(
                reader.events.pop(),
                Some(LinkEvent::Finished { link: LINK, token, fetched: 0 })
            );
            assert!(copy == source[offset as usize..][..copy.len()]);
            owner.pass();
        }
    }
}
