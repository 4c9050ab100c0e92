//! The core's atomics and ring storage, made of loom's.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use loom::sync::atomic::{AtomicU8, AtomicU32, fence};
use spinwire_core::fifo::{
    Atomics, Consumer, Geometry, LINE_BYTES, Line, Producer, Shared, Slot, Storage,
};

#[derive(Debug, Default)]
pub struct Loom;

// SAFETY: loom models the atomics of `core`.
unsafe impl Atomics for Loom {
    type Word = Word;
    type Byte = Byte;

    fn fence(order: Ordering) {
        fence(order);
    }
}

macro_rules! model {
    ($name:ident, $atomic:ty, $value:ty) => {
        #[derive(Debug, Default)]
        pub struct $name($atomic);

        impl Shared<$value> for $name {
            fn load(&self, order: Ordering) -> $value {
                self.0.load(order)
            }
            fn store(&self, value: $value, order: Ordering) {
                self.0.store(value, order);
            }
            fn swap(&self, value: $value, order: Ordering) -> $value {
                self.0.swap(value, order)
            }
            fn fetch_or(&self, bits: $value, order: Ordering) -> $value {
                self.0.fetch_or(bits, order)
            }
            fn fetch_and(&self, bits: $value, order: Ordering) -> $value {
                self.0.fetch_and(bits, order)
            }
            fn compare_swap(
                &self,
                old: $value,
                new: $value,
                order: Ordering,
            ) -> Result<$value, $value> {
                self.0.compare_exchange(old, new, order, Ordering::Relaxed)
            }
        }
    };
}

model!(Word, AtomicU32, u32);
model!(Byte, AtomicU8, u8);

/// Plain data. Loom fails the test if two touches of it are not ordered.
#[derive(Default)]
pub struct Plain<T>(loom::cell::UnsafeCell<T>);

// SAFETY: loom runs one thread at a time, and reports what would be a race.
unsafe impl<T: Send> Sync for Plain<T> {}

impl<T: Copy> Plain<T> {
    pub fn get(&self) -> T {
        // SAFETY: see above.
        self.0.with(|value| unsafe { *value })
    }

    pub fn set(&self, new: T) {
        // SAFETY: see above.
        self.0.with_mut(|value| unsafe { *value = new });
    }
}

impl<T> Plain<T> {
    fn touch(&self) -> NonNull<T> {
        self.0.with_mut(|value| NonNull::new(value).unwrap())
    }
}

struct Memory {
    geometry: Geometry,
    limits: [Word; 2],
    marks: Vec<Word>,
    slots: Vec<Plain<Slot>>,
    payload: Vec<Plain<Line>>,
}

/// A ring whose bodies take at most one line each.
pub struct ModelRing(Arc<Memory>);

pub fn ring(slots: usize, lines: usize) -> (Producer<ModelRing>, Consumer<ModelRing>) {
    let memory = Arc::new(Memory {
        geometry: Geometry::new(slots, lines * LINE_BYTES, LINE_BYTES).unwrap(),
        limits: Default::default(),
        marks: (0..slots).map(|_| Word::default()).collect(),
        slots: (0..slots).map(|_| Plain::default()).collect(),
        payload: (0..lines).map(|_| Plain(loom::cell::UnsafeCell::new(Line::ZERO))).collect(),
    });
    (Producer::new(ModelRing(memory.clone())), Consumer::new(ModelRing(memory)))
}

// SAFETY: the memory lives as long as either view, and `ring` makes one of each.
unsafe impl Storage for ModelRing {
    type Atomics = Loom;

    fn geometry(&self) -> Geometry {
        self.0.geometry
    }

    fn limits(&self) -> &[Word; 2] {
        &self.0.limits
    }

    fn mark(&self, position: u32) -> &Word {
        &self.0.marks[position as usize % self.0.marks.len()]
    }

    fn slot(&self, position: u32) -> NonNull<Slot> {
        self.0.slots[position as usize % self.0.slots.len()].touch()
    }

    fn payload(&self, position: u32) -> NonNull<u8> {
        self.0.payload[position as usize / LINE_BYTES % self.0.payload.len()].touch().cast()
    }
}
