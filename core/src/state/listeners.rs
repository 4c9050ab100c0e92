//! The table of listeners, and the names under which they are bound.

use crate::memory::{Arena, Pool};
use crate::types::{Error, Listener, Resource};

pub(crate) struct Listeners<Name: 'static>(Pool<Option<Name>, 0>);

impl<Name> Listeners<Name> {
    pub const fn bytes(capacity: usize) -> usize {
        Pool::<Option<Name>, 0>::bytes(capacity)
    }
}

impl<Name: Copy> Listeners<Name> {
    pub fn new(arena: &mut Arena, capacity: usize, salt: u64) -> Self {
        Self(Pool::new(arena, capacity, salt as u32))
    }

    /// Adds a listener. `bind` is given its number, and returns the name that it got.
    pub fn open(
        &mut self,
        bind: impl FnOnce(u32) -> Result<Name, Error>,
    ) -> Result<Listener, Error> {
        let (handle, _) = self.0.take().ok_or(Error::Exhausted(Resource::Listener))?;
        let number = handle.index();
        self.0[number] = Some(bind(number).inspect_err(|_| self.0.free(number))?);
        Ok(Listener(handle))
    }

    /// Removes a listener, and returns its number.
    pub fn close(&mut self, listener: Listener) -> Result<u32, Error> {
        self.name(listener)?;
        self.0.free(listener.index());
        Ok(listener.index())
    }

    pub fn name(&self, listener: Listener) -> Result<Name, Error> {
        self.0.get(listener.0).copied().flatten().ok_or(Error::Stale(Resource::Listener))
    }

    pub fn with_number(&self, number: u32) -> Option<Listener> {
        self.0.live(number).map(Listener)
    }
}
