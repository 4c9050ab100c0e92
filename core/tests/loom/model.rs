//! The core's atomics and ring storage, made of loom's.

use std::cell::UnsafeCell;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use loom::sync::atomic::{AtomicU8, AtomicU32, fence};
use spinwire_core::fifo::{
    Atomics, Consumer, Geometry, LINE_BYTES, Line, Producer, Shared, Storage,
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

struct Memory {
    geometry: Geometry,
    limit: Word,
    marks: Vec<Word>,
    /// Stands for each line in loom's eyes, since a frame's lines must be adjacent.
    accesses: Vec<Plain<()>>,
    lines: Vec<UnsafeCell<Line>>,
}

// SAFETY: loom runs one thread at a time, and reports what would be a race.
unsafe impl Sync for Memory {}

pub struct ModelRing(Arc<Memory>);

/// The smallest ring for such bodies.
pub fn ring(max_body: usize) -> (Producer<ModelRing>, Consumer<ModelRing>) {
    let geometry = Geometry::new(Geometry::smallest_bytes(max_body), max_body).unwrap();
    let each_line = || 0..geometry.bytes() / LINE_BYTES;
    let memory = Arc::new(Memory {
        geometry,
        limit: Word::default(),
        marks: each_line().map(|_| Word::default()).collect(),
        accesses: each_line().map(|_| Plain::default()).collect(),
        lines: each_line().map(|_| UnsafeCell::new(Line::ZERO)).collect(),
    });
    (Producer::new(ModelRing(memory.clone())), Consumer::new(ModelRing(memory)))
}

// SAFETY: the memory lives as long as either view, and `ring` makes one of each.
unsafe impl Storage for ModelRing {
    type Atomics = Loom;

    fn geometry(&self) -> Geometry {
        self.0.geometry
    }

    fn limit(&self) -> &Word {
        &self.0.limit
    }

    unsafe fn mark(&self, offset: usize) -> &Word {
        &self.0.marks[offset / LINE_BYTES]
    }

    unsafe fn lines(&self, offset: usize, bytes: usize) -> NonNull<u8> {
        let lines = offset / LINE_BYTES..(offset + bytes) / LINE_BYTES;
        self.0.accesses[lines.clone()].iter().for_each(|access| access.set(()));
        NonNull::from(&self.0.lines[lines]).cast()
    }

    fn start(&self) -> *const u8 {
        self.0.lines.as_ptr().cast()
    }
}
