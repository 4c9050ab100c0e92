//! The completion counter.

use std::sync::Arc;

use super::wait::WaitObject;

pub struct Counter {
    /// Successes, and errors.
    values: [u64; 2],
    /// The values when the program last looked, by which `fi_trywait` knows of news.
    seen: [u64; 2],
    wait_object: Arc<WaitObject>,
}

impl Counter {
    pub fn new(wait_object: Arc<WaitObject>) -> Self {
        Self { values: [0; 2], seen: [0; 2], wait_object }
    }

    pub fn wait_object(&self) -> &WaitObject {
        &self.wait_object
    }

    pub fn values(&self) -> [u64; 2] {
        self.values
    }

    pub fn add(&mut self, errors: bool, amount: u64) {
        self.set(errors, self.values[usize::from(errors)].wrapping_add(amount));
    }

    pub fn set(&mut self, errors: bool, value: u64) {
        self.values[usize::from(errors)] = value;
    }

    /// Notes that the program has seen the values, and says whether they were new to it.
    pub fn mark_seen(&mut self) -> bool {
        std::mem::replace(&mut self.seen, self.values) != self.values
    }
}
