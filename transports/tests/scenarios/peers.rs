//! What a worker can say of a peer: who it is, and whether it is the one that is behind.

use std::net::Ipv4Addr;

use crate::support::*;

on_each_transport!(
    kernel_says_who_is_calling,
    counters_tell_a_stopped_peer_from_a_healthy_one,
    required_transport_is_taken_although_another_is_better,
);

fn kernel_says_who_is_calling(kind: TransportKind) {
    let (mut client, mut server) = (node(kind), node(kind));
    server.seen.lists_events = true;
    let name = listen(kind, &mut server);
    client.connect_with(Connect::listener(name)).unwrap();
    let (to_server, to_client) = await_wireup(&mut client, &mut server);
    let caller = server.seen.requests[0].origin;
    assert_eq!(server.endpoint_info(to_client).unwrap().origin, caller);
    let callee = client.endpoint_info(to_server).unwrap().origin;
    if let Some(address) = name.socket_addr() {
        assert_eq!(callee, PeerOrigin::Network(address));
        let is_client = |it: std::net::SocketAddr| it.ip() == Ipv4Addr::LOCALHOST && it != address;
        assert!(matches!(caller, PeerOrigin::Network(it) if is_client(it)), "{caller:?}");
    } else {
        let (pid, uid) = (Some(std::process::id()), rustix::process::geteuid().as_raw());
        assert_eq!([caller, callee], [PeerOrigin::Process { pid, uid }; 2]);
    }
}

fn counters_tell_a_stopped_peer_from_a_healthy_one(kind: TransportKind) {
    let (mut feed, mut healthy, mut stopped) = (node(kind), node(kind), node(kind));
    let (to_healthy, _) = connect(&mut feed, &mut healthy);
    let to_stopped = feed.connect(&stopped.address()).unwrap();
    let info = feed.endpoint_info(to_stopped).unwrap();
    assert_eq!((info.blocked_by, info.since_heard), (Some(Blocker::Wireup), None));
    await_wireup(&mut feed, &mut stopped);
    let mut accepted = 0;
    for sent in 1..=1500 {
        feed.send_copy(to_healthy, 1, &[0; 64]).unwrap();
        accepted += usize::from(feed.try_send(to_stopped, 1, &[0; 64]).is_ok());
        until(&mut [&mut healthy, &mut feed], |nodes| nodes[0].seen.messages_seen == sent);
    }
    let [good, bad] = [to_healthy, to_stopped].map(|peer| feed.endpoint_info(peer).unwrap());
    assert!(good.blocked_by.is_none() && good.unread_messages <= 512, "{good:?}");
    assert!(matches!(bad.blocked_by, Some(Blocker::Link | Blocker::Credit)), "{bad:?}");
    assert!(bad.unread_messages == accepted && bad.since_heard.is_some(), "{bad:?}");
    until(&mut [&mut feed, &mut stopped], |nodes| {
        nodes[0].endpoint_info(to_stopped).unwrap().blocked_by.is_none()
    });
}

fn required_transport_is_taken_although_another_is_better(kind: TransportKind) {
    use TransportKind::{Rc, Shm, Tcp, Udp};
    let versatile = || Node::with(builder(Tcp).transports([Shm, Tcp, Udp]));
    let (mut client, mut server) = (versatile(), versatile());
    let connect_by = |kind: TransportKind| Connect::address(&server.address()).transport(kind);
    let (wanted, impossible) = (connect_by(kind), connect_by(Rc));
    let (best, _) = connect(&mut client, &mut server);
    let peer = client.connect_with(wanted).unwrap();
    assert_eq!((peer == best, client.connect_with(wanted)), (kind == Shm, Ok(peer)));
    assert_delivers(&mut client, peer, &mut server);
    assert_eq!(client.transport_of(peer), kind.name());

    let peer = client.connect_with(impossible).unwrap();
    until(&mut [&mut client, &mut server], |nodes| nodes[0].failure().is_some());
    let (failed, error) = client.failure().unwrap();
    assert!(failed == peer && matches!(error, Error::Unavailable(_)), "{error}");
}
