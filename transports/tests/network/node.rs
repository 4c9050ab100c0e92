//! A worker that remembers what it saw, and traffic that checks itself.

use std::time::{Duration, Instant};

use spinwire::{
    Buffer, Builder, Completion, Connect, Context, Endpoint, Error, Event, EventKind, Handler,
    HeapBuffer, Match, Name, Posted, TransportKind, Worker,
};

pub const NETWORK: [TransportKind; 2] = [TransportKind::Tcp, TransportKind::Udp];
const DEADLINE: Duration = Duration::from_secs(90);

/// A worker that the network reaches on loopback alone.
pub fn on_loopback(transports: &[TransportKind]) -> Builder {
    let builder = Builder::ignoring_environment().transports(transports.iter().copied());
    builder.interfaces(["127.0.0.1"]).port(Some(0))
}

#[derive(Default)]
pub struct Seen {
    pub events: Vec<Event>,
    completions: Vec<Completion>,
}

impl Handler for Seen {
    fn on_event(&mut self, _: &mut Context, event: Event) {
        self.events.push(event);
    }

    fn on_completion(&mut self, _: &mut Context, completion: Completion) {
        self.completions.push(completion);
    }
}

pub struct Node {
    pub worker: Worker,
    pub seen: Seen,
}

impl Node {
    pub fn new(builder: Builder) -> Self {
        Self { worker: builder.build().unwrap(), seen: Seen::default() }
    }

    pub fn pass(&mut self) {
        self.worker.progress(&mut self.seen);
    }

    pub fn listen(&mut self, name: &str) -> Name {
        let listener = self.worker.listen(&name.parse().unwrap()).unwrap();
        self.worker.listener_name(listener).unwrap()
    }

    pub fn transport_of(&self, peer: Endpoint) -> &'static str {
        self.worker.endpoint_info(peer).unwrap().transport.unwrap()
    }

    pub fn failure(&self) -> Option<(Endpoint, Error)> {
        self.seen.events.iter().find_map(|event| match event.kind {
            EventKind::Failed(error) => Some((event.endpoint, error)),
            _ => None,
        })
    }

    fn take_connected(&mut self) -> Option<Endpoint> {
        let at = self.seen.events.iter().position(|event| event.kind == EventKind::Connected)?;
        Some(self.seen.events.remove(at).endpoint)
    }

    fn note(&mut self, posted: Posted) {
        if let Posted::Done(completion) = posted {
            self.seen.completions.push(completion);
        }
    }
}

/// Repeats `step` until it has an answer.
#[track_caller]
pub fn until<T>(mut step: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(answer) = step() {
            return answer;
        }
        assert!(start.elapsed() < DEADLINE, "no end in sight");
        match start.elapsed().as_millis() {
            ..20 => std::thread::yield_now(),
            _ => std::thread::sleep(Duration::from_micros(20)),
        }
    }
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
            client.pass();
            server.pass();
            assert_eq!(client.failure(), None);
            peers = [peers[0].or(client.take_connected()), peers[1].or(server.take_connected())];
            Some([peers[0]?, peers[1]?])
        });
        Self { nodes: [client, server], peers }
    }

    pub fn transport(&self) -> &'static str {
        self.nodes[0].transport_of(self.peers[0])
    }

    pub fn pass(&mut self) {
        self.nodes.iter_mut().for_each(|node| node.pass());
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
                node.note(send);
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
