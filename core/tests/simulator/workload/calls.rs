//! Operations that take memory, which are planned once and then made in any of their forms.

use spinwire_core::{
    Active, Buffer, Endpoint, Error, Key, Match, Posted, Scope, Scoped, Sink, Source, Stored, Tag,
};

use super::Program;
use crate::{
    machine::{adapter::Adapter, heap},
    model::{BLANK, Kind, LONGEST, Outcome},
    random::{below, percent},
};

#[derive(Clone, Copy)]
pub enum Call {
    Active(Endpoint, Active),
    Tagged(Endpoint, Tag, bool),
    Put(Endpoint, Key, u64, Option<Active>),
    Receive(Match),
    Fetch(Stored),
    Get(Endpoint, Key, u64),
}

pub struct Plan {
    pub number: usize,
    pub call: Call,
    pub buffer: Buffer,
}

impl Call {
    pub fn is_outbound(self) -> bool {
        matches!(self, Self::Active(..) | Self::Tagged(..) | Self::Put(..))
    }

    pub fn send<'data>(
        self,
        scope: &mut Scope<'_, 'data, Adapter>,
        data: Source<'data>,
    ) -> Result<Scoped, Error> {
        match self {
            Self::Active(peer, id) => scope.send(peer, id, data),
            Self::Tagged(peer, tag, _) => scope.send_tagged(peer, tag, data),
            Self::Put(peer, key, offset, None) => scope.put(peer, &key, offset, data),
            Self::Put(peer, key, offset, Some(id)) => {
                scope.put_notify(peer, &key, offset, data, id)
            }
            _ => unreachable!(),
        }
    }

    pub fn receive<'data>(
        self,
        scope: &mut Scope<'_, 'data, Adapter>,
        room: Sink<'data>,
    ) -> Result<Scoped, Error> {
        match self {
            Self::Receive(wanted) => scope.recv_tagged(wanted, room),
            Self::Fetch(message) => scope.fetch(message, room),
            Self::Get(peer, key, offset) => scope.get(peer, &key, offset, room),
            _ => unreachable!(),
        }
    }
}

impl Program<'_> {
    pub(super) fn plan(&mut self, number: usize, call: Call, bytes: &[u8]) -> Option<Plan> {
        let (block, buffer) = heap::with(|heap| heap.allocate(bytes, false));
        self.model.operations[number].block = Some(block);
        Some(Plan { number, call, buffer })
    }

    pub(super) fn plan_room(&mut self, number: usize, call: Call, len: usize) -> Option<Plan> {
        self.plan(number, call, &[BLANK; LONGEST][..len])
    }

    /// Makes a planned call in its immediate or its owned form.
    pub(super) fn post(&mut self, plan: impl FnOnce(&mut Self) -> Option<Plan>) {
        let Some(Plan { number, call, buffer }) = plan(self) else { return };
        if buffer.len() < 300
            && percent(50)
            && let Some(result) = self.try_immediately(call, &buffer)
        {
            return match result {
                Ok(()) => self.model.operations[number].outcome = Outcome::Ended(Ok(())),
                Err(error) => self.model.refused(self.cx, number, error),
            };
        }
        let posted = match call {
            Call::Active(peer, id) => self.cx.send(peer, id, buffer),
            Call::Tagged(peer, tag, _) => self.cx.send_tagged(peer, tag, buffer),
            Call::Put(peer, key, offset, None) => self.cx.put(peer, &key, offset, buffer),
            Call::Put(peer, key, at, Some(id)) => self.cx.put_notify(peer, &key, at, buffer, id),
            Call::Receive(wanted) => self.cx.recv_tagged(wanted, buffer),
            Call::Fetch(message) => self.cx.fetch(message, buffer),
            Call::Get(peer, key, offset) => self.cx.get(peer, &key, offset, buffer),
        };
        let posted: Result<Posted, Error> = posted.map_err(Error::from);
        self.started(number, call, posted.is_ok());
        self.model.posted(self.cx, number, posted);
    }

    /// A fetch is its message's match. One that was refused leaves the message, which is given up.
    pub(super) fn started(&mut self, number: usize, call: Call, is_accepted: bool) {
        let (Call::Fetch(stored), Kind::Fetch { message }) =
            (call, self.model.operations[number].kind)
        else {
            return;
        };
        if is_accepted {
            let message = self.model.operations[message].message.as_mut().unwrap();
            message.sight.as_mut().unwrap().reader = Some(number);
        } else {
            self.cx.discard(stored).unwrap();
        }
    }

    fn try_immediately(&mut self, call: Call, bytes: &[u8]) -> Option<Result<(), Error>> {
        let (in_place, room) = (percent(40), bytes.len() + below(3) * 8);
        let fill = |slot: &mut [u8]| {
            assert!(slot.len() == room && slot.as_ptr().addr().is_multiple_of(8));
            slot[..bytes.len()].copy_from_slice(bytes);
            if percent(10) { Err(Error::Packing) } else { Ok(bytes.len()) }
        };
        Some(match call {
            Call::Active(peer, id) if in_place => self.cx.try_send_with(peer, id, room, fill),
            Call::Active(peer, id) => self.cx.try_send(peer, id, bytes),
            Call::Tagged(peer, tag, false) if in_place => {
                self.cx.try_send_tagged_with(peer, tag, room, fill)
            }
            Call::Tagged(peer, tag, false) => self.cx.try_send_tagged(peer, tag, bytes),
            Call::Put(peer, key, offset, None) => self.cx.try_put(peer, &key, offset, bytes),
            _ => return None,
        })
    }
}
