//! Operations on borrowed memory. The other party posts first, since it may share the worker.

use super::prelude::*;

pub fn every_length_is_sent_from_borrowed_memory<T: Tested>(stage: Stage<T>) {
    stage.pair(
        |a, peer| {
            for len in a.lengths() {
                let data = pattern(1, len);
                a.meet();
                let sent = a.scoped(ample(), |scope| {
                    let send = scope.send_tagged(peer, 1, &*data);
                    wait_in_scope(scope, send).status
                });
                assert_eq!(sent, Ok(()));
            }
        },
        |b, _| {
            for len in b.lengths() {
                let receive = b.post_receive(1, len);
                b.meet();
                b.check_received(receive, 1, len);
            }
        },
    );
}

pub fn every_length_is_received_and_fetched_into_borrowed_memory<T: Tested>(stage: Stage<T>) {
    stage.pair(
        |a, _| {
            a.meet();
            let lengths = a.lengths().into_iter();
            let sends =
                lengths.flat_map(|len| [a.post_active(2, len), a.post_tagged(1, len)]).collect();
            a.all_done(sends);
        },
        |b, _| {
            b.log().keeps = true;
            b.meet();
            for len in b.lengths() {
                let kept = b.message().kept.unwrap();
                let (mut fetched, mut received) = (vec![0u8; len], vec![0u8; len]);
                let lengths = b.scoped(ample(), |scope| {
                    let both =
                        [scope.fetch(kept, &mut *fetched), scope.recv_tagged(1, &mut *received)];
                    Ok(both.map(|operation| wait_in_scope(scope, operation).checked().unwrap().len))
                });
                assert_eq!(lengths, Ok([len; 2]));
                assert_pattern(&fetched, 2, len);
                assert_pattern(&received, 1, len);
            }
        },
    );
}

pub fn puts_and_gets_use_borrowed_memory<T: Tested>(stage: Stage<T>) {
    stage.pair(
        |a, peer| {
            for _ in MEMORIES {
                let key = a.hear_key();
                for len in a.lengths() {
                    let (data, mut back) = (pattern(len as u64, len), vec![0u8; len]);
                    let done = a.scoped(ample(), |scope| {
                        let put = scope.put(peer, &key, 3, &*data);
                        scope.context().fence(peer)?;
                        let get = scope.get(peer, &key, 3, &mut *back);
                        wait_in_scope(scope, get).status.and(wait_in_scope(scope, put).status)
                    });
                    assert_eq!(done, Ok(()));
                    assert_pattern(&back, len as u64, len);
                }
                a.meet();
            }
        },
        |b, _| {
            for special in MEMORIES {
                let len = b.lengths().pop().unwrap() + 3;
                let region = b.open_region(special, len, Access::READ | Access::WRITE);
                b.close_region(region);
            }
        },
    );
}

/// Leaves a scope that has an unmatched receive and a send under way, and then reuses their memory.
fn leave_with_work_under_way<T: Tested>(stage: Stage<T>, panics: bool) {
    stage.pair(
        |a, peer| {
            let (mut data, mut room) = (pattern(1, a.long()), [0u8; 8]);
            a.meet();
            let left = catch_unwind(AssertUnwindSafe(|| {
                a.scoped(ample(), |scope| {
                    let _ = (scope.recv_tagged(2, &mut room)?, scope.send_tagged(peer, 1, &*data)?);
                    while scope.context().endpoint_info(peer)?.traffic.messages_sent == 0 {
                        scope.progress();
                    }
                    if panics { panic_quietly() } else { Ok(()) }
                })
            }));
            assert_eq!(left.ok(), (!panics).then_some(Ok(())));
            data.fill(0);
            a.meet();
            a.expect_tagged(2, 8);
            assert_eq!(room, [0; 8]);
        },
        |b, _| {
            let receive = b.post_receive(1, b.long());
            b.meet();
            b.meet();
            b.check_received(receive, 1, b.long());
            b.post_tagged(2, 8).done(b);
        },
    );
}

pub fn leaving_cancels_what_it_can_and_waits_for_the_rest<T: Tested>(stage: Stage<T>) {
    leave_with_work_under_way(stage, false);
}

pub fn leaving_by_panic_does_the_same<T: Tested>(stage: Stage<T>) {
    leave_with_work_under_way(stage, true);
}

pub fn leaving_cancels_a_queued_send_and_says_so<T: Tested>(stage: Stage<T>) {
    stage.options(tight).pair(
        |a, peer| {
            a.use_up_credit();
            let left = a.scoped(ample(), |scope| scope.send(peer, 1, &[1u8; 8]).map(drop));
            assert_eq!(left, Err(Error::Cancelled));
            a.meet();
            a.post_active(2, 8).done(a);
        },
        |b, _| {
            b.meet();
            b.free_up_credit();
            b.expect_active(2, 8);
        },
    );
}

pub fn wait_ends_at_the_deadline_and_the_endpoint_goes_on<T: Tested>(stage: Stage<T>) {
    stage.pair(
        |a, peer| {
            let mut room = [0u8; 8];
            let waited = a.scoped(BRIEF, |scope| {
                let receive = scope.recv_tagged(Match::tag(1).from(peer), &mut room)?;
                scope.wait(receive).map(drop)
            });
            assert_eq!(waited, Err(Error::Timeout));
            a.meet();
            a.until_some(|a| a.probe(2).unwrap());
            assert_eq!(room, [0; 8]);
            let mut other = [0u8; 8];
            let waited = a.scoped(ample(), |scope| {
                let _ = (scope.recv_tagged(1, &mut room)?, scope.recv_tagged(2, &mut other)?);
                scope.wait_all()
            });
            assert_eq!(waited, Ok(()));
            assert_pattern(&room, 1, 8);
            assert_pattern(&other, 2, 8);
        },
        |b, _| {
            b.meet();
            let sends = [1, 2].map(|tag| b.post_tagged(tag, 8));
            b.all_done(sends.into());
        },
    );
}
