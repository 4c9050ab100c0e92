//! Remote memory, flush and fence.

use super::*;
use crate::protocol::flush::Flush;
use crate::protocol::rma::{Initiator, Kind, Operation, target};
use crate::protocol::{Blocked, Outcome, Step, reply};
use crate::state::{PendingControl, RequestList};
use crate::wire::{FlushError, Serial, WireRequestId};

const ADDRESS: RemoteAddress = RemoteAddress { region: 5, offset: 8 };

impl Rig {
    fn step(&mut self, operation: &mut Operation, request: RequestId) -> Outcome {
        let connection = &mut self.side.connection();
        operation
            .step(&mut Initiator::new(connection, &mut self.protocols), &mut self.requests[request])
    }

    fn flush(&mut self) -> RequestId {
        let flush = self.request(&[]);
        self.states[flush] = RequestState::Flush(Flush::default());
        self.protocols.flushes.begin(self.side.endpoint(), &mut self.requests, flush);
        flush
    }

    fn next_flushed(&mut self) -> Option<RequestId> {
        self.protocols.flushes.advance(self.side.endpoint(), &mut self.requests, &mut self.states)
    }
}

#[test]
fn put_by_frames_is_followed_by_its_notification() {
    let (mut rig, message) = (Rig::open(|_| {}), Active::new(1).message);
    let (request, mut put) =
        (rig.request(&pattern(50)), Operation::new(Kind::Put(Some(message)), PEER, ADDRESS));
    while rig.step(&mut put, request).unwrap() != Step::Finished {}
    let part = |offset| Frame::Put {
        address: RemoteAddress { offset, ..ADDRESS },
        epoch: Serial::default(),
    };
    let frames: Vec<_> = rig.side.sent().into_iter().map(|(frame, _)| frame).collect();
    assert_eq!(frames, [part(8), part(48), Frame::PutNotification(message)]);
}

#[test]
fn gets_wait_for_a_reply_slot_and_a_fence_for_them() {
    let mut rig = Rig::open(|_| {});
    let mut gets =
        [(); 3].map(|()| (rig.request(&[0; 8]), Operation::new(Kind::Get, PEER, ADDRESS)));
    let outcomes = gets.each_mut().map(|(request, get)| rig.step(get, *request));
    assert_eq!(outcomes, [Ok(Step::Finished), Ok(Step::Finished), Err(Blocked::Wait)]);
    for (request, get) in &gets[..2] {
        assert!(!rig.protocols.flushes.try_fence());
        let connection = &mut rig.side.connection();
        get.end(&mut Initiator::new(connection, &mut rig.protocols), &mut rig.requests[*request]);
    }
    assert!(rig.protocols.flushes.try_fence());
    assert_eq!(rig.step(&mut gets[2].1, gets[2].0), Ok(Step::Finished));
}

#[test]
fn operation_waits_for_its_attachment_and_uses_frames_if_that_is_denied() {
    let mut rig = Rig::open(|link| link.shares_regions = true);
    let kind = Kind::Atomic { atomic: Atomic::Add(1u64).into(), fetch: false };
    let (request, mut add) = (rig.request(&[]), Operation::new(kind, PEER, ADDRESS));
    assert_eq!(rig.step(&mut add, request), Err(Blocked::Wait));
    rig.protocols.attachments.send_frames(&mut rig.side.connection()).unwrap();
    assert_eq!(rig.side.only_frame(), Frame::Attach { slot: 0, region: 5 });
    rig.protocols.attachments.on_attached(&mut rig.side.connection(), 0, None).unwrap();
    assert_eq!(rig.step(&mut add, request), Ok(Step::Finished));
    assert!(matches!(rig.side.only_frame(), Frame::Atomic { request: None, .. }));
}

#[test]
fn reply_to_a_get_pins_its_region_until_it_is_sent() {
    let mut rig = Rig::open(|_| {});
    let region = rig.regions.register(
        &mut rig.side.transport,
        buffer(&pattern(100)),
        Access::READ,
        Some(5),
        0,
    );
    let record = rig.store.add_reply(rig.side.endpoint(), WireRequestId::default()).unwrap();
    rig.store.set_content(record, target::admit_get(&mut rig.regions, ADDRESS, 90, false));
    rig.regions.deregister(region.unwrap().index(), 0);
    assert!(rig.regions.take_unpinned(&mut rig.side.transport).is_none());
    while reply::step(&mut rig.side.connection(), &mut rig.store, &rig.regions, record)
        == Ok(Step::Again)
    {}
    let bodies: Vec<_> = rig.side.sent().into_iter().map(|(_, body)| body).collect();
    assert_eq!(bodies.concat(), pattern(100)[8..98]);
    rig.store.free(record, rig.side.endpoint(), &mut rig.regions);
    assert!(rig.regions.take_unpinned(&mut rig.side.transport).is_some());
}

#[test]
fn refused_put_is_reported_by_the_next_acknowledgement_only() {
    let (mut rig, epoch) = (Rig::open(|_| {}), Serial::default());
    let flushes = &mut rig.protocols.flushes;
    assert!(target::admit_put(&rig.regions, flushes, ADDRESS, epoch, 1).is_none());
    assert!(flushes.has_peer_put_failed());
    for expected in [Some(FlushError { error: Error::StaleKey, first: epoch, last: epoch }), None] {
        flushes.on_request(rig.side.endpoint(), epoch);
        flushes.send_ack(&mut rig.side.connection()).unwrap();
        assert_eq!(rig.side.only_frame(), Frame::FlushAck(epoch, expected));
    }
}

#[test]
fn flush_waits_for_earlier_operations_and_then_for_its_acknowledgement() {
    let mut rig = Rig::open(|_| {});
    let earlier = rig.request(b"x");
    rig.requests.link(earlier, RequestList::Outstanding);
    let (flush, later) = (rig.flush(), rig.request(b"y"));
    rig.requests.link(later, RequestList::Outstanding);
    assert!(rig.next_flushed().is_none() && rig.side.endpoint().pending_control().is_empty());
    rig.requests.unlink(earlier);
    assert_eq!(rig.next_flushed(), None);
    assert_eq!(rig.side.endpoint().pending_control(), PendingControl::FLUSH_REQUEST);

    rig.protocols.flushes.send_request(&mut rig.side.connection()).unwrap();
    let Frame::FlushRequest(serial) = rig.side.only_frame() else { panic!("no flush request") };
    assert!(rig.protocols.flushes.on_ack(rig.side.endpoint(), serial.next(), None).is_err());
    rig.protocols.flushes.on_ack(rig.side.endpoint(), serial, None).unwrap();
    assert_eq!(rig.next_flushed(), Some(flush));
}

#[test]
fn error_goes_to_the_flush_after_it_and_not_to_the_next() {
    let mut rig = Rig::open(|link| link.delivers_on_commit = true);
    rig.protocols.flushes.note_error(Error::Packing, Serial::default());
    for expected in [Some(Error::Packing), None] {
        let flush = rig.flush();
        assert_eq!((rig.next_flushed(), rig.requests[flush].error()), (Some(flush), expected));
        rig.requests.unlink(flush);
    }
}
