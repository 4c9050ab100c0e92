//! A subscriber's side of joining: hello, challenge, hello with the cookie, welcome.

use super::wire::{self, Body, Request, Route, Welcome};
use super::{Receiver, Refusal};
use crate::broadcast::Ring;
use crate::types::Error;

/// A subscriber that has not been welcomed yet. Its owner repeats the hello until it is.
#[derive(Clone, Copy, Debug)]
pub struct Join {
    request: Request,
    route: Route,
}

/// What a publisher has said to a hello.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// Say hello again, with this cookie.
    Challenge(u64),
    /// [Begin](Join::begin) to receive.
    Welcome(Welcome),
    /// Give up.
    Refusal(Error),
}

impl Join {
    /// `random` keeps this subscriber apart from every other, and is its secret.
    pub fn new(request: Request, random: u64) -> Self {
        Self { request, route: Route { stream: 0, session: random | 1, slot: 0 } }
    }

    /// Sends a hello. The first has the cookie zero.
    pub fn hello(&self, cookie: u64, send: impl FnOnce(&[u8], &[u8])) {
        let route = Route { stream: self.request.stream, ..self.route };
        wire::encode(route, &Body::Hello { cookie, request: self.request }, send);
    }

    /// The answer, if `datagram` is one.
    pub fn receive(&mut self, datagram: &[u8]) -> Option<Answer> {
        let (route, body) = wire::decode(datagram)?;
        match body {
            _ if route.session != self.route.session => None,
            Body::Challenge { cookie } => Some(Answer::Challenge(cookie)),
            Body::Welcome(welcome) if Ring::check_capacity(welcome.capacity).is_ok() => {
                self.route = route;
                Some(Answer::Welcome(welcome))
            }
            // Another publisher may take the name.
            Body::Refusal(Refusal::Gone) => None,
            Body::Refusal(refusal) => Some(Answer::Refusal(refusal.error())),
            _ => None,
        }
    }

    /// The receiver for the last welcome. `memory` has [`Receiver::words`] zeros.
    pub fn begin<M: AsMut<[u64]>>(
        self,
        welcome: Welcome,
        memory: M,
        timeout_ns: Option<u64>,
        now_ns: u64,
    ) -> Receiver<M> {
        Receiver::new(self.route, welcome, memory, timeout_ns, now_ns)
    }
}
