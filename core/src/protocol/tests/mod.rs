//! Each protocol by itself: on the parts that it borrows, over a transport that only records.

mod connections;
mod messages;
mod recorder;
mod remote;

use recorder::Recorder;

use super::{Connection, EndpointProtocols, RequestState};
use crate::memory::{Arena, Table};
use crate::state::{
    Delivery, EndpointEntry, Endpoints, Environment, Regions, RequestEntry, RequestId, Requests,
    Senders, State, Store,
};
use crate::types::*;
use crate::wire::{Frame, ReceiveLimits};

const LIMITS: Limits = Limits::TINY;
const PEER: WorkerId = WorkerId::new(2);

struct Heap;

impl Host for Heap {
    fn now_ns(&mut self) -> u64 {
        0
    }

    fn more_memory(&mut self, bytes: usize) -> Result<Memory, Error> {
        Ok(Box::leak(Box::new_uninit_slice(bytes)))
    }
}

/// What a [`Connection`] borrows.
struct Side {
    endpoints: Endpoints,
    transport: Recorder,
    environment: Environment,
}

impl Side {
    fn connection(&mut self) -> Connection<'_, Recorder> {
        Connection {
            endpoint: &mut self.endpoints[0],
            transport: &mut self.transport,
            environment: &mut self.environment,
            sender: Senders::OPERATIONS,
            now_ns: 0,
            copied: false,
        }
    }

    fn endpoint(&mut self) -> &mut EndpointEntry {
        &mut self.endpoints[0]
    }

    /// The frames that were sent since the last call, with their bodies.
    fn sent(&mut self) -> Vec<(Frame, Vec<u8>)> {
        let frames = self.transport.frames.drain(..);
        frames.map(|(header, body)| (Frame::decode(header, &body).unwrap(), body)).collect()
    }

    fn only_frame(&mut self) -> Frame {
        let [(frame, _)] = self.sent()[..] else { panic!("not exactly one frame was sent") };
        frame
    }
}

/// The state of a worker with one endpoint.
struct Rig {
    side: Side,
    requests: Requests,
    states: Table<RequestState>,
    store: Store,
    regions: Regions,
    protocols: EndpointProtocols<()>,
}

impl Rig {
    fn connecting() -> Self {
        let (arena, limits) = (&mut Arena::leaked(1 << 20), ReceiveLimits::of(&LIMITS, false));
        let mut endpoints = Endpoints::new(arena, 1, 0);
        endpoints.open(limits).unwrap();
        let mut store = Store::new(arena, &LIMITS, 0);
        store.reserve(limits.share(), |_| unreachable!()).unwrap();
        let environment = Environment::new(Box::leak(Box::new(Heap)), 1 << 20);
        let transport = Recorder::default();
        Self {
            side: Side { endpoints, transport, environment },
            requests: Requests::new(arena, &LIMITS, 0),
            states: Table::new(arena, Requests::capacity(&LIMITS)),
            store,
            regions: Regions::new(arena, 2, 0),
            protocols: EndpointProtocols::default(),
        }
    }

    /// Open, on a link with 40-byte bodies that `change` may give more abilities.
    fn open(change: impl FnOnce(&mut Properties)) -> Self {
        let (mut rig, mut link) =
            (Self::connecting(), Properties::new("test", Properties::MIN_BODY));
        change(&mut link);
        rig.side.endpoints.set_peer_id(0, Some(PEER));
        let endpoint = rig.side.endpoint();
        endpoint.set_link(LinkId(0));
        endpoint.agree(link, ReceiveLimits::of(&LIMITS, false));
        endpoint.set_state(State::Open);
        rig
    }

    /// An active request on the endpoint, whose data is a copy of `bytes`.
    fn request(&mut self, bytes: &[u8]) -> RequestId {
        let endpoint = Some(self.side.endpoint().handle());
        let request = self.requests.open(endpoint, buffer(bytes).into(), Delivery::Caller).index();
        self.requests.activate(request, bytes.len());
        request
    }
}

fn buffer(bytes: &[u8]) -> Buffer {
    Buffer::from(bytes.to_vec().leak())
}

fn data(request: &RequestEntry) -> &[u8] {
    request.data().bytes(0, request.data().len()).unwrap()
}

fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|at| (at * 7 + 1) as u8).collect()
}
