//! Chosen datagrams are lost, by a relay on loopback.

use std::net::{SocketAddr, UdpSocket};
use std::time::Instant;

use spinwire::Connect;
use spinwire::TransportKind::Udp;

use crate::node::{Node, Talk, on_loopback, until};

struct Relay {
    socket: UdpSocket,
    /// The client, once it has spoken, and the server.
    ends: [SocketAddr; 2],
    /// How many of each end's next datagrams are lost.
    lose_next: [u32; 2],
}

impl Relay {
    fn pass(&mut self) {
        let mut bytes = [0; 2048];
        while let Ok((len, sender)) = self.socket.recv_from(&mut bytes) {
            let from = usize::from(sender == self.ends[1]);
            self.ends[from] = sender;
            match &mut self.lose_next[from] {
                0 => _ = self.socket.send_to(&bytes[..len], self.ends[1 - from]).unwrap(),
                left => *left -= 1,
            }
        }
    }
}

/// The core's seeded tests bound the time of recovery; `--nocapture` shows it on a real socket.
#[test]
fn lost_greetings_tails_and_acknowledgements_are_made_good_once_and_in_order() {
    let [mut client, mut server] = [(); 2].map(|()| Node::with(on_loopback(&[Udp])));
    let address = server.listen_on("127.0.0.1:0").socket_addr().unwrap();
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.set_nonblocking(true).unwrap();
    let connect = Connect::listener(socket.local_addr().unwrap().into());
    let mut relay = Relay { socket, ends: [address; 2], lose_next: [2, 2] };
    let mut talk = Talk::new(&mut client, &mut server, connect, || relay.pass());
    for (messages, lost) in [(1, [1, 0]), (1, [3, 0]), (10, [10, 0]), (10, [10, 10]), (1, [0, 3])] {
        let start = Instant::now();
        relay.lose_next = lost;
        talk.exchange(&vec![100; messages], || relay.pass());
        println!("{lost:?} lost of {messages} each way: {:?}", start.elapsed());
        until(|| {
            relay.pass();
            talk.pass();
            (relay.lose_next == [0, 0]).then_some(())
        });
    }
    talk.exchange(&[8], || relay.pass());
    let counters = client.worker.transport().udp_counters().unwrap();
    assert!(counters.retransmitted >= 10, "{counters:?}");
}
