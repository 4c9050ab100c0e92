//! Connecting by address.

use super::prelude::*;

fn send_mixed<T: Tested>(party: &mut Party<T>) -> Vec<Posted> {
    MIXED.into_iter().map(|(tag, len)| party.post_tagged(tag, len)).collect()
}

fn expect_mixed<T: Tested>(party: &mut Party<T>) {
    for (tag, len) in MIXED {
        let receive = party.post_receive(Match::ANY, len);
        party.check_received(receive, tag, len);
    }
}

const MIXED: [(u64, usize); 4] = [(1, 8), (2, 70_000), (3, 0), (4, 1000)];

pub fn sends_wait_for_wireup_in_order<T: Tested>(stage: Stage<T>) {
    stage.apart(
        &|a| {
            let address = a.swap_addresses();
            let peer = a.connect_peer(Connect::address(&address));
            assert_eq!(a.info().state, EndpointState::Connecting);
            assert_eq!(a.try_tagged(9, 8), Err(Error::NotConnected));
            let (sends, flush) = (send_mixed(a), a.flush(peer).pending());
            assert_eq!(a.event(peer), EventKind::Connected);
            flush.done(a);
            a.all_done(sends);
        },
        &|b| {
            b.swap_addresses();
            b.accept_peer();
            expect_mixed(b);
        },
    );
}

pub fn each_side_learns_identity_private_data_and_transport<T: Tested>(stage: Stage<T>) {
    let longest = PrivateData::new(&pattern(1, PrivateData::MAX_BYTES)).unwrap();
    let check = |party: &Party<T>, other: Address, private_data: &[u8]| {
        let info = party.info();
        assert_eq!((info.state, info.peer), (EndpointState::Connected, Some(other.id())));
        assert_eq!((&*info.private_data, info.listener), (private_data, None));
        assert!(
            info.transport.is_some() && info.immediate_limit >= transport::Properties::MIN_BODY
        );
    };
    stage.options(|builder| builder.private_data(PrivateData::new(b"usual").unwrap())).apart(
        &|a| {
            let address = a.swap_addresses();
            let peer = a.connect_peer(Connect::address(&address).private_data(longest));
            a.set_endpoint_data(peer, 5).unwrap();
            a.until(|a| !a.log().events.is_empty());
            assert_eq!(a.log().events[0].0.user_data, 5);
            assert_eq!(a.event(peer), EventKind::Connected);
            check(a, address, b"usual");
        },
        &|b| {
            let address = b.swap_addresses();
            b.accept_peer();
            check(b, address, &longest);
        },
    );
}

pub fn connecting_to_a_connected_worker_gives_the_same_endpoint<T: Tested>(stage: Stage<T>) {
    let again = |party: &mut Party<T>, peer| {
        let address = party.swap_addresses();
        assert_eq!(party.connect(&address), Ok(peer));
        party.run_briefly();
        assert_eq!(party.stats().endpoints.used, 1);
    };
    stage.pair(again, again);
}

pub fn simultaneous_connect_gives_one_endpoint_each_and_loses_nothing<T: Tested>(stage: Stage<T>) {
    let rounds = |party: &mut Party<T>| {
        for round in 0..12 {
            let address = party.swap_addresses();
            let peer = party.connect_peer(Connect::address(&address));
            let sends = send_mixed(party);
            // Neither side has made a pass when the other dials.
            party.meet_still();
            (0..round * party.rank).for_each(|_| party.step());
            expect_mixed(party);
            party.all_done(sends);
            assert_eq!(party.event(peer), EventKind::Connected);
            party.meet();
            assert_eq!(party.endpoints().collect::<Vec<_>>(), [peer]);
            party.meet_still();
            party.restart();
        }
    };
    stage.apart(&rounds, &rounds);
}

pub fn restarted_peer_is_a_new_peer<T: Tested>(stage: Stage<T>) {
    stage.pair(
        |a, former| {
            let former_address = a.swap_addresses();
            assert_eq!(a.event(former), EventKind::Failed(Error::PeerLost));
            let address = a.swap_addresses();
            assert_ne!(address.id(), former_address.id());
            let peer = a.connect_peer(Connect::address(&address));
            assert_ne!(peer, former);
            a.post_tagged(1, 8).done(a);
            assert_eq!(a.event(peer), EventKind::Connected);
            let absent =
                a.connect_with(Connect::address(&former_address).retry_for(BRIEF)).unwrap();
            assert!(![peer, former].contains(&absent));
            assert!(matches!(a.event(absent), EventKind::Failed(_)));
        },
        |b, _| {
            b.swap_addresses();
            b.restart();
            b.swap_addresses();
            b.accept_peer();
            b.expect_tagged(1, 8);
        },
    );
}

pub fn worker_with_no_endpoint_left_refuses_and_goes_on<T: Tested>(stage: Stage<T>) {
    stage.options(|builder| builder.peers(1)).pair(
        |a, _| {
            let address = a.swap_addresses();
            let mut third = Node::of(a.stage.supplier.worker(a.stage.builder()));
            assert_eq!(a.connect(&third.address()), Err(Error::Exhausted(Resource::Endpoint)));
            let refused = third.connect(&address).unwrap();
            a.until(|_| third.poll() == 0 && third.failure().is_some());
            assert_eq!(
                third.endpoint_info(refused).unwrap().state,
                EndpointState::Failed(Error::PeerFull)
            );
            a.post_tagged(1, 8).done(a);
        },
        |b, _| {
            b.swap_addresses();
            b.expect_tagged(1, 8);
        },
    );
}
