//! An enabled endpoint: one worker, and the owners of the operations that are posted on it.
//!
//! The commonest send and receive are written out here, and go straight to the worker. Imports point
//! down this list: `close`; `dispatch`; `post`, `target`, `multi_receive`; `transmit`, `receive`;
//! `shared`, `setup`; `peers`, `config`.

mod close;
mod config;
mod dispatch;
mod multi_receive;
mod peers;
mod post;
mod receive;
mod setup;
mod shared;
mod target;
mod transmit;

use std::os::fd::BorrowedFd;
use std::time::Duration;

use spinwire::{Address, Match, Posted, Request, Worker};

pub use self::config::Config;
use self::dispatch::{Dispatcher, Operations, State};
use self::peers::Peer;
pub use self::post::{AtomicBuffers, Header, Mode};
use self::receive::{PEEK_FLAGS, Receive};
pub use self::setup::Setup;
use self::shared::Shared;
use self::target::Registrations;
use crate::abi::*;
use crate::atomic::AtomicOp;
use crate::attributes::INJECT_BYTES;
use crate::error::{Code, Result, ensure};
use crate::memory::{IoVector, UserBuffer};
use crate::resources::{Entry, MemoryRegion, Resources};
use crate::{settings, wire};

/// Flags that change nothing about a receive. Open MPI passes the one for remote CQ data.
const PLAIN_RECEIVE_FLAGS: u64 = FI_COMPLETION | FI_MORE | FI_REMOTE_CQ_DATA;
const PLAIN_SEND_FLAGS: u64 = PLAIN_RECEIVE_FLAGS | FI_INJECT_COMPLETE;

/// Which messages a receive accepts.
#[derive(Clone, Copy)]
pub struct Selector {
    /// An index of the address vector.
    pub from: u64,
    /// The tag and the bits to ignore; `None` for untagged messages.
    pub tag: Option<(u64, u64)>,
}

impl Selector {
    #[inline(always)]
    fn kind(self) -> u64 {
        FI_RECV | if self.tag.is_some() { FI_TAGGED } else { FI_MSG }
    }

    #[inline(always)]
    fn is_directed(self, config: &Config) -> bool {
        self.from != FI_ADDR_UNSPEC && config.capabilities & FI_DIRECTED_RECV != 0
    }

    #[inline(always)]
    fn to_match(self, source: Option<Peer>) -> Match {
        let wanted = match self.tag {
            Some((tag, ignore)) => Match::tag(tag).mask(!ignore),
            None => Match::ANY.space(wire::UNTAGGED_SPACE),
        };
        source.map_or(wanted, |source| wanted.from(source))
    }
}

pub struct Endpoint {
    worker: Worker,
    state: State,
    /// The kinds of message whose sends are not counted, and so may skip the transmitter.
    plain_sends: u64,
    registrations: Registrations,
}

/// Life and progress.
impl Endpoint {
    pub fn new(mut worker: Worker, config: Config, resources: &Resources) -> Result<Self> {
        let mut registrations = Registrations::default();
        for (key, region) in resources.regions.iter() {
            registrations.register(&mut worker, &config, key, region)?;
        }
        let has_plain_receives =
            config.capabilities & FI_SOURCE == 0 && config.counter(FI_RECV).is_none();
        let has_plain_sends = config.require(FI_SEND).is_ok() && config.counter(FI_SEND).is_none();
        Ok(Self {
            worker,
            state: State {
                config,
                has_plain_receives,
                peers: Default::default(),
                operations: Default::default(),
            },
            plain_sends: if has_plain_sends { config.capabilities } else { 0 },
            registrations,
        })
    }

    #[inline(always)]
    pub fn config(&self) -> &Config {
        &self.state.config
    }

    /// For its options. Its bindings must stay as they are.
    pub fn config_mut(&mut self) -> &mut Config {
        &mut self.state.config
    }

    pub fn address(&self) -> Address {
        self.worker.address()
    }

    /// Present if the worker may sleep.
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.worker.descriptor().ok()
    }

    /// Says whether the descriptor will announce whatever happens next, or `None` if there is none.
    pub fn arm(&mut self) -> Option<bool> {
        self.worker.arm().ok()
    }

    /// Not inlined, so that the library has the worker's loop only once.
    #[inline(never)]
    pub fn progress(&mut self, resources: &mut Resources) -> usize {
        let work = self.worker.progress(&mut Dispatcher { state: &mut self.state, resources });
        if work != 0 && self.state.operations.multi_receiver.is_active() {
            std::hint::cold_path();
            let (operations, mut shared) = self.state.split(&mut self.worker, resources);
            operations.multi_receiver.advance(&mut shared, &mut operations.receiver);
        }
        work
    }

    /// Makes progress after `FI_EAGAIN`, so that a program that only tries again gets through.
    fn post(
        &mut self,
        resources: &mut Resources,
        post: impl FnOnce(&mut Operations, &mut Shared) -> Result,
    ) -> Result {
        let (operations, mut shared) = self.state.split(&mut self.worker, resources);
        let result = post(operations, &mut shared);
        if result == Err(Code(FI_EAGAIN)) {
            self.progress(resources);
        }
        result
    }

    pub fn on_address_removed(&mut self, resources: &Resources, index: u64) {
        self.state.peers.unpair(
            &mut self.worker,
            &resources.vectors[self.state.config.vector],
            index,
        );
    }

    pub fn register(&mut self, key: u64, region: &MemoryRegion) -> Result {
        self.registrations.register(&mut self.worker, &self.state.config, key, region)
    }

    pub fn deregister(&mut self, key: u64) -> Result<Option<Request>> {
        self.registrations.deregister(&mut self.worker, key)
    }

    pub fn is_pending(&mut self, request: Request) -> bool {
        matches!(self.worker.test(request), Ok(None))
    }

    /// Drops the receives, and reports nothing from now on.
    pub fn begin_close(&mut self) {
        if settings::prints_statistics() {
            close::print_statistics(&self.worker, &self.state);
        }
        self.state.config.unbind_completions();
        self.state.operations.multi_receiver.cancel_all();
        self.state.operations.receiver.cancel_all(&mut self.worker);
    }

    /// Closes the connections once all transfers are with the worker, or `patience` has run out, and
    /// says whether all has ended. It is called again and again, since a peer may still connect.
    pub fn continue_close(&mut self, patience: Duration) -> bool {
        if self.state.operations.transmitter.is_waiting() && !patience.is_zero() {
            return false;
        }
        close::close_connections(&mut self.worker, patience);
        self.worker.stats().requests.used == 0
    }
}

/// Transfers.
impl Endpoint {
    /// `tag` is `None` for an untagged message.
    #[inline(always)]
    pub fn send(
        &mut self,
        resources: &mut Resources,
        header: Header,
        tag: Option<u64>,
        buffer: UserBuffer,
    ) -> Result {
        let (State { config, peers, operations, .. }, kind) =
            (&self.state, post::message_kind(tag));
        let (flags, is_plain) = match header.mode {
            Mode::Default => (config.transmit.flags(None), true),
            Mode::Flags(flags) => (config.transmit.flags(Some(flags)), true),
            Mode::Inject => (0, buffer.len() <= INJECT_BYTES),
        };
        if is_plain
            && flags & !PLAIN_SEND_FLAGS == 0
            && self.plain_sends & kind != 0
            && operations.transmitter.is_clear()
            && let Some(peer) = peers.known(header.to)
            && self
                .worker
                .try_send_tagged(peer, post::message_tag(tag, header.data, flags), &buffer)
                .is_ok()
        {
            if flags & FI_COMPLETION != 0
                && let Some(queue) = resources.queues.get_mut(config.transmit.queue)
            {
                queue.push(Entry::new(header.context, FI_SEND | kind));
            }
            return Ok(());
        }
        std::hint::cold_path();
        self.send_vector(resources, header, tag, buffer.into())
    }

    #[inline(never)]
    pub fn send_vector(
        &mut self,
        resources: &mut Resources,
        header: Header,
        tag: Option<u64>,
        buffers: IoVector,
    ) -> Result {
        self.post(resources, |it, shared| {
            post::send(&mut it.transmitter, shared, header, tag, buffers)
        })
    }

    /// `direction` is `FI_WRITE` or `FI_READ`.
    #[inline(never)]
    pub fn rma(
        &mut self,
        resources: &mut Resources,
        header: Header,
        direction: u64,
        buffers: IoVector,
        ranges: &[fi_rma_iov],
    ) -> Result {
        self.post(resources, |it, shared| {
            post::rma(&mut it.transmitter, shared, header, direction, buffers, ranges)
        })
    }

    #[inline(never)]
    pub fn atomic(
        &mut self,
        resources: &mut Resources,
        header: Header,
        op: AtomicOp,
        buffers: AtomicBuffers,
        ranges: &[fi_rma_ioc],
    ) -> Result {
        self.post(resources, |it, shared| {
            post::atomic(&mut it.transmitter, shared, header, op, buffers, ranges)
        })
    }

    /// Receives with these flags, or else with the endpoint's default ones.
    #[inline(always)]
    pub fn receive(
        &mut self,
        resources: &mut Resources,
        selector: Selector,
        buffer: UserBuffer,
        context: Opaque,
        flags: Option<u64>,
    ) -> Result {
        let State { config, peers, operations, .. } = &mut self.state;
        let (all_flags, source) = (config.receive.flags(flags), peers.known(selector.from));
        let is_directed = selector.is_directed(config);
        if all_flags & !PLAIN_RECEIVE_FLAGS != 0
            || config.require(selector.kind()).is_err()
            || is_directed && source.is_none()
            || selector.tag.is_none() && operations.multi_receiver.is_active()
        {
            std::hint::cold_path();
            return self.receive_vector(resources, selector, buffer.into(), context, flags);
        }
        let receive = Receive { context, flags: selector.kind() | all_flags & FI_COMPLETION };
        match self
            .worker
            .recv_tagged(selector.to_match(source.filter(|_| is_directed)), buffer.into())?
        {
            Posted::Pending(request) => {
                _ = operations.receiver.track(&mut self.worker, receive, request)
            }
            Posted::Done(completion) => {
                let (_, mut shared) = self.state.split(&mut self.worker, resources);
                receive::complete(&mut shared, receive, &completion, None);
            }
        }
        Ok(())
    }

    #[inline(never)]
    pub fn receive_vector(
        &mut self,
        resources: &mut Resources,
        selector: Selector,
        mut buffers: IoVector,
        context: Opaque,
        given_flags: Option<u64>,
    ) -> Result {
        let flags = self.state.config.receive.flags(given_flags);
        self.state.config.require(selector.kind())?;
        let receive = Receive { context, flags: selector.kind() | flags & FI_COMPLETION };
        // As a default, `FI_MULTI_RECV` is for untagged receives alone.
        let ignored =
            if given_flags.is_none() && selector.tag.is_some() { FI_MULTI_RECV } else { 0 };
        let special =
            flags & !(PLAIN_RECEIVE_FLAGS | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | ignored);
        let allowed = if selector.tag.is_some() { PEEK_FLAGS } else { FI_MULTI_RECV };
        ensure(
            special & !allowed == 0 && special != PEEK_FLAGS && special != FI_DISCARD,
            FI_EBADFLAGS,
        )?;
        if special & FI_PEEK != 0 {
            // A program that only peeks always has an entry to read, so its reads make no progress.
            self.progress(resources);
        }
        self.post(resources, |Operations { receiver, multi_receiver, .. }, shared| {
            if special & (FI_PEEK | FI_CLAIM) == FI_CLAIM {
                return receiver.receive_claimed(
                    shared,
                    receive,
                    (special & FI_DISCARD == 0).then_some(buffers),
                );
            }
            let source = selector
                .is_directed(shared.config)
                .then(|| shared.peer(selector.from))
                .transpose()?;
            let wanted = selector.to_match(source);
            match selector.tag {
                Some((tag, _)) if special != 0 => {
                    return receiver.peek(shared, receive, wanted, tag, special);
                }
                None if special != 0 => {
                    ensure(buffers.is_contiguous(), FI_EINVAL)?;
                    let buffer = buffers.split_off_front(usize::MAX);
                    multi_receiver.push_multi(
                        wanted,
                        receive,
                        buffer,
                        shared.config.min_multi_receive,
                    );
                }
                None if multi_receiver.is_active() => {
                    multi_receiver.push_single(wanted, receive, buffers)
                }
                _ => {
                    return Ok(receiver.start(shared, receive, buffers, |cx, buffer| {
                        cx.recv_tagged(wanted, buffer)
                    })?);
                }
            }
            multi_receiver.advance(shared, receiver);
            Ok(())
        })
    }

    /// Cancels one operation with this context, if there is one that has not gone too far.
    pub fn cancel(&mut self, resources: &mut Resources, context: Opaque) {
        let (operations, mut shared) = self.state.split(&mut self.worker, resources);
        let is_cancelled = context != 0
            && (operations.multi_receiver.cancel(&mut shared, context)
                || operations.receiver.cancel(shared.cx, context)
                || operations.transmitter.cancel(shared.cx, context));
        if is_cancelled {
            operations.multi_receiver.advance(&mut shared, &mut operations.receiver);
            self.progress(resources);
        }
    }
}
