//! Reliable links that refuse, delay and split frames, as far as the `Transport` contract allows.

use std::{collections::VecDeque, ptr::NonNull};

use spinwire_core::{Error, transport::*};
use zerocopy::IntoBytes;

use super::{
    heap,
    windows::{Exposed, Job, Shared},
};
use crate::{
    coverage,
    random::{US, below, log, now_ns, percent, pick, singleton, soon},
};

singleton!(Links);

/// How a link moves memory without frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Medium {
    /// The processors copy, at once, and regions are mapped.
    Memory,
    /// It has frames only, and some may be long.
    Stream,
    /// A device copies, later and in any order.
    Device,
}

#[derive(Clone, Copy, Debug)]
pub struct Kind {
    pub medium: Medium,
    pub properties: Properties,
    /// The frames in flight in one direction.
    pub capacity: usize,
    pub delay_ns: u64,
}

impl Kind {
    pub fn random() -> Self {
        let medium = pick(&[Medium::Memory, Medium::Stream, Medium::Device]);
        let mut it = Properties::new("simulated", pick(&[Properties::MIN_BODY, 64, 200, 1024]));
        it.eager_limit = pick(&[0, 100, 600, 8192]);
        it.max_copy = pick(&[24, 100, 512, 1 << 20]);
        it.has_lanes = true;
        it.delivers_on_commit = medium == Medium::Memory;
        if medium != Medium::Memory {
            it.gather_from = pick(&[1, 30, 300, usize::MAX]);
        }
        if medium == Medium::Stream {
            it.max_gathered = it.max_body * pick(&[1, 3, 50]);
            it.splits = percent(50);
        } else {
            it.expose_from = pick(&[0, 1, 300, usize::MAX]);
            it.shares_regions = percent(85);
        }
        match medium {
            Medium::Memory => it.share_copy_from = pick(&[1, 200, usize::MAX]),
            Medium::Device => it.read_alignment = pick(&[1, 1, 2, 4, 8]),
            Medium::Stream => {}
        }
        let delay_ns = pick(&[0, 10 * US, 100 * US]);
        if medium == Medium::Memory {
            it.credit_wait_ns = 3 * delay_ns;
        }
        Self { medium, properties: it, capacity: pick(&[1, 2, 5, 64]), delay_ns }
    }
}

pub struct Frame {
    pub header: Header,
    pub len: usize,
    pub body: Vec<u64>,
    due_ns: u64,
    /// The memory of a gathered send, which is read only when the frame leaves.
    source: Option<(NonNull<[u8]>, Token)>,
}

impl Frame {
    pub fn new(header: Header, bytes: &[u8]) -> Self {
        let mut frame = Self::blank(header, bytes.len());
        frame.body.as_mut_bytes()[..bytes.len()].copy_from_slice(bytes);
        frame
    }

    pub fn gathered(header: Header, source: NonNull<[u8]>, token: Token) -> Self {
        Self { source: Some((source, token)), ..Self::blank(header, source.len()) }
    }

    fn blank(header: Header, len: usize) -> Self {
        Self { header, len, body: vec![0; len.div_ceil(8)], due_ns: 0, source: None }
    }

    /// The first `len` bytes of the body.
    pub fn start(&mut self, len: usize) -> NonNull<[u8]> {
        (&mut self.body.as_mut_bytes()[..len]).into()
    }
}

/// One side of a link.
pub struct End {
    pub node: usize,
    pub link: LinkId,
    pub peer: usize,
    pub kind: Kind,
    /// The end of the first lane, which has the windows. Only for a further lane is it another.
    pub first: usize,
    /// Nothing leaves it before then.
    stalled_until_ns: u64,
    /// The listener through which it came.
    listener: Option<u32>,
    pub closed: bool,
    /// When and why it goes down, once its inbox is empty.
    pub down: Option<(u64, Error)>,
    pub inbox: VecDeque<Frame>,
    pub filling: Option<(u64, Frame, NonNull<[u8]>)>,
    pub jobs: Vec<Job>,
    pub exposures: Vec<Exposed>,
    /// The regions that the peer was offered, and how many of its own this side has attached.
    pub shared: Vec<Shared>,
    pub attached: usize,
    pub finished: VecDeque<(Token, u64)>,
    outbox: VecDeque<Frame>,
    up_ns: Option<u64>,
    wants_room: bool,
    told_down: bool,
}

#[derive(Default)]
pub struct Node {
    /// The ends that have a number and are not closed.
    pub open: Vec<usize>,
    pub listener: Option<u32>,
    /// Connections that wait to be accepted, and their listeners.
    pub backlog: VecDeque<(usize, Option<u32>)>,
    /// Until when the whole transport is full.
    pub full_until_ns: Option<u64>,
    pub is_running: bool,
}

#[derive(Default)]
pub struct Links {
    pub ends: Vec<End>,
    pub nodes: Vec<Node>,
    pub kinds: Vec<Kind>,
    /// The chance of each kind of needless refusal, and of a failed attempt to connect.
    pub refusal_percent: usize,
    /// A node whose death would be most awkward just now.
    pub victim: Option<usize>,
}

impl Links {
    pub fn add_end(&mut self, node: usize, peer: usize, kind: Kind) -> usize {
        self.ends.push(End {
            node,
            link: LinkId(u32::MAX),
            peer,
            kind,
            first: self.ends.len(),
            stalled_until_ns: 0,
            listener: None,
            closed: false,
            down: None,
            inbox: VecDeque::new(),
            filling: None,
            jobs: Vec::new(),
            exposures: Vec::new(),
            shared: Vec::new(),
            attached: 0,
            finished: VecDeque::new(),
            outbox: VecDeque::new(),
            up_ns: None,
            wants_room: false,
            told_down: false,
        });
        self.ends.len() - 1
    }

    pub fn number(&mut self, end: usize, link: LinkId) {
        self.ends[end].link = link;
        self.nodes[self.ends[end].node].open.push(end);
    }

    /// Starts to connect `from` a node `to` another's address or listener, and gives our end.
    pub fn dial(&mut self, from: usize, to: usize, to_listener: bool) -> usize {
        self.dial_by(pick(&self.kinds), (from, to), to_listener, percent(80))
    }

    /// Starts to connect a further lane, which may be much slower than the first, or lead nowhere.
    pub fn dial_lane(&mut self, first: usize, route: u8) -> usize {
        let End { node, peer, mut kind, .. } = self.ends[first];
        let End { node: to, listener, .. } = self.ends[peer];
        kind.delay_ns = pick(&[kind.delay_ns, kind.delay_ns, 0, 700 * US]);
        let own = self.dial_by(kind, (node, to), listener.is_some(), false);
        (self.ends[own].first, self.ends[own + 1].first) = (first, peer);
        if route == 2 {
            self.ends[own].stalled_until_ns = u64::MAX;
        }
        own
    }

    fn dial_by(
        &mut self,
        kind: Kind,
        (from, to): (usize, usize),
        to_listener: bool,
        may_loop: bool,
    ) -> usize {
        let own = self.ends.len();
        if from == to && !to_listener && may_loop {
            self.add_end(from, own, kind);
        } else {
            self.add_end(from, own + 1, kind);
            self.add_end(to, own, kind);
            let Node { listener, is_running, .. } = self.nodes[to];
            let is_absent = !is_running || (to_listener && listener.is_none());
            if is_absent || percent(self.refusal_percent) {
                let error = if is_absent { Error::Unreachable } else { Error::Full };
                self.ends[own].down = Some((soon(kind.delay_ns), error));
                self.ends[own + 1].closed = true;
                return own;
            }
            self.ends[own + 1].listener = listener.filter(|_| to_listener);
            self.nodes[to].backlog.push_back((own + 1, self.ends[own + 1].listener));
        }
        self.ends[own].up_ns = Some(soon(kind.delay_ns));
        own
    }

    /// A connection that says nothing, and goes down after a while.
    pub fn add_stranger(&mut self, node: usize) {
        let end = self.add_end(node, self.ends.len(), pick(&self.kinds));
        self.ends[end].down = Some((soon(2000 * US), Error::PeerLost));
        self.nodes[node].backlog.push_back((end, None));
    }

    /// Says whether an end takes a frame or a job now.
    pub fn admit(&mut self, end: usize) -> Result<(), Refusal> {
        let state = &self.ends[end];
        assert!(!state.closed, "a closed link is used");
        let full_until_ns = &mut self.nodes[state.node].full_until_ns;
        if percent(self.refusal_percent) && percent(30) {
            *full_until_ns = Some(soon(30 * US));
        }
        if full_until_ns.is_some_and(|until_ns| until_ns > now_ns()) {
            coverage::count("refusal", "transport");
            return Err(Refusal::Transport);
        }
        let is_broken = state.down.is_some() && percent(50);
        if is_broken || !self.has_room(end) || percent(self.refusal_percent) {
            coverage::count("refusal", "link");
            self.ends[end].wants_room = true;
            return Err(Refusal::Link);
        }
        Ok(())
    }

    fn has_room(&self, end: usize) -> bool {
        let End { outbox, jobs, peer, kind, .. } = &self.ends[end];
        outbox.len() + jobs.len() + self.ends[*peer].inbox.len() < kind.capacity
    }

    /// Puts a frame on its way. One that is `safe` arrives even if the link is closed next.
    pub fn send(&mut self, end: usize, mut frame: Frame, safe: bool) {
        let End { kind, peer, .. } = self.ends[end];
        frame.due_ns = soon(kind.delay_ns);
        if safe || kind.properties.delivers_on_commit {
            self.ends[peer].inbox.push_back(frame);
        } else {
            self.ends[end].outbox.push_back(frame);
        }
    }

    /// Does what the hardware does meanwhile on a node's links, in both directions.
    pub fn advance(&mut self, node: usize) {
        for index in 0..self.nodes[node].open.len() {
            let end = self.nodes[node].open[index];
            self.advance_end(end);
            self.advance_end(self.ends[end].peer);
        }
    }

    fn advance_end(&mut self, end: usize) {
        let End { peer, down, stalled_until_ns, .. } = self.ends[end];
        if down.is_some() || stalled_until_ns > now_ns() || self.ends[peer].closed {
            return;
        }
        while let Some(mut frame) = self.ends[end].outbox.pop_front_if(|it| it.due_ns <= now_ns()) {
            if let Some((source, token)) = frame.source.take() {
                heap::copy(source, frame.start(frame.len));
                self.ends[end].finished.push_back((token, 0));
            }
            self.ends[peer].inbox.push_back(frame);
        }
        self.run_jobs(end);
    }

    pub fn has_frame(&self, end: usize) -> bool {
        let state = &self.ends[end];
        state.filling.is_none()
            && !state.told_down
            && state.inbox.front().is_some_and(|frame| frame.due_ns <= now_ns())
    }

    fn peek_event(&self, end: usize) -> Option<LinkEvent> {
        let state @ &End { link, .. } = &self.ends[end];
        let is_due = |time_ns: u64| time_ns <= now_ns();
        if state.told_down {
            None
        } else if let Some(up_ns) = state.up_ns {
            is_due(up_ns).then_some(LinkEvent::Up(link))
        } else if let Some(&(token, fetched)) = state.finished.front() {
            Some(LinkEvent::Finished { link, token, fetched })
        } else if state.filling.as_ref().is_some_and(|filling| is_due(filling.0)) {
            Some(LinkEvent::Filled(link))
        } else if let Some((down_ns, error)) = state.down {
            (is_due(down_ns) && state.inbox.is_empty()).then_some(LinkEvent::Down(link, error))
        } else {
            (state.wants_room && self.has_room(end)).then_some(LinkEvent::Writable(link))
        }
    }

    pub fn take_event(&mut self, node: usize) -> Option<LinkEvent> {
        let mut open = self.nodes[node].open.iter();
        let (end, event) = open.find_map(|&end| Some((end, self.peek_event(end)?)))?;
        let state = &mut self.ends[end];
        match event {
            LinkEvent::Up(_) => state.up_ns = None,
            LinkEvent::Finished { .. } => drop(state.finished.pop_front()),
            LinkEvent::Filled(_) => {
                let (_, mut frame, destination) = state.filling.take().unwrap();
                heap::copy(frame.start(destination.len()), destination);
            }
            LinkEvent::Down(..) => state.told_down = true,
            _ => state.wants_room = false,
        }
        log!("node {node}   {event:?}");
        Some(event)
    }

    /// Whether a sleeping node would be woken.
    pub fn has_news(&mut self, node: usize) -> bool {
        self.advance(node);
        let Node { open, backlog, full_until_ns, .. } = &self.nodes[node];
        !backlog.is_empty()
            || full_until_ns.is_some_and(|until_ns| until_ns <= now_ns())
            || open.iter().any(|&end| self.has_frame(end) || self.peek_event(end).is_some())
    }

    /// Whether nothing is in flight anywhere.
    pub fn is_quiet(&self) -> bool {
        self.nodes.iter().flat_map(|node| &node.open).map(|&end| &self.ends[end]).all(|end| {
            end.inbox.len() + end.outbox.len() + end.jobs.len() + end.finished.len() == 0
                && end.filling.is_none()
                && end.down.is_none()
        })
    }

    pub fn close(&mut self, end: usize) {
        let state = &mut self.ends[end];
        (state.closed, state.filling) = (true, None);
        state.outbox.clear();
        state.jobs.clear();
        self.nodes[state.node].open.retain(|&open| open != end);
        // The peer of a lane that is stalled or dead may hear nothing of this.
        let End { first, stalled_until_ns, down, .. } = self.ends[end];
        if first != end && (stalled_until_ns > now_ns() || down.is_some()) {
            self.ends[end].down.get_or_insert((now_ns(), Error::PeerLost));
        } else {
            self.sever(end);
        }
    }

    /// Takes both ends down, each when it notices.
    pub fn sever(&mut self, end: usize) {
        for end in [end, self.ends[end].peer] {
            self.ends[end].down.get_or_insert((soon(100 * US), Error::PeerLost));
        }
    }

    /// Breaks one of a node's links, if it has one that a network carries.
    pub fn cut(&mut self, node: usize) {
        let open = &self.nodes[node].open;
        if let Some(&end) = open.get(below(open.len()))
            && self.ends[end].kind.medium != Medium::Memory
        {
            self.sever(end);
        }
    }

    /// Stalls one direction of a node's further lane, for a while or for ever, or breaks that lane.
    pub fn harm_lane(&mut self, node: usize) {
        let open = self.nodes[node].open.iter().copied();
        let lanes: Vec<usize> = open.filter(|&end| self.ends[end].first != end).collect();
        let Some(&end) = lanes.get(below(lanes.len())) else { return };
        match below(4) {
            0 => self.ends[end].stalled_until_ns = pick(&[soon(2000 * US), u64::MAX]),
            // Only this side notices, so what the peer has been sent can land much later.
            1 => _ = self.ends[end].down.get_or_insert((now_ns(), Error::PeerLost)),
            _ => self.sever(end),
        }
    }

    /// Does what a kernel does when a process ends.
    pub fn stop(&mut self, node: usize) {
        let Node { open, backlog, .. } = std::mem::take(&mut self.nodes[node]);
        open.into_iter().chain(backlog.into_iter().map(|it| it.0)).for_each(|end| self.close(end));
        for end in self.ends.iter_mut().filter(|end| end.node == node) {
            end.exposures.iter_mut().for_each(|exposed| exposed.is_revoked = true);
        }
    }
}
