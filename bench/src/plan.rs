//! What one run measures.

use std::fmt::Write;
use std::net::SocketAddr;
use std::time::Duration;

use spinwire::TransportKind;

/// Defines the values of an option, each with the word that names it and a line of help.
macro_rules! choices {
    ($type:ident { $($variant:ident = $name:literal: $help:literal,)* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $type {
            $(#[doc = $help] $variant,)*
        }

        impl $type {
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }

        impl clap::ValueEnum for $type {
            fn value_variants<'a>() -> &'a [Self] {
                &[$(Self::$variant,)*]
            }

            fn to_possible_value(&self) -> Option<clap::builder::PossibleValue> {
                let help = match self {
                    $(Self::$variant => $help,)*
                };
                Some(clap::builder::PossibleValue::new(self.name()).help(help))
            }
        }
    };
}

choices!(Test {
    TagLatency = "tag-lat": "Ping-pong of tagged messages; half a round trip",
    SyncLatency = "sync-lat": "The same with synchronous sends",
    ActiveLatency = "am-lat": "The same with active messages",
    TagDepth = "tag-depth": "tag-lat behind --depth receives that never match",
    PutLatency = "put-lat": "Each side puts, then spins on its own memory; half a round trip",
    AddLatency = "fadd-lat": "One fetch-and-add at a time",
    LineLatency = "line-lat": "Ping-pong of a bare cache line, without Spinwire: the floor",
    TagBandwidth = "tag-bw": "A stream of tagged messages",
    ActiveBandwidth = "am-bw": "A stream of active messages",
    PutBandwidth = "put-bw": "A stream of puts",
    GetBandwidth = "get-bw": "A stream of gets",
    PublishLatency = "pub-lat": "Ping-pong over two topics; half a round trip",
    PublishBandwidth = "pub-bw": "A topic's stream to one subscriber",
    PublishFanOut = "pub-fan": "The publisher's time for a message that --readers subscribers get",
});

choices!(Wait {
    Spin = "spin": "Poll without pause",
    Yield = "yield": "Offer the CPU after each empty poll",
    Sleep = "sleep": "Sleep on the worker's descriptor",
});

choices!(Memory {
    Heap = "heap": "Ordinary memory",
    Shared = "shared": "The worker's shareable memory",
});

impl Test {
    pub fn is_stream(self) -> bool {
        use Test::*;
        matches!(self, TagBandwidth | ActiveBandwidth | PutBandwidth | GetBandwidth)
            || matches!(self, PublishBandwidth | PublishFanOut)
    }

    pub fn is_topic(self) -> bool {
        matches!(self, Self::PublishLatency | Self::PublishBandwidth | Self::PublishFanOut)
    }

    /// The fewest bytes that the test can work with.
    pub fn least_size(self) -> usize {
        if self.is_topic() { 8 } else { usize::from(self == Self::PutLatency) }
    }

    /// The one size that the test can have, if it has no choice.
    pub fn fixed_size(self) -> Option<usize> {
        matches!(self, Self::AddLatency | Self::LineLatency).then_some(8)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    pub test: Test,
    /// `None` for the best that reaches the peer.
    pub transport: Option<TransportKind>,
    pub connect: Option<SocketAddr>,
    pub cpus: Option<[usize; 2]>,
    pub size: usize,
    /// `None` for as many as fill `duration`.
    pub iters: Option<u64>,
    pub duration: Duration,
    /// Iterations each second, if they are paced.
    pub rate: Option<u64>,
    pub wait: Wait,
    pub memory: Memory,
    pub depth: usize,
    pub idle_peers: usize,
    pub idle_transport: Option<TransportKind>,
    /// A topic's reliable subscribers, and its lossy ones that sleep.
    pub readers: usize,
    pub idle_readers: usize,
    pub group: Option<SocketAddr>,
    pub batch: bool,
    /// Whether a tagged stream's receiver tests each request, and so needs no handler.
    pub test_requests: bool,
    /// Whether tagged messages take the loops that a user would first write.
    pub plain: bool,
    pub verify: bool,
    pub percentiles: bool,
}

impl Plan {
    pub fn new(test: Test) -> Self {
        Self {
            test,
            transport: None,
            connect: None,
            cpus: None,
            size: 8,
            iters: None,
            duration: Duration::from_millis(500),
            rate: None,
            wait: Wait::Spin,
            memory: Memory::Heap,
            depth: if test == Test::TagDepth { 1000 } else { 0 },
            idle_peers: 0,
            idle_transport: None,
            readers: 1,
            idle_readers: 0,
            group: None,
            batch: false,
            test_requests: false,
            plain: false,
            verify: false,
            percentiles: !test.is_stream(),
        }
    }

    /// The operations in flight, each with a buffer of its own.
    pub fn window(&self) -> usize {
        if self.test.is_stream() { ((4 << 20) / self.size.max(1)).clamp(2, 64) } else { 1 }
    }

    /// How many sends of each window say that another follows.
    pub fn hinted_sends(&self) -> usize {
        if self.batch { self.window() - 1 } else { 0 }
    }

    pub fn is_loopback(&self) -> bool {
        self.transport == Some(TransportKind::Loopback)
    }

    pub fn idle_transport(&self) -> TransportKind {
        let same = self.transport.filter(|_| !self.is_loopback());
        self.idle_transport.or(same).unwrap_or(TransportKind::Shm)
    }

    /// What another process needs to know, as the arguments of `run`.
    pub fn to_arguments(&self) -> String {
        let mut text = self.test.name().to_owned();
        let mut add = |option: &str, value: Option<String>| {
            if let Some(value) = value {
                let _ = write!(text, " --{option} {value}");
            }
        };
        add("transport", self.transport.map(|kind| kind.to_string()));
        add("cpus", self.cpus.map(|[first, second]| format!("{first},{second}")));
        add("size", Some(self.size.to_string()));
        add("wait", Some(self.wait.name().into()));
        add("memory", Some(self.memory.name().into()));
        add("depth", Some(self.depth.to_string()));
        add("idle-peers", Some(self.idle_peers.to_string()));
        add("idle-transport", self.idle_transport.map(|kind| kind.to_string()));
        add("readers", self.test.is_topic().then(|| self.readers.to_string()));
        add("group", self.group.map(|group| group.to_string()));
        add("batch", self.batch.then(String::new));
        add("test-requests", self.test_requests.then(String::new));
        add("plain", self.plain.then(String::new));
        add("verify", self.verify.then(String::new));
        text
    }
}
