//! Rounds of active messages, and the idle pass.

use std::hint::black_box;

use spinwire::{Context, Handler, Message};

use crate::Result;
use crate::group::Group;

const ID: u16 = 1;

struct Count(usize);

impl Handler for Count {
    fn on_message(&mut self, _: &mut Context, message: Message<'_>) {
        black_box(message.data());
        self.0 += 1;
    }
}

fn receive_rest(group: &mut Group, mut count: Count) -> usize {
    while count.0 < group.messages_per_round() {
        group.progress(&mut count);
    }
    count.0
}

pub fn idle_pass(group: &mut Group) -> Result<usize> {
    const PASSES: usize = 256;
    let mut count = Count(0);
    for _ in 0..PASSES {
        group.receiver.progress(&mut count);
    }
    Ok(PASSES)
}

pub fn immediate(group: &mut Group) -> Result<usize> {
    let mut count = Count(0);
    group.send_immediate(&mut count, |worker, peer, payload| worker.try_send(peer, ID, payload))?;
    Ok(receive_rest(group, count))
}

pub fn owned(group: &mut Group) -> Result<usize> {
    let mut count = Count(0);
    group.send_owned(|worker, peer, buffer| Ok(worker.send(peer, ID, buffer)?))?;
    group.test_sends(&mut count)?;
    Ok(receive_rest(group, count))
}

/// As in a ping-pong, each side has made an idle pass when the one message arrives.
pub fn single(group: &mut Group) -> Result<usize> {
    let mut count = Count(0);
    group.progress(&mut count);
    let sender = &mut group.senders[0];
    sender.worker.try_send(sender.receiver, ID, &group.payload[..])?;
    while count.0 == 0 {
        group.receiver.progress(&mut count);
    }
    Ok(count.0)
}
