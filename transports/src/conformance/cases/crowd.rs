//! Several peers of one worker.

use super::prelude::*;

pub fn receive_with_a_source_takes_that_peers_messages_alone<T: Tested>(stage: Stage<T>) {
    let send = |party: &mut Party<T>, _| {
        for _ in 0..2 {
            let tag = Tag::new(1).extra(party.rank as u64);
            party.post_buffer(tag, pattern(1, 8)).done(party);
            party.meet();
        }
    };
    let receive = |hub: &mut Party<T>, _| {
        let [first, second] = [0, 1].map(|at| Match::tag(1).from(hub.peers[at]));
        hub.until(|hub| hub.stats().unexpected_messages == 2);
        let receives = [second, second, first, first].map(|wanted| hub.post_receive(wanted, 8));
        hub.meet();
        assert_eq!(receives.map(|receive| receive.done(hub).extra), [2, 2, 1, 1]);
        hub.meet();
    };
    stage.star(&[&receive, &send, &send]);
}

pub fn paused_and_flooding_peers_delay_no_other<T: Tested>(stage: Stage<T>) {
    stage.options(tight).star(&[
        &|hub, flooder| {
            hub.pause(flooder).unwrap();
            hub.meet();
            hub.event_among(flooder, &|kind| kind == EventKind::Stalled);
            for id in 100..200 {
                hub.expect_active(id, 300);
                hub.expect_tagged(id.into(), 300);
            }
            hub.resume(flooder).unwrap();
            for id in 0..50 {
                hub.expect_active(id, 1);
                hub.expect_tagged(id.into(), 1);
            }
        },
        &|flooder, _| send_both_kinds(flooder, 0..50, 1),
        &|other, _| send_both_kinds(other, 100..200, 300),
    ]);
}

fn send_both_kinds<T: Tested>(party: &mut Party<T>, ids: std::ops::Range<u16>, len: usize) {
    party.meet();
    let sends = ids.flat_map(|id| [party.post_active(id, len), party.post_tagged(id.into(), len)]);
    let sends = sends.collect();
    party.all_done(sends);
}

pub fn endpoint_that_cannot_send_starves_no_other<T: Tested>(stage: Stage<T>) {
    let receive = |party: &mut Party<T>| (0..100).for_each(|tag| party.expect_tagged(tag, 1000));
    stage.options(tight).star(&[
        &|hub, _| {
            let [blocked, free] = [0, 1].map(|at| {
                let peer = hub.peers[at];
                (0..100)
                    .map(|tag| hub.send_tagged(peer, tag, pattern(tag, 1000)).unwrap())
                    .collect()
            });
            hub.all_done(free);
            let flush = hub.flush_all().pending();
            hub.assert_pending(flush);
            hub.meet();
            flush.done(hub);
            assert_eq!(hub.stats().queued, 0);
            hub.all_done(blocked);
        },
        &|blocked, _| {
            blocked.meet();
            receive(blocked);
        },
        &|free, _| {
            receive(free);
            free.meet();
        },
    ]);
}

pub fn other_endpoints_carry_on_when_a_peer_is_lost<T: Tested>(stage: Stage<T>) {
    stage.star(&[
        &|hub, lost| {
            hub.meet();
            for id in 0..100 {
                hub.expect_active(id, 2000);
                hub.expect_tagged(id.into(), 2000);
            }
            hub.expect_end(lost, EventKind::Failed(Error::PeerLost));
        },
        &|lost, _| {
            lost.meet();
            lost.restart();
        },
        &|other, _| send_both_kinds(other, 0..100, 2000),
    ]);
}

pub fn flushed_put_is_visible_to_another_peer<T: Tested>(stage: Stage<T>) {
    stage.star(&[
        &|owner, _| {
            for special in MEMORIES {
                let region = owner.open_region(special, owner.long(), Access::READ | Access::WRITE);
                owner.meet();
                owner.close_region(region);
            }
        },
        &|writer, _| {
            for _ in MEMORIES {
                let key = writer.hear_key();
                let put = writer.post_put(&key, 0, pattern(1, writer.long()));
                writer.flushed().unwrap();
                writer.meet();
                put.done(writer);
                writer.meet();
            }
        },
        &|reader, _| {
            for _ in MEMORIES {
                let (key, len) = (reader.hear_key(), reader.long());
                reader.meet();
                assert_pattern(reader.post_get(&key, 0, len).done(reader).data(), 1, len);
                reader.meet();
            }
        },
    ]);
}

pub fn peers_and_the_owner_add_to_one_counter_and_no_update_is_lost<T: Tested>(stage: Stage<T>) {
    const ADDS: u64 = 600;
    let kinds =
        MEMORIES.map(|special| [(special, Access::ATOMIC_BASIC), (special, Access::ATOMIC)]);
    let add = |party: &mut Party<T>, peer| {
        for _ in kinds.as_flattened() {
            let key = party.hear_key();
            party.meet();
            for _ in 0..ADDS / 20 {
                let adds = (0..19).map(|_| party.atomic(peer, &key, 0, Atomic::Add(1u64)).unwrap());
                let adds = adds.collect();
                party.fetched(&key, 0, Atomic::Add(1));
                party.all_done(adds);
            }
            party.flushed().unwrap();
            party.post_active(1, 0).done(party);
            party.meet();
        }
    };
    let own = |owner: &mut Party<T>, _| {
        for &(special, access) in kinds.as_flattened() {
            let (region, mut own_adds) = (owner.open_region(special, 8, access), 0);
            owner.write_region(region, 0, &[0; 8]).unwrap();
            owner.meet();
            owner.until(|owner| {
                owner.update_region(region, 0, Atomic::Add(1u64)).unwrap();
                own_adds += 1;
                owner.log().messages.len() == 3
            });
            owner.log().messages.clear();
            assert_eq!(*owner.close_region(region), (3 * ADDS + own_adds).to_ne_bytes());
        }
    };
    stage.star(&[&own, &add, &add, &add]);
}
