//! Each login gets an endpoint, and one that is released or has crossed takes no place.

use crate::support::*;

on_each_transport!(
    listener_sees_each_login_of_one_worker,
    released_endpoint_frees_its_place_at_once,
    workers_that_all_connect_at_once_need_one_place_for_each_peer,
);

fn listener_sees_each_login_of_one_worker(kind: TransportKind) {
    for waits_for_the_first in [false, true] {
        let (mut client, mut gateway) = (node(kind), node(kind));
        let name = listen(kind, &mut gateway);
        let logins = [b"account A", b"account B"].map(|login| {
            let private_data = PrivateData::new(login).unwrap();
            let peer = client.connect_with(Connect::listener(name).private_data(private_data));
            let peer = peer.unwrap();
            let _ = client.send(peer, 1, Buffer::copy_of(login)).unwrap();
            until(&mut [&mut client, &mut gateway], |nodes| {
                !waits_for_the_first || nodes[0].seen.connected.contains(&peer)
            });
            peer
        });
        assert_ne!(logins[0], logins[1]);
        until(&mut [&mut gateway, &mut client], |nodes| nodes[0].seen.messages_seen == 2);
        for message in &gateway.seen.messages {
            let login = gateway.endpoint_info(message.endpoint).unwrap().private_data;
            assert_eq!(login, PrivateData::new(&message.data).unwrap());
        }
        let close = client.close(logins[0], Deadline::USUAL).unwrap();
        finish(&mut [&mut client, &mut gateway], close).status.unwrap();
        assert_delivers(&mut client, logins[1], &mut gateway);
    }
}

fn released_endpoint_frees_its_place_at_once(kind: TransportKind) {
    let (mut client, mut servers) = (Node::with(builder(kind).peers(1)), Vec::new());
    let mut held = None;
    for state in ["connecting", "connected", "closed by the peer", "connected"] {
        let mut server = node(kind);
        let name = listen(kind, &mut server);
        if let Some(peer) = held.take() {
            client.release(peer).unwrap();
        }
        let peer = client.connect_with(Connect::listener(name)).unwrap();
        held = Some(peer);
        if state != "connecting" {
            let (_, to_client) = await_wireup(&mut client, &mut server);
            assert_delivers(&mut client, peer, &mut server);
            if state == "closed by the peer" {
                let _ = server.close(to_client, Deadline::USUAL).unwrap();
                until(&mut [&mut client, &mut server], |it| it[0].seen.ends.contains_key(&peer));
            }
        }
        servers.push(server);
    }
}

fn workers_that_all_connect_at_once_need_one_place_for_each_peer(kind: TransportKind) {
    const COUNT: usize = 4;
    let mut nodes = [(); COUNT].map(|()| Node::with(builder(kind).peers(COUNT - 1)));
    let addresses = nodes.each_ref().map(|node| node.address());
    let nodes = &mut nodes.each_mut()[..];
    for round in 1..=12 {
        // The passes between the calls make them cross at each step of wireup.
        for call in 0..COUNT * (COUNT - 1) {
            let (from, distance) = (call % COUNT, 1 + (call / COUNT + round) % (COUNT - 1));
            let peer = nodes[from].connect(&addresses[(from + distance) % COUNT]).unwrap();
            let _ = nodes[from].send(peer, 1, Buffer::zeroed(8)).unwrap();
            for pass in 0..round % 6 {
                let node = &mut nodes[(call * round + pass) % COUNT];
                node.housekeep();
                node.poll();
            }
        }
        until(nodes, |nodes| {
            assert!(nodes.iter().all(|node| node.failure().is_none()), "in round {round}");
            nodes.iter().all(|node| node.seen.messages_seen == round * (COUNT - 1))
        });
        for node in nodes.iter_mut() {
            for peer in node.endpoints().collect::<Vec<_>>() {
                let _ = node.close(peer, Deadline::USUAL).unwrap();
            }
        }
        until(nodes, |nodes| nodes.iter().all(|node| node.stats().links.used == 0));
    }
}
