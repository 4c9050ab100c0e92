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
