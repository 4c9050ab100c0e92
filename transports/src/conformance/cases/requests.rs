//! A request completes exactly once.

use super::prelude::*;

const STALE: Error = Error::Stale(Resource::Request);

pub fn completion_goes_to_test_or_to_the_handler_and_never_to_both<T: Tested>(stage: Stage<T>) {
    stage.pair(
        |a, _| {
            a.meet();
            let sends = [1, 2].map(|tag| a.post_tagged(tag, 8));
            for send in sends {
                if let Posted::Pending(request) = send {
                    a.forget(request).unwrap();
                }
            }
        },
        |b, _| {
            b.log().holds = true;
            let [tested, handled] = [1, 2].map(|tag| b.post_receive(tag, 8).pending());
            b.set_request_data(tested, 11).unwrap();
            b.set_request_data(handled, 22).unwrap();
            assert!(b.test(tested).unwrap().is_none());
            b.meet();
            assert_eq!(b.until_some(|b| b.test(tested).unwrap()).user_data, 11);
            b.log().holds = false;
            assert_eq!(handled.done(b).user_data, 22);
        },
    );
}

pub fn handle_is_stale_although_its_entry_is_used_again<T: Tested>(stage: Stage<T>) {
    stage.options(|builder| builder.requests(1)).pair(
        |a, _| {
            let ended = a.post_receive(1, 8).pending();
            a.cancel(ended).unwrap();
            ended.end(a);
            let live = a.post_receive(1, 8).pending();
            assert_eq!(a.test(ended).err(), Some(STALE));
            assert_eq!(a.cancel(ended), Err(STALE));
            assert_eq!(a.forget(ended), Err(STALE));
            assert_eq!(a.set_request_data(ended, 1), Err(STALE));
            a.meet();
            a.check_received(live.into(), 1, 8);
        },
        |b, _| {
            b.meet();
            b.retry_while_full(|b| b.try_tagged(1, 8)).unwrap();
        },
    );
}

pub fn exhausted_pool_refuses_with_the_buffer_and_recovers<T: Tested>(stage: Stage<T>) {
    stage.options(|builder| builder.requests(3)).pair(
        |a, peer| {
            let receives = [0, 1, 2].map(|tag| a.post_receive(tag, 8));
            let refused = a.send_tagged(peer, 9, pattern(9, 100_000)).unwrap_err();
            assert_eq!(refused.error, Error::Exhausted(Resource::Request));
            assert_pattern(&refused.buffer, 9, 100_000);
            assert_eq!(a.flush(peer).err(), Some(Error::Exhausted(Resource::Request)));
            a.meet();
            for (tag, receive) in (0..).zip(receives) {
                a.check_received(receive, tag, 8);
            }
            a.meet();
            a.post_buffer(9.into(), refused.buffer).done(a);
        },
        |b, _| {
            b.meet();
            (0..3).for_each(|tag| b.retry_while_full(|b| b.try_tagged(tag, 8)).unwrap());
            b.meet();
            b.expect_tagged(9, 100_000);
        },
    );
}

/// Freed memory is soon used again, so a transfer that went on from it would show in the bytes.
pub fn forgotten_request_drops_its_completion_and_not_its_transfer<T: Tested>(stage: Stage<T>) {
    fn forget<T: Tested>(party: &mut Party<T>, operation: impl Started, len: usize) -> Buffer {
        if let Posted::Pending(request) = operation.posted().unwrap() {
            party.forget(request).unwrap();
            assert_eq!(party.test(request).err(), Some(STALE));
        }
        pattern(99, len)
    }
    stage.pair(
        |a, _| {
            let (key, len) = (a.hear_key(), a.long());
            let operations = [
                a.post_tagged(1, len),
                a.post_tagged(2, len),
                a.post_active(3, len),
                a.post_put(&key, 0, pattern(4, len)).unwrap(),
                a.post_get(&key, len, len).unwrap(),
            ];
            let reused = operations.map(|operation| forget(a, operation, len));
            a.flushed().unwrap();
            a.meet();
            reused.iter().for_each(|memory| assert_pattern(memory, 99, len));
        },
        |b, _| {
            let len = b.long();
            let receive = b.post_receive(1, len);
            let reused = forget(b, receive, len);
            let region = b.open_region(false, 2 * len, Access::all());
            b.expect_tagged(2, len);
            b.expect_active(3, len);
            assert_pattern(&b.close_region(region)[..len], 4, len);
            assert_pattern(&reused, 99, len);
        },
    );
}

pub fn request_is_still_pending_after_a_wait_has_timed_out<T: Tested>(stage: Stage<T>) {
    stage.pair(
        |a, _| {
            let receive = a.post_receive(1, 8).pending();
            let node = a.node();
            assert_eq!(
                node.worker.wait_for(&mut node.seen, receive, BRIEF).err(),
                Some(Error::Timeout)
            );
            a.meet();
            a.check_received(receive.into(), 1, 8);
        },
        |b, _| {
            b.meet();
            b.post_tagged(1, 8).done(b);
        },
    );
}
