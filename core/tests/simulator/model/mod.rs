//! A plain account of what each program has done, against which its worker's answers are checked.
//!
//! Every operation has a number, which also tells the order in which they were posted. A message
//! carries its number as its id or its extra bits, and the number gives its bytes.

mod audit;
mod completions;
mod memory;

use std::sync::LazyLock;

use spinwire_core::{Address, Endpoint, Error, Listener, Request, Stored, WorkerId};

pub use memory::{Area, COUNTER_BYTES};

use crate::{
    machine::{adapter::Adapter, heap::Block},
    random::{log, singleton},
};

pub type Context = spinwire_core::Context<Adapter>;

singleton!(Model);

/// What a receive or a get finds in its buffer beforehand.
pub const BLANK: u8 = 0xaa;
pub const LONGEST: usize = 4096;

/// The bytes that go with a number.
pub fn payload(number: usize, len: usize) -> &'static [u8] {
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let hash = |at: u64| (at * at + at).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56;
        (0..2 * LONGEST as u64).map(|at| hash(at) as u8).collect()
    });
    &NOISE[number * 37 % LONGEST..][..len]
}

/// One life of a node.
pub struct Process {
    pub address: Address,
    pub is_alive: bool,
    /// The channels that it has neither closed nor released.
    pub channels: Vec<usize>,
    pub pending: Vec<(Request, usize)>,
    /// Kept and claimed messages.
    pub stored: Vec<(Stored, usize)>,
    pub areas: Vec<usize>,
    pub listener: Option<Listener>,
    /// A forgotten receive may keep its request for good, so there is at most one.
    pub forgot_receive: bool,
}

/// One side of a connection.
pub struct Channel {
    pub process: usize,
    pub endpoint: Endpoint,
    /// The other side's process and channel, once known.
    pub peer: Option<usize>,
    pub twin: Option<usize>,
    pub connected: bool,
    pub ended: bool,
    pub paused: bool,
    pub released: bool,
    /// This side has given up messages that it had not seen.
    pub discards: bool,
    pub fences: u32,
    /// The operations posted on it, and how many of them have a flush after them.
    pub operations: Vec<usize>,
    pub flushed: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Wanted {
    pub tag: u64,
    pub mask: u64,
    pub source: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sort {
    Active { header_len: usize },
    Tagged { tag: u64, synchronous: bool },
}

/// The receiver's first sight of a message.
#[derive(Clone, Copy, Debug)]
pub struct Sight {
    pub channel: usize,
    /// The receive or claim that took a tagged message.
    pub taker: Option<usize>,
    /// The receive or fetch that got its data.
    pub reader: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
pub struct Message {
    pub sort: Sort,
    pub len: usize,
    pub sight: Option<Sight>,
}

/// A range of an area.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub area: usize,
    pub offset: usize,
    pub len: usize,
}

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Send,
    Receive(Wanted),
    Fetch {
        message: usize,
    },
    /// A put, or an atomic on a word of its own.
    Write {
        span: Span,
        fetches: bool,
    },
    /// An addition of one to an area's first word.
    Count {
        area: usize,
        fetches: bool,
    },
    Get(Span),
    Flush,
    Close,
    Deregister,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Pending,
    /// It was refused or cancelled, so it must have no effect.
    Void,
    Ended(Result<(), Error>),
    /// The program has not learnt how it ended.
    Unknown,
}

#[derive(Clone, Copy, Debug)]
pub struct Operation {
    pub process: usize,
    pub channel: Option<usize>,
    pub kind: Kind,
    /// What a send or a put's notification brings to the peer.
    pub message: Option<Message>,
    pub block: Option<Block>,
    pub scoped: bool,
    pub outcome: Outcome,
    /// The fences that came before it on its channel.
    pub fences: u32,
    /// The first flush or close that came after it.
    pub flush: Option<usize>,
    /// The number of operations when it ended.
    pub ended_at: usize,
}

#[derive(Default)]
pub struct Model {
    pub processes: Vec<Process>,
    /// The latest process of each node.
    pub nodes: Vec<usize>,
    pub channels: Vec<Channel>,
    pub operations: Vec<Operation>,
    pub areas: Vec<Area>,
    /// The channel of each call of `connect`, whose number is its private data.
    pub dials: Vec<usize>,
    /// Pairs of writes with a fence between, of which the first has not been seen to land.
    pub fenced_writes: Vec<(usize, usize)>,
    /// No connection has a reason to end.
    pub is_calm: bool,
    pub mix: Vec<crate::workload::Action>,
    /// The workload is over, and programs only finish what was begun.
    pub is_ending: bool,
}

impl Model {
    pub fn add_process(&mut self, node: usize, address: Address) -> usize {
        self.nodes[node] = self.processes.len();
        self.processes.push(Process {
            address,
            is_alive: true,
            channels: Vec::new(),
            pending: Vec::new(),
            stored: Vec::new(),
            areas: Vec::new(),
            listener: None,
            forgot_receive: false,
        });
        self.nodes[node]
    }

    pub fn process_with(&self, id: WorkerId) -> usize {
        let mut processes = self.processes.iter();
        processes.position(|process| process.address.id() == id).expect("no worker has this id")
    }

    /// The channel of an endpoint that may be new to the program.
    pub fn channel_for(&mut self, cx: &mut Context, process: usize, endpoint: Endpoint) -> usize {
        let mut known = self.channels.iter();
        if let Some(channel) =
            known.rposition(|it| it.process == process && it.endpoint == endpoint)
        {
            return channel;
        }
        let channel = self.channels.len();
        log!("process {process}: {endpoint:?} is channel {channel}");
        self.channels.push(Channel {
            process,
            endpoint,
            peer: None,
            twin: None,
            connected: false,
            ended: false,
            paused: false,
            released: false,
            discards: false,
            fences: 0,
            operations: Vec::new(),
            flushed: 0,
        });
        self.processes[process].channels.push(channel);
        cx.set_endpoint_data(endpoint, channel as u64).unwrap();
        channel
    }

    /// Notes that the program has closed or released a channel, with its stored messages.
    pub fn release(&mut self, channel: usize, discards: bool) {
        let Self { channels, processes, operations, .. } = self;
        channels[channel].released = true;
        channels[channel].discards |= discards;
        let process = &mut processes[channels[channel].process];
        process.channels.retain(|&open| open != channel);
        process.stored.retain(|&(_, message)| operations[message].sight().channel != channel);
    }

    pub fn begin(&mut self, process: usize, channel: Option<usize>, kind: Kind) -> usize {
        let number = self.operations.len();
        log!("process {process}: #{number} on channel {channel:?} is {kind:?}");
        let fences = channel.map_or(0, |channel| {
            self.channels[channel].operations.push(number);
            self.channels[channel].fences
        });
        self.operations.push(Operation {
            process,
            channel,
            kind,
            message: None,
            block: None,
            scoped: false,
            outcome: Outcome::Pending,
            fences,
            flush: None,
            ended_at: usize::MAX,
        });
        number
    }

    /// Makes `flush` answer for a channel's operations since the last one.
    pub fn cover(&mut self, channel: usize, flush: usize) {
        let Channel { operations, flushed, .. } = &mut self.channels[channel];
        for &number in &operations[std::mem::replace(flushed, operations.len())..] {
            self.operations[number].flush = Some(flush);
        }
    }
}

impl Operation {
    pub fn succeeded(&self) -> bool {
        self.outcome == Outcome::Ended(Ok(()))
    }

    /// Whether whatever comes after it on its channel may rely on it. A scope's operation may have
    /// failed without the model's knowledge.
    pub fn is_sure(&self) -> bool {
        self.succeeded() || (self.outcome == Outcome::Pending && !self.scoped)
    }

    pub fn sight(&self) -> Sight {
        self.message.and_then(|message| message.sight).unwrap()
    }
}

impl Wanted {
    /// Whether it matches a message that arrives on `channel`.
    pub fn matches(&self, message: &Message, channel: usize) -> bool {
        matches!(message.sort, Sort::Tagged { tag, .. } if (tag ^ self.tag) & self.mask == 0)
            && self.source.is_none_or(|source| source == channel)
    }
}
