//! An enabled endpoint: a worker, and the books that turn its completions into libfabric's.
//!
//! Tagged messages are the worker's own, with all 64 bits. Untagged ones are active messages, so
//! that the two kinds never match each other.

mod books;
mod close;
mod confirm;
mod open;
mod peers;
mod receive;
mod send;
mod untagged;

use std::cell::RefCell;
use std::rc::Rc;

use spinwire::Worker;

use self::books::Books;
pub use self::open::{Binding, Plan};
pub use self::receive::Wanted;
pub use self::send::Outgoing;

/// The ids of the provider's active messages.
mod id {
    /// An untagged message. Its header has the extra bits, and a token if its match is to be confirmed.
    pub const UNTAGGED: u16 = 0;
    /// Asks for its header, a token, back.
    pub const CONFIRM: u16 = 1;
    pub const CONFIRMED: u16 = 2;
}

/// Among a message's extra bits, says that the low 32 are remote completion data.
const HAS_DATA: u64 = 1 << 32;

pub struct Port {
    worker: Worker,
    books: Books,
}

impl Port {
    #[inline(always)]
    fn progress(&mut self) -> usize {
        self.worker.progress(&mut self.books)
    }

    pub fn name(&self) -> crate::abi::Name {
        self.worker.address().to_bytes()
    }

    /// Says whether the worker's descriptor will announce whatever happens next.
    pub fn arm(&mut self) -> bool {
        self.worker.arm() == Ok(true)
    }
}

pub type Shared = Rc<RefCell<Port>>;

/// The ports that use a domain, a vector or a queue. A port leaves the set when it closes.
#[derive(Default)]
pub struct Ports(RefCell<Vec<Shared>>);

impl Ports {
    pub fn add(&self, port: &Shared) {
        self.remove(port);
        self.0.borrow_mut().push(Rc::clone(port));
    }

    pub fn remove(&self, port: &Shared) {
        self.0.borrow_mut().retain(|other| !Rc::ptr_eq(other, port));
    }

    #[inline(always)]
    pub fn each(&self, mut visit: impl FnMut(&mut Port)) {
        for port in self.0.borrow().iter() {
            visit(&mut port.borrow_mut());
        }
    }

    /// Not inlined, so that the library has the worker's loop only once on its fast path.
    #[inline(never)]
    pub fn progress(&self) {
        self.each(|port| _ = port.progress());
    }
}
