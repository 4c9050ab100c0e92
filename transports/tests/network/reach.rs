//! Who can reach a worker, and by which transport.

use std::net::{TcpListener, TcpStream, UdpSocket};
use std::time::{Duration, Instant};

use spinwire::TransportKind::{Shm, Tcp, Udp};
use spinwire::{Address, Builder, Connect, Error};

use crate::node::{NETWORK, Node, Talk, on_loopback, until};

fn failure_of(client: &mut Node, server: &mut Node, connect: Connect) -> Error {
    client.worker.connect_with(connect).unwrap();
    until(|| {
        server.poll();
        client.poll();
        client.failure().map(|(_, error)| error)
    })
}

#[test]
fn one_worker_serves_shm_tcp_and_udp_peers_at_once() {
    let mut server = Node::with(on_loopback(&[Shm, Tcp, Udp]));
    let mut clients = [Shm, Tcp, Udp].map(|kind| {
        let mut client = Node::with(on_loopback(&[kind]));
        let talk = Talk::by_address(&mut client, &mut server);
        assert_eq!(talk.transport(), kind.name());
        let peers = talk.peers;
        (client, peers)
    });
    for turn in [0, 1, 2, 1, 0, 2] {
        let (client, peers) = &mut clients[turn];
        Talk { nodes: [client, &mut server], peers: *peers }.check();
    }
}

#[test]
fn listener_has_one_port_for_every_transport_and_a_local_peer_ends_up_on_shm() {
    let mut server = Node::with(on_loopback(&[Shm, Tcp, Udp]));
    let name = server.listen_on("127.0.0.1:0");
    for (allowed, best) in [(&[Udp, Tcp, Shm][..], "shm"), (&[Udp, Tcp], "tcp"), (&[Udp], "udp")] {
        let mut client = Node::with(on_loopback(allowed));
        let mut talk = Talk::new(&mut client, &mut server, Connect::listener(name), || {});
        assert_eq!(talk.transport(), best);
        talk.check();
    }
}

#[test]
fn worker_that_was_not_asked_for_a_port_can_call_but_not_be_called() {
    for kind in NETWORK {
        let closed = || Node::with(on_loopback(&[kind]).port(None));
        let (mut client, mut open) = (closed(), Node::with(on_loopback(&[kind])));
        Talk::by_address(&mut client, &mut open).check();
        let connect = Connect::address(&client.worker.address());
        assert!(matches!(failure_of(&mut closed(), &mut client, connect), Error::Unavailable(_)));
    }
}

#[test]
fn port_is_open_only_on_the_chosen_interfaces() {
    let (port, _worker) = until(|| {
        // Another test may take the port in between.
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        Some((port, on_loopback(&NETWORK).port(Some(port)).build().ok()?))
    });
    assert!(TcpStream::connect(("127.0.0.1", port)).is_ok());
    assert!(UdpSocket::bind(("127.0.0.1", port)).is_err());
    assert!(TcpListener::bind(("127.0.0.2", port)).is_ok());
    assert!(UdpSocket::bind(("127.0.0.2", port)).is_ok());
}

#[test]
fn impossible_setting_is_refused_with_its_cause() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let refusal = |builder: Builder| builder.build().unwrap_err().to_string();
    let builder = || on_loopback(&NETWORK);
    assert!(refusal(builder().interfaces(["nowhere0"])).contains("`interfaces`"));
    assert!(refusal(builder().port(Some(taken.local_addr().unwrap().port()))).contains("in use"));
    assert!(refusal(builder().udp_datagram_bytes(usize::MAX)).contains("65,000"));
    assert!(refusal(builder().tcp_timeout(Default::default())).contains("`tcp_timeout`"));
    assert!(refusal(builder().silence_timeout(Some(Default::default()))).contains("silence"));
}

#[test]
fn connection_without_the_secret_is_refused() {
    for kind in NETWORK {
        let mut server = Node::with(on_loopback(&[kind]));
        let mut bytes = server.worker.address().to_bytes();
        // The secret follows a length and the identity; its last byte is then made to fit the
        // checksum again.
        bytes[9] ^= 1;
        let forged = (0..=u8::MAX).find_map(|last| {
            bytes[16] = last;
            Address::from_bytes(&bytes).ok()
        });
        let forged = forged.unwrap();
        assert_eq!(forged.id(), server.worker.address().id());
        let mut client = Node::with(on_loopback(&[kind]));
        assert_eq!(
            failure_of(&mut client, &mut server, Connect::address(&forged)),
            Error::WrongWorker
        );
        assert_eq!(
            (
                server.worker.endpoints().count(),
                server.seen.connected.len() + server.seen.ends.len()
            ),
            (0, 0)
        );
    }
}

#[test]
fn stopped_listener_refuses_callers_while_its_endpoints_go_on_and_can_start_again() {
    for kind in NETWORK {
        let [mut server, mut first, mut second, mut third] =
            [(); 4].map(|()| Node::with(on_loopback(&[kind])));
        // An address of its own, so that no other test's socket takes the port meanwhile.
        let listener = server.worker.listen(&"127.0.0.4:0".parse().unwrap()).unwrap();
        let name = server.worker.listener_name(listener).unwrap();
        let peers = Talk::new(&mut first, &mut server, Connect::listener(name), || {}).peers;
        server.worker.stop_listening(listener).unwrap();
        assert_eq!(
            failure_of(&mut second, &mut server, Connect::listener(name)),
            Error::Unreachable
        );
        server.worker.listen(&name).unwrap();
        Talk::new(&mut third, &mut server, Connect::listener(name), || {}).check();
        Talk { nodes: [&mut first, &mut server], peers }.check();
    }
}

#[test]
fn frames_fit_whichever_side_has_the_shorter_datagrams() {
    for sizes in [[256, 9000], [9000, 600], [65_000, 65_000]] {
        let [mut client, mut server] =
            sizes.map(|bytes| Node::with(on_loopback(&[Udp]).udp_datagram_bytes(bytes)));
        let mut talk = Talk::by_address(&mut client, &mut server);
        let limit = talk.nodes[0].worker.endpoint_info(talk.peers[0]).unwrap().immediate_limit;
        assert!(limit >= spinwire::MIN_IMMEDIATE_BYTES);
        talk.check();
    }
}

#[test]
fn workers_take_the_free_ports_of_a_range_in_turn() {
    for transports in [&NETWORK[..], &[Tcp], &[Udp]] {
        // An address of its own, and ports below those that the kernel hands out.
        let host = format!("127.9.{}.{}", std::process::id() % 256, transports.len());
        let builder = || {
            let mut builder = on_loopback(transports).interfaces([&host]);
            builder.set("port", "19000-19002").unwrap();
            builder
        };
        let _taken = (TcpListener::bind((&*host, 19000)), UdpSocket::bind((&*host, 19000)));
        let [mut first, mut second] = [(); 2].map(|()| Node::with(builder()));
        Talk::by_address(&mut first, &mut second).check();
        assert!(builder().build().unwrap_err().to_string().contains("free port in the range"));
        assert!(builder().port(Some(0)).build().is_ok());
    }
    for typed in ["9009-9000", "0-10"] {
        let mut builder = on_loopback(&NETWORK);
        builder.set("port", typed).unwrap();
        assert!(builder.build().unwrap_err().to_string().contains("goes upward"));
    }
}

#[test]
fn udp_without_a_silence_timeout_waits_for_a_peer_that_is_not_polling_yet() {
    let greeting_timeout = Duration::from_millis(50);
    let patient = on_loopback(&[Udp]).silence_timeout(None).greeting_timeout(greeting_timeout);
    let (mut client, mut server) = (Node::with(patient), Node::with(on_loopback(&[Udp])));
    client.worker.connect(&server.worker.address()).unwrap();
    let start = Instant::now();
    until(|| {
        client.poll();
        (start.elapsed() > 4 * greeting_timeout).then_some(())
    });
    Talk::by_address(&mut client, &mut server).check();
}
