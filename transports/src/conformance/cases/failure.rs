//! Forced close, and peers that go without a goodbye.

use super::prelude::*;

const LOST: Error = Error::PeerLost;

/// One request of each kind that waits for the peer, none of which it will answer.
fn outstanding<T: Tested>(party: &mut Party<T>) -> Vec<Request> {
    let peer = party.peer();
    vec![
        party.post_receive(Match::tag(9).from(peer), 8).pending(),
        party.post_tagged(8, party.long()).pending(),
        party.post_buffer(Tag::new(8).synchronous(), pattern(8, 8)).pending(),
        party.flush(peer).pending(),
        party.flush_all().pending(),
    ]
}

pub fn forced_close_cancels_what_is_outstanding_and_the_peer_sees_a_failure<T: Tested>(
    stage: Stage<T>,
) {
    stage.pair(
        |a, peer| {
            let requests = outstanding(a);
            a.meet();
            a.release(peer).unwrap();
            for request in requests {
                assert_eq!(request.status(a), Err(Error::Cancelled));
            }
            assert_eq!(a.release(peer), Err(Error::Stale(Resource::Endpoint)));
        },
        |b, peer| {
            b.until(|b| b.stats().unexpected_messages == 2);
            b.meet();
            b.expect_end(peer, EventKind::Failed(LOST));
        },
    );
}

pub fn lost_peer_fails_its_requests_and_leaves_its_whole_messages<T: Tested>(stage: Stage<T>) {
    stage.pair(
        |a, peer| {
            a.log().holds = true;
            let (from_anyone, requests) = (a.post_receive(9, 8).pending(), outstanding(a));
            a.until_some(|a| a.probe(3).unwrap());
            a.meet();
            a.until(|a| a.info().state == EndpointState::Failed(LOST));
            a.log().holds = false;
            assert_eq!(a.event_among(peer, &|kind| kind == EventKind::Failed(LOST)).1, 10);
            (0..10).for_each(|id| drop(a.expect_active(id, 500)));
            for request in requests {
                assert_eq!(request.status(a), Err(LOST));
            }
            assert_eq!(a.try_tagged(1, 8), Err(LOST));
            assert_eq!(a.flushed(), Err(LOST));
            assert_eq!(a.probe(2), Ok(None), "its data was still with the sender");
            assert_eq!(a.probe(Match::tag(2).from(peer)), Err(LOST));
            let whole = a.post_receive(Match::tag(1).from(peer), 1000);
            a.check_received(whole, 1, 1000);
            a.release(peer).unwrap();
            assert_eq!(a.probe(3), Ok(None));
            a.assert_pending(from_anyone);
            a.cancel(from_anyone).unwrap();
            from_anyone.end(a);
        },
        |b, _| {
            let sends = (0..10).map(|id| b.post_active(id, 500)).collect();
            b.all_done(sends);
            let _ = [(1, 1000), (2, b.long()), (3, 8)].map(|(tag, len)| b.post_tagged(tag, len));
            b.meet();
            b.restart();
        },
    );
}

/// The sender goes after more passes in each round, and so at each step of the transfer.
pub fn half_received_message_ends_whole_or_with_an_error<T: Tested>(stage: Stage<T>) {
    const PASSES: [usize; 6] = [0, 1, 3, 10, 40, 200];
    stage.apart(
        &|a| {
            for _ in PASSES {
                a.swap_addresses();
                let (peer, len) = (a.accept_peer(), a.stage.large_bytes);
                let receives = [1, 2].map(|tag| a.post_receive(Match::tag(tag).from(peer), len));
                a.meet();
                for received in receives.map(|receive| receive.end(a)) {
                    match received.status {
                        Ok(()) => assert_pattern(received.data(), received.tag, received.len),
                        Err(error) => assert_eq!(error, LOST),
                    }
                }
                a.expect_end(peer, EventKind::Failed(LOST));
            }
        },
        &|b| {
            for passes in PASSES {
                let address = b.swap_addresses();
                let peer = b.connect_peer(Connect::address(&address));
                assert_eq!(b.event(peer), EventKind::Connected);
                b.meet();
                let _ =
                    (b.post_tagged(1, b.stage.large_bytes), b.post_tagged(2, b.info().eager_limit));
                (0..passes).for_each(|_| b.step());
                b.restart();
            }
        },
    );
}

pub fn handler_can_release_the_endpoint_whose_message_it_reads<T: Tested>(stage: Stage<T>) {
    stage.pair(
        |a, peer| {
            a.meet();
            let sends: Vec<_> = (0..20).map(|id| a.post_active(id, 24)).collect();
            a.expect_end(peer, EventKind::Failed(LOST));
            for send in sends {
                send.end(a);
            }
        },
        |b, _| {
            b.log().hook = Some(Box::new(|cx, message| {
                cx.release(message.endpoint()).unwrap();
                Some(message)
            }));
            b.meet();
            b.expect_active(0, 24);
            b.run_briefly();
        },
    );
}

pub fn region_comes_back_when_an_attached_peer_is_lost<T: Tested>(stage: Stage<T>) {
    stage.pair(
        |a, peer| {
            let regions = MEMORIES.map(|special| a.open_region(special, 64, Access::all()));
            let endings = a.while_frozen(|a| regions.map(|region| a.deregister(region)));
            for ending in endings {
                assert_pattern(&ending.done(a).buffer, 0, 64);
            }
            a.expect_end(peer, EventKind::Failed(LOST));
        },
        |b, _| {
            for key in MEMORIES.map(|_| b.hear_key()) {
                b.post_get(&key, 0, 8).done(b);
            }
            b.freeze();
            b.restart();
        },
    );
}
