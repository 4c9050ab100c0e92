//! Sends that wait in their endpoint's queue.

use super::prelude::*;

pub fn no_form_of_send_overtakes_a_queued_one<T: Tested>(stage: Stage<T>) {
    let len = |id: u16| [2000, 0, 8, 40, 300][usize::from(id) % 5];
    stage.options(tight).pair(
        |a, peer| {
            let mut sends = Vec::new();
            for id in 0..300 {
                if a.try_send(peer, id, &pattern(id.into(), len(id))).is_err() {
                    sends.push(a.post_active(id, len(id)));
                }
                (0..id % 7).for_each(|_| a.step());
            }
            a.all_done(sends);
        },
        |b, _| (0..300).for_each(|id| drop(b.expect_active(id, len(id)))),
    );
}

pub fn send_from_a_handler_does_not_overtake_a_queued_one<T: Tested>(stage: Stage<T>) {
    stage.options(tight).pair(
        |a, peer| {
            a.pause(peer).unwrap();
            a.log().hook = Some(Box::new(|cx, message| {
                let (peer, reply) = (message.endpoint(), Tag::new(40));
                assert_eq!(cx.try_send_tagged(peer, reply, &[]), Err(Error::Full));
                let reply = cx.send_tagged(peer, reply, Buffer::empty()).pending();
                cx.forget(reply).unwrap();
                Some(message)
            }));
            a.meet();
            a.until(|a| a.info().stored_messages.used == 1);
            let sends = (0..40).map(|tag| a.post_tagged(tag, 100)).collect();
            a.resume(peer).unwrap();
            a.expect_active(1, 0);
            a.meet();
            a.all_done(sends);
        },
        |b, _| {
            b.meet();
            b.post_active(1, 0).done(b);
            b.meet();
            for tag in 0..=40 {
                let receive = b.post_receive(Match::ANY, 100);
                b.check_received(receive, tag, if tag == 40 { 0 } else { 100 });
            }
        },
    );
}

pub fn purge_cancels_each_queued_request_once_and_in_order<T: Tested>(stage: Stage<T>) {
    stage.options(tight).pair(
        |a, peer| {
            a.use_up_credit();
            let queued = [0, 8, 2000, a.long()].map(|len| {
                let send = a.post_tagged(99, len).pending();
                // A fence is a request of the worker's own, which a purge must not show.
                a.fence(peer).unwrap();
                (send, len)
            });
            assert_eq!(a.purge(peer), Ok(queued.len()));
            assert_eq!(a.purge(peer), Ok(0));
            for (send, len) in queued {
                let it = a.until_some(|a| a.log().completions.pop_front());
                assert_eq!((it.request, it.status), (Some(send), Err(Error::Cancelled)));
                assert_pattern(&it.buffer, 99, len);
            }
            a.meet();
            a.post_tagged(100, 8).done(a);
        },
        |b, _| {
            b.meet();
            b.free_up_credit();
            let receive = b.post_receive(Match::ANY, 8);
            b.check_received(receive, 100, 8);
        },
    );
}

pub fn cancel_takes_one_send_out_of_the_queue<T: Tested>(stage: Stage<T>) {
    stage.options(tight).pair(
        |a, _| {
            a.use_up_credit();
            let sends = [20, 21, 22, 23, 24].map(|tag| a.post_tagged(tag, 8).pending());
            for cancelled in [sends[2], sends[0], sends[4]] {
                a.cancel(cancelled).unwrap();
                assert_eq!(cancelled.status(a), Err(Error::Cancelled));
            }
            a.meet();
            a.all_done(vec![sends[1].into(), sends[3].into()]);
        },
        |b, _| {
            b.meet();
            b.free_up_credit();
            for tag in [21, 23] {
                let receive = b.post_receive(Match::ANY, 8);
                b.check_received(receive, tag, 8);
            }
        },
    );
}
