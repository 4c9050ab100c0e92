//! Memory stays bounded, and nothing deadlocks for it.

use super::prelude::*;

pub fn flood_of_unmatched_messages_meets_back_pressure_and_drains_in_order<T: Tested>(
    stage: Stage<T>,
) {
    const COUNT: u64 = 3000;
    stage.pair(
        |a, _| {
            a.meet();
            let sends = (0..COUNT).map(|tag| a.post_tagged(tag, 1)).collect();
            a.all_done(sends);
        },
        |b, peer| {
            let before = b.stats();
            b.meet();
            b.event_among(peer, &|kind| kind == EventKind::Stalled);
            b.run_briefly();
            let after = b.stats();
            assert_eq!(after.unexpected_messages, b.limits().credit_messages);
            assert_eq!(after.stored_messages.capacity, before.stored_messages.capacity);
            assert_eq!(after.stored_bytes.capacity, before.stored_bytes.capacity);
            for tag in 0..COUNT {
                let receive = b.post_receive(Match::ANY, 1);
                b.check_received(receive, tag, 1);
            }
        },
    );
}

pub fn send_that_is_short_of_bytes_announces_itself<T: Tested>(stage: Stage<T>) {
    let tags = 0..TIGHT_MESSAGES as u64;
    stage.options(tight).pair(
        |a, _| {
            let sends = tags.clone().map(|tag| a.post_tagged(tag, TIGHT_BYTES / 4)).collect();
            a.all_done(sends);
        },
        |b, _| tags.clone().rev().for_each(|tag| b.expect_tagged(tag, TIGHT_BYTES / 4)),
    );
}

pub fn smallest_credit_carries_every_length<T: Tested>(stage: Stage<T>) {
    stage.options(|builder| builder.credit_messages(1).credit_bytes(2048)).pair(
        |a, _| {
            let lengths = a.lengths();
            let posts = |len| [a.post_tagged(1, len), a.post_active(2, len)];
            let sends = lengths.into_iter().flat_map(posts).collect();
            a.all_done(sends);
        },
        |b, _| {
            for len in b.lengths() {
                b.expect_tagged(1, len);
                b.expect_active(2, len);
            }
        },
    );
}

pub fn store_that_grows_never_stalls_its_sender<T: Tested>(stage: Stage<T>) {
    stage.options(|builder| tight(builder).grows(true)).pair(
        |a, _| {
            for tag in 0..400 {
                a.post_tagged(tag, tag as usize * 3).done(a);
            }
            a.meet();
        },
        |b, _| {
            b.meet();
            (0..400).rev().for_each(|tag| b.expect_tagged(tag, tag as usize * 3));
            assert!(b.log().events.iter().all(|(event, _)| event.kind != EventKind::Stalled));
        },
    );
}

pub fn requests_and_regions_grow_when_they_are_full<T: Tested>(stage: Stage<T>) {
    stage.options(|builder| builder.requests(4).regions(1).grows(true)).pair(
        |a, _| {
            let keys: Vec<_> = (0..40).map(|_| a.hear_key()).collect();
            for key in keys.iter().chain(&keys) {
                assert_pattern(a.post_get(key, 0, 16).done(a).data(), 0, 16);
            }
            let sends = (0..300).map(|tag| a.post_tagged(tag, 50)).collect();
            a.all_done(sends);
        },
        |b, _| {
            let receives: Vec<_> = (0..300).map(|tag| b.post_receive(tag, 50)).collect();
            let regions: Vec<_> = (0..40).map(|_| b.open_region(true, 16, Access::READ)).collect();
            for (tag, receive) in (0..).zip(receives) {
                b.check_received(receive, tag, 50);
            }
            for region in regions {
                b.deregister(region).done(b);
            }
        },
    );
}

pub fn more_gets_than_reply_slots_wait_their_turn<T: Tested>(stage: Stage<T>) {
    stage.options(tight).pair(
        |a, _| {
            let key = a.hear_key();
            let gets: Vec<_> = (0..100).map(|len| a.post_get(&key, 0, len * 30)).collect();
            for (len, get) in gets.into_iter().enumerate() {
                assert_pattern(get.done(a).data(), 0, len * 30);
            }
            a.meet();
        },
        |b, _| {
            let region = b.open_region(false, 3000, Access::READ);
            b.close_region(region);
        },
    );
}
