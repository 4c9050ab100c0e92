//! Which endpoint is sampled next. A round over all of them is spread over many calls.

use super::{EndpointId, Endpoints};

/// How often a worker that stays awake begins a round.
const INTERVAL_NS: u64 = 50_000_000;

#[derive(Default)]
pub(crate) struct Sampling {
    next_round_ns: u64,
    cursor: EndpointId,
    /// Spares the search through the free slots behind the last endpoint.
    left: usize,
}

impl Sampling {
    /// Says whether a round over `count` endpoints begins. A worker that is about to sleep may not
    /// get another chance, so it begins one early, at any time if it will then sample them all.
    pub fn begin_round(&mut self, now_ns: u64, count: usize, before_sleep: Option<usize>) -> bool {
        let begins = match before_sleep {
            Some(most) => self.left == 0 || count <= most,
            None => self.left == 0 && now_ns >= self.next_round_ns,
        };
        if begins {
            *self = Self { next_round_ns: now_ns + INTERVAL_NS, cursor: 0, left: count };
        }
        begins
    }

    pub fn next(&mut self, endpoints: &Endpoints) -> Option<EndpointId> {
        let left = core::mem::take(&mut self.left).checked_sub(1)?;
        let endpoint = endpoints.next_from(self.cursor)?;
        (self.cursor, self.left) = (endpoint + 1, left);
        Some(endpoint)
    }
}
