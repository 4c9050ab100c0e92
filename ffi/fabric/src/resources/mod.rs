//! The objects of a domain that its endpoints share. Each is known by its index in its table.

mod address_vector;
mod completion_queue;
mod counter;
mod regions;
mod resolver;
mod wait;

use slab::Slab;

pub use self::address_vector::AddressVector;
pub use self::completion_queue::{CompletionQueue, Entry, ErrorEntry};
pub use self::counter::Counter;
pub use self::regions::{Addressing, MemoryRegion, Regions};
pub use self::wait::{WaitObject, Wakeup};

#[derive(Default)]
pub struct Resources {
    pub queues: Slab<CompletionQueue>,
    pub counters: Slab<Counter>,
    pub vectors: Slab<AddressVector>,
    pub regions: Regions,
}

/// What a program reads, and may wait for. Doing so makes the endpoints that are bound to it progress.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Waitable {
    Queue(usize),
    Counter(usize),
}

impl Resources {
    pub fn wait_object(&self, waitable: Waitable) -> &WaitObject {
        match waitable {
            Waitable::Queue(queue) => self.queues[queue].wait_object(),
            Waitable::Counter(counter) => self.counters[counter].wait_object(),
        }
    }

    /// Changes whenever a thread that waits has reason to look again.
    pub fn snapshot(&self, waitable: Waitable) -> [u64; 2] {
        match waitable {
            Waitable::Queue(queue) => {
                [self.queues[queue].len() as u64, self.queues[queue].signals()]
            }
            Waitable::Counter(counter) => self.counters[counter].values(),
        }
    }
}
