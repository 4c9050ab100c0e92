//! A peer that computes without making progress.

use super::prelude::*;

/// Credit that outlasts a link's room.
fn with_large_limits(builder: Builder) -> Builder {
    builder.credit_messages(20_000).credit_bytes(16 << 20).ready_peers(1)
}

const FLOOD_BYTES: usize = 32;

/// Sends until no pass makes room any more, and returns how many messages that took.
pub(super) fn fill_link<T: Tested>(party: &mut Party<T>) -> u64 {
    let (mut count, mut refusals) = (0, 0);
    while refusals < 100 {
        match party.try_tagged(count, FLOOD_BYTES) {
            Ok(()) => (count, refusals) = (count + 1, 0),
            Err(error) => {
                assert_eq!(error, Error::Full);
                refusals += 1;
                party.step();
            }
        }
    }
    count
}

pub(super) fn drain_link<T: Tested>(party: &mut Party<T>, count: u64) {
    for tag in 0..count {
        let receive = party.post_receive(Match::ANY, FLOOD_BYTES);
        party.check_received(receive, tag, FLOOD_BYTES);
    }
}

pub fn full_link_refuses_and_everything_arrives_when_the_peer_goes_on<T: Tested>(stage: Stage<T>) {
    stage.options(with_large_limits).pair(
        |a, _| {
            let (count, queued) = a.while_frozen(|a| {
                let count = fill_link(a);
                (count, (count..count + 9).map(|tag| a.post_tagged(tag, FLOOD_BYTES)).collect())
            });
            a.tell(count + 9);
            a.all_done(queued);
        },
        |b, _| {
            b.freeze();
            let count = b.hear();
            drain_link(b, count);
        },
    );
}

pub fn close_with_a_full_link_ends_by_its_deadline<T: Tested>(stage: Stage<T>) {
    stage.options(with_large_limits).pair(
        |a, peer| {
            a.while_frozen(|a| {
                fill_link(a);
                let unreceived = a.post_tagged(u64::MAX, a.long());
                assert_eq!(a.close(peer, BRIEF).status(a), Err(Error::Timeout));
                assert_eq!(unreceived.status(a), Err(Error::Timeout));
            });
        },
        |b, peer| {
            b.freeze();
            assert_eq!(b.event(peer), EventKind::Failed(Error::PeerLost));
            let prefix = b.stats().unexpected_messages;
            drain_link(b, prefix as u64);
        },
    );
}

pub fn close_during_wireup_ends_by_its_deadline<T: Tested>(stage: Stage<T>) {
    stage.apart(
        &|a| {
            let address = a.swap_addresses();
            a.while_frozen(|a| {
                let peer = a.connect_peer(Connect::address(&address));
                let send = a.post_tagged(1, 8);
                assert_eq!(a.close(peer, BRIEF).status(a), Err(Error::Timeout));
                assert_eq!(send.status(a), Err(Error::Timeout));
            });
        },
        &|b| {
            b.swap_addresses();
            b.freeze();
            b.run_briefly();
            assert_eq!(b.endpoints().count(), 0);
        },
    );
}

pub fn gets_whose_replies_are_never_read_cost_bounded_memory<T: Tested>(stage: Stage<T>) {
    stage.options(tight).pair(
        |a, peer| {
            let region = a.open_region(false, a.stage.large_bytes, Access::READ);
            let before = a.stats().stored_messages.capacity;
            a.while_frozen(|a| {
                a.run_briefly();
                let stored = a.stats().stored_messages;
                assert!(stored.used <= a.limits().reply_slots && stored.capacity == before);
                a.close(peer, BRIEF).end(a);
            });
            a.deregister(region).done(a);
        },
        |b, peer| {
            let (key, len) = (b.hear_key(), b.stage.large_bytes);
            b.post_get(&key, 0, 8).done(b);
            let gets: Vec<_> = (0..12).map(|_| b.post_get(&key, 0, len)).collect();
            b.freeze();
            for got in gets.into_iter().map(|get| get.end(b)).filter(|it| it.status.is_ok()) {
                assert_pattern(got.data(), 0, len);
            }
            assert!(matches!(
                b.event(peer),
                EventKind::Closed | EventKind::Failed(Error::PeerLost)
            ));
        },
    );
}

pub fn scope_fails_the_endpoint_that_holds_its_memory_at_the_deadline<T: Tested>(stage: Stage<T>) {
    stage.pair(
        |a, peer| {
            let key = a.hear_key();
            let [mut sent, mut received, mut got] = [1, 0, 0].map(|seed| pattern(seed, a.long()));
            a.post_get(&key, 0, 8).done(a);
            a.until_some(|a| a.probe(2).unwrap());
            a.while_frozen(|a| {
                let left = a.scoped(BRIEF, |scope| {
                    let send = scope.send_tagged(peer, 1, &*sent)?;
                    let _ = (
                        scope.recv_tagged(2, &mut *received)?,
                        scope.get(peer, &key, 0, &mut *got)?,
                    );
                    scope.wait(send).map(drop)
                });
                assert_eq!(left, Err(Error::Timeout));
                a.expect_end(peer, EventKind::Failed(Error::Timeout));
                [&mut sent, &mut received, &mut got]
                    .into_iter()
                    .for_each(|memory| fill(memory, 99));
            });
            a.meet();
            [sent, received, got]
                .iter()
                .for_each(|memory| assert_pattern(memory, 99, memory.len()));
        },
        |b, peer| {
            let region = b.open_region(false, b.long(), Access::READ);
            let (receive, send) =
                (b.post_receive(Match::tag(1).from(peer), b.long()), b.post_tagged(2, b.long()));
            b.freeze();
            assert_eq!(
                receive.status(b),
                Err(Error::PeerLost),
                "it read memory that was taken back"
            );
            send.end(b);
            b.expect_end(peer, EventKind::Failed(Error::PeerLost));
            b.close_region(region);
        },
    );
}

pub fn buffers_are_untouched_once_a_forced_close_has_given_them_back<T: Tested>(stage: Stage<T>) {
    stage.pair(
        |a, peer| {
            let (key, len) = (a.hear_key(), a.stage.large_bytes);
            a.post_get(&key, 0, 8).done(a);
            a.until_some(|a| a.probe(2).unwrap());
            let buffers = a.while_frozen(|a| {
                let operations = [a.post_receive(2, len), a.post_get(&key, 0, len).unwrap()];
                a.release(peer).unwrap();
                operations.map(|operation| {
                    let mut buffer = operation.end(a).buffer;
                    fill(&mut buffer, 99);
                    buffer
                })
            });
            a.meet();
            buffers.iter().for_each(|buffer| assert_pattern(buffer, 99, len));
        },
        |b, peer| {
            let region = b.open_region(false, b.stage.large_bytes, Access::READ);
            let send = b.post_tagged(2, b.stage.large_bytes);
            b.freeze();
            send.end(b);
            b.expect_end(peer, EventKind::Failed(Error::PeerLost));
            b.close_region(region);
        },
    );
}
