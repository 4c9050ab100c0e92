//! How requests are shared, so that a stopped peer cannot take them all.
//!
//! Any one endpoint may use the whole `requests` limit. The pool is larger than that, and the rest
//! of it keeps receives, closes and the other endpoints going.

/// What each endpoint can have under way whatever the others hold, besides its close.
const RESERVED: usize = 2;

/// The requests that are in use.
#[derive(Clone, Copy)]
pub(super) struct Holdings {
    pub all: usize,
    /// Those that are under way on some endpoint. The others are receives, or complete.
    pub on_endpoints: usize,
}

pub(super) const fn pool_capacity(limit: usize, endpoints: usize) -> usize {
    limit + 2 * limit.div_ceil(2) + (RESERVED + 1) * endpoints
}

impl Holdings {
    /// Whether one more request is allowed: on an endpoint that has `own` under way, or on none.
    pub fn allow_another(self, limit: usize, own: Option<usize>) -> bool {
        let (local, half) = (self.all - self.on_endpoints, limit.div_ceil(2));
        let Some(own) = own else { return self.all < limit || local < half };
        // No endpoint takes more than it leaves, so there is some for the next.
        let unused = (limit + half).saturating_sub(self.on_endpoints);
        self.all < limit || (local + own < limit && own < unused.max(RESERVED))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stopped_endpoints_leave_requests_for_everyone_else() {
        let (limit, endpoints) = (64, 20);
        let mut held = Holdings { all: 0, on_endpoints: 0 };
        let mut fill = |on_endpoint: bool| {
            let mut own = 0;
            while held.allow_another(limit, on_endpoint.then_some(own)) {
                own += 1;
                held.all += 1;
                held.on_endpoints += usize::from(on_endpoint);
            }
            own
        };
        let taken: Vec<_> = (0..endpoints).map(|_| fill(true)).collect();
        assert_eq!(taken[..3], [64, 16, 8]);
        assert_eq!(taken[endpoints - 1], RESERVED);
        assert_eq!(fill(false), 32);
        assert!(held.all + endpoints <= pool_capacity(limit, endpoints), "no room for each close");
    }
}
