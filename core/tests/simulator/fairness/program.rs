//! One worker's program: it keeps its streams full, and waits for its part of the operation.

use spinwire::HeapBuffer;
use spinwire_core::{
    Access, Buffer, Completion, Context, Endpoint, Error, Event, EventKind, Handler, Key, Message,
    Posted, Region, transport::Transport,
};

use super::{
    CONNECTED,
    stream::{Sort, Stream},
};

pub const STREAM_ID: u16 = 1;
pub const AWAITED_ID: u16 = 2;
/// The user data of the operation's requests. That of a stream's is the stream's index.
const AWAITED: u64 = u64::MAX;

/// The longest immediate send, one that takes several frames, and one that takes a rendezvous.
#[derive(Clone, Copy)]
pub struct Lengths {
    pub immediate: usize,
    pub eager: usize,
    pub long: usize,
}

#[derive(Clone, Copy)]
pub struct Peer {
    pub endpoint: Endpoint,
    pub key: Key,
}

#[derive(Default)]
pub struct Program {
    pub peers: [Option<Peer>; CONNECTED],
    pub streams: Vec<Stream>,
    pub awaited_messages: usize,
    pub awaited_wireup: Option<Endpoint>,
    /// An immediate send that has yet to be accepted.
    pub unsent: Option<(Endpoint, Vec<u8>)>,
    /// The peer whose link is being closed, which ends the streams on it.
    pub closing: Option<usize>,
    awaited_requests: usize,
    refills_in_handler: bool,
}

pub fn buffer(len: usize) -> Buffer {
    Buffer::zeroed(len)
}

pub fn register<T: Transport>(cx: &mut Context<T>, lengths: Lengths) -> (Region, Key) {
    let memory = Buffer::from_vec(vec![0u64; lengths.long / 8 + 2]);
    let region = cx.register(memory, Access::READ | Access::WRITE | Access::ATOMIC).unwrap();
    (region, cx.key(region).unwrap())
}

impl Program {
    pub fn new(refills_in_handler: bool) -> Self {
        Self { refills_in_handler, ..Self::default() }
    }

    /// What the program does between passes. Returns how many operations it has started.
    pub fn act<T: Transport>(&mut self, cx: &mut Context<T>) -> usize {
        self.unsent.take_if(|(peer, bytes)| match cx.try_send(*peer, AWAITED_ID, &bytes[..]) {
            Err(Error::Full) => false,
            result => result.map(|()| true).unwrap(),
        });
        (0..self.streams.len()).map(|index| self.fill(cx, index)).sum()
    }

    fn fill<T: Transport>(&mut self, cx: &mut Context<T>, index: usize) -> usize {
        let stream = &mut self.streams[index];
        match stream.fill(cx, self.peers[stream.peer].unwrap(), index as u64) {
            Err(_) if self.closing == Some(stream.peer) => 0,
            started => started.unwrap(),
        }
    }

    pub fn await_request<T: Transport>(&mut self, cx: &mut Context<T>, posted: Posted) {
        match posted {
            Posted::Done(completion) => completion.status.unwrap(),
            Posted::Pending(request) => {
                cx.set_request_data(request, AWAITED).unwrap();
                self.awaited_requests += 1;
            }
        }
    }

    pub fn is_done(&self) -> bool {
        self.awaited_requests + self.awaited_messages == 0 && self.awaited_wireup.is_none()
    }

    pub fn streams_to(&self, peer: usize) -> usize {
        self.streams.iter().filter(|it| it.peer == peer && it.sort != Sort::Receives).count()
    }

    pub fn forget_advances(&mut self) {
        self.streams.iter_mut().for_each(|stream| stream.has_advanced = false);
    }

    /// An immediate stream is excused if its own program has another on the link, which may use
    /// all the room. Receives advance when their sender does.
    pub fn has_advanced(&self) -> bool {
        self.streams.iter().all(|stream| {
            let is_excused = stream.sort.is_immediate() && self.streams_to(stream.peer) > 1;
            stream.has_advanced || is_excused || stream.sort == Sort::Receives
        })
    }
}

impl<T: Transport> Handler<T> for Program {
    fn on_message(&mut self, _: &mut Context<T>, message: Message<'_>) {
        self.awaited_messages -= usize::from(message.id() == AWAITED_ID);
    }

    fn on_completion(&mut self, cx: &mut Context<T>, completion: Completion) {
        if completion.user_data == AWAITED {
            completion.status.unwrap();
            self.awaited_requests -= 1;
            return;
        }
        let index = completion.user_data as usize;
        if self.closing != Some(self.streams[index].peer) {
            completion.status.unwrap();
        }
        self.streams[index].on_completion();
        if self.refills_in_handler {
            self.fill(cx, index);
        }
    }

    fn on_event(&mut self, _: &mut Context<T>, event: Event) {
        assert!(!matches!(event.kind, EventKind::Failed(_)) || self.closing.is_some(), "{event:?}");
        self.awaited_wireup.take_if(|it| *it == event.endpoint);
    }
}
