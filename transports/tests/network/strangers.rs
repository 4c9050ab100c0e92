//! Bytes that no worker would send, on a test's own listener.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::time::Duration;

use spinwire::TransportKind::{Tcp, Udp};
use spinwire::{Connect, Error, Name};

use crate::node::{Node, Talk, on_loopback, until};

/// The start of a TCP frame, whose header has this first word.
fn head(body_len: u32, word: u64) -> Vec<u8> {
    [&b"\xd1SW1"[..], &body_len.to_le_bytes(), &word.to_le_bytes(), &[0; 16]].concat()
}

fn call(address: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_nonblocking(true).unwrap();
    stream
}

fn has_ended(mut stream: &TcpStream) -> bool {
    match stream.read(&mut [0; 256]) {
        Ok(len) => len == 0,
        Err(error) => error.kind() != ErrorKind::WouldBlock,
    }
}

#[test]
fn stranger_gets_no_endpoint_and_its_socket_ends_while_real_traffic_goes_on() {
    let hello_of_version_200 = 1 | 0x5753 << 16 | 200 << 32 | 200 << 40;
    let refused_at_once = [
        b"GET / HTTP/1.1\r\n\r\n".to_vec(),
        head(u32::MAX, 1),
        head(1 << 20, 1),
        head(0, 0xee),
        head(0, hello_of_version_200),
    ];
    let left_to_expire = [vec![], head(0, 1)[..20].to_vec(), head(32, 1)];
    for (openings, timeout_s) in [(&refused_at_once[..], 1000), (&left_to_expire, 1)] {
        let mut server =
            Node::with(on_loopback(&[Tcp]).greeting_timeout(Duration::from_secs(timeout_s)));
        let mut client = Node::with(on_loopback(&[Tcp]));
        let name = server.listen_on("127.0.0.1:0");
        let open = |opening: &Vec<u8>| {
            let mut stream = call(name.socket_addr().unwrap());
            stream.write_all(opening).unwrap();
            stream
        };
        let mut strangers: Vec<_> = openings.iter().map(open).collect();
        let mut talk = Talk::new(&mut client, &mut server, Connect::listener(name), || {});
        talk.check();
        until(|| {
            talk.pass();
            strangers.retain(|stream| !has_ended(stream));
            strangers.is_empty().then_some(())
        });
        talk.check();
        assert_eq!((server.worker.endpoints().count(), server.failure()), (1, None));
    }
}

#[test]
fn silent_strangers_cannot_crowd_out_a_real_peer() {
    let mut server = Node::with(on_loopback(&[Tcp]).peers(2).greeting_timeout(Duration::MAX));
    let name = server.listen_on("127.0.0.1:0");
    let _strangers: Vec<_> = (0..50).map(|_| call(name.socket_addr().unwrap())).collect();
    let mut client = Node::with(on_loopback(&[Tcp]));
    Talk::new(&mut client, &mut server, Connect::listener(name), || {}).check();
}

/// Passes one connection on, so that a test can add to it.
struct Relay {
    listener: TcpListener,
    client: Option<TcpStream>,
    server: TcpStream,
}

impl Relay {
    fn to(server: Name) -> (Self, Name) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let name = listener.local_addr().unwrap().into();
        (Self { listener, client: None, server: call(server.socket_addr().unwrap()) }, name)
    }

    fn pass(&mut self) {
        if let Ok((client, _)) = self.listener.accept() {
            client.set_nonblocking(true).unwrap();
            self.client = Some(client);
        }
        let Some(client) = &self.client else { return };
        for (mut from, mut to) in [(client, &self.server), (&self.server, client)] {
            let mut bytes = [0; 256];
            if let Ok(len) = from.read(&mut bytes) {
                to.write_all(&bytes[..len]).unwrap();
            }
        }
    }
}

#[test]
fn damaged_frame_fails_only_its_own_endpoint() {
    const TAGGED: u64 = 6;
    let mut server = Node::with(on_loopback(&[Tcp]));
    let name = server.listen_on("127.0.0.1:0");
    let mut bystander = Node::with(on_loopback(&[Tcp]));
    let peers = Talk::by_address(&mut bystander, &mut server).peers;
    for (damage, is_cut_short) in [
        (head((1 << 20) + 1, TAGGED), false),
        (head(1 << 20, TAGGED), false),
        (head(0, 0xee), false),
        (vec![0; 32], false),
        (head(100, TAGGED), true),
        (head(0, TAGGED)[..31].to_vec(), true),
    ] {
        let (mut relay, name) = Relay::to(name);
        let mut client = Node::with(on_loopback(&[Tcp]));
        let victim =
            Talk::new(&mut client, &mut server, Connect::listener(name), || relay.pass()).peers[1];
        relay.server.write_all(&damage).unwrap();
        if is_cut_short {
            relay.server.shutdown(Shutdown::Write).unwrap();
        }
        let (failed, error) = until(|| {
            server.poll();
            server.failure()
        });
        assert_eq!(failed, victim);
        assert!(if is_cut_short {
            error == Error::PeerLost
        } else {
            matches!(error, Error::Protocol(_))
        });
        server.seen.ends.clear();
        Talk { nodes: [&mut bystander, &mut server], peers }.check();
    }
}

#[test]
fn stray_datagram_is_counted_and_dropped() {
    let mut server = Node::with(on_loopback(&[Udp]));
    let name = server.listen_on("127.0.0.1:0");
    let mut client = Node::with(on_loopback(&[Udp]));
    let mut talk = Talk::new(&mut client, &mut server, Connect::listener(name), || {});
    let of_kind = |kind: u8| [&[0xd1, kind, 0, 1][..], &[0; 60]].concat();
    let strays = [
        vec![],
        b"GET / HTTP/1.1\r\n".to_vec(),
        vec![0xd1; 9000],
        of_kind(1),
        of_kind(3),
        of_kind(99),
    ];
    let stranger = UdpSocket::bind("127.0.0.1:0").unwrap();
    for stray in &strays {
        stranger.send_to(stray, name.socket_addr().unwrap()).unwrap();
    }
    talk.check();
    assert_eq!(server.worker.transport().udp_counters().unwrap().stray, strays.len() as u64);
    assert_eq!((server.worker.endpoints().count(), server.failure()), (1, None));
}
