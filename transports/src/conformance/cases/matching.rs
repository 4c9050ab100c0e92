//! Which receive takes which message.

use super::prelude::*;

/// More classes than are indexed, so that the indexed and the scanned ones compete.
fn receive_for(number: u64, peer: Endpoint) -> (Match, impl Fn(u64) -> bool) {
    let (tag, mask) = (number * 7 % 16, [!0, 0, 1, 3, 6, 12, 9][number as usize % 7]);
    let wanted = Match::tag(tag).mask(mask);
    (if number.is_multiple_of(3) { wanted.from(peer) } else { wanted }, move |it| {
        (it ^ tag) & mask == 0
    })
}

const ARRIVALS: u64 = 120;

/// Sends messages whose extra bits are their numbers, then one with a tag that ends them.
fn send_arrivals<T: Tested>(a: &mut Party<T>) {
    let post = |a: &mut Party<T>, number| {
        a.post_buffer(Tag::new(tag_of(number)).extra(number), pattern(number, 4))
    };
    let sends = (0..ARRIVALS).map(|number| post(a, number)).collect();
    a.all_done(sends);
    a.post_active(1, 0).done(a);
}

fn tag_of(number: u64) -> u64 {
    number * number % 17 % 16
}

pub fn arrival_takes_the_earliest_receive_that_matches<T: Tested>(stage: Stage<T>) {
    stage.pair(
        |a, _| {
            a.meet();
            send_arrivals(a);
        },
        |b, peer| {
            let mut model: Vec<_> = (0..ARRIVALS)
                .map(|number| receive_for(number, peer))
                .map(|(wanted, accepts)| (b.post_receive(wanted, 4).pending(), accepts))
                .collect();
            b.meet();
            b.expect_active(1, 0);
            for number in 0..ARRIVALS {
                let receive = match model.iter().position(|(_, accepts)| accepts(tag_of(number))) {
                    Some(at) => model.remove(at).0.into(),
                    None => b.post_receive(Match::ANY, 4),
                };
                assert_eq!(receive.done(b).extra, number);
            }
            for (unmatched, _) in model {
                b.cancel(unmatched).unwrap();
                assert_eq!(unmatched.status(b), Err(Error::Cancelled));
            }
        },
    );
}

pub fn receive_takes_the_earliest_arrival_that_matches<T: Tested>(stage: Stage<T>) {
    stage.pair(
        |a, _| send_arrivals(a),
        |b, peer| {
            b.expect_active(1, 0);
            let mut model: Vec<_> = (0..ARRIVALS).collect();
            for (wanted, accepts) in (0..10 * ARRIVALS).map(|number| receive_for(number, peer)) {
                let found = model.iter().position(|&number| accepts(tag_of(number)));
                let expected = found.map(|at| model.remove(at));
                assert_eq!(b.probe(wanted).unwrap().map(|it| it.extra), expected);
                if let Some(number) = expected {
                    assert_pattern(b.post_receive(wanted, 4).done(b).data(), number, 4);
                }
            }
            assert_eq!(model, []);
        },
    );
}

pub fn messages_match_in_send_order_whatever_their_protocol<T: Tested>(stage: Stage<T>) {
    let mixed = |party: &Party<T>| {
        let eager = party.info().eager_limit;
        (0..).zip([party.long(), 1, eager, 0, eager + 1, 100, party.long(), 8].repeat(2))
    };
    stage.pair(
        |a, _| {
            let sends = mixed(a).map(|(tag, len)| a.post_tagged(tag, len)).collect();
            a.all_done(sends);
        },
        |b, _| {
            let receives: Vec<_> = mixed(b).map(|_| b.post_receive(Match::ANY, b.long())).collect();
            for ((tag, len), receive) in mixed(b).zip(receives) {
                b.check_received(receive, tag, len);
            }
        },
    );
}

pub fn unreceived_large_message_does_not_hold_up_small_ones<T: Tested>(stage: Stage<T>) {
    stage.pair(
        |a, _| {
            let sends = [(0, 8), (1, a.stage.large_bytes), (0, 9)];
            let sends = sends.map(|(tag, len)| a.post_tagged(tag, len));
            a.all_done(sends.into());
        },
        |b, _| {
            b.expect_tagged(0, 8);
            b.expect_tagged(0, 9);
            b.expect_tagged(1, b.stage.large_bytes);
        },
    );
}

pub fn claim_hides_a_message_until_it_is_fetched_or_discarded<T: Tested>(stage: Stage<T>) {
    stage.pair(
        |a, _| {
            let sends = [5, a.long(), 6, 7].map(|len| a.post_tagged(1, len));
            let statuses = sends.map(|send| send.status(a));
            assert_eq!(statuses, [Ok(()), Err(Error::Declined), Ok(()), Ok(())]);
        },
        |b, _| {
            let [first, long, third] = [5, b.long(), 6].map(|len| {
                let (claimed, envelope) = b.until_some(|b| b.claim(1).unwrap());
                assert_eq!(envelope.len, len);
                claimed
            });
            b.expect_tagged(1, 7);
            assert_eq!(b.probe(Match::ANY), Ok(None));
            assert_pattern(b.stored_data(third).unwrap(), 1, 6);
            b.discard(third).unwrap();
            b.discard(long).unwrap();
            assert_pattern(b.fetch(first, Buffer::zeroed(9)).done(b).data(), 1, 5);
            for ended in [first, long, third] {
                assert_eq!(b.discard(ended), Err(Error::Stale(Resource::Message)));
            }
        },
    );
}

pub fn cancelled_receive_takes_nothing_and_a_matched_one_is_too_late<T: Tested>(stage: Stage<T>) {
    stage.pair(
        |a, _| {
            a.meet();
            let send = a.post_tagged(1, a.long()).pending();
            a.until(|a| a.info().traffic.messages_sent == 1);
            assert_eq!(a.cancel(send), Err(Error::TooLate));
            a.meet();
            send.done(a);
        },
        |b, _| {
            let cancelled = b.post_receive(1, 16).pending();
            b.cancel(cancelled).unwrap();
            b.meet();
            let completion = cancelled.end(b);
            assert_eq!(
                (completion.status, &*completion.buffer),
                (Err(Error::Cancelled), &[0; 16][..])
            );
            b.meet();
            b.until_some(|b| b.probe(1).unwrap());
            let receive = b.post_receive(1, b.long());
            if let Posted::Pending(matched) = receive {
                assert_eq!(b.cancel(matched), Err(Error::TooLate));
            }
            b.check_received(receive, 1, b.long());
        },
    );
}

pub fn tag_spaces_never_match_each_other<T: Tested>(stage: Stage<T>) {
    // Enough messages for both sides of the matcher to build their indices.
    let messages = |party: &Party<T>| {
        let lengths = [4, party.info().eager_limit, party.long(), 0];
        (0..12).map(move |number| (number, [0, 1, 255][number % 3], lengths[number % 4]))
    };
    stage.pair(
        |a, _| {
            for synchronous in [false, true] {
                a.meet();
                let sends = messages(a).map(|(number, space, len)| {
                    let tag = Tag::new(7).space(space).extra(number as u64);
                    let tag = if synchronous { tag.synchronous() } else { tag };
                    a.post_buffer(tag, pattern(7, len))
                });
                let sends = sends.collect();
                a.post_active(1, 0).done(a);
                a.all_done(sends);
            }
        },
        |b, peer| {
            for expected in [true, false] {
                if !expected {
                    b.meet();
                    b.expect_active(1, 0);
                }
                let mut order: Vec<_> = messages(b).collect();
                order.sort_by_key(|&(_, space, _)| !space);
                let mut receives = Vec::new();
                for (number, space, len) in order {
                    let any = Match::ANY.space(space);
                    let wanted = if number % 2 == 0 { any } else { any.from(peer) };
                    receives.push((b.post_receive(wanted, len), number, len));
                }
                if expected {
                    b.meet();
                    b.expect_active(1, 0);
                }
                for (receive, number, len) in receives {
                    let received = receive.done(b);
                    assert_eq!(received.extra, number as u64);
                    assert_pattern(received.data(), 7, len);
                }
            }
        },
    );
}
