//! Endless traffic in both directions, whose every byte is checked: tagged messages of all
//! protocols, and puts, gets and atomics on a region of the peer's.

use std::collections::VecDeque;

use spinwire::{Completion, Region};
use zerocopy::IntoBytes;

use super::*;

const LENGTHS: [usize; 12] = [0, 1, 8, 33, 64, 300, 1024, 2500, 9000, 20_000, 70_001, 600_000];
const WINDOW: usize = 4;
const KEY_TAG: u64 = 1 << 63;
/// A region is a counter, and then room for puts.
const COUNTER_BYTES: u64 = 8;
const PUT_BYTES: usize = 40_000;

fn words(seed: u64) -> impl Iterator<Item = u64> {
    (1..).map(move |at: u64| (at ^ seed << 32).wrapping_mul(0x9e37_79b9_7f4a_7c15))
}

/// Fills `bytes` with words that differ for each seed and place.
pub fn fill(seed: u64, bytes: &mut [u8]) {
    let ((whole, rest), mut words) = (bytes.as_chunks_mut(), words(seed));
    whole.iter_mut().zip(&mut words).for_each(|(chunk, word)| *chunk = word.to_ne_bytes());
    rest.copy_from_slice(&words.next().unwrap().as_bytes()[..rest.len()]);
}

pub fn content(seed: u64, len: usize) -> Buffer {
    let mut buffer = Buffer::zeroed(len);
    fill(seed, &mut buffer);
    buffer
}

pub fn is_content(seed: u64, len: usize, bytes: &[u8]) -> bool {
    let ((whole, rest), mut words) = (bytes.as_chunks(), words(seed));
    bytes.len() == len
        && whole.iter().zip(&mut words).all(|(chunk, word)| *chunk == word.to_ne_bytes())
        && words.next().unwrap().as_bytes().starts_with(rest)
}

fn length(number: u64) -> usize {
    LENGTHS[Random(number).below(LENGTHS.len() as u64) as usize]
}

/// Shareable memory for one number in three, and heap memory for the others, or if there is no
/// descriptor left for a segment.
fn memory(node: &mut Node, number: u64, len: usize) -> Buffer {
    let shared = number.is_multiple_of(3).then(|| node.allocate_shared(len).ok()).flatten();
    shared.unwrap_or_else(|| Buffer::zeroed(len))
}

pub struct Stream {
    pub peer: Endpoint,
    region: Option<Region>,
    key: Option<Key>,
    sent: u64,
    sends: VecDeque<Option<Posted>>,
    received: u64,
    receives: VecDeque<Option<Posted>>,
    /// Remote steps that have ended. The first gets the key; then put, get and add take turns.
    steps: u64,
    remote: Option<Posted>,
    /// The first error, after which nothing is started.
    error: Option<Error>,
}

impl Stream {
    pub fn new(node: &mut Node, peer: Endpoint) -> Self {
        // Handles count up, so regions are of both kinds of memory.
        let buffer = memory(node, peer.to_bits(), COUNTER_BYTES as usize + PUT_BYTES);
        let region = node.register(buffer, Access::all()).unwrap();
        let key = Buffer::copy_of(&node.key(region).unwrap().to_bytes());
        let offer = node.send_tagged(peer, KEY_TAG, key);
        Self {
            peer,
            region: Some(region),
            key: None,
            sent: 0,
            error: offer.as_ref().err().map(|refused| refused.error),
            sends: offer.into_iter().map(Some).collect(),
            received: 0,
            receives: VecDeque::new(),
            steps: 0,
            remote: None,
        }
    }

    /// How far the sends, the receives and the remote operations have come.
    pub fn rounds(&self) -> [u64; 3] {
        [self.sent, self.received, self.steps]
    }

    pub fn has_advanced(&self, since: [u64; 3], count: u64) -> bool {
        self.rounds().iter().zip(since).all(|(&now, before)| now >= before + count)
    }

    /// Runs until `count` more operations of each kind have succeeded.
    #[track_caller]
    pub fn advance(&mut self, node: &mut Node, count: u64) {
        let since = self.rounds();
        node.until(|node| !self.pump(node) || self.has_advanced(since, count));
        assert_eq!(self.error, None);
    }

    /// Runs until the endpoint has ended, and releases everything.
    #[track_caller]
    pub fn finish(mut self, node: &mut Node) -> EventKind {
        node.until_some(|node| self.try_finish(node))
    }

    /// Pumps. Once the endpoint and every request have ended, it releases them and says how.
    pub fn try_finish(&mut self, node: &mut Node) -> Option<EventKind> {
        self.pump(node);
        let is_idle = self.sends.is_empty() && self.receives.is_empty() && self.remote.is_none();
        if !is_idle || !node.seen.ends.contains_key(&self.peer) {
            return None;
        }
        if let Posted::Pending(request) = node.deregister(self.region.take()?).unwrap() {
            node.forget(request).unwrap();
        }
        Some(node.bury(self.peer))
    }

    /// Checks what has ended and starts more. Says whether all has gone well so far.
    pub fn pump(&mut self, node: &mut Node) -> bool {
        while let Some(completion) = self.sends.front_mut().and_then(|send| node.take(send)) {
            self.sends.pop_front();
            self.note(completion.checked());
        }
        while let Some(completion) = self.receives.front_mut().and_then(|recv| node.take(recv)) {
            self.receives.pop_front();
            if let Some(message) = self.note(completion.checked()) {
                assert_eq!(message.tag, self.received, "a message is missing or out of order");
                assert!(is_content(message.tag, length(message.tag), message.data()));
            }
            self.received += 1;
        }
        if let Some(step) = node.take(&mut self.remote).and_then(|it| self.note(it.checked())) {
            self.check_step(&step);
        }
        if self.error.is_none() {
            let started = self.start_more(node);
            self.note(started);
        }
        self.error.is_none()
    }

    fn note<T>(&mut self, outcome: Result<T, Error>) -> Option<T> {
        let error = match outcome {
            Ok(value) => return Some(value),
            Err(error) => *self.error.insert(error),
        };
        assert!(matches!(error, Error::PeerLost | Error::Closed), "{error}");
        None
    }

    fn start_more(&mut self, node: &mut Node) -> Result<(), Error> {
        while self.sends.len() < WINDOW {
            let mut buffer = memory(node, self.sent, length(self.sent));
            fill(self.sent, &mut buffer);
            let tag = Tag::new(self.sent);
            let tag = if self.sent.is_multiple_of(7) { tag.synchronous() } else { tag };
            self.sends.push_back(Some(node.send_tagged(self.peer, tag, buffer)?));
            self.sent += 1;
        }
        while self.receives.len() < WINDOW {
            // It takes any number, so a message out of order lands in the wrong receive.
            let wanted = Match::tag(0).mask(KEY_TAG).from(self.peer);
            let number = self.received + self.receives.len() as u64;
            let buffer = memory(node, number / 3, length(number) + 1);
            self.receives.push_back(Some(node.recv_tagged(wanted, buffer)?));
        }
        if self.remote.is_none() {
            self.remote = Some(self.start_step(node)?);
        }
        Ok(())
    }

    fn start_step(&self, node: &mut Node) -> Result<Posted, Error> {
        let (peer, round) = (self.peer, self.steps / 3);
        let Some(key) = &self.key else {
            let wanted = Match::tag(KEY_TAG).from(peer);
            return Ok(node.recv_tagged(wanted, Buffer::zeroed(Key::BYTES))?);
        };
        let len = length(round).min(PUT_BYTES);
        node.fence(peer)?;
        match self.steps % 3 {
            0 => Ok(node.put(peer, key, COUNTER_BYTES, content(round, len))?),
            1 => Ok(node.get(peer, key, COUNTER_BYTES, Buffer::zeroed(len))?),
            _ => node.fetch_atomic(peer, key, 0, Atomic::Add(1u64)),
        }
    }

    fn check_step(&mut self, step: &Completion) {
        let round = self.steps / 3;
        match self.steps % 3 {
            _ if self.key.is_none() => {
                return self.key = Some(Key::from_bytes(step.data()).unwrap());
            }
            0 => {}
            1 => assert!(is_content(round, length(round).min(PUT_BYTES), step.data())),
            _ => assert_eq!(step.fetched, round),
        }
        self.steps += 1;
    }
}
