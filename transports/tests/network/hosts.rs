//! Workers on two hosts: network namespaces that `.ci/hosts` joins by a veth pair.

use std::fs::File;
use std::os::fd::AsFd;
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use spinwire::TransportKind::{self, Shm, Tcp, Udp};
use spinwire::{Buffer, Builder, Connect, Error, HeapBuffer};

use crate::node::{NETWORK, Node, Talk, close, until};

const TIMEOUT: Duration = Duration::from_secs(3);
/// What a loaded machine may add before the test gets to see an event.
const SLACK: Duration = Duration::from_millis(500);

pub struct Hosts(String);

impl Hosts {
    /// Call it before the test opens anything.
    pub fn new(test: &str) -> Self {
        unshare_descriptors();
        let hosts = Self(format!("spinwire-{}-{test}", std::process::id()));
        hosts.change("up", &[]);
        hosts
    }

    pub fn change(&self, verb: &str, values: &[&str]) {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../.ci/hosts");
        let status = Command::new(script).args([verb, &self.0]).args(values).status().unwrap();
        assert!(status.success() || std::thread::panicking());
    }

    /// Runs a shell command on a host.
    pub fn run(&self, host: char, command: &str) {
        let script =
            format!("PATH=$PATH:/usr/sbin:/sbin; ip netns exec {}-{host} {command}", self.0);
        assert!(Command::new("sh").args(["-c", &script]).status().unwrap().success(), "{command}");
    }

    /// Builds a worker on a host, and leaves this thread there. Sockets stay where they were made,
    /// so the client is built last: it makes more when it connects.
    pub fn node(&self, host: char, builder: Builder) -> Node {
        let namespace = File::open(format!("/run/netns/{}-{host}", self.0)).unwrap();
        move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
        Node::with(builder)
    }

    /// The client and the server.
    fn pair(&self, builder: impl Fn() -> Builder) -> (Node, Node) {
        let server = self.node('b', builder());
        (self.node('a', builder()), server)
    }
}

impl Drop for Hosts {
    fn drop(&mut self) {
        self.change("down", &[]);
    }
}

/// Gives this thread a table of its own, with only the standard streams. A program that another test
/// starts would otherwise hold our sockets until it execs, and a port could not be opened again.
#[allow(unsafe_code)]
fn unshare_descriptors() {
    // SAFETY: this thread owns no descriptor yet, and none passes between it and the other tests.
    let result = unsafe { libc::close_range(3, u32::MAX, libc::CLOSE_RANGE_UNSHARE as _) };
    assert_eq!(result, 0);
}

pub fn builder(kind: TransportKind) -> Builder {
    Builder::ignoring_environment().transports([Shm, kind]).port(Some(0))
}

fn impatient(kind: TransportKind) -> Builder {
    builder(kind).tcp_timeout(TIMEOUT).silence_timeout(Some(TIMEOUT))
}

fn traffic_survives_loss(kind: TransportKind, rounds: usize) {
    let hosts = Hosts::new(&format!("loss-{kind}"));
    hosts.change("loss", &["10"]);
    let (mut client, mut server) =
        hosts.pair(|| builder(kind).tcp_timeout(Duration::from_secs(60)));
    let mut talk = Talk::by_address(&mut client, &mut server);
    assert_eq!(talk.transport(), kind.name());
    let lengths = [0, 1, 8, 1023, 1400, 1401, 8, 8, 8, 5000, 20_000, 8, 140_000, 8];
    talk.exchange(&lengths.repeat(rounds), || {});
    if kind == Udp {
        assert!(client.worker.transport().udp_counters().unwrap().retransmitted > 100);
    }
}

#[test]
#[ignore = "needs root and network namespaces: run .ci/hosts"]
fn tcp_traffic_arrives_once_and_in_order_with_a_tenth_lost() {
    traffic_survives_loss(Tcp, 5);
}

#[test]
#[ignore = "needs root and network namespaces: run .ci/hosts"]
fn udp_traffic_arrives_once_and_in_order_with_a_tenth_lost() {
    traffic_survives_loss(Udp, 50);
}

#[test]
#[ignore = "needs root and network namespaces: run .ci/hosts"]
fn each_side_reports_a_cut_link_within_its_timeout_whether_idle_or_sending() {
    let hosts = Hosts::new("cut");
    let mut pairs = [Tcp, Tcp, Udp, Udp].map(|kind| {
        let (mut client, mut server) = hosts.pair(|| impatient(kind));
        let mut talk = Talk::by_address(&mut client, &mut server);
        talk.check();
        (talk.peers[0], client, server)
    });
    hosts.change("loss", &["100"]);
    let cut = Instant::now();
    for (peer, client, _) in pairs.iter_mut().step_by(2) {
        client.worker.try_send(*peer, 1, b"into the void").unwrap();
    }
    let mut nodes: Vec<_> = pairs.iter_mut().flat_map(|(_, one, other)| [one, other]).collect();
    until(|| {
        assert!(cut.elapsed() < TIMEOUT + SLACK, "{} have not noticed", nodes.len());
        nodes.retain_mut(|node| {
            node.poll();
            node.failure().inspect(|(_, error)| assert_eq!(*error, Error::PeerLost)).is_none()
        });
        nodes.is_empty().then_some(())
    });
}

#[test]
#[ignore = "needs root and network namespaces: run .ci/hosts"]
fn tcp_peer_with_a_full_window_is_not_dead_until_its_kernel_stops_answering() {
    let hosts = Hosts::new("paused");
    let roomy = || impatient(Tcp).credit_bytes(64 << 20).credit_messages(16 << 10);
    let (mut client, mut server) = hosts.pair(roomy);
    let peer = Talk::by_address(&mut client, &mut server).peers[0];
    for _ in 0..4000 {
        let _ = client.worker.send_tagged(peer, 1, Buffer::zeroed(8000)).unwrap();
    }
    let start = Instant::now();
    until(|| {
        client.poll();
        (start.elapsed() > 2 * TIMEOUT).then_some(())
    });
    assert_eq!(client.failure(), None);
    assert!(client.worker.endpoint_info(peer).unwrap().queued > 0);
    hosts.change("loss", &["100"]);
    let failure = until(|| {
        client.poll();
        client.failure()
    });
    assert_eq!(failure, (peer, Error::PeerLost));
}

#[test]
#[ignore = "needs root and network namespaces: run .ci/hosts"]
fn address_that_both_hosts_have_does_not_lead_to_the_wrong_worker() {
    let hosts = Hosts::new("bridge");
    hosts.change("bridge", &[]);
    for kind in NETWORK {
        let on =
            |interfaces: &[&str]| builder(kind).port(Some(7000)).interfaces(interfaces.to_vec());
        // The second server offers only the shared address, so its caller does meet the twin.
        for interfaces in [&["bridge0", "wire"][..], &["172.17.0.1"]] {
            let mut server = hosts.node('b', on(interfaces));
            let mut twin = hosts.node('a', on(&[]));
            let mut client = hosts.node('a', builder(kind));
            let connect = Connect::address(&server.worker.address());
            if interfaces.contains(&"wire") {
                Talk::new(&mut client, &mut server, connect, || _ = twin.poll()).check();
            } else {
                client.worker.connect_with(connect).unwrap();
                let (_, error) = until(|| {
                    [&mut twin, &mut server, &mut client]
                        .iter_mut()
                        .for_each(|node| _ = node.poll());
                    client.failure()
                });
                assert_eq!(error, Error::WrongWorker);
            }
            assert_eq!(
                (twin.worker.endpoints().count(), twin.seen.connected.len() + twin.seen.ends.len()),
                (0, 0)
            );
        }
    }
}

#[test]
#[ignore = "needs root and network namespaces: run .ci/hosts"]
fn black_holed_route_gives_way_to_the_next_over_ipv6() {
    let hosts = Hosts::new("hole");
    hosts.change("deafen", &[]);
    for kind in NETWORK {
        let (mut client, mut server) = hosts.pair(|| builder(kind).greeting_timeout(TIMEOUT));
        let mut talk = Talk::by_address(&mut client, &mut server);
        talk.check();
        let info = talk.nodes[0].worker.endpoint_info(talk.peers[0]).unwrap();
        let last = info.passed_over.last().unwrap();
        assert_eq!((last.transport, last.reason), (kind.name(), Error::Unreachable));
    }
}

#[test]
#[ignore = "needs root and network namespaces: run .ci/hosts"]
fn listener_on_every_address_is_reached_by_both_families() {
    let hosts = Hosts::new("families");
    for kind in NETWORK {
        let mut server = hosts.node('b', builder(kind));
        server.listen_on("[::]:7000");
        for name in ["10.77.0.2:7000", "[fd77::2]:7000"] {
            let mut client = hosts.node('a', builder(kind));
            let connect = Connect::listener(name.parse().unwrap());
            let mut talk = Talk::new(&mut client, &mut server, connect, || {});
            assert_eq!(talk.transport(), kind.name());
            talk.check();
        }
    }
}

#[test]
#[ignore = "needs root and network namespaces: run .ci/hosts"]
fn udp_falls_back_to_datagrams_that_the_path_carries() {
    let hosts = Hosts::new("short");
    for (carried, name) in
        [(1400, "10.77.0.2:7000"), (1280, "[fd77::2]:7000"), (576, "10.77.0.2:7000")]
    {
        hosts.change("drop", &[&format!("meta length > {carried}")]);
        let mut server = hosts.node('b', builder(Udp));
        let connect = Connect::listener(server.listen_on(name));
        let mut client = hosts.node('a', builder(Udp));
        Talk::new(&mut client, &mut server, connect, || {}).check();
    }
}

#[test]
#[ignore = "needs root and network namespaces: run .ci/hosts"]
fn udp_goes_on_when_the_mtu_shrinks() {
    let hosts = Hosts::new("shrink");
    let (mut client, mut server) = hosts.pair(|| builder(Udp));
    let mut talk = Talk::by_address(&mut client, &mut server);
    talk.check();
    for host in ['a', 'b'] {
        hosts.run(host, "ip link set wire mtu 1300");
    }
    talk.check();
}

#[test]
#[ignore = "needs root and network namespaces: run .ci/hosts"]
fn path_that_drops_our_data_fails_the_link_although_the_peer_keeps_sending() {
    let hosts = Hosts::new("stall");
    for kind in NETWORK {
        let (mut client, mut server) = hosts.pair(|| impatient(kind));
        let [peer, back] = Talk::by_address(&mut client, &mut server).peers;
        hosts.change("drop", &["meta length > 300"]);
        client.worker.try_send(peer, 1, &[0; 1000]).unwrap();
        let start = Instant::now();
        until(|| {
            assert!(start.elapsed() < TIMEOUT + SLACK, "{kind} has not noticed");
            _ = server.worker.try_send(back, 1, b"still here");
            std::thread::sleep(Duration::from_millis(5));
            server.poll();
            client.poll();
            client.failure()
        });
    }
}

#[test]
#[ignore = "needs root and network namespaces: run .ci/hosts"]
fn message_behind_a_cut_link_is_not_delivered_after_its_close_has_timed_out() {
    let hosts = Hosts::new("abandon");
    for kind in NETWORK {
        let (mut client, mut server) = hosts.pair(|| builder(kind));
        let peer = Talk::by_address(&mut client, &mut server).peers[0];
        hosts.change("loss", &["100"]);
        client.worker.try_send(peer, 1, b"buy 100").unwrap();
        assert_eq!(close(&mut client, peer, Duration::from_millis(50)), Err(Error::Timeout));
        hosts.change("loss", &["0"]);
        until(|| {
            client.poll();
            server.poll();
            server.failure()
        });
        assert_eq!(server.seen.messages.len(), 0, "{kind}");
    }
}
