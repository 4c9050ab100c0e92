//! Messages that the program has kept or claimed.

use crate::progress::Context;
use crate::state::{Data, Delivery};
use crate::transport::Transport;
use crate::types::{Buffer, Error, Handle, Posted, Refused, Stored};

impl<T: Transport> Context<T> {
    /// Receives a kept or claimed message into `buffer`, which ends its handle.
    pub fn fetch(&mut self, message: Stored, buffer: Buffer) -> Result<Posted, Refused> {
        let handle = self.post_fetch(message, buffer.into(), Delivery::Caller)?;
        Ok(self.posted(handle))
    }

    /// Ends a kept or claimed message without receiving it. A sender that still waits for that
    /// gets [`Error::Declined`].
    pub fn discard(&mut self, message: Stored) -> Result<(), Error> {
        self.store.kept(message).map(|record| self.discard_record(record))
    }

    /// Lends the data of a kept or claimed message, if it is here and within the `lent_bytes` limit.
    pub fn stored_data(&mut self, message: Stored) -> Result<&[u8], Error> {
        self.active.stored_data(&self.store, self.store.kept(message)?, &self.config.limits)
    }

    pub(super) fn post_fetch(
        &mut self,
        message: Stored,
        data: Data,
        delivery: Delivery,
    ) -> Result<Handle, Refused> {
        let checked =
            self.store.kept(message).and_then(|it| self.reserve_requests(None, 1).map(|()| it));
        let (record, data) = data.unless_refused(checked)?;
        Ok(self.start_fetch(record, data, delivery))
    }
}
