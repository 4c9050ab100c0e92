//! `rc` really uses the device, and rdma_cm.

use spinwire::TransportKind::Rc;
use spinwire::{
    Access, Atomic, Buffer, Connect, ConnectRequest, Context, Error, Event, EventKind, Handler,
    HeapBuffer, Hold, PrivateData, Transports, Verdict,
};

use crate::cluster::{Cluster, builder, counters, eventually};

fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|at| (at % 251) as u8).collect()
}

#[test]
#[ignore = "needs an RDMA device"]
fn put_get_and_add_are_rdma_operations_that_need_no_progress_at_the_target() {
    let mut cluster = Cluster::new([builder(Rc), builder(Rc)]);
    let peer = cluster.connect(0, 1);
    let access = Access::READ | Access::WRITE | Access::ATOMIC_BASIC;
    let region = cluster.0[1].register(Buffer::zeroed(4096), access).unwrap();
    let key = cluster.0[1].key(region).unwrap();
    cluster.finish(0, |worker| worker.get(peer, &key, 0, Buffer::zeroed(1)).unwrap());

    let target = cluster.0.pop().unwrap();
    let data = pattern(1000);
    cluster.finish(0, |worker| worker.put(peer, &key, 11, Buffer::copy_of(&data[..])).unwrap());
    let got = cluster.finish(0, |worker| worker.get(peer, &key, 11, Buffer::zeroed(1000)).unwrap());
    assert_eq!(got.data(), data);
    for earlier in [0, 5] {
        let add = Atomic::Add(5_u64);
        let done = cluster.finish(0, |worker| worker.fetch_atomic(peer, &key, 0, add).unwrap());
        assert_eq!(done.fetched, earlier);
    }
    let counted = counters(&cluster.0[0], Rc);
    assert_eq!((counted.writes, counted.reads, counted.atomics), (1, 2, 2));
    drop(target);
}

#[test]
#[ignore = "needs an RDMA device"]
fn message_of_one_mebibyte_is_read_by_rdma() {
    let mut cluster = Cluster::new([builder(Rc), builder(Rc)]);
    let (peer, data) = (cluster.connect(0, 1), pattern(1 << 20));
    let sent = cluster.0[0].send_tagged(peer, 7, Buffer::copy_of(&data[..])).unwrap();
    let got = cluster.finish(1, |worker| worker.recv_tagged(7, Buffer::zeroed(1 << 20)).unwrap());
    cluster.finish(0, |_| sent);
    assert!(got.data() == data);
    let [sender, receiver] = [0, 1].map(|at| counters(&cluster.0[at], Rc));
    assert_eq!((receiver.read_bytes, sender.copied_sends), (1 << 20, 0));
    assert_eq!((sender.transfer_registrations, receiver.transfer_registrations), (1, 1));
}

#[test]
#[ignore = "needs an RDMA device"]
fn shareable_memory_is_registered_once_for_as_long_as_it_is_mapped() {
    const LEN: usize = (1 << 20) + 4096;
    let mut cluster = Cluster::new([builder(Rc), builder(Rc)]);
    let peer = cluster.connect(0, 1);
    for segments in 1..=2 {
        let [mut source, mut sink] = [0, 1].map(|at| cluster.0[at].allocate_shared(LEN).unwrap());
        for round in 0..3 {
            let byte = 10 * segments as u8 + round;
            source.fill(byte);
            let sent = cluster.0[0].send_tagged(peer, 7, source).unwrap();
            sink = cluster.finish(1, |worker| worker.recv_tagged(7, sink).unwrap()).buffer;
            source = cluster.finish(0, |_| sent).buffer;
            assert!(sink.iter().all(|&it| it == byte));
        }
        // Each segment is unmapped, and the next is likely to get its address.
        drop((source, sink));
        for worker in &mut cluster.0 {
            let counted = counters(worker, Rc);
            assert_eq!(
                (counted.segment_registrations, counted.transfer_registrations),
                (segments, 0)
            );
            worker.housekeep();
        }
    }
    assert_eq!(counters(&cluster.0[1], Rc).read_bytes, 6 * LEN as u64);
}

/// Admits whoever brings the password, and notes the last event.
struct Login {
    password: PrivateData,
    last_event: Option<EventKind>,
}

impl Handler<Transports> for Login {
    fn on_request(&mut self, cx: &mut Context<Transports>, request: &ConnectRequest) -> Verdict {
        assert_eq!(cx.transport().rdma_counters(Rc).unwrap().accepted, 0);
        if request.private_data == self.password { Verdict::Accept } else { Verdict::Reject }
    }

    fn on_event(&mut self, _cx: &mut Context<Transports>, event: Event) {
        self.last_event = Some(event.kind);
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn listener_sees_private_data_then_rejects_or_accepts_through_rdma_cm() {
    let [mut server, mut client] = [(); 2].map(|()| builder(Rc).port(None).build().unwrap());
    let listener = server.listen(&":0".parse().unwrap()).unwrap();
    let name = server.listener_name(listener).unwrap();
    let password = PrivateData::new(&pattern(PrivateData::MAX_BYTES)).unwrap();
    for (offered, outcome) in [
        (PrivateData::new(b"guess").unwrap(), EventKind::Failed(Error::Rejected)),
        (password, EventKind::Connected),
    ] {
        client.connect_with(Connect::listener(name).private_data(offered)).unwrap();
        let [mut login, mut outcomes] = [(); 2].map(|()| Login { password, last_event: None });
        let event = eventually(|| {
            server.progress(&mut login);
            client.progress(&mut outcomes);
            outcomes.last_event
        });
        assert_eq!(event, outcome);
    }
    server.progress(&mut Hold);
    let counted = counters(&server, Rc);
    assert_eq!((counted.rejected, counted.accepted), (1, 1));
}
