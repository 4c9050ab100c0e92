//! Lengths that do not fit 31 bits, or one system call.

use crate::support::*;

tests!([shm tcp udp]
    #[ignore = "needs 5 GiB of memory"]
    message_put_and_get_above_2_gib_are_exact,
);

const LEN: usize = (2 << 30) + 4099;

/// Filling and checking this much keeps a worker from answering for seconds. Jumbo datagrams spare
/// millions of system calls.
fn patient_node(kind: TransportKind) -> Node {
    Node::with(builder(kind).silence_timeout(None).udp_datagram_bytes(16_000))
}

fn message_put_and_get_above_2_gib_are_exact(kind: TransportKind) {
    let mut node = patient_node(kind);
    let (mut child, peer) = node.invite(kind, |kind, parent| {
        let mut node = patient_node(kind);
        let peer = node.call(&parent);
        let receive = node.recv_tagged(1, Buffer::zeroed(LEN)).unwrap();
        let message = node.finish(receive).checked().unwrap();
        assert!(is_content(1, LEN, message.data()));

        let region = node.register(message.buffer, Access::READ | Access::WRITE).unwrap();
        parent.tell(key_text(node.key(region).unwrap()));
        assert_eq!(node.bury(peer), EventKind::Closed);
        let deregistration = node.deregister(region).unwrap();
        assert!(is_content(2, LEN, &node.finish(deregistration).buffer));
    });
    let send = node.send_tagged(peer, 1, content(1, LEN)).unwrap();
    let mut buffer = node.finish(send).checked().unwrap().buffer;
    buffer.fill(0);

    let key = parse_key(&node.hear::<String>(&child));
    let get = node.get(peer, &key, 0, buffer).unwrap();
    let mut buffer = node.finish(get).checked().unwrap().buffer;
    assert!(is_content(1, LEN, &buffer));

    stream::fill(2, &mut buffer);
    let put = node.put(peer, &key, 0, buffer).unwrap();
    node.finish(put).checked().unwrap();
    let closing = node.close(peer, PATIENCE).unwrap();
    node.finish(closing).checked().unwrap();
    node.join(&mut child);
}
