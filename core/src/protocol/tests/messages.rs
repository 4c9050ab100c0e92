//! Eager and rendezvous messages, matching and credit.

use super::*;
use crate::matching::Receives;
use crate::protocol::active::{ActiveMessages, Origin};
use crate::protocol::admission::{Announcement, DataPath, admit};
use crate::protocol::eager::Incoming;
use crate::protocol::rendezvous::Receiver;
use crate::protocol::send::Send;
use crate::protocol::{Blocked, Step, credit, reply, tag};
use crate::state::{Awaited, PendingControl, PendingEvents, RecordId, SendQueue};
use crate::wire::{Credit, WireRequestId};

const TAGGED: MessageHeader = Tag::new(7).message;
const ACTIVE: MessageHeader = Active::new(3).message;

impl Rig {
    /// Takes a send's steps until it has finished or is blocked.
    fn run(&mut self, send: &mut Send, request: RequestId) -> Result<(), Blocked> {
        let connection = &mut self.side.connection();
        while send.step(connection, &mut self.requests[request])? != Step::Finished {}
        Ok(())
    }

    fn send(&mut self, message: MessageHeader, len: usize) -> Result<(), Blocked> {
        let request = self.request(&pattern(len));
        self.run(&mut Send::Queued { message, synchronous: false }, request)
    }

    fn admit(&mut self, message: MessageHeader, len: u64) -> Result<RecordId, Error> {
        let announcement = Announcement { message, len, reply_to: None, data: DataPath::Eager };
        admit(
            &mut self.side.endpoints[0],
            &mut self.store,
            &Config::new(LIMITS, [0; 3]),
            announcement,
        )
    }
}

#[test]
fn short_message_leaves_in_one_frame_and_a_refused_one_costs_nothing() {
    let mut rig = Rig::open(|_| {});
    rig.side.transport.is_full = true;
    assert_eq!(rig.send(TAGGED, 40), Err(Blocked::Refused(Refusal::Link)));
    rig.side.transport.is_full = false;
    rig.send(TAGGED, 40).unwrap();
    assert_eq!(rig.side.sent(), [(Frame::Message { message: TAGGED, request: None }, pattern(40))]);
    assert_eq!(rig.side.endpoint().send_credit().available(), Credit { messages: 7, blocks: 3 });
}

#[test]
fn fragments_are_put_together_in_the_store() {
    let (mut sender, mut receiver) = (Rig::open(|_| {}), Rig::open(|_| {}));
    sender.send(TAGGED, 300).unwrap();
    let frames = sender.side.sent();
    assert_eq!(frames[0].0, Frame::BeginFragments { message: TAGGED, len: 300, request: None });

    let incoming = Incoming { record: receiver.admit(TAGGED, 300).unwrap(), receive: None };
    receiver.protocols.assembly.begin(receiver.side.endpoint(), incoming);
    assert!(receiver.admit(TAGGED, 0).is_err(), "a message began inside another");
    let Rig { side, protocols, store, requests, .. } = &mut receiver;
    let mut take = |body| protocols.assembly.on_fragment(side.endpoint(), store, requests, body);
    let ends: Vec<_> = frames[1..].iter().filter_map(|(_, body)| take(body).unwrap()).collect();
    assert_eq!(ends, [incoming]);
    assert!(take(b"x").is_err(), "a fragment came after the last");
    assert_eq!(receiver.store.assemble(incoming.record, &mut [0; 300]), pattern(300));
}

#[test]
fn without_room_for_its_data_a_tagged_message_uses_rendezvous_and_an_active_one_waits() {
    let mut rig = Rig::open(|link| link.delivers_on_commit = true);
    rig.side.endpoint().note_sent(Credit { messages: 0, blocks: 4 }, 0);
    assert_eq!(rig.send(ACTIVE, 40), Err(Blocked::Wait));
    assert_eq!(rig.side.endpoint().pending_control(), PendingControl::CREDIT_REQUEST);
    rig.send(TAGGED, 40).unwrap();
    assert!(matches!(rig.side.only_frame(), Frame::RendezvousRequest { len: 40, .. }));
}

#[test]
fn tagged_message_waits_for_credit_once_for_each_grant_and_only_for_a_while() {
    let mut rig = Rig::open(|link| (link.delivers_on_commit, link.credit_wait_ns) = (true, 100));
    rig.side.endpoint().note_sent(Credit { messages: 0, blocks: 4 }, 0);
    let step_at = |rig: &mut Rig, now_ns| {
        let request = rig.request(&pattern(40));
        let connection = &mut Connection { now_ns, ..rig.side.connection() };
        Send::Queued { message: TAGGED, synchronous: false }
            .step(connection, &mut rig.requests[request])
    };
    assert_eq!([5, 104].map(|now_ns| step_at(&mut rig, now_ns)), [Err(Blocked::Wait); 2]);
    assert!(rig.side.sent().is_empty() && rig.side.endpoint().pending_control().is_empty());
    for now_ns in [105, 106] {
        assert_eq!(step_at(&mut rig, now_ns), Ok(Step::Finished));
        assert!(matches!(rig.side.only_frame(), Frame::RendezvousRequest { .. }));
    }

    let total = rig.side.endpoint().send_credit().granted().plus(Credit::HEADER);
    credit::on_grant(rig.side.endpoint(), total);
    assert_eq!(step_at(&mut rig, 107), Err(Blocked::Wait));
}

#[test]
fn rendezvous_by_frames_sends_only_what_the_receive_holds() {
    let (mut sender, mut receiver) = (Rig::open(|_| {}), Rig::open(|_| {}));
    let (request, mut send) =
        (sender.request(&pattern(900)), Send::Queued { message: TAGGED, synchronous: false });
    sender.run(&mut send, request).unwrap();
    let Frame::RendezvousRequest { request: id, window: None, .. } = sender.side.only_frame()
    else {
        panic!("no rendezvous request was sent")
    };

    let (receive, source) = (receiver.request(&[0; 100]), receiver.side.endpoint().handle());
    let (connection, entry) = (&mut receiver.side.connection(), &mut receiver.requests[receive]);
    let mut state = Receiver::new(&connection.endpoint.thresholds().link, entry, 0, id, None);
    assert_eq!(state.step(connection, None, entry), Ok(Step::Finished));
    let Frame::ClearToSend { reply_to, len: 100, .. } = receiver.side.only_frame() else {
        panic!("no clear to send was sent")
    };

    let Send::Rendezvous(state) = &mut send else { panic!("the send is no rendezvous") };
    let entry = &mut sender.requests[request];
    assert!(state.on_clear_to_send(entry, reply_to, 901, false).is_err());
    state.on_clear_to_send(entry, reply_to, 100, false).unwrap();
    sender.run(&mut send, request).unwrap();
    let bodies: Vec<_> = sender.side.sent().into_iter().map(|(_, body)| body).collect();
    assert_eq!(bodies.concat(), pattern(100));
    assert_eq!(reply::lookup_destination(&receiver.requests, source, reply_to, 100), Ok(receive));
    assert!(reply::lookup_destination(&receiver.requests, source, reply_to, 101).is_err());
}

#[test]
fn receiver_reads_exposed_data_itself_or_else_falls_back_to_frames() {
    for exposed in [Some(pattern(100)), None] {
        let mut rig = Rig::open(|link| link.max_copy = 32);
        rig.side.transport.exposed = exposed.clone();
        let receive = rig.request(&[0; 100]);
        let (connection, entry) = (&mut rig.side.connection(), &mut rig.requests[receive]);
        let (link, window) = (&connection.endpoint.thresholds().link, Some(Window::default()));
        let mut state = Receiver::new(link, entry, 0, WireRequestId::default(), window);
        assert_eq!(state.queue(), SendQueue::Copies);
        while state.step(connection, None, entry).unwrap() != Step::Finished {}
        match exposed {
            Some(bytes) => assert_eq!((data(entry), state.record()), (&bytes[..], Some(0))),
            None => assert_eq!((entry.awaited(), state.record()), (Awaited::Data, None)),
        }
    }
}

#[test]
fn done_ends_only_a_request_that_waits_for_it() {
    let mut rig = Rig::open(|_| {});
    let (request, source) = (rig.request(b"x"), rig.side.endpoint().handle());
    let id = rig.requests[request].id();
    assert!(reply::on_done(&mut rig.requests, source, id, Ok(0)).is_err());
    rig.run(&mut Send::Queued { message: TAGGED, synchronous: true }, request).unwrap();
    let done = reply::on_done(&mut rig.requests, source, id, Err(Error::Declined));
    assert_eq!(done, Ok((request, Awaited::Match)));
    assert_eq!(rig.requests[request].error(), Some(Error::Declined));
}

#[test]
fn whole_messages_complete_matching_receives_in_posting_order() {
    let mut rig = Rig::open(|_| {});
    let mut receives = Receives::new(&mut Arena::leaked(Receives::bytes(32, 1)), 32, 1, 0);
    for wanted in [Match::tag(9), Match::ANY, Match::tag(7)] {
        let receive = rig.requests.open(None, buffer(&[0; 2]).into(), Delivery::Handler);
        receives.post(receive.index(), tag::pattern(wanted));
    }
    let source = rig.side.endpoint().handle();
    let receive = |body| tag::receive_whole(&mut receives, &mut rig.requests, source, TAGGED, body);
    assert_eq!([&b"ab"[..], b"cde", b"f"].map(receive), [true, true, false]);
    let [first, second] = [(); 2].map(|()| rig.requests.next_completion().unwrap());
    assert_eq!((first.status, first.data()), (Ok(()), &b"ab"[..]));
    assert_eq!((second.status, second.data()), (Err(Error::Truncated { len: 3 }), &b"cd"[..]));
}

#[test]
fn kept_message_goes_on_costing_credit() {
    let mut rig = Rig::open(|_| {});
    let mut active = ActiveMessages::new(&mut Arena::leaked(1024), &LIMITS);
    let (endpoint, bytes) = (rig.side.endpoint(), pattern(100));
    let (source, data) = (endpoint.handle(), Some(&bytes[..]));
    let message = || Message {
        worker: PEER,
        endpoint: source,
        user_data: 0,
        envelope: ACTIVE,
        header: &[],
        data,
        len: 100,
    };
    active.begin(Origin::Frame);
    let stored = active.keep(endpoint, &mut rig.store, message()).unwrap();
    assert!(active.keep(endpoint, &mut rig.store, message()).is_err());
    assert_eq!(endpoint.receive_credit().held(), Credit::of(100));
    assert_eq!(active.stored_data(&rig.store, stored.index(), &LIMITS), Ok(&bytes[..]));
}

#[test]
fn full_store_grows_or_stalls_and_a_pause_always_stalls() {
    for (grows, paused) in [(true, false), (true, true), (false, false)] {
        let mut rig = Rig::open(|_| {});
        while let Ok(record) = rig.admit(ACTIVE, 0) {
            rig.store.push_held(record, rig.side.endpoint());
        }
        rig.side.endpoint().set_paused(paused);
        let seen = rig.side.endpoint().receive_credit().granted();
        credit::on_request(&mut rig.side.connection(), &mut rig.store, grows, seen);
        let (endpoint, has_grown) = (rig.side.endpoint(), grows && !paused);
        assert_eq!(endpoint.pending_control() == PendingControl::GRANT, has_grown);
        assert_eq!(endpoint.next_event(), (!has_grown).then_some(PendingEvents::STALLED));
        assert_eq!(rig.admit(ACTIVE, 0).is_ok(), has_grown);
    }
}
