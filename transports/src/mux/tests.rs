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

/// A server whose link 3 is of the fast member and whose link 0 is not, and a client at link 3.
fn two_members() -> (Transports, Transports) {
    let (mut client, mut server) = (open(&[Loopback, Shm]), open(&[Loopback, Shm]));
    let target = Target::Worker(server.worker, server.routes());
    client.connect(LinkId(0), &target, 0).unwrap();
    bring_up(&mut client, &mut server, LinkId(0));
    server.connect(LinkId(0), &target, 0).unwrap();
    (client, server)
}

#[test]
fn no_member_starves_however_few_frames_a_pass_takes() {
    for budget in [1, 2, 63, 64, 65, 256] {
        let (mut client, mut server) = two_members();
        let mut passes_served = [0; 4];
        for _ in 0..100 {
            while client.send(LinkId(0), Header::default(), b"shm", false).is_ok() {}
            while server.send(LinkId(0), Header::default(), b"self", false).is_ok() {}
            server.poll(monotonic_ns());
            let mut is_served = [false; 4];
            for _ in 0..budget {
                let Some(arrival) = server.receive() else { break };
                is_served[arrival.link.index()] = true;
                server.consume(arrival.link);
            }
            (0..4).for_each(|link| passes_served[link] += u32::from(is_served[link]));
        }
        assert!(passes_served[0].min(passes_served[3]) >= 40, "{budget}: {passes_served:?}");
    }
}

#[test]
fn fast_member_keeps_the_inlined_path_beside_an_active_one() {
    let (mut client, mut server) = two_members();
    for _ in 0..10 {
        client.send(LinkId(0), Header::default(), b"shm", false).unwrap();
        server.send(LinkId(0), Header::default(), b"self", false).unwrap();
    }
    let mut frames = Vec::new();
    for _ in 0..20 {
        server.poll(monotonic_ns());
        assert!(server.schedule.others_are_active());
        while let Some(arrival) = server.receive() {
            frames.push((arrival.link.0, server.schedule.is_fast_turn()));
            server.consume(arrival.link);
        }
    }
    assert_eq!(frames, [[(0, false); 10], [(3, true); 10]].concat());
}
