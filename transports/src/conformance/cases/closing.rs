//! Graceful close.

use super::prelude::*;

const STALE: Error = Error::Stale(Resource::Endpoint);

pub fn close_delivers_everything_and_then_says_closed<T: Tested>(stage: Stage<T>) {
    let lengths = |party: &Party<T>| (0..).zip(party.lengths());
    stage.pair(
        |a, peer| {
            let sends = lengths(a).map(|(id, len)| a.post_active(id, len)).collect();
            let close = a.close(peer, ample()).pending();
            assert_eq!(a.info().state, EndpointState::Closing);
            assert_eq!(a.try_tagged(1, 8), Err(Error::Closed));
            close.done(a);
            a.all_done(sends);
            assert_eq!(a.try_tagged(1, 8), Err(STALE));
        },
        |b, peer| {
            let count = lengths(b).map(|(id, len)| b.expect_active(id, len)).count();
            assert_eq!(b.event_among(peer, &|kind| kind == EventKind::Closed).1, count);
            assert_eq!(
                (b.info().state, b.try_tagged(1, 8)),
                (EndpointState::Closed, Err(Error::Closed))
            );
            b.close(peer, ample()).done(b);
            assert_eq!(b.release(peer), Err(STALE));
        },
    );
}

pub fn what_a_close_promised_outlives_the_sender_and_its_unread_input<T: Tested>(stage: Stage<T>) {
    stage.pair(
        |a, peer| {
            a.meet();
            let sends =
                (0..50).flat_map(|id| [a.post_active(id, 900), a.post_tagged(1, 90)]).collect();
            a.close(peer, ample()).done(a);
            a.all_done(sends);
            a.restart();
        },
        |b, peer| {
            b.pause(peer).unwrap();
            let unread = (0..50).map(|tag| b.post_tagged(tag, 500)).collect();
            b.all_done(unread);
            b.meet();
            b.until(|b| b.info().state != EndpointState::Connected);
            b.run_briefly();
            assert!(b.log().events.iter().all(|(event, _)| event.kind != EventKind::Closed));
            b.resume(peer).unwrap();
            assert_eq!(b.event_among(peer, &|kind| kind == EventKind::Closed).1, 50);
            for id in 0..50 {
                b.expect_active(id, 900);
                b.expect_tagged(1, 90);
            }
        },
    );
}

pub fn close_discards_further_input<T: Tested>(stage: Stage<T>) {
    stage.pair(
        |a, peer| {
            let (delay, close) = (a.post_tagged(1, a.long()), a.close(peer, ample()));
            a.meet();
            a.all_done(vec![delay, close.unwrap()]);
            assert_eq!(a.probe(Match::ANY), Ok(None));
        },
        |b, peer| {
            b.meet();
            let sends = [b.post_active(2, 8), b.post_tagged(2, 1000), b.post_tagged(2, b.long())];
            assert_eq!(sends.map(|send| send.status(b)), [Ok(()), Ok(()), Err(Error::Declined)]);
            b.expect_tagged(1, b.long());
            b.expect_end(peer, EventKind::Closed);
        },
    );
}

pub fn both_sides_close_at_once<T: Tested>(stage: Stage<T>) {
    let close = |party: &mut Party<T>, peer| {
        party.meet_still();
        let close = party.close(peer, ample());
        party.meet_still();
        close.done(party);
        party.until(|party| party.stats().links.used == 0);
    };
    stage.pair(close, close);
}

pub fn close_during_wireup_still_delivers<T: Tested>(stage: Stage<T>) {
    stage.apart(
        &|a| {
            let address = a.swap_addresses();
            let peer = a.connect_peer(Connect::address(&address));
            let (send, close) = (a.post_active(1, 100), a.close(peer, ample()));
            close.done(a);
            send.done(a);
        },
        &|b| {
            b.swap_addresses();
            let peer = b.accept_peer();
            b.expect_active(1, 100);
            b.expect_end(peer, EventKind::Closed);
        },
    );
}

pub fn close_that_cannot_flush_times_out_and_the_peer_sees_a_failure<T: Tested>(stage: Stage<T>) {
    stage.options(tight).pair(
        |a, peer| {
            a.use_up_credit();
            a.flushed().unwrap();
            let starved = a.post_tagged(99, 8);
            assert_eq!(a.close(peer, BRIEF).status(a), Err(Error::Timeout));
            assert_eq!(starved.status(a), Err(Error::Timeout));
        },
        |b, peer| {
            assert_eq!(b.event(peer), EventKind::Failed(Error::PeerLost));
            b.free_up_credit();
        },
    );
}

pub fn replies_pass_and_close_ends_when_both_stores_are_full<T: Tested>(stage: Stage<T>) {
    let fill_and_close = |party: &mut Party<T>, peer| {
        let region = party.open_region(false, 5000, Access::READ);
        let key = party.hear_key();
        party.use_up_credit();
        party.meet();
        assert_pattern(party.post_get(&key, 0, 5000).done(party).data(), 0, 5000);
        party.flushed().unwrap();
        party.meet();
        let starved: Vec<_> = (0..20).map(|_| party.post_tagged(99, 100)).collect();
        party.run_briefly();
        assert_eq!(party.info().stored_messages.used, TIGHT_MESSAGES);
        party.meet_still();
        let close = party.close(peer, ample());
        party.meet_still();
        // Each side discards what it holds, which lets the other's queue drain, or be cut off.
        let status = close.status(party);
        assert!(matches!(status, Ok(()) | Err(Error::Closed)), "{status:?}");
        for send in starved {
            send.end(party);
        }
        party.deregister(region).done(party);
    };
    stage.options(tight).pair(fill_and_close, fill_and_close);
}

pub fn endpoint_can_be_closed_and_connected_again_and_again<T: Tested>(stage: Stage<T>) {
    stage.options(|builder| builder.peers(2)).apart(
        &|a| {
            let address = a.swap_addresses();
            for id in 0..30 {
                let peer = a.connect_peer(Connect::address(&address));
                assert_eq!(a.event(peer), EventKind::Connected);
                a.post_active(id, 100).done(a);
                a.close(peer, ample()).done(a);
                a.meet();
            }
            a.until(|a| a.stats().links.used + a.stats().endpoints.used == 0);
        },
        &|b| {
            b.swap_addresses();
            for id in 0..30 {
                let peer = b.accept_peer();
                b.expect_active(id, 100);
                b.expect_end(peer, EventKind::Closed);
                b.meet();
            }
            b.until(|b| b.stats().links.used + b.stats().endpoints.used == 0);
        },
    );
}
