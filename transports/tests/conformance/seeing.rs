//! The trace hook, and what an endpoint says of its transport.

use std::sync::mpsc;

use spinwire::*;

use crate::workers::{builder, finish, looped, until};

#[test]
fn hook_sees_each_frame_as_it_is_sent_and_received() {
    let (sender, traces) = mpsc::channel();
    let (mut worker, own) = looped(builder().trace(move |trace| {
        // The worker outlives the test's interest.
        let _ = sender.send(*trace);
    }));
    traces.try_iter().for_each(drop);
    for len in [5, 300, 100_000] {
        let send = worker.send_tagged(own, 1, Buffer::zeroed(len)).unwrap();
        let receive = worker.recv_tagged(1, Buffer::zeroed(len)).unwrap();
        finish(&mut worker, receive);
        finish(&mut worker, send);
    }
    while worker.progress(&mut Hold) != 0 {}
    let (mut sent, mut received) = (Vec::new(), Vec::new());
    for trace in traces.try_iter() {
        match trace {
            Trace::Sent(frame) => sent.push(frame),
            Trace::Received(frame) => received.push(frame),
            _ => {}
        }
    }
    assert_eq!(sent, received);
    assert!(sent.len() > 3 && sent.iter().all(|frame| frame.endpoint == Some(own)));
    assert_eq!(
        [(sent[0].kind, sent[0].len), (sent[1].kind, sent[1].len)],
        [("tagged", 5), ("tagged", 300)]
    );
}

#[test]
fn endpoint_names_its_transport_and_why_a_better_one_was_passed_over() {
    let networked = || builder().port(Some(0)).interfaces(["127.0.0.1"]);
    let mut target = networked().build().unwrap();
    for (kinds, chosen) in
        [(&[TransportKind::Tcp, TransportKind::Shm][..], "shm"), (&[TransportKind::Tcp], "tcp")]
    {
        let mut client = networked().transports(kinds.iter().copied()).build().unwrap();
        let peer = client.connect(&target.address()).unwrap();
        until(&mut [&mut client, &mut target], |client| {
            client.endpoint_info(peer).unwrap().state == EndpointState::Connected
        });
        let info = client.endpoint_info(peer).unwrap();
        assert_eq!(info.transport, Some(chosen));
        assert!(info.immediate_limit >= MIN_IMMEDIATE_BYTES);
        let reason = info.passed_over.iter().find(|it| it.transport == "shm").map(|it| it.reason);
        assert_eq!(
            reason.is_some_and(|it| it.to_string().contains("not enabled")),
            chosen == "tcp"
        );
    }
}
