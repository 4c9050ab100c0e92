//! The network transports by themselves, on loopback, with the test in the core's role.

#![allow(unsafe_code)]

use std::io::Write;
use std::net::TcpStream;
use std::ptr::NonNull;
use std::time::{Duration, Instant};

use spinwire_core::transport::{Finish, Header, LinkEvent, LinkId, Target, Token, Transport};
use spinwire_core::{Error, WorkerId};
use spinwire_linux::monotonic_ns;

use crate::common::{Member, Settings};
use crate::tcp::Tcp;
use crate::udp::Udp;

const LINK: LinkId = LinkId(0);

/// A transport that keeps as much of each body as the header's first word says. A second word
/// asks for a long body in pieces.
struct Side<T> {
    transport: T,
    bodies: Vec<Vec<u8>>,
    is_filling: bool,
    events: Vec<LinkEvent>,
    deadline: Instant,
}

impl<T: Member> Side<T> {
    fn new() -> Self {
        let transport = T::open(&Settings::new(WorkerId::new(1), 1)).unwrap();
        let deadline = Instant::now() + Duration::from_secs(60);
        Self { transport, bodies: Vec::new(), is_filling: false, events: Vec::new(), deadline }
    }

    fn pass(&mut self) {
        assert!(Instant::now() < self.deadline, "stuck after {} frames", self.bodies.len());
        std::thread::yield_now();
        let (transport, now_ns) = (&mut self.transport, monotonic_ns());
        transport.serve_descriptor(now_ns);
        transport.housekeep(now_ns);
        transport.poll(now_ns);
        while let Some(arrival) = transport.receive() {
            assert!(!self.is_filling);
            let mut kept = vec![0; arrival.len.min(arrival.header.0[0] as usize)];
            if let Some(body) = arrival.body {
                assert!(body.addr().get().is_multiple_of(8));
                // SAFETY: the body is readable until `consume`.
                unsafe { body.as_ptr().copy_to(kept.as_mut_ptr(), kept.len()) };
                transport.consume(LINK);
            } else if arrival.header.0[1] != 0 {
                transport.split(LINK);
                continue;
            } else {
                assert!(arrival.len > transport.properties(LINK).max_body);
                // SAFETY: `bodies` keeps the vector, and is not read while it fills.
                let finish = unsafe { transport.receive_into(LINK, NonNull::from(&mut kept[..])) };
                self.is_filling = finish == Finish::Later;
            }
            self.bodies.push(kept);
        }
        while let Some(event) = transport.event() {
            match event {
                LinkEvent::Incoming { .. } => transport.accept(Some(LINK)),
                LinkEvent::Filled(_) => self.is_filling = false,
                _ => {}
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
}

fn connected<T: Member>(name: &str) -> [Side<T>; 2] {
    let (mut client, mut server) = (Side::<T>::new(), Side::<T>::new());
    let name = server.transport.listen(3, &name.parse().unwrap()).unwrap();
    client.transport.connect(LINK, &Target::Listener(name), 0).unwrap();
    while client.events.is_empty() || server.events.is_empty() {
        client.pass();
        server.pass();
    }
    assert_eq!(client.events, [LinkEvent::Up(LINK)]);
    assert_eq!(server.events, [LinkEvent::Incoming { listener: Some(3) }]);
    [client, server]
}

fn mixed_frames_arrive_in_order<T: Member>() {
    let [mut client, mut server] = connected::<T>("127.0.0.1:0");
    let limits = client.transport.properties(LINK);
    let data: Vec<u8> = (0..2 * limits.max_gathered).map(|at| (at % 251) as u8).collect();
    let mut random = 7_usize;
    let mut below = |bound: usize| {
        random = random.wrapping_mul(1_103_515_245).wrapping_add(12_345);
        (random >> 8) % bound
    };
    let (mut expected, mut unfinished) = (Vec::new(), 0);
    for _ in 0..600 {
        let longest = [40, limits.max_body, 70_000, limits.max_gathered][below(4)];
        let len = (longest - below(2) * below(longest)).min(limits.max_gathered);
        let body = &data[below(1000)..][..len];
        let keep = [len, len, below(len + 1), len.saturating_sub(3)][below(4)];
        let header = Header([keep as u64, 0, 0]);
        let gathers = len > limits.max_body || below(4) == 0;
        loop {
            let transport = &mut client.transport;
            let sent = if gathers {
                // SAFETY: `data` outlives every send.
                unsafe { transport.send_gathered(LINK, header, body.into(), Token(0)) }
            } else {
                transport.send(LINK, header, body, below(2) == 0).map(|()| Finish::Now)
            };
            if let Ok(finish) = sent {
                unfinished += usize::from(finish == Finish::Later);
                break;
            }
            let seen = client.events.len();
            while !client.events[seen..].contains(&LinkEvent::Writable(LINK)) {
                server.pass();
                client.pass();
            }
        }
        expected.push(&body[..keep]);
    }
    while server.bodies.len() < expected.len() || server.is_filling {
        client.pass();
        server.pass();
    }
    assert!(server.bodies == expected);
    let finished = client.events.iter().filter(|it| matches!(it, LinkEvent::Finished { .. }));
    assert_eq!(finished.count(), unfinished);
    client.transport.close(LINK);
    assert_eq!(server.failure(), Error::PeerLost);
}

#[test]
fn mixed_frames_arrive_in_order_over_tcp() {
    mixed_frames_arrive_in_order::<Tcp>();
}

#[test]
fn mixed_frames_arrive_in_order_over_udp() {
    mixed_frames_arrive_in_order::<Udp>();
}

fn last_frame_precedes_the_loss_of_a_dropped_peer<T: Member>() {
    let [mut client, mut server] = connected::<T>("127.0.0.1:0");
    client.transport.send(LINK, Header([1, 0, 0]), &[5], false).unwrap();
    drop(client);
    for _ in 0..3 {
        let _ = server.transport.send(LINK, Header::default(), &[], false);
    }
    assert_eq!((server.failure(), server.bodies), (Error::PeerLost, vec![vec![5]]));
}

#[test]
fn last_frame_precedes_the_loss_of_a_dropped_peer_over_tcp_and_udp() {
    last_frame_precedes_the_loss_of_a_dropped_peer::<Tcp>();
    last_frame_precedes_the_loss_of_a_dropped_peer::<Udp>();
}

#[test]
fn tcp_frames_may_be_cut_at_any_byte() {
    let bodies =
        [0, 5, 9001, 8, 9001, 3].map(|len| (0..len).map(|at| at as u8).collect::<Vec<_>>());
    for in_pieces in [false, true] {
        let mut server = Side::<Tcp>::new();
        let name = server.transport.listen(0, &"127.0.0.1:0".parse().unwrap()).unwrap();
        let mut stream = TcpStream::connect(name.socket_addr().unwrap()).unwrap();
        stream.set_nodelay(true).unwrap();
        let header = Header([u64::MAX, in_pieces.into(), 0]).to_bytes();
        for body in &bodies {
            let (len, padding) = (body.len() as u32, vec![0; body.len().wrapping_neg() % 8]);
            let fillers = b"\xd1SW1FILL".repeat(body.len() % 3);
            let head = [&fillers[..], b"\xd1SW1", &len.to_le_bytes(), &header].concat();
            let frame = [&head[..], body, &padding].concat();
            let (start, rest) = frame.split_at(frame.len().min(60));
            let (middle, end) = rest.split_at(rest.len().saturating_sub(20));
            for bytes in start.chunks(1).chain(middle.chunks(333)).chain(end.chunks(1)) {
                stream.write_all(bytes).unwrap();
                server.pass();
            }
        }
        drop(stream);
        assert_eq!(server.failure(), Error::PeerLost);
        assert!(server.bodies.concat() == bodies.concat());
        assert_eq!(server.bodies.len() > bodies.len(), in_pieces);
    }
}
