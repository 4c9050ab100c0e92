//! One side of a conversation between two releases. It is built against each, with the older API.
//!
//! `peer serve NAME` prints its listener's name and its address, and answers one caller.
//! `peer call TARGET` uses each protocol, checks the answers, and prints its transport or its error.

use std::error::Error;
use std::time::{Duration, Instant};

use spinwire::{
    Access, Atomic, Buffer, Completion, Connect, Context, Endpoint, Event, EventKind, Handler,
    HeapBuffer, Key, Message, Posted, Tag, Worker,
};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const PATIENCE: Duration = Duration::from_secs(60);
const LONGEST: usize = 300_001;
const KEY_TAG: u64 = 0;
const DATA_TAG: u64 = 1;

#[derive(Default)]
struct Seen {
    events: Vec<Event>,
    messages: Vec<(Vec<u8>, Vec<u8>)>,
}

impl Handler for Seen {
    fn on_message(&mut self, _: &mut Context, message: Message<'_>) {
        self.messages.push((message.header().into(), message.data().unwrap_or_default().into()));
    }

    fn on_event(&mut self, _: &mut Context, event: Event) {
        if !matches!(event.kind, EventKind::Writable | EventKind::Stalled) {
            self.events.push(event);
        }
    }
}

struct Side {
    worker: Worker,
    seen: Seen,
}

fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|at| (at * 7 + len) as u8).collect()
}

impl Side {
    fn until(&mut self, holds: impl Fn(&Seen) -> bool) -> Result {
        let start = Instant::now();
        while !holds(&self.seen) {
            self.worker.wait(&mut self.seen, Duration::from_millis(100));
            if start.elapsed() > PATIENCE {
                return Err("the other side does not answer".into());
            }
        }
        Ok(())
    }

    fn next_event(&mut self) -> Result<Event> {
        self.until(|seen| !seen.events.is_empty())?;
        Ok(self.seen.events.remove(0))
    }

    fn finish(&mut self, posted: Posted) -> Result<Completion> {
        Ok(self.worker.wait_for(&mut self.seen, posted, PATIENCE)?.checked()?)
    }

    fn receive(&mut self, tag: u64) -> Result<Completion> {
        let posted = self.worker.recv_tagged(tag, Buffer::zeroed(LONGEST))?;
        self.finish(posted)
    }

    /// Both sides do the same, so that each release is initiator and target.
    fn converse(&mut self, peer: Endpoint) -> Result {
        let memory = Buffer::from_vec(vec![0u64; LONGEST / 8 + 2]);
        let region = self.worker.register(memory, Access::READ | Access::WRITE | Access::ATOMIC)?;
        let key = self.worker.key(region)?.to_bytes();
        let _ = self.worker.send_tagged(peer, KEY_TAG, Buffer::copy_of(&key))?;
        let key = Key::from_bytes(self.receive(KEY_TAG)?.data())?;

        for len in [0, 8, 33, 1024, 9000, 70_000, LONGEST] {
            let data = pattern(len);
            for tag in [Tag::new(DATA_TAG), Tag::new(DATA_TAG).synchronous()] {
                let _ = self.worker.send_tagged(peer, tag.extra(7), Buffer::copy_of(&data[..]))?;
                let received = self.receive(DATA_TAG)?;
                assert!(received.data() == data && received.extra == 7, "tagged, {len} bytes");
            }
            let _ = self.worker.put(peer, &key, 8, Buffer::copy_of(&data[..]))?;
            self.worker.fence(peer)?;
            let get = self.worker.get(peer, &key, 8, Buffer::zeroed(len))?;
            assert!(self.finish(get)?.buffer[..] == data, "put and get, {len} bytes");
        }
        for expected in [0, 5] {
            let add = self.worker.fetch_atomic(peer, &key, 0, Atomic::Add(5u64))?;
            assert_eq!(self.finish(add)?.fetched, expected);
        }

        // More than the credit, so that grants must pass.
        let message = |number: usize| (number.to_le_bytes().to_vec(), pattern(number * 37 % 2000));
        for (header, data) in (0..1500).map(message) {
            let id = spinwire::Active::new(1).header(&header)?;
            let _ = self.worker.send(peer, id, Buffer::copy_of(&data[..]))?;
        }
        self.until(|seen| seen.messages.len() == 1500)?;
        assert!(self.seen.messages.iter().cloned().eq((0..1500).map(message)), "active messages");
        Ok(())
    }

    fn serve(&mut self, name: &str) -> Result {
        let listener = self.worker.listen(&name.parse()?)?;
        println!("{} {}", self.worker.listener_name(listener)?, self.worker.address());
        let peer = self.next_event()?.endpoint;
        self.converse(peer)?;
        // Heartbeats may be on, and give events that the older API cannot name.
        self.until(|seen| seen.events.iter().any(|event| event.kind == EventKind::Closed))
    }

    fn call(&mut self, target: &str) -> Result {
        let connect = match target.parse() {
            Ok(address) => Connect::address(&address),
            Err(_) => Connect::listener(target.parse()?),
        };
        let peer = self.worker.connect_with(connect)?;
        if let EventKind::Failed(error) = self.next_event()?.kind {
            println!("{error}");
            return Ok(());
        }
        println!("{}", self.worker.endpoint_info(peer)?.transport.unwrap_or_default());
        self.converse(peer)?;
        let close = self.worker.close(peer, PATIENCE)?;
        self.finish(close).map(drop)
    }
}

fn main() -> Result {
    let worker = Worker::builder().may_sleep(true).build()?;
    let mut side = Side { worker, seen: Seen::default() };
    match &std::env::args().collect::<Vec<_>>()[1..] {
        [role, name] if role == "serve" => side.serve(name),
        [role, target] if role == "call" => side.call(target),
        _ => Err("usage: peer serve NAME | peer call TARGET".into()),
    }
}
