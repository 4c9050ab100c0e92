//! An endpoint's capabilities, options and bindings.

use crate::abi::*;
use crate::attributes::{DEFAULT_RECEIVE_FLAGS, DEFAULT_TRANSMIT_FLAGS};
use crate::error::{Code, Result, ensure};
use crate::resources::Waitable;

/// An index that no table has, so that what is reported to it is dropped.
const UNBOUND: usize = usize::MAX;
/// The operations that a counter can be bound for. They are four adjacent bits.
const COUNTED: u64 = FI_READ | FI_WRITE | FI_RECV | FI_SEND;
const DEFAULT_MIN_MULTI_RECEIVE: usize = 64;

/// Where one direction's completions go.
#[derive(Clone, Copy)]
pub struct Direction {
    pub queue: usize,
    default_flags: u64,
    /// `FI_COMPLETION`, unless completions are selective.
    forced_flags: u64,
}

impl Direction {
    /// The flags of an operation that was posted with these, or with none.
    #[inline(always)]
    pub fn flags(&self, given: Option<u64>) -> u64 {
        given.unwrap_or(self.default_flags) | self.forced_flags
    }
}

#[derive(Clone, Copy)]
pub struct Config {
    pub capabilities: u64,
    pub order: u64,
    pub transmit: Direction,
    pub receive: Direction,
    pub vector: usize,
    counters: [usize; 4],
    pub min_multi_receive: usize,
}

impl Config {
    pub fn new(capabilities: u64, transmit: &fi_tx_attr, receive: &fi_rx_attr) -> Self {
        let unbound = |default_flags| Direction { queue: UNBOUND, default_flags, forced_flags: 0 };
        Self {
            capabilities,
            order: transmit.msg_order,
            transmit: unbound(transmit.op_flags),
            receive: unbound(receive.op_flags),
            vector: UNBOUND,
            counters: [UNBOUND; 4],
            min_multi_receive: DEFAULT_MIN_MULTI_RECEIVE,
        }
    }

    #[inline(always)]
    pub fn require(&self, capabilities: u64) -> Result {
        ensure(capabilities & !self.capabilities == 0, FI_EOPNOTSUPP)
    }

    pub fn bind_vector(&mut self, vector: usize) -> Result {
        ensure(self.vector == UNBOUND, FI_EINVAL)?;
        self.vector = vector;
        Ok(())
    }

    pub fn bind_queue(&mut self, queue: usize, flags: u64) -> Result {
        let known = flags & !(FI_SEND | FI_RECV | FI_SELECTIVE_COMPLETION) == 0;
        ensure(known && flags & (FI_SEND | FI_RECV) != 0, FI_EBADFLAGS)?;
        let mut bound = *self;
        for (bit, direction) in [(FI_SEND, &mut bound.transmit), (FI_RECV, &mut bound.receive)] {
            if flags & bit != 0 {
                ensure(direction.queue == UNBOUND, FI_EINVAL)?;
                direction.queue = queue;
                direction.forced_flags =
                    if flags & FI_SELECTIVE_COMPLETION == 0 { FI_COMPLETION } else { 0 };
            }
        }
        *self = bound;
        Ok(())
    }

    pub fn bind_counter(&mut self, counter: usize, flags: u64) -> Result {
        ensure(flags != 0 && flags & !COUNTED == 0, FI_EBADFLAGS)?;
        let slots = (0..self.counters.len()).filter(|slot| flags & FI_READ << slot != 0);
        ensure(slots.clone().all(|slot| self.counters[slot] == UNBOUND), FI_EINVAL)?;
        slots.for_each(|slot| self.counters[slot] = counter);
        Ok(())
    }

    /// The counter of an operation with these flags.
    pub fn counter(&self, flags: u64) -> Option<usize> {
        let slot = ((flags & COUNTED) / FI_READ).trailing_zeros() as usize;
        self.counters.get(slot).copied().filter(|&counter| counter != UNBOUND)
    }

    /// Each direction that the endpoint has needs a queue, or at least a counter.
    pub fn check_complete(&self) -> Result {
        ensure(self.vector != UNBOUND, FI_ENOAV)?;
        let is_served = |direction: &Direction, operations: u64| {
            let counted =
                [FI_SEND, FI_RECV, FI_READ, FI_WRITE].map(|bit| self.counter(bit & operations));
            self.capabilities & operations == 0
                || direction.queue != UNBOUND
                || counted != [None; 4]
        };
        let served =
            is_served(&self.transmit, COUNTED & !FI_RECV) && is_served(&self.receive, FI_RECV);
        ensure(served && self.waitables().next().is_some(), FI_ENOCQ)
    }

    pub fn waitables(&self) -> impl Iterator<Item = Waitable> {
        let is_bound = |&index: &usize| index != UNBOUND;
        let queues = [self.transmit.queue, self.receive.queue].into_iter().filter(is_bound);
        queues
            .map(Waitable::Queue)
            .chain(self.counters.into_iter().filter(is_bound).map(Waitable::Counter))
    }

    #[inline(always)]
    pub fn is_bound_to(&self, waitable: Waitable) -> bool {
        match waitable {
            Waitable::Queue(queue) => self.receive.queue == queue || self.transmit.queue == queue,
            Waitable::Counter(counter) => self.counters.contains(&counter),
        }
    }

    /// From now on, nothing is reported.
    pub fn unbind_completions(&mut self) {
        (self.transmit.queue, self.receive.queue, self.counters) = (UNBOUND, UNBOUND, [UNBOUND; 4]);
    }

    /// The default flags of the one direction that `flags` names, and those that it may have.
    fn defaults(&mut self, flags: u64) -> Result<(&mut u64, u64)> {
        match flags & (FI_SEND | FI_RECV) {
            FI_SEND => Ok((&mut self.transmit.default_flags, DEFAULT_TRANSMIT_FLAGS)),
            FI_RECV => Ok((&mut self.receive.default_flags, DEFAULT_RECEIVE_FLAGS)),
            _ => Err(Code(FI_EINVAL)),
        }
    }

    pub fn default_flags(mut self, direction: u64) -> Result<u64> {
        self.defaults(direction).map(|(flags, _)| *flags)
    }

    pub fn set_default_flags(&mut self, flags: u64) -> Result {
        let ((defaults, allowed), wanted) = (self.defaults(flags)?, flags & !(FI_SEND | FI_RECV));
        ensure(wanted & !allowed == 0, FI_EBADFLAGS)?;
        *defaults = wanted;
        Ok(())
    }
}
