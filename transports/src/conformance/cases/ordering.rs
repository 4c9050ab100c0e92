//! Fence, flush and notification.

use super::prelude::*;

/// Puts every length with `put_and_notify`, and checks the data inside the handler of the message.
fn data_is_there_with_the_message<T: Tested>(
    stage: Stage<T>,
    put_and_notify: fn(&mut Party<T>, &Key, Buffer, Active) -> Vec<Posted>,
) {
    stage.pair(
        |a, _| {
            for _ in MEMORIES {
                let key = a.hear_key();
                for len in a.lengths() {
                    let notice = Active::new(1).header(&len.to_ne_bytes()).unwrap();
                    let operations = put_and_notify(a, &key, pattern(len as u64, len), notice);
                    a.all_done(operations);
                    a.meet();
                }
                a.meet();
            }
        },
        |b, _| {
            for special in MEMORIES {
                let region = b.open_region(special, b.lengths().pop().unwrap(), Access::WRITE);
                b.log().hook = Some(Box::new(move |cx, message| {
                    let len = usize::from_ne_bytes(message.header().try_into().unwrap());
                    let mut bytes = vec![0; len];
                    cx.read_region(region, 0, &mut bytes).unwrap();
                    assert_pattern(&bytes, len as u64, len);
                    Some(message)
                }));
                for _ in b.lengths() {
                    b.expect_active(1, 0);
                    b.meet();
                }
                b.close_region(region);
            }
        },
    );
}

pub fn message_after_a_fence_finds_the_data<T: Tested>(stage: Stage<T>) {
    data_is_there_with_the_message(stage, |a, key, data, notice| {
        let (put, peer) = (a.post_put(key, 0, data).unwrap(), a.peer());
        a.fence(peer).unwrap();
        vec![put, a.post_active_with(notice, Buffer::empty())]
    });
}

pub fn message_after_a_flush_finds_the_data<T: Tested>(stage: Stage<T>) {
    data_is_there_with_the_message(stage, |a, key, data, notice| {
        let put = a.post_put(key, 0, data).unwrap();
        a.flush_all().done(a);
        vec![put, a.post_active_with(notice, Buffer::empty())]
    });
}

pub fn notification_finds_the_data<T: Tested>(stage: Stage<T>) {
    data_is_there_with_the_message(stage, |a, key, data, notice| {
        let peer = a.peer();
        vec![a.put_notify(peer, key, 0, data, notice).unwrap()]
    });
}

/// An immediate put and a swap may go by frames, where an owned put and an add go natively.
pub fn fence_orders_operations_that_take_different_lanes<T: Tested>(stage: Stage<T>) {
    stage.pair(
        |a, peer| {
            for _ in MEMORIES {
                let key = a.hear_key();
                for round in 0..40u64 {
                    let (mut operations, value) = (Vec::new(), round << 8);
                    let mut fenced = |a: &mut Party<T>, operation: Result<Posted, Error>| {
                        operations.push(operation.unwrap());
                        a.fence(peer).unwrap();
                    };
                    a.retry_while_full(|a| a.try_put_bytes(&key, 0, &[0xff; 8])).unwrap();
                    a.fence(peer).unwrap();
                    let put = a.post_put(&key, 0, Buffer::copy_of(&value));
                    fenced(a, put);
                    for atomic in [Atomic::Add(3u64), Atomic::Xor(1), Atomic::Add(3)] {
                        let update = a.atomic(peer, &key, 0, atomic);
                        fenced(a, update);
                    }
                    let get = a.post_get(&key, 0, 8);
                    a.fence(peer).unwrap();
                    let swap = a.atomic(peer, &key, 0, Atomic::Swap(0u64));
                    fenced(a, swap);
                    assert_eq!(get.done(a).data(), (value + 5).to_ne_bytes());
                    a.all_done(operations);
                }
                a.flushed().unwrap();
                a.meet();
            }
        },
        |b, _| {
            for special in MEMORIES {
                let region = b.open_region(special, 8, Access::all());
                assert_eq!(*b.close_region(region), [0; 8]);
            }
        },
    );
}

pub fn each_flush_waits_for_what_came_before_it_alone<T: Tested>(stage: Stage<T>) {
    stage.pair(
        |a, peer| {
            let (short, first) = (a.post_tagged(0, 8), a.flush(peer));
            let (long, second) = (a.post_tagged(1, a.long()), a.flush(peer).pending());
            let (later, third) = (a.post_tagged(2, a.long()), a.flush_all().pending());
            first.done(a);
            a.assert_pending(second);
            a.meet();
            second.done(a);
            a.assert_pending(third);
            a.meet();
            a.all_done(vec![third.into(), short, long, later]);
        },
        |b, _| {
            b.meet();
            b.expect_tagged(1, b.long());
            b.meet();
            b.expect_tagged(2, b.long());
            b.expect_tagged(0, 8);
        },
    );
}

pub fn send_without_credit_keeps_a_flush_pending<T: Tested>(stage: Stage<T>) {
    stage.options(tight).pair(
        |a, peer| {
            a.use_up_credit();
            a.flushed().unwrap();
            let (send, flush) = (a.post_tagged(99, 1), a.flush(peer).pending());
            a.assert_pending(flush);
            a.meet();
            a.all_done(vec![flush.into(), send]);
        },
        |b, _| {
            b.meet();
            b.free_up_credit();
            b.expect_tagged(99, 1);
        },
    );
}

pub fn error_is_reported_by_the_next_flush_and_by_no_other<T: Tested>(stage: Stage<T>) {
    stage.pair(
        |a, peer| {
            let key = a.hear_key();
            a.meet();
            a.meet();
            let (send, before) = (a.post_tagged(1, 8), a.flush(peer));
            let (put, next) = (a.post_put(&key, 0, pattern(1, 8)), a.flush_all());
            assert_eq!(next.status(a), Err(Error::StaleKey));
            a.all_done(vec![send, before.unwrap()]);
            put.end(a);
            assert_eq!(a.flushed(), Ok(()));
        },
        |b, _| {
            let region = b.open_region(false, 8, Access::WRITE);
            b.close_region(region);
            b.meet();
            b.expect_tagged(1, 8);
        },
    );
}
