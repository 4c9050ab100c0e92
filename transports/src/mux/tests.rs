use std::time::{Duration, Instant};

use spinwire_core::transport::{Header, LinkEvent, Target};
use spinwire_linux::{monotonic_ns, random_bytes};

use super::*;
use crate::common::TransportKind::{Loopback, Shm, Tcp};

fn open(enabled: &[TransportKind]) -> Transports {
    let id = WorkerId::new(u64::from_ne_bytes(random_bytes().unwrap()));
    Transports::new(&Settings { enabled: enabled.into(), ..Settings::new(id, 4) }).unwrap()
}

/// Makes passes on both sides until the client's link is up. The server accepts it as link 3.
fn bring_up(client: &mut Transports, server: &mut Transports, link: LinkId) {
    let deadline = Instant::now() + Duration::from_secs(10);
    let (mut is_up, mut is_accepted) = (false, false);
    while !(is_up && is_accepted) {
        assert!(Instant::now() < deadline);
        for side in [&mut *client, &mut *server] {
            side.housekeep(monotonic_ns());
            side.poll(monotonic_ns());
        }
        if let Some(LinkEvent::Incoming { .. }) = server.event() {
            server.accept(Some(LinkId(3)));
            is_accepted = true;
        }
        is_up |= client.event() == Some(LinkEvent::Up(link));
        std::thread::yield_now();
    }
}

#[test]
fn listener_on_a_port_of_this_host_is_reached_by_shared_memory() {
    let (mut client, mut server) = (open(&[Shm, Tcp]), open(&[Shm, Tcp]));
    let name = server.listen(0, &"127.0.0.1:0".parse().unwrap()).unwrap();
    client.connect(LinkId(1), &Target::Listener(name), 0).unwrap();
    bring_up(&mut client, &mut server, LinkId(1));
    assert_eq!(server.properties(LinkId(3)).name, "shm");

    server.unlisten(0);
    assert_eq!(server.listen(1, &name), Ok(name));
}

#[test]
fn each_transport_that_is_passed_over_has_a_reason() {
    let mut client = open(&[Shm, Tcp]);
    let absent = Target::Worker(WorkerId::new(1), Routes::NONE);
    let reasons = (0..).map_while(|route| {
        let name = client.route_name(&absent, route)?;
        Some(format!("{name}: {}", client.connect(LinkId(0), &absent, route).unwrap_err()))
    });
    assert_eq!(
        reasons.collect::<Vec<_>>(),
        [
            "shm: nothing answers at that address or name",
            "rc: this transport is not enabled",
            "tcp: the peer does not offer this transport",
            "udp: this transport is not enabled",
            "ud: this transport is not enabled",
        ]
    );
}

#[test]
fn no_transport_starves_when_each_pass_takes_one_frame() {
    let (mut client, mut server) = (open(&[Loopback, Shm]), open(&[Loopback, Shm]));
    let target = Target::Worker(server.worker, server.routes());
    client.connect(LinkId(0), &target, 0).unwrap();
    bring_up(&mut client, &mut server, LinkId(0));
    server.connect(LinkId(0), &target, 0).unwrap();

    let mut frames = [0; 4];
    for _ in 0..400 {
        while client.send(LinkId(0), Header::default(), b"shm", false).is_ok() {}
        while server.send(LinkId(0), Header::default(), b"self", false).is_ok() {}
        server.poll(0);
        if let Some(arrival) = server.receive() {
            frames[arrival.link.index()] += 1;
            server.consume(arrival.link);
        }
    }
    assert!(frames[0] > 150 && frames[3] > 150, "{frames:?}");
}
