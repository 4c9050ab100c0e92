//! Streams that never end, beside which everything else must still finish.

use super::prelude::*;

const STREAM: u16 = 9;

/// Makes the handler drop the stream's messages.
fn discard_stream<T: Tested>(party: &mut Party<T>) {
    party.log().hook = Some(Box::new(|_, message| (message.id() != STREAM).then_some(message)));
}

/// Fills the link before each pass, until `holds`.
fn stream_until<T: Tested>(party: &mut Party<T>, mut holds: impl FnMut(&mut Party<T>) -> bool) {
    let peer = party.peer();
    party.until(|party| {
        (0..1000).find(|_| party.try_send(peer, STREAM, &[0; 32]).is_err());
        party.log().events.clear();
        holds(party)
    });
}

pub fn endless_streams_both_ways_hold_up_no_other_operation<T: Tested>(stage: Stage<T>) {
    let side = |party: &mut Party<T>, peer| {
        discard_stream(party);
        let len = party.long();
        let (region, key) = (party.open_region(false, len, Access::READ), party.hear_key());
        let mut passes = 0..20;
        stream_until(party, |_| passes.next().is_none());
        let mut operations = [
            party.post_get(&key, 0, len).unwrap(),
            party.post_receive(1, len),
            party.post_tagged(1, len),
            party.flush(peer).unwrap(),
        ];
        stream_until(party, |party| operations.iter_mut().all(|it| party.node().has_ended(it)));
        // The stream goes on until the other side is done too.
        let done = party.post_active(1, 0);
        stream_until(party, |party| !party.log().messages.is_empty());
        party.expect_active(1, 0);
        let [got, received, sent, flush] = operations;
        assert_pattern(got.done(party).data(), 0, len);
        party.check_received(received, 1, len);
        // This message follows the whole stream, so nothing of that is left in the store.
        let end = party.post_active(2, 0);
        party.expect_active(2, 0);
        party.all_done(vec![sent, flush, done, end]);
        party.close_region(region);
    };
    stage.pair(side, side);
}
