//! Sends that are copied or refused, and never queued.

use super::prelude::*;

fn short_lengths<T: Tested>(party: &Party<T>) -> Vec<usize> {
    party.lengths().into_iter().filter(|&len| len <= party.info().immediate_limit).collect()
}

pub fn every_length_up_to_the_limit_is_copied_or_built_in_place<T: Tested>(stage: Stage<T>) {
    stage.pair(
        |a, peer| {
            let limit = a.info().immediate_limit;
            for len in short_lengths(a) {
                let build = |slot: &mut [u8]| {
                    assert_eq!((slot.len(), slot.as_ptr().addr() % 8), (limit, 0));
                    fill(slot, 2);
                    Ok(len)
                };
                a.retry_while_full(|a| a.try_tagged(1, len)).unwrap();
                a.retry_while_full(|a| a.try_send(peer, 1, &pattern(1, len))).unwrap();
                a.retry_while_full(|a| a.try_send_tagged_with(peer, 2, limit, build)).unwrap();
                a.retry_while_full(|a| a.try_send_with(peer, 2, limit, build)).unwrap();
            }
            assert_eq!(a.try_tagged(1, limit + 1), Err(Error::TooLong { limit }));
        },
        |b, _| {
            for (len, id) in short_lengths(b).into_iter().flat_map(|len| [(len, 1), (len, 2)]) {
                b.expect_tagged(id.into(), len);
                b.expect_active(id, len);
            }
        },
    );
}

pub fn closure_that_fails_panics_or_overstates_sends_nothing<T: Tested>(stage: Stage<T>) {
    stage.options(tight).pair(
        |a, peer| {
            let mut build = |outcome: fn() -> Result<usize, Error>| {
                let attempt =
                    || a.retry_while_full(|a| a.try_send_with(peer, 1, 16, |_| outcome()));
                catch_unwind(AssertUnwindSafe(attempt)).ok()
            };
            for _ in 0..2 * TIGHT_MESSAGES {
                assert_eq!(build(|| Err(Error::Packing)), Some(Err(Error::Packing)));
                assert_eq!(build(|| panic_quietly()), None);
                assert!(build(|| Ok(17)).unwrap().is_err());
            }
            assert_eq!(a.info().send_credit, TIGHT_MESSAGES);
            a.post_active(2, 3).done(a);
        },
        |b, _| drop(b.expect_active(2, 3)),
    );
}

pub fn refused_send_has_no_effect_and_writable_follows<T: Tested>(stage: Stage<T>) {
    stage.options(tight).pair(
        |a, peer| {
            a.use_up_credit();
            a.run_briefly();
            a.log().events.retain(|(event, _)| event.kind != EventKind::Writable);
            assert_eq!(a.try_tagged(99, 1), Err(Error::Full));
            assert_eq!(a.info().queued, 0);
            a.meet();
            loop {
                a.event_among(peer, &|kind| kind == EventKind::Writable);
                match a.try_tagged(100, 1) {
                    Err(Error::Full) => {}
                    other => break other.unwrap(),
                }
            }
        },
        |b, _| {
            b.meet();
            b.free_up_credit();
            let receive = b.post_receive(Match::ANY, 1);
            b.check_received(receive, 100, 1);
        },
    );
}

pub fn send_that_promised_more_leaves_without_it<T: Tested>(stage: Stage<T>) {
    stage.pair(
        |a, _| {
            for tag in 0..20 {
                a.post_buffer(Tag::new(tag).more(true), pattern(tag, 8)).done(a);
            }
        },
        |b, _| (0..20).for_each(|tag| b.expect_tagged(tag, 8)),
    );
}

/// Counters start just below their wrap, so this crosses it.
pub fn long_stream_arrives_in_order_while_counters_wrap<T: Tested>(stage: Stage<T>) {
    const COUNT: u64 = 5000;
    let len =
        |party: &Party<T>, tag: u64| tag as usize * 37 % party.info().immediate_limit.min(700);
    stage.pair(
        |a, _| {
            for tag in 0..COUNT {
                a.retry_while_full(|a| a.try_tagged(tag, len(a, tag))).unwrap();
                if tag % 100 == 0 {
                    a.flushed().unwrap();
                }
            }
        },
        |b, _| {
            for tag in 0..COUNT {
                let receive = b.post_receive(Match::ANY, 700);
                b.check_received(receive, tag, len(b, tag));
            }
        },
    );
}
