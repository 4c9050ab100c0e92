//! Workers on loopback, and traffic between two of them that checks itself.

use std::time::Duration;

pub use spinwire::conformance::deadline::eventually as until;
pub use spinwire::conformance::node::Node;
use spinwire::{
    Buffer, Builder, Connect, Endpoint, Error, HeapBuffer, Match, Posted, TransportKind,
};

pub const NETWORK: [TransportKind; 2] = [TransportKind::Tcp, TransportKind::Udp];

/// A worker that the network reaches on loopback alone.
pub fn on_loopback(transports: &[TransportKind]) -> Builder {
    let builder = Builder::ignoring_environment().transports(transports.iter().copied());
    builder.interfaces(["127.0.0.1"]).port(Some(0))
}

/// Closes an endpoint, and says how that went.
pub fn close(node: &mut Node, peer: Endpoint, timeout: Duration) -> Result<(), Error> {
    let closing = node.worker.close(peer, timeout)?;
    node.worker.wait_for(&mut node.seen, closing, Duration::from_secs(60))?.status
}

/// Two workers, and the endpoint that each has for the other.
pub struct Talk<'a> {
    pub nodes: [&'a mut Node; 2],
    pub peers: [Endpoint; 2],
}

impl<'a> Talk<'a> {
    pub fn by_address(client: &'a mut Node, server: &'a mut Node) -> Self {
        let connect = Connect::address(&server.worker.address());
        Self::new(client, server, connect, || {})
    }

    /// `between` is whatever else must run for bytes to get across.
    pub fn new(
        client: &'a mut Node,
        server: &'a mut Node,
        connect: Connect,
        mut between: impl FnMut(),
    ) -> Self {
        client.worker.connect_with(connect).unwrap();
        let mut peers = [None; 2];
        let peers = until(|| {
            between();
            client.poll();
            server.poll();
            assert_eq!(client.failure(), None);
            peers = [
                peers[0].or(client.seen.connected.pop_front()),
                peers[1].or(server.seen.connected.pop_front()),
            ];
            Some([peers[0]?, peers[1]?])
        });
        Self { nodes: [client, server], peers }
    }

    pub fn transport(&self) -> &'static str {
        self.nodes[0].transport_of(self.peers[0])
    }

    pub fn pass(&mut self) {
        self.nodes.iter_mut().for_each(|node| _ = node.poll());
    }

    pub fn check(&mut self) {
        self.exchange(&[0, 8, 3000, 100_003, 300_000], || {});
    }

    /// Sends messages of these lengths both ways, and checks that each arrives once and in order.
    pub fn exchange(&mut self, lengths: &[usize], mut between: impl FnMut()) {
        const SENT: u64 = 0;
        let content = |number: usize| -> Vec<u8> {
            (0..lengths[number]).map(|at| (at + at / 251 + 7 * number) as u8).collect()
        };
        for (node, peer) in self.nodes.iter_mut().zip(self.peers) {
            for (number, &len) in lengths.iter().enumerate() {
                // Receives take any tag, so a message out of order lands in the wrong one.
                let wanted = Match::ANY.from(peer);
                let receive = node.worker.recv_tagged(wanted, Buffer::zeroed(len)).unwrap();
                let Posted::Pending(request) = receive else { panic!("a message came twice") };
                node.worker.set_request_data(request, number as u64 + 1).unwrap();
            }
        }
        for (node, peer) in self.nodes.iter_mut().zip(self.peers) {
            for number in 0..lengths.len() {
                let data = Buffer::copy_of(&content(number)[..]);
                let send = node.worker.send_tagged(peer, number as u64, data).unwrap();
                if let Posted::Done(completion) = send {
                    node.seen.completions.push_back(completion);
                }
            }
        }
        until(|| {
            between();
            self.pass();
            let has_all = |node: &&mut Node| node.seen.completions.len() == 2 * lengths.len();
            self.nodes.iter().all(has_all).then_some(())
        });
        for completion in self.nodes.iter_mut().flat_map(|node| node.seen.completions.drain(..)) {
            let completion = completion.checked().unwrap();
            if completion.user_data != SENT {
                assert_eq!(completion.tag, completion.user_data - 1);
                assert!(completion.data() == content(completion.tag as usize));
            }
        }
    }
}
