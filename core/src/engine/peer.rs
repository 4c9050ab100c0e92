//! What a worker knows of one peer.

use super::operation::ROLL;
use crate::{
    Error, Traffic, WorkerId,
    credit::{Allowance, Credit, Ledger},
    memory::List,
    protocol::{close::Closing, flush::Flushes, remote::Attachments, wireup::Wireup},
    store::{BLOCK_BYTES, RECORD_PEER, RECORD_QUEUE},
    transport::{LinkId, Properties},
    wire::Terms,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum State {
    /// Our link is not up yet, or we wait to try again.
    #[default]
    Dialing,
    /// We have asked, and wait for the welcome.
    Requested,
    /// We were welcomed, and have yet to say that we are ready.
    Confirming,
    /// The peer has asked a listener, and the program has yet to answer.
    Asking,
    /// We have welcomed the peer, and wait until it is ready.
    Welcomed,
    Open,
    Ended(Error),
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Dialing => "dialing",
            Self::Requested => "requested",
            Self::Confirming => "confirming",
            Self::Asking => "asking",
            Self::Welcomed => "welcomed",
            Self::Open => "open",
            Self::Ended(_) => "ended",
        }
    }
}

bitflags::bitflags! {
    /// Control frames that wait for room on the link. They need no credit and pass queued data.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub(crate) struct Owed: u8 {
        const HELLO = 1;
        const WELCOME = 2;
        const READY = 4;
        const GRANT = 8;
        const STARVED = 16;
        const PROBED = 32;
        const PROBE = 64;
        const ATTACHMENTS = 128;
    }

    /// What the handler has yet to hear. All but `ENDED` come before held messages, in this order.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub(crate) struct News: u8 {
        const REQUEST = 1;
        const CONNECTED = 2;
        const STALLED = 4;
        const WRITABLE = 8;
        const ENDED = 16;
    }
}

/// The size thresholds of one endpoint, computed at wireup.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sizes {
    pub link: Properties,
    /// The longest immediate send or put.
    pub immediate: usize,
    /// The longest tagged message that is sent unasked.
    pub eager: usize,
    /// The longest active message that is sent unasked.
    pub lent: usize,
    pub peer_grows: bool,
}

impl Sizes {
    pub fn new(mut link: Properties, terms: Terms) -> Self {
        link.max_gathered = link.max_gathered.max(link.max_body);
        link.max_copy = link.max_copy.max(8) & !7;
        let lent = terms.lent_bytes as usize;
        let immediate = link.max_body.min(lent);
        let half_credit = (terms.credit.blocks as usize / 2).saturating_mul(BLOCK_BYTES);
        Self {
            link,
            immediate,
            eager: link.eager_limit.min(half_credit).max(immediate),
            lent,
            peer_grows: terms.grows,
        }
    }
}

impl Default for Sizes {
    fn default() -> Self {
        Self { link: Properties::new("", 0), immediate: 0, eager: 0, lent: 0, peer_grows: false }
    }
}

/// The message whose `More` frames are arriving.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Assembly {
    pub record: u32,
    /// The receive that matched its first frame; else its data goes to the store.
    pub request: Option<u32>,
}

/// The memory that the transport is filling with a frame's body.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Filling {
    Request { request: u32, len: usize },
    Region(u32),
}

/// The fields that every message touches come first.
#[repr(C)]
pub(crate) struct Peer<Name> {
    /// Data shorter than this may skip the queue: zero unless the peer is open with none queued.
    pub express_below: usize,
    /// Meaningful while `linked`.
    pub link: LinkId,
    /// Open, and not closing.
    pub receiving: bool,
    pub paused: bool,
    pub news: News,
    pub owed: Owed,
    pub inbox: List<RECORD_QUEUE>,
    pub assembly: Option<Assembly>,
    pub allowance: Allowance,
    pub ledger: Ledger,
    pub traffic: Traffic,
    pub user_data: u64,

    pub state: State,
    pub linked: bool,
    /// In the worker's `attention` list.
    pub attended: bool,
    /// An immediate operation was refused, so room is news.
    pub wants_room: bool,
    /// Whether the last message of a stream was left for the sender to copy.
    pub senders_turn: bool,
    pub id: Option<WorkerId>,
    pub sizes: Sizes,
    /// Requests in the `Sends` lane.
    pub queued: usize,
    /// The lists of each [`Roll`](super::operation::Roll).
    pub rolls: [List<ROLL>; 3],
    pub records: List<RECORD_PEER>,
    pub filling: Option<Filling>,
    pub flushes: Flushes,
    pub closing: Option<Closing>,
    pub attachments: Attachments,
    pub wireup: Wireup<Name>,
}

impl<Name> Default for Peer<Name> {
    fn default() -> Self {
        Self {
            express_below: 0,
            link: LinkId(0),
            receiving: false,
            paused: false,
            news: News::empty(),
            owed: Owed::empty(),
            inbox: List::default(),
            assembly: None,
            allowance: Allowance::default(),
            ledger: Ledger::default(),
            traffic: Traffic::default(),
            user_data: 0,
            state: State::default(),
            linked: false,
            attended: false,
            wants_room: false,
            senders_turn: false,
            id: None,
            sizes: Sizes::default(),
            queued: 0,
            rolls: Default::default(),
            records: List::default(),
            filling: None,
            flushes: Flushes::default(),
            closing: None,
            attachments: Attachments::default(),
            wireup: Wireup::default(),
        }
    }
}

impl<Name> Peer<Name> {
    #[inline]
    pub fn is_open(&self) -> bool {
        matches!(self.state, State::Open)
    }

    /// Whether an operation that starts now would overtake none.
    #[inline]
    pub fn is_clear(&self) -> bool {
        self.express_below != 0
    }

    /// Whether a whole message may go straight to its receive or handler.
    #[inline(always)]
    pub fn takes_plain(&self) -> bool {
        self.receiving && self.assembly.is_none()
    }

    #[inline(always)]
    pub fn count_sent(&mut self, cost: Credit, len: usize) {
        self.allowance.spend(cost);
        self.traffic.messages_sent += 1;
        self.traffic.bytes_sent += len as u64;
    }

    #[inline]
    pub fn check_usable(&self) -> Result<(), Error> {
        match self.state {
            State::Ended(error) => Err(error),
            _ if self.closing.is_some() => Err(Error::Closed),
            _ => Ok(()),
        }
    }

    /// Brings the hot path's summaries up to date with `state`, `closing` and `queued`.
    #[inline]
    pub fn refresh(&mut self) {
        self.receiving = self.is_open() && self.closing.is_none();
        self.express_below =
            if self.receiving && self.queued == 0 { self.sizes.immediate + 1 } else { 0 };
    }

    /// Why an immediate operation on `len` bytes cannot go now.
    #[cold]
    pub fn refuse(&mut self, len: usize) -> Error {
        if let Err(error) = self.check_usable() {
            error
        } else if !self.is_open() {
            Error::NotConnected
        } else if len > self.sizes.immediate {
            Error::TooLong { limit: self.sizes.immediate }
        } else {
            self.wants_room = true;
            self.traffic.refusals += 1;
            Error::Full
        }
    }
}
