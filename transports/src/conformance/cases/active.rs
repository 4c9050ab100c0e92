//! Messages that go to the handler.

use super::prelude::*;

pub fn every_length_arrives_in_send_order_with_its_header<T: Tested>(stage: Stage<T>) {
    let header = |id: u16| pattern(9, usize::from(id) % (Active::MAX_HEADER_BYTES + 1));
    stage.pair(
        |a, _| {
            a.meet();
            let sends = (0..).zip(a.lengths().into_iter().rev()).map(|(id, len)| {
                let active = Active::new(id).header(&header(id)).unwrap();
                a.post_active_with(active, pattern(id.into(), len))
            });
            let sends = sends.collect();
            a.all_done(sends);
        },
        |b, peer| {
            b.set_endpoint_data(peer, 77).unwrap();
            b.meet();
            for (id, len) in (0..).zip(b.lengths().into_iter().rev()) {
                let seen = b.expect_active(id, len);
                assert_eq!(
                    (seen.endpoint, seen.user_data, &*seen.header),
                    (peer, 77, &*header(id))
                );
                assert_eq!(seen.kept.is_none(), len <= b.limits().lent_bytes);
            }
        },
    );
}

pub fn kept_message_stays_readable_and_holds_its_credit<T: Tested>(stage: Stage<T>) {
    let len = |id: u16| usize::from(id) * 35;
    let count = TIGHT_MESSAGES as u16;
    stage.options(tight).pair(
        |a, _| {
            a.meet();
            let sends = (0..count).map(|id| a.post_active(id, len(id))).collect();
            a.all_done(sends);
            let starved = a.post_active(count, 1).pending();
            a.assert_pending(starved);
            a.meet();
            starved.done(a);
        },
        |b, _| {
            b.log().keeps = true;
            b.meet();
            let kept: Vec<_> = (0..count).map(|_| b.message().kept.unwrap()).collect();
            b.meet();
            for (id, message) in (0..count).zip(kept).rev() {
                assert_pattern(b.stored_data(message).unwrap(), id.into(), len(id));
                b.discard(message).unwrap();
            }
            b.expect_active(count, 1);
        },
    );
}

pub fn large_message_that_is_not_kept_is_declined<T: Tested>(stage: Stage<T>) {
    stage.pair(
        |a, _| {
            a.meet();
            let declined = a.post_active(1, a.long()).end(a);
            assert_eq!(declined.status, Err(Error::Declined));
            assert_pattern(&declined.buffer, 1, a.long());
            a.post_active(2, 8).done(a);
        },
        |b, _| {
            b.log().hook = Some(Box::new(|_, message| message.data().map(|_| message)));
            b.meet();
            b.expect_active(2, 8);
        },
    );
}

pub fn handler_fetches_a_large_message_into_its_own_buffer<T: Tested>(stage: Stage<T>) {
    stage.pair(
        |a, _| {
            a.meet();
            a.post_active(1, a.long()).done(a);
        },
        |b, _| {
            let fetches = b.log().fetch_in_handler();
            b.meet();
            let fetch = b.until_some(|_| fetches.try_recv().ok());
            assert_pattern(fetch.done(b).data(), 1, b.long());
        },
    );
}

pub fn paused_endpoint_holds_its_messages_in_order<T: Tested>(stage: Stage<T>) {
    stage.options(tight).pair(
        |a, _| {
            a.meet();
            let sends = (0..40).map(|id| a.post_active(id, usize::from(id) * 60)).collect();
            a.all_done(sends);
        },
        |b, peer| {
            b.log().hook = Some(Box::new(|cx, message| {
                if message.id() % 10 == 0 {
                    cx.pause(message.endpoint()).unwrap();
                }
                Some(message)
            }));
            b.meet();
            for id in 0..40 {
                b.expect_active(id, usize::from(id) * 60);
                if id % 10 == 0 {
                    b.run_briefly();
                    assert_eq!(b.log().messages_seen, usize::from(id) + 1);
                    b.resume(peer).unwrap();
                }
            }
        },
    );
}

pub fn unknown_id_is_counted_and_dropped<T: Tested>(stage: Stage<T>) {
    stage.options(tight).pair(
        |a, _| {
            a.meet();
            let sends = (0..=30).map(|id| a.post_active(id, 50)).collect();
            a.all_done(sends);
        },
        |b, _| {
            b.log().hook = Some(Box::new(|cx, message| {
                if message.id() == 30 {
                    return Some(message);
                }
                cx.drop_unknown(message);
                None
            }));
            b.meet();
            b.expect_active(30, 50);
            assert_eq!(b.stats().unknown_messages, 30);
        },
    );
}

pub fn message_whose_handler_panics_counts_as_delivered<T: Tested>(stage: Stage<T>) {
    let len = |id: u16| [0, 8, 100, 2000][usize::from(id) / 2 % 4];
    stage.options(tight).pair(
        |a, _| {
            a.hear::<String>();
            for id in 0..40 {
                let send = a.post_active(id, len(id));
                if let Posted::Pending(request) = send {
                    a.forget(request).unwrap();
                }
            }
            // Where the parties share a worker, only the other may make the passes that panic.
            a.hear_unless_shared();
        },
        |b, _| {
            b.log().hook = Some(Box::new(|_, message| match message.id() % 2 {
                0 => panic_quietly(),
                _ => Some(message),
            }));
            b.tell("send");
            let mut panics = 0;
            while b.log().messages_seen < 20 {
                panics += usize::from(catch_unwind(AssertUnwindSafe(|| b.step())).is_err());
            }
            assert_eq!(panics, 20);
            (1..40).step_by(2).for_each(|id| drop(b.expect_active(id, len(id))));
            b.tell("done");
        },
    );
}

pub fn null_handler_holds_messages_for_the_next_real_one<T: Tested>(stage: Stage<T>) {
    let lengths = |party: &Party<T>| (0..).zip([8, party.long(), 0, 3000, 8]);
    stage.pair(
        |a, _| {
            a.meet();
            let sends = lengths(a).map(|(id, len)| a.post_active(id, len)).collect();
            a.post_tagged(1, 8).done(a);
            a.all_done(sends);
        },
        |b, _| {
            b.log().holds = true;
            let receive = b.post_receive(1, 8).pending();
            b.meet();
            assert_pattern(b.until_some(|b| b.test(receive).unwrap()).data(), 1, 8);
            assert_eq!(b.log().messages_seen, 0);
            b.log().holds = false;
            lengths(b).for_each(|(id, len)| drop(b.expect_active(id, len)));
        },
    );
}
