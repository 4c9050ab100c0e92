//! What a worker says of itself.

use super::prelude::*;

pub fn messages_and_bytes_are_counted_once_in_every_protocol<T: Tested>(stage: Stage<T>) {
    let totals = |party: &Party<T>| {
        (2 * party.lengths().len() as u64, 2 * party.lengths().iter().sum::<usize>() as u64)
    };
    stage.pair(
        |a, _| {
            for len in a.lengths() {
                let sends = vec![a.post_tagged(1, len), a.post_active(2, len)];
                a.all_done(sends);
            }
            let traffic = a.info().traffic;
            assert_eq!((traffic.messages_sent, traffic.bytes_sent), totals(a));
            assert_eq!(a.stats().traffic, traffic);
        },
        |b, _| {
            for len in b.lengths() {
                b.expect_tagged(1, len);
                b.expect_active(2, len);
            }
            let traffic = b.info().traffic;
            assert_eq!((traffic.messages_received, traffic.bytes_received), totals(b));
        },
    );
}

pub fn refusals_stalls_queues_and_pools_are_counted<T: Tested>(stage: Stage<T>) {
    stage.options(tight).pair(
        |a, _| {
            a.use_up_credit();
            let refusals = a.info().traffic.refusals;
            assert_eq!(a.try_tagged(20, 1), Err(Error::Full));
            let sends = [20, 21].map(|tag| a.post_tagged(tag, 1));
            let (info, stats) = (a.info(), a.stats());
            assert_eq!((info.traffic.refusals, info.traffic.stalls), (refusals + 1, 1));
            assert_eq!(
                (info.send_credit, info.queued, stats.queued, stats.requests.used),
                (0, 2, 2, 2)
            );
            a.meet();
            a.all_done(sends.into());
        },
        |b, peer| {
            b.meet();
            b.event_among(peer, &|kind| kind == EventKind::Stalled);
            let receive = b.post_receive(21, 1);
            let (info, stats) = (b.info(), b.stats());
            assert_eq!((stats.unexpected_messages, stats.posted_receives), (TIGHT_MESSAGES, 1));
            assert_eq!((info.stored_messages.used, stats.endpoints.used), (TIGHT_MESSAGES, 1));
            b.free_up_credit();
            b.expect_tagged(20, 1);
            b.check_received(receive, 21, 1);
        },
    );
}

pub fn remote_operations_are_counted_once<T: Tested>(stage: Stage<T>) {
    stage.pair(
        |a, _| {
            let key = a.hear_key();
            a.post_put(&key, 0, pattern(1, a.long())).done(a);
            a.post_get(&key, 1, a.long() - 1).done(a);
            a.retry_while_full(|a| a.try_put_bytes(&key, 0, &[1])).unwrap();
            a.fetched(&key, 8, Atomic::Add(1));
            a.flushed().unwrap();
            let traffic = a.info().traffic;
            assert_eq!((traffic.remote_operations, traffic.messages_sent), (4, 0));
            assert!(traffic.native_operations <= 4);
            a.meet();
        },
        |b, _| {
            let region = b.open_region(true, b.long(), Access::all());
            assert_eq!(b.stats().regions.used, 1);
            b.close_region(region);
            assert_eq!(b.stats().regions.used, 0);
        },
    );
}
