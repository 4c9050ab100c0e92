use zerocopy::IntoBytes;

use super::*;
use crate::types::Properties;

fn samples() -> Vec<Frame> {
    let request = WireRequestId { index: u32::MAX - 1, generation: 0xfedd };
    let tagged = MessageHeader { words: [u64::MAX, 9], space: 0, active: None };
    let active = MessageHeader { words: [3, 4], space: 0, active: Some((u16::MAX, 16)) };
    let window = Window { address: 1 << 50, key: [5, 6] };
    let credit = Credit { messages: 1 << 20, blocks: 1 << 22 };
    let limits = ReceiveLimits {
        credit,
        reply_slots: 4096,
        lent_bytes: 1 << 20,
        grows: true,
        is_extended: false,
        lanes: 8,
    };
    let (address, epoch, from) =
        (RemoteAddress { region: 7, offset: 1 << 40 }, Serial::default(), WorkerId(u64::MAX));
    let atomic = SizedAtomic { operation: Atomic::CompareSwap { expected: 1, new: 2 }, wide: true };
    let key = LaneKey { endpoint: (1 << 20) - 1, secret: u64::MAX };
    let read = |source| LaneFrame::ReadPiece { slot: 127, source, offset: 1 << 40, len: 1 << 18 };
    vec![
        Frame::Hello { versions: (1, 255), from, secret: 8 },
        Frame::Reject(Rejection::Crossed),
        Frame::Reject(Rejection::Error(Error::PeerFull)),
        Frame::Reject(Rejection::Error(Error::Version { oldest: 2, newest: 3 })),
        Frame::Welcome { version: 1, from, limits },
        Frame::Ready(limits),
        Frame::Close,
        Frame::Message { message: tagged, request: Some(request) },
        Frame::Message { message: active, request: None },
        Frame::BeginFragments { message: active, len: 99, request: None },
        Frame::Message { message: MessageHeader { space: 0x80, ..tagged }, request: None },
        Frame::Message { message: MessageHeader { space: 1, ..tagged }, request: Some(request) },
        Frame::BeginFragments {
            message: MessageHeader { space: 255, ..tagged },
            len: 99,
            request: Some(request),
        },
        Frame::Fragment,
        Frame::AbortFragments,
        Frame::RendezvousRequest { message: tagged, len: 1 << 33, request, window: Some(window) },
        Frame::ClearToSend { request, reply_to: request, len: 1 << 33, short_frames: true },
        Frame::WriteRequest { request, offset: 1, len: 2, window },
        Frame::Data { request },
        Frame::Done { request, outcome: Ok(u64::MAX) },
        Frame::Done { request, outcome: Err(Error::Declined) },
        Frame::Grant(credit),
        Frame::CreditRequest(credit),
        Frame::FlushRequest(epoch),
        Frame::FlushAck(
            epoch,
            Some(FlushError { error: Error::StaleKey, first: epoch, last: epoch.next() }),
        ),
        Frame::Put { address, epoch },
        Frame::PutNotification(active),
        Frame::Get { request, address, len: 5, short_frames: false },
        Frame::Atomic { request: Some(request), address, atomic, epoch },
        Frame::Attach { slot: 3, region: 7 },
        Frame::Attached { slot: 3, grant: Some((window, 77, Access::all())) },
        Frame::DetachRequest { slot: 3 },
        Frame::Detached { slot: 3 },
        Frame::Lane(LaneFrame::Offer(key)),
        Frame::Lane(LaneFrame::Join { key, lane: 7, route: 31, serial: u64::MAX }),
        Frame::Lane(LaneFrame::Joined),
        Frame::Lane(LaneFrame::End { lane: 7, serial: u64::MAX }),
        Frame::Lane(read(PieceSource::Region(u64::MAX))),
        Frame::Lane(read(PieceSource::Send(request))),
        Frame::Lane(LaneFrame::WritePiece { slot: 127, address }),
        Frame::Lane(LaneFrame::PieceData { slot: 127 }),
        Frame::Lane(LaneFrame::PieceDone { slot: 127, outcome: Err(Error::StaleKey) }),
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
        if matches!(
            frame,
            Frame::Hello { .. }
                | Frame::Welcome { .. }
                | Frame::Reject(_)
                | Frame::Lane(LaneFrame::Join { .. } | LaneFrame::Joined)
        ) {
            assert_eq!(frame.header().to_bytes()[7], 0);
        }
    }
}
