//! Tagged messages arrive whole, by every protocol.

use super::prelude::*;

pub fn every_length_arrives_in_a_posted_receive<T: Tested>(stage: Stage<T>) {
    stage.pair(
        |a, _| {
            a.meet();
            let sends = a.lengths().into_iter().map(|len| a.post_tagged(len as u64, len)).collect();
            a.all_done(sends);
        },
        |b, _| {
            let lengths = b.lengths().into_iter();
            let receives: Vec<_> =
                lengths.map(|len| (b.post_receive(len as u64, len + 9), len)).collect();
            b.meet();
            for (receive, len) in receives {
                b.check_received(receive, len as u64, len);
            }
        },
    );
}

pub fn every_length_arrives_unexpected<T: Tested>(stage: Stage<T>) {
    stage.pair(
        |a, _| {
            for len in a.lengths() {
                a.post_tagged(len as u64, len).done(a);
            }
        },
        |b, _| {
            for len in b.lengths() {
                assert_eq!(b.until_some(|b| b.probe(Match::ANY).unwrap()).len, len);
                b.expect_tagged(len as u64, len);
            }
        },
    );
}

pub fn every_length_arrives_between_every_kind_of_memory<T: Tested>(stage: Stage<T>) {
    const SPECIAL: [(bool, bool); 3] = [(true, false), (false, true), (true, true)];
    stage.pair(
        |a, _| {
            for (special, _) in SPECIAL {
                for len in a.lengths() {
                    let mut source = a.memory(special, len);
                    fill(&mut source, 1);
                    assert_pattern(&a.post_buffer(1.into(), source).done(a).buffer, 1, len);
                }
            }
        },
        |b, _| {
            for (_, special) in SPECIAL {
                for len in b.lengths() {
                    let room = b.memory(special, len + 8);
                    let received = b.post_receive_into(1.into(), room).done(b);
                    assert_pattern(received.data(), 1, len);
                    assert_eq!(received.buffer[len..], [0; 8]);
                }
            }
        },
    );
}

pub fn both_sides_send_every_length_at_once<T: Tested>(stage: Stage<T>) {
    let exchange = |party: &mut Party<T>, _| {
        let (own, other) = ((party.rank as u64) << 32, (1 - party.rank as u64) << 32);
        let lengths = party.lengths();
        let sends = lengths.iter().map(|&len| party.post_tagged(own + len as u64, len)).collect();
        for len in lengths.into_iter().rev() {
            party.expect_tagged(other + len as u64, len);
        }
        party.all_done(sends);
    };
    stage.pair(exchange, exchange);
}

pub fn probe_and_completion_give_source_tag_extra_bits_and_length<T: Tested>(stage: Stage<T>) {
    const TAG: u64 = 0xfedc_ba98_7654_3210;
    stage.pair(
        |a, _| {
            for len in a.lengths() {
                a.post_buffer(Tag::new(TAG).extra(!len as u64), pattern(TAG, len)).done(a);
            }
        },
        |b, peer| {
            let wanted = Match::tag(0x10).mask(0xff);
            for len in b.lengths() {
                let it = b.until_some(|b| b.probe(wanted).unwrap());
                assert_eq!((it.source, it.tag, it.extra, it.len), (peer, TAG, !len as u64, len));
                let it = b.post_receive(wanted, len).done(b);
                assert_eq!(
                    (it.endpoint, it.tag, it.extra, it.len),
                    (Some(peer), TAG, !len as u64, len)
                );
            }
        },
    );
}

pub fn truncation_fills_the_buffer_and_the_sender_succeeds<T: Tested>(stage: Stage<T>) {
    /// Each length with a smaller room, and whether the receive comes first.
    fn trials(lengths: Vec<usize>) -> impl Iterator<Item = (usize, usize, bool)> {
        let lengths = lengths.into_iter().filter(|&len| len > 0);
        lengths.flat_map(|len| [(len, 0, true), (len, len / 2, false), (len, len - 1, true)])
    }
    stage.pair(
        |a, _| {
            for (len, ..) in trials(a.lengths()) {
                a.hear::<String>();
                a.post_tagged(1, len).done(a);
            }
        },
        |b, _| {
            for (len, room, is_posted) in trials(b.lengths()) {
                let mut buffer = Buffer::zeroed(len);
                buffer.set_len(room).unwrap();
                if !is_posted {
                    b.tell("send");
                    b.until_some(|b| b.probe(1).unwrap());
                }
                let receive = b.post_receive_into(1.into(), buffer);
                if is_posted {
                    b.tell("send");
                }
                let mut it = receive.end(b);
                assert_eq!((it.status, it.len), (Err(Error::Truncated { len }), len));
                assert_pattern(it.data(), 1, room);
                it.buffer.set_len(len).unwrap();
                assert!(it.buffer[room..].iter().all(|&byte| byte == 0), "it wrote past the end");
            }
        },
    );
}

pub fn synchronous_send_completes_only_when_a_receive_has_matched<T: Tested>(stage: Stage<T>) {
    let lengths = |party: &Party<T>| [0, 8, party.info().eager_limit, party.long()];
    stage.pair(
        |a, _| {
            for len in lengths(a) {
                let send = a.post_buffer(Tag::new(1).synchronous(), pattern(1, len)).pending();
                a.meet();
                a.assert_pending(send);
                a.meet();
                send.done(a);
            }
        },
        |b, _| {
            for len in lengths(b) {
                b.until_some(|b| b.probe(1).unwrap());
                let (claimed, _) = b.claim(1).unwrap().unwrap();
                b.meet();
                b.meet();
                assert_pattern(b.fetch(claimed, Buffer::zeroed(len)).done(b).data(), 1, len);
            }
        },
    );
}

pub fn synchronous_send_succeeds_at_every_length_truncated_or_not<T: Tested>(stage: Stage<T>) {
    stage.pair(
        |a, _| {
            for len in a.lengths().into_iter().flat_map(|len| [len, len + 1]) {
                a.post_buffer(Tag::new(1).synchronous(), pattern(1, len)).done(a);
            }
        },
        |b, _| {
            for len in b.lengths() {
                b.expect_tagged(1, len);
                assert_eq!(
                    b.post_receive(1, len).status(b),
                    Err(Error::Truncated { len: len + 1 })
                );
            }
        },
    );
}

pub fn many_long_messages_are_in_flight_at_once<T: Tested>(stage: Stage<T>) {
    let len = |party: &Party<T>, tag| {
        party.info().direct_from.unwrap_or(0).max(party.info().eager_limit + 1) + tag as usize
    };
    stage.pair(
        |a, _| {
            let sends = (0..150).map(|tag| a.post_tagged(tag, len(a, tag))).collect();
            a.all_done(sends);
        },
        |b, _| {
            b.until_some(|b| b.probe(149).unwrap());
            let receives: Vec<_> = (0..150).map(|tag| b.post_receive(tag, len(b, tag))).collect();
            for (tag, receive) in (0..).zip(receives) {
                b.check_received(receive, tag, len(b, tag));
            }
        },
    );
}
