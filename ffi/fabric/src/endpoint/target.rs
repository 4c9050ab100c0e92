//! An endpoint as the target of one-sided transfers.

use std::collections::HashMap;

use arrayvec::ArrayVec;
use spinwire::{Access, Buffer, Context, Error, HeapBuffer, Region, Request};

use super::config::Config;
use super::peers::Peer;
use super::shared::{Arrival, Shared, Status};
use super::transmit::send_and_forget;
use crate::abi::*;
use crate::error::{Result, print};
use crate::resources::MemoryRegion;
use crate::wire::{self, AtomicReply, AtomicRequest, Notification};

/// The worker's regions for those of the domain, each under its key as a number.
#[derive(Default)]
pub struct Registrations(HashMap<u64, Region>);

impl Registrations {
    pub fn register(
        &mut self,
        cx: &mut Context,
        config: &Config,
        key: u64,
        region: &MemoryRegion,
    ) -> Result {
        let mut access = Access::empty();
        access.set(Access::READ, region.access & config.capabilities & FI_REMOTE_READ != 0);
        access.set(Access::WRITE, region.access & config.capabilities & FI_REMOTE_WRITE != 0);
        if config.capabilities & FI_RMA != 0 && !access.is_empty() {
            self.0.insert(key, region.memory.register(cx, key, access)?);
        }
        Ok(())
    }

    /// The key is stale at once. A request means that a peer has yet to let go of the memory.
    pub fn deregister(&mut self, cx: &mut Context, key: u64) -> Result<Option<Request>> {
        let Some(&region) = self.0.get(&key) else { return Ok(None) };
        let posted = cx.deregister(region)?;
        self.0.remove(&key);
        Ok(posted.request())
    }
}

/// `kind` is `FI_RMA` or `FI_ATOMIC`.
pub fn on_notification(
    shared: &mut Shared,
    peer: Peer,
    kind: u64,
    Notification { data, len }: Notification,
) {
    let arrival =
        Arrival { source: Some(peer), tag: 0, extra: wire::pack_cq_data(Some(data)), len };
    let entry = shared.entry(arrival, 0, kind | FI_REMOTE_WRITE);
    shared.notify(entry);
}

pub fn on_atomic(
    shared: &mut Shared,
    peer: Peer,
    request: AtomicRequest,
    operands: &[u8],
    compares: &[u8],
) {
    let mut earlier = ArrayVec::new();
    let status = apply(shared, request, operands, compares, &mut earlier);
    let reply = AtomicReply { reply_to: request.reply_to, status }.encode();
    let sent = (shared.cx.try_send(peer, reply, &earlier))
        .or_else(|_| send_and_forget(shared.cx, peer, reply, Buffer::copy_of(&earlier[..])));
    // Any other error means that the peer has ended, and then nobody waits.
    if let Err(error @ (Error::OutOfMemory { .. } | Error::Exhausted(_))) = sent {
        print(format_args!("cannot answer an atomic: {error}"));
    }
    if let (Ok(()), Some(notification)) = (status, request.notification) {
        on_notification(shared, peer, FI_ATOMIC, notification);
    }
}

fn apply(
    shared: &Shared,
    AtomicRequest { op, key, offset, len, .. }: AtomicRequest,
    operands: &[u8],
    compares: &[u8],
    earlier: &mut ArrayVec<u8, { AtomicRequest::MAX_LEN }>,
) -> Status {
    let MemoryRegion { memory, access } =
        shared.resources.regions.get(key).ok_or(Error::StaleKey)?;
    let needed = if op.writes() { FI_REMOTE_WRITE } else { 0 }
        | if op.fetches() { FI_REMOTE_READ } else { 0 };
    if needed & !access != 0 || shared.config.require(FI_ATOMIC | needed).is_err() {
        return Err(Error::AccessDenied);
    }
    let fits = |&offset: &usize| memory.contains(offset, len);
    let offset = usize::try_from(offset).ok().filter(fits).ok_or(Error::OutOfBounds)?;
    for at in (0..len).step_by(op.size()) {
        let element = |values: &[u8]| {
            let bytes = values.get(at..at + op.size()).unwrap_or_default();
            bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u128::from(byte))
        };
        let (operand, compare) = (element(operands), element(compares));
        let old =
            memory.update(offset + at, op.size(), |target| op.apply(target, operand, compare));
        if op.fetches() {
            earlier.extend(old.to_le_bytes().into_iter().take(op.size()));
        }
    }
    Ok(())
}
