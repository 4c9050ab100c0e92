//! Packet buffers, and lists of them.

use zerocopy::IntoBytes;

use super::Storage;
use crate::Error;

/// A buffer's position in its pool.
pub(super) type Slot = u32;

struct Entry<State> {
    state: State,
    next: Option<Slot>,
}

/// Equal, 8-byte aligned buffers, each with the state of its packet.
pub(super) struct Pool<State, S: Storage> {
    words: S::Array<u64>,
    entries: S::Array<Entry<State>>,
    words_each: usize,
    /// A stack, so that the buffers in use stay few and warm.
    free: Option<Slot>,
    free_count: usize,
}

/// Packets of one pool, in order.
#[derive(Default)]
pub(super) struct List {
    pub first: Option<Slot>,
    pub last: Option<Slot>,
    pub len: usize,
}

impl<State: Default, S: Storage> Pool<State, S> {
    pub fn new(storage: &mut S, count: usize, bytes_each: usize) -> Result<Self, Error> {
        let words_each = bytes_each / 8;
        let entry = |index| Entry {
            state: State::default(),
            next: (index + 1 < count).then_some(index as Slot + 1),
        };
        Ok(Self {
            words: storage.array(count.saturating_mul(words_each), |_| 0)?,
            entries: storage.array(count, entry)?,
            words_each,
            free: Some(0),
            free_count: count,
        })
    }

    pub fn capacity(&self) -> usize {
        self.entries.len()
    }

    pub fn free_count(&self) -> usize {
        self.free_count
    }

    /// The buffer that `insert` takes next.
    pub fn next_free(&self) -> Option<Slot> {
        self.free
    }

    pub fn bytes(&self, slot: Slot) -> &[u8] {
        self.words[slot as usize * self.words_each..][..self.words_each].as_bytes()
    }

    pub fn bytes_mut(&mut self, slot: Slot) -> &mut [u8] {
        self.words[slot as usize * self.words_each..][..self.words_each].as_mut_bytes()
    }

    pub fn state(&self, slot: Slot) -> &State {
        &self.entries[slot as usize].state
    }

    pub fn state_mut(&mut self, slot: Slot) -> &mut State {
        &mut self.entries[slot as usize].state
    }

    /// The packet that follows `previous`, or the first one.
    pub fn after(&self, list: &List, previous: Option<Slot>) -> Option<Slot> {
        previous.map_or(list.first, |slot| self.entries[slot as usize].next)
    }

    /// Takes a free buffer, and puts it behind `previous`, or first.
    pub fn insert(
        &mut self,
        list: &mut List,
        previous: Option<Slot>,
        state: State,
    ) -> Option<Slot> {
        let slot = self.free?;
        self.free = self.entries[slot as usize].next;
        self.free_count -= 1;
        let next = self.after(list, previous);
        self.entries[slot as usize] = Entry { state, next };
        self.set_after(list, previous, Some(slot));
        if next.is_none() {
            list.last = Some(slot);
        }
        list.len += 1;
        Some(slot)
    }

    /// Frees the packet that follows `previous`, or the first one. Its bytes stay as they are until
    /// the buffer is taken again.
    pub fn remove(&mut self, list: &mut List, previous: Option<Slot>) {
        let Some(slot) = self.after(list, previous) else { return };
        let next = core::mem::replace(&mut self.entries[slot as usize].next, self.free);
        self.set_after(list, previous, next);
        if next.is_none() {
            list.last = previous;
        }
        list.len -= 1;
        self.free = Some(slot);
        self.free_count += 1;
    }

    pub fn clear(&mut self, list: &mut List) {
        while list.len > 0 {
            self.remove(list, None);
        }
    }

    fn set_after(&mut self, list: &mut List, previous: Option<Slot>, next: Option<Slot>) {
        match previous {
            Some(slot) => self.entries[slot as usize].next = next,
            None => list.first = next,
        }
    }
}
