//! What a worker knows of one endpoint, apart from each protocol's own state.

use core::{hint::cold_path, mem};

use super::{ReceiveCredit, SendCredit, Senders, turns::Turns};
use crate::types::{
    BLOCK_BYTES, Blocker, Endpoint, Error, Handle, LinkId, Properties, Traffic, WorkerId,
};
use crate::wire::{Credit, ReceiveLimits};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum State {
    /// Our link is not up yet, or we wait to try again.
    #[default]
    Connecting,
    /// We have sent our hello.
    AwaitingWelcome,
    /// We were welcomed, and have yet to say that we are ready.
    SendingReady,
    /// The peer has called a listener, and the program has yet to answer.
    AwaitingVerdict,
    /// We have welcomed the peer.
    AwaitingReady,
    Open,
    Ended(Error),
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Connecting => "connecting",
            Self::AwaitingWelcome => "awaiting welcome",
            Self::SendingReady => "sending ready",
            Self::AwaitingVerdict => "awaiting verdict",
            Self::AwaitingReady => "awaiting ready",
            Self::Open => "open",
            Self::Ended(_) => "ended",
        }
    }
}

bitflags::bitflags! {
    /// Control frames that wait to be sent, in this order. As bits, they can never fill a queue.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub(crate) struct PendingControl: u16 {
        const HELLO = 1;
        const WELCOME = 2;
        const READY = 4;
        const GRANT = 8;
        const CREDIT_REQUEST = 16;
        const FLUSH_ACK = 32;
        const FLUSH_REQUEST = 64;
        const ATTACHMENTS = 128;
        const HEARTBEAT = 256;
        const DRAIN = 512;
        const DRAINED = 1024;
        const CLOSE = 2048;
    }

    /// What the handler has yet to hear. All but `ENDED` come before held messages, in this order.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub(crate) struct PendingEvents: u8 {
        const CONNECT_REQUEST = 1;
        const CONNECTED = 2;
        const STALLED = 4;
        const WRITABLE = 8;
        const SILENT = 16;
        const RESPONSIVE = 32;
        const DRAINING = 64;
        const ENDED = 128;
    }
}

/// The lengths at which an endpoint changes protocol, computed at wireup.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Thresholds {
    pub link: Properties,
    /// The longest immediate send or put.
    pub immediate: usize,
    /// The longest eager tagged message.
    pub eager_tagged: usize,
    /// The longest eager active message.
    pub eager_active: usize,
    /// The peer's store grows, so credit is worth waiting for.
    pub peer_grows: bool,
    /// The peer knows the frames of heartbeats and draining.
    pub peer_is_extended: bool,
    /// The messages that the peer had room for at first.
    pub peer_messages: u32,
    /// The lanes that both sides want, if the link can have any.
    pub lanes: u8,
}

/// The longest piece of a transfer that is spread over lanes.
const PIECE_BYTES: usize = 256 * 1024;

impl Thresholds {
    /// Whether a transfer of this length is spread over lanes, if its memory is contiguous.
    pub fn spreads(&self, len: usize) -> bool {
        self.lanes > 1 && len > self.piece_bytes()
    }

    pub fn piece_bytes(&self) -> usize {
        let is_native = self.link.shares_regions || self.link.exposes();
        PIECE_BYTES.min(if is_native { self.link.max_copy } else { self.link.max_gathered })
    }

    fn new(mut link: Properties, peer: ReceiveLimits) -> Self {
        link.max_gathered = link.max_gathered.max(link.max_body);
        link.max_copy = link.max_copy.max(8) & !7;
        let eager_active = peer.lent_bytes as usize;
        let immediate = link.max_body.min(eager_active);
        let half_credit = (peer.credit.blocks as usize / 2).saturating_mul(BLOCK_BYTES);
        let eager_tagged = link.eager_limit.min(half_credit).max(immediate);
        Self {
            link,
            immediate,
            eager_tagged,
            eager_active,
            peer_grows: peer.grows,
            peer_is_extended: peer.is_extended,
            peer_messages: peer.credit.messages,
            lanes: if link.has_lanes && !link.delivers_on_commit { peer.lanes } else { 1 },
        }
    }
}

impl Default for Thresholds {
    fn default() -> Self {
        Self::new(Properties::new("", 0), ReceiveLimits::default())
    }
}

/// What the fast paths ask of an endpoint, each in one comparison.
#[derive(Clone, Copy, Default)]
struct Gates {
    /// Data shorter than this may be sent at once.
    send_below: usize,
    /// A whole tagged message may go straight to its receive.
    tagged: bool,
    /// A whole active message may go straight to the handler.
    active: bool,
}

/// Every method that changes what the gates depend on brings them up to date. The fields that each
/// message touches come first.
#[derive(Default)]
#[repr(C)]
pub(crate) struct EndpointEntry {
    gates: Gates,
    /// Its number, which is meaningful while `linked`.
    link: u32,
    /// Something has been sent since the last flush began.
    unflushed: bool,
    send_credit: SendCredit,
    receive_credit: ReceiveCredit,
    user_data: u64,
    traffic: Traffic,

    handle: Handle,
    state: State,
    peer_id: Option<WorkerId>,
    thresholds: Thresholds,
    linked: bool,
    /// The program has the handle.
    visible: bool,
    closing: bool,
    /// The peer is draining, and wants no new sends.
    is_drained: bool,
    paused: bool,
    /// A message's fragments are arriving.
    assembling: bool,
    holds_active_messages: bool,
    /// An immediate operation was refused, so the program wants to hear of room.
    wants_room: bool,
    queued_operations: usize,
    turns: Turns,
    /// The senders that may be able to go on.
    wakeups: Senders,
    control: PendingControl,
    /// Those among them that another has passed. They go before any that were raised since, so that
    /// a frame which a peer can cause without end starves no other.
    overdue_control: PendingControl,
    events: PendingEvents,
}

/// Identity and state.
impl EndpointEntry {
    pub fn new(handle: Handle, receive_credit: ReceiveCredit) -> Self {
        Self { handle, receive_credit, ..Self::default() }
    }

    fn update_gates(&mut self) {
        let sends = self.is_clear() && !self.turns.is_contended() && !self.is_drained;
        let tagged = self.is_receiving() && !self.assembling;
        let waits = self.paused
            || self.holds_active_messages
            || self.events.contains(PendingEvents::CONNECTED);
        self.gates = Gates {
            send_below: if sends { self.thresholds.immediate + 1 } else { 0 },
            tagged,
            active: tagged && !waits,
        };
    }

    pub fn handle(&self) -> Endpoint {
        Endpoint(self.handle)
    }

    pub fn index(&self) -> super::EndpointId {
        self.handle.index()
    }

    pub fn peer_id(&self) -> Option<WorkerId> {
        self.peer_id
    }

    pub(super) fn set_peer_id(&mut self, id: Option<WorkerId>) {
        self.peer_id = id;
    }

    pub fn user_data(&self) -> u64 {
        self.user_data
    }

    pub fn set_user_data(&mut self, user_data: u64) {
        self.user_data = user_data;
    }

    pub fn traffic(&self) -> Traffic {
        Traffic { messages_sent: self.send_credit.spent_messages(), ..self.traffic }
    }

    pub fn traffic_mut(&mut self) -> &mut Traffic {
        &mut self.traffic
    }

    pub fn thresholds(&self) -> &Thresholds {
        &self.thresholds
    }

    /// Takes on what the link can do, and what the peer promises to take.
    pub fn agree(&mut self, link: Properties, peer: ReceiveLimits) {
        self.thresholds = Thresholds::new(link, peer);
        self.send_credit = SendCredit::new(peer);
    }

    pub fn state(&self) -> State {
        self.state
    }

    pub fn set_state(&mut self, state: State) {
        self.state = state;
        self.assembling = false;
        self.update_gates();
    }

    pub fn is_open(&self) -> bool {
        matches!(self.state, State::Open)
    }

    /// Open, and not closing.
    pub fn is_receiving(&self) -> bool {
        self.is_open() && !self.closing
    }

    pub fn is_closing(&self) -> bool {
        self.closing
    }

    /// From now on it takes no operation and gives no event.
    pub fn begin_close(&mut self) {
        self.closing = true;
        self.events = PendingEvents::empty();
        self.end_turn(Senders::IMMEDIATE);
        self.update_gates();
    }

    /// Whether it takes new operations.
    pub fn check_usable(&self) -> Result<(), Error> {
        match self.state {
            State::Ended(error) => Err(error),
            _ if self.closing => Err(Error::Closed),
            _ => Ok(()),
        }
    }

    /// Whether it takes new sends and remote operations.
    pub fn check_sendable(&self) -> Result<(), Error> {
        self.check_usable().and(if self.is_drained { Err(Error::Closed) } else { Ok(()) })
    }

    /// The peer has begun to drain.
    pub fn stop_sending(&mut self) {
        if !mem::replace(&mut self.is_drained, true) && !self.closing {
            self.end_turn(Senders::IMMEDIATE);
            self.raise_event(PendingEvents::DRAINING);
        }
    }

    pub fn is_visible(&self) -> bool {
        self.visible
    }

    pub fn set_visible(&mut self, visible: bool) {
        self.visible = visible;
    }

    /// The link of an endpoint that has one.
    pub fn link(&self) -> LinkId {
        LinkId(self.link)
    }

    pub fn is_linked(&self) -> bool {
        self.linked
    }

    pub fn set_link(&mut self, link: LinkId) {
        (self.link, self.linked) = (link.0, true);
    }

    /// Gives up the link, and all that waited for it.
    pub fn take_link(&mut self) -> Option<LinkId> {
        (self.control, self.overdue_control, self.turns) = Default::default();
        mem::take(&mut self.linked).then_some(self.link())
    }
}

/// Sending.
impl EndpointEntry {
    /// Whether an operation that starts now would overtake none.
    pub fn is_clear(&self) -> bool {
        self.is_receiving() && self.queued_operations == 0
    }

    /// Whether a frame of `len` bytes may go now, without a turn or a place in a queue.
    pub fn sends_at_once(&self, len: usize) -> bool {
        len < self.gates.send_below
    }

    /// The same for a message, which also needs credit.
    #[inline]
    pub fn can_send_at_once(&self, len: usize) -> bool {
        self.sends_at_once(len) && self.has_credit(Credit::of(len))
    }

    pub fn send_credit(&self) -> &SendCredit {
        &self.send_credit
    }

    pub fn send_credit_mut(&mut self) -> &mut SendCredit {
        &mut self.send_credit
    }

    pub fn has_credit(&self, cost: Credit) -> bool {
        self.send_credit.available().covers(cost)
    }

    /// Pays for a message of `len` bytes that has begun to leave, and counts it.
    #[inline]
    pub fn note_sent(&mut self, cost: Credit, len: usize) {
        self.traffic.count_bytes_sent(len);
        self.send_credit.spend(cost);
        self.unflushed = true;
    }

    pub fn is_unflushed(&self) -> bool {
        self.unflushed
    }

    pub fn set_unflushed(&mut self, unflushed: bool) {
        self.unflushed = unflushed;
    }

    /// What a send that has been refused or queued waits for.
    pub fn blocker(&self) -> Option<Blocker> {
        let is_waiting = self.wants_room || self.queued_operations != 0;
        match self.state {
            State::Ended(_) => None,
            State::Open if self.send_credit.is_requested() => Some(Blocker::Credit),
            State::Open if is_waiting && self.send_credit.wait_end_ns().is_some() => {
                Some(Blocker::Credit)
            }
            State::Open if self.queued_operations != 0 && !self.turns.is_contended() => {
                Some(Blocker::Reply)
            }
            State::Open => is_waiting.then_some(Blocker::Link),
            _ => Some(Blocker::Wireup),
        }
    }

    pub fn queued_operations(&self) -> usize {
        self.queued_operations
    }

    pub(super) fn add_queued_operation(&mut self) {
        self.queued_operations += 1;
        self.gates.send_below = 0;
        self.end_turn(Senders::IMMEDIATE);
    }

    pub(super) fn remove_queued_operation(&mut self) {
        self.queued_operations -= 1;
        if self.queued_operations == 0 {
            self.wake(Senders::IMMEDIATE);
            self.update_gates();
        }
    }

    /// Says whether it is `sender`'s turn on the link. See [`Turns`].
    #[inline]
    pub fn claim_turn(&mut self, sender: Senders, now_ns: u64) -> bool {
        !self.turns.is_contended() || self.turns.claim(sender, now_ns)
    }

    pub fn wait_for_turn(&mut self, sender: Senders) {
        self.turns.wait(sender);
        self.gates.send_below = 0;
    }

    pub fn is_waiting_for_turn(&self, sender: Senders) -> bool {
        self.turns.is_waiting(sender)
    }

    #[inline]
    pub fn end_turn(&mut self, sender: Senders) {
        if self.turns.is_contended() {
            self.wakeups |= self.turns.end(sender);
            self.update_gates();
        }
    }

    /// When senders that wait for their turn must be woken, if no event will do that.
    pub fn retry_turns_at_ns(&self) -> Option<u64> {
        self.turns.retry_at_ns()
    }

    pub fn retry_turns(&mut self, now_ns: u64) {
        self.turns.expire(now_ns);
        self.wake(Senders::all() - Senders::IMMEDIATE);
        self.update_gates();
    }

    /// Notes that an immediate operation was refused as full.
    pub fn want_room(&mut self) {
        self.wants_room = true;
    }

    /// Notes that something which `senders` wait for has come: credit, room or an answer.
    pub fn wake(&mut self, senders: Senders) {
        self.wakeups |= senders;
    }

    /// The senders to schedule. If an immediate one is among them, the program hears of it.
    #[inline]
    pub fn take_wakeups(&mut self, now_ns: u64) -> Senders {
        if self.wakeups.contains(Senders::IMMEDIATE) {
            self.turns.reserve(now_ns);
            if self.is_clear() && mem::take(&mut self.wants_room) {
                self.raise_event(PendingEvents::WRITABLE);
            }
        }
        mem::take(&mut self.wakeups)
    }

    pub fn pending_control(&self) -> PendingControl {
        self.control
    }

    #[inline]
    pub fn next_control(&self) -> Option<PendingControl> {
        (!self.control.is_empty()).then(|| {
            let due =
                if self.overdue_control.is_empty() { self.control } else { self.overdue_control };
            PendingControl::from_bits_retain(1 << due.bits().trailing_zeros())
        })
    }

    pub fn raise_control(&mut self, frames: PendingControl) {
        if self.linked {
            self.control |= frames;
        }
    }

    /// A pending control frame has left.
    #[inline]
    pub fn note_control_sent(&mut self, frame: PendingControl) {
        self.clear_control(frame);
        if self.overdue_control.is_empty() && self.is_open() {
            self.overdue_control = self.control;
        }
        if self.turns.is_contended() {
            self.wakeups |= self.turns.note_control_frame();
        }
    }

    pub fn clear_control(&mut self, frames: PendingControl) {
        self.control -= frames;
        self.overdue_control -= frames;
    }
}

/// Receiving.
impl EndpointEntry {
    pub fn takes_tagged_at_once(&self) -> bool {
        self.gates.tagged
    }

    pub fn takes_active_at_once(&self) -> bool {
        self.gates.active
    }

    pub fn receive_credit(&self) -> &ReceiveCredit {
        &self.receive_credit
    }

    pub fn receive_credit_mut(&mut self) -> &mut ReceiveCredit {
        &mut self.receive_credit
    }

    /// Gives back the credit of messages that take no room any more. Says whether that made a grant
    /// pending, which it does in batches unless the peer is stalled.
    #[inline]
    pub fn return_credit(&mut self, cost: Credit) -> bool {
        if !self.receive_credit.free(cost) {
            return false;
        }
        cold_path();
        self.raise_control(PendingControl::GRANT);
        true
    }

    pub fn is_assembling(&self) -> bool {
        self.assembling
    }

    pub fn set_assembling(&mut self, assembling: bool) {
        self.assembling = assembling;
        self.update_gates();
    }

    pub fn set_paused(&mut self, paused: bool) {
        self.paused = paused;
        self.update_gates();
    }

    pub(super) fn set_holds_active_messages(&mut self, holds: bool) {
        self.holds_active_messages = holds;
        self.update_gates();
    }

    /// Whether active messages wait because the program has paused them.
    pub fn is_held_by_pause(&self) -> bool {
        self.paused && self.holds_active_messages
    }

    pub fn raise_event(&mut self, events: PendingEvents) {
        self.events |= events;
        self.update_gates();
    }

    /// Raises `SILENT` or `RESPONSIVE`, unless it undoes the other before the handler has heard that.
    pub fn toggle_event(&mut self, event: PendingEvents) {
        let both = PendingEvents::SILENT | PendingEvents::RESPONSIVE;
        if self.events.intersects(both) { self.clear_events(both) } else { self.raise_event(event) }
    }

    pub fn clear_events(&mut self, events: PendingEvents) {
        self.events -= events;
        self.update_gates();
    }

    /// The event that the handler hears before any held message.
    pub fn next_event(&self) -> Option<PendingEvents> {
        let first = self.events.iter().next();
        first.filter(|&event| event != PendingEvents::ENDED || !self.holds_active_messages)
    }

    /// Whether the handler may see a held message, once it has heard each earlier event.
    pub fn has_deliverable_message(&self) -> bool {
        self.holds_active_messages && !self.paused
    }

    #[inline]
    pub(super) fn needs_handler(&self) -> bool {
        self.has_deliverable_message() || (!self.events.is_empty() && self.next_event().is_some())
    }
}
