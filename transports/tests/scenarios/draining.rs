//! A close that drains loses nothing that the peer had accepted.

use crate::support::*;

on_each_transport!(
    gateway_under_load_answers_each_order_that_was_accepted,
    drain_waits_until_the_last_tagged_message_is_received,
    drain_may_begin_before_wireup_ends,
    drain_of_a_stopped_peer_times_out,
    close_takes_the_place_of_a_drain,
    both_sides_may_drain_at_once,
);

fn pair(kind: TransportKind) -> (Node, Endpoint, Node, Endpoint) {
    let (mut gateway, mut client) = (node(kind), node(kind));
    let (to_client, to_gateway) = connect(&mut gateway, &mut client);
    client.seen.lists_events = true;
    (gateway, to_client, client, to_gateway)
}

fn gateway_under_load_answers_each_order_that_was_accepted(kind: TransportKind) {
    let (mut gateway, to_client, mut client, to_gateway) = pair(kind);
    gateway.seen.hook = Some(Box::new(|cx, order| {
        cx.send_copy(order.endpoint(), 2, order.data().unwrap()).unwrap();
        None
    }));
    let (mut accepted, mut drain) = (0u64, None);
    until(&mut [&mut gateway, &mut client], |nodes| {
        // More than the link or the credit takes, so that many are queued.
        while accepted < nodes[1].seen.messages_seen as u64 + 3000 {
            match nodes[1].send_copy(to_gateway, 1, &accepted.to_le_bytes()) {
                Ok(()) => accepted += 1,
                Err(Error::Closed) => break,
                Err(error) => panic!("{error}"),
            }
        }
        if accepted > 4000 && drain.is_none() {
            drain = Some(nodes[0].drain(to_client, Deadline::USUAL).unwrap());
        }
        nodes[1].seen.ends.contains_key(&to_gateway)
    });
    assert_eq!(finish(&mut [&mut gateway, &mut client], drain.unwrap()).status, Ok(()));
    assert!(gateway.endpoint_info(to_client).is_err());
    let fills = client.seen.messages.iter().map(|fill| fill.data.clone());
    assert!(fills.eq((0..accepted).map(u64::to_le_bytes)));
    let events = client.seen.events.iter().map(|(event, _)| event.kind);
    let events: Vec<_> = events.filter(|&kind| kind != EventKind::Writable).collect();
    assert_eq!(events, [EventKind::Draining, EventKind::Closed]);
}

fn drain_waits_until_the_last_tagged_message_is_received(kind: TransportKind) {
    let (mut gateway, to_client, mut client, to_gateway) = pair(kind);
    for len in [8, 100_000] {
        client.send_tagged_copy(to_gateway, 1, &vec![7; len]).unwrap();
    }
    let mut drain = gateway.drain(to_client, Deadline::USUAL).unwrap();
    let start = Instant::now();
    until(&mut [&mut client, &mut gateway], |nodes| {
        !nodes[0].seen.events.is_empty() && start.elapsed() > Duration::from_millis(20)
    });
    assert!(!gateway.has_ended(&mut drain));
    assert_eq!(client.try_send_tagged(to_gateway, 1, b"late"), Err(Error::Closed));
    for len in [8, 100_000] {
        let receive = gateway.recv_tagged(1, Buffer::zeroed(len)).unwrap();
        assert_eq!(finish(&mut [&mut gateway, &mut client], receive).data(), vec![7; len]);
    }
    assert_delivers(&mut gateway, to_client, &mut client);
    assert_eq!(finish(&mut [&mut gateway, &mut client], drain).status, Ok(()));
}

fn drain_may_begin_before_wireup_ends(kind: TransportKind) {
    let (mut caller, mut callee) = (node(kind), node(kind));
    let peer = caller.connect(&callee.address()).unwrap();
    caller.send_copy(peer, 1, b"hello").unwrap();
    let drain = caller.drain(peer, Deadline::USUAL).unwrap();
    assert_eq!(finish(&mut [&mut caller, &mut callee], drain).status, Ok(()));
    until(&mut [&mut callee], |nodes| nodes[0].seen.messages_seen == 1);
}

fn drain_of_a_stopped_peer_times_out(kind: TransportKind) {
    let (mut gateway, to_client, _stopped, _) = pair(kind);
    let drain = gateway.drain(to_client, Duration::from_millis(5)).unwrap();
    assert_eq!(gateway.drain(to_client, Duration::MAX).unwrap_err(), Error::Closed);
    assert_eq!(finish(&mut [&mut gateway], drain).status, Err(Error::Timeout));
    until(&mut [&mut gateway], |nodes| nodes[0].failure() == Some((to_client, Error::Timeout)));
    gateway.release(to_client).unwrap();
    assert_eq!(gateway.stats().requests.used, 0);
}

fn close_takes_the_place_of_a_drain(kind: TransportKind) {
    let (mut gateway, to_client, mut client, _) = pair(kind);
    let drain = gateway.drain(to_client, Deadline::USUAL).unwrap();
    let close = gateway.close(to_client, Deadline::USUAL).unwrap();
    assert_eq!(finish(&mut [&mut gateway, &mut client], drain).status, Err(Error::Cancelled));
    assert_eq!(finish(&mut [&mut gateway, &mut client], close).status, Ok(()));
}

fn both_sides_may_drain_at_once(kind: TransportKind) {
    let (mut first, to_second, mut second, to_first) = pair(kind);
    first.send_copy(to_second, 1, b"last").unwrap();
    second.send_copy(to_first, 1, b"last").unwrap();
    let one = first.drain(to_second, Deadline::USUAL).unwrap();
    let other = second.drain(to_first, Deadline::USUAL).unwrap();
    assert_eq!(finish(&mut [&mut first, &mut second], one).status, Ok(()));
    assert_eq!(finish(&mut [&mut second, &mut first], other).status, Ok(()));
    assert_eq!((first.seen.messages_seen, second.seen.messages_seen), (1, 1));
}
