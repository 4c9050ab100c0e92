use zerocopy::IntoBytes;

use super::*;
use crate::transport::Properties;

fn samples() -> Vec<Frame> {
    let ticket = Ticket { index: u32::MAX - 1, generation: 0xfedd };
    let tagged = Label { words: [u64::MAX, 9], space: 0, active: None };
    let active = Label { words: [3, 4], space: 0, active: Some((u16::MAX, 16)) };
    let window = Window { address: 1 << 50, key: [5, 6] };
    let credit = Credit { messages: 1 << 20, blocks: 1 << 22 };
    let terms = Terms { credit, reply_slots: 4096, lent_bytes: 1 << 20, grows: true };
    let (spot, epoch, from) =
        (Spot { region: 7, offset: 1 << 40 }, Serial::default(), WorkerId(u64::MAX));
    let update = Update { operation: Atomic::CompareSwap { expected: 1, new: 2 }, wide: true };
    vec![
        Frame::Hello { versions: (1, 255), from, secret: 8 },
        Frame::Reject(Rejection::Crossed),
        Frame::Reject(Rejection::Error(Error::PeerFull)),
        Frame::Reject(Rejection::Error(Error::Version { oldest: 2, newest: 3 })),
        Frame::Welcome { version: 1, from, terms },
        Frame::Ready(terms),
        Frame::Close,
        Frame::Message { label: tagged, ticket: Some(ticket) },
        Frame::Message { label: active, ticket: None },
        Frame::Begin { label: active, len: 99, ticket: None },
        Frame::Message { label: Label { space: 0x80, ..tagged }, ticket: None },
        Frame::Message { label: Label { space: 1, ..tagged }, ticket: Some(ticket) },
        Frame::Begin { label: Label { space: 255, ..tagged }, len: 99, ticket: Some(ticket) },
        Frame::More,
        Frame::Abandon,
        Frame::Offer { label: tagged, len: 1 << 33, ticket, window: Some(window) },
        Frame::Pull { ticket, reply_to: ticket, len: 1 << 33, in_pieces: true },
        Frame::Help { ticket, offset: 1, len: 2, window },
        Frame::Data { ticket },
        Frame::Done { ticket, outcome: Ok(u64::MAX) },
        Frame::Done { ticket, outcome: Err(Error::Declined) },
        Frame::Grant(credit),
        Frame::Starved(credit),
        Frame::Probe(epoch),
        Frame::Probed(
            epoch,
            Some(Fault { error: Error::StaleKey, first: epoch, last: epoch.next() }),
        ),
        Frame::Put { spot, epoch },
        Frame::Notice(active),
        Frame::Get { ticket, spot, len: 5, in_pieces: false },
        Frame::Atomic { ticket: Some(ticket), spot, update, epoch },
        Frame::Attach { slot: 3, region: 7 },
        Frame::Attached { slot: 3, grant: Some((window, 77, Access::all())) },
        Frame::Recall { slot: 3 },
        Frame::Detached { slot: 3 },
    ]
}

#[test]
fn every_frame_fits_the_smallest_link_and_reads_back() {
    for frame in samples() {
        let (header, body) = frame.encode();
        assert!(body.as_bytes().len() <= Properties::MIN_BODY);
        assert_eq!(Frame::decode(header, body.as_bytes()), Ok(frame));
    }
}

#[test]
fn truncated_control_frame_is_an_error() {
    for (header, body) in
        samples().into_iter().map(Frame::encode).filter(|(_, body)| !body.is_empty())
    {
        assert!(
            Frame::decode(header, body.as_bytes().split_last().unwrap().1).is_err(),
            "{}",
            kind_name(header)
        );
    }
}

#[test]
fn greetings_leave_their_eighth_byte_to_the_transport() {
    for frame in samples() {
        if matches!(frame, Frame::Hello { .. } | Frame::Welcome { .. } | Frame::Reject(_)) {
            assert_eq!(frame.header().to_bytes()[7], 0);
        }
    }
}
