//! Rounds of tagged messages.

use std::time::Duration;

use spinwire::{Buffer, Completion, Context, Handler, Hold, Match, Posted};

use crate::Result;
use crate::group::{Group, Sender, WINDOW, finish};

const TAG: u64 = 1;
const PATIENCE: Duration = Duration::from_secs(1);

fn post_receives(group: &mut Group, wanted: impl Fn(&Sender) -> Match) -> Result {
    for sender in &group.senders {
        for _ in 0..WINDOW {
            let buffer = group.buffers.pop().ok_or("no buffer")?;
            group.receives.push(group.receiver.recv_tagged(wanted(sender), buffer)?);
        }
    }
    Ok(())
}

fn send(group: &mut Group) -> Result {
    group.send_owned(|worker, peer, buffer| Ok(worker.send_tagged(peer, TAG, buffer)?))
}

fn test_all(group: &mut Group) -> Result<usize> {
    group.test_sends(&mut Hold)?;
    for posted in group.receives.drain(..) {
        group.buffers.push(finish(&mut group.receiver, posted, || {
            for sender in &mut group.senders {
                sender.worker.progress(&mut Hold);
            }
        })?);
    }
    Ok(group.buffers.len())
}

pub fn by_test(group: &mut Group) -> Result<usize> {
    post_receives(group, |_| Match::tag(TAG))?;
    send(group)?;
    test_all(group)
}

pub fn from_source(group: &mut Group) -> Result<usize> {
    post_receives(group, |sender| Match::tag(TAG).from(sender.source))?;
    send(group)?;
    test_all(group)
}

/// Messages that have no credit arrive only once their receives are posted.
pub fn unexpected(group: &mut Group) -> Result<usize> {
    send(group)?;
    while group.receiver.progress(&mut Hold) != 0 {}
    for sender in &mut group.senders {
        sender.worker.progress(&mut Hold);
    }
    post_receives(group, |_| Match::tag(TAG))?;
    test_all(group)
}

/// Posts each buffer again as soon as it is filled.
struct Repost(usize);

impl Repost {
    fn post(&mut self, cx: &mut Context, mut buffer: Buffer) {
        while let Posted::Done(done) = cx.recv_tagged(TAG, buffer).expect("a request is free") {
            self.0 += 1;
            buffer = done.buffer;
        }
    }
}

impl Handler for Repost {
    fn on_completion(&mut self, cx: &mut Context, completion: Completion) {
        assert!(completion.status.is_ok());
        self.0 += 1;
        self.post(cx, completion.buffer);
    }
}

pub fn by_handler(group: &mut Group) -> Result<usize> {
    let mut repost = Repost(0);
    while let Some(buffer) = group.buffers.pop() {
        repost.post(&mut group.receiver, buffer);
    }
    group.send_immediate(&mut repost, |worker, peer, payload| {
        worker.try_send_tagged(peer, TAG, payload)
    })?;
    while repost.0 < group.messages_per_round() {
        group.progress(&mut repost);
    }
    Ok(repost.0)
}

/// The window must fit the ring, since the receiver makes no pass until the sender's scope has ended.
pub fn scoped(group: &mut Group) -> Result<usize> {
    let Group { receiver, senders, payload, buffers, .. } = group;
    let Sender { worker: sender, receiver: peer, .. } = &mut senders[0];
    receiver.scope(&mut Hold, PATIENCE, |receiving| {
        for buffer in &mut buffers[..WINDOW] {
            receiving.recv_tagged(TAG, &mut buffer[..])?;
        }
        sender.progress(&mut Hold);
        sender.scope(&mut Hold, PATIENCE, |sending| {
            for _ in 0..WINDOW {
                sending.send_tagged(*peer, TAG, &payload[..])?;
            }
            sending.wait_all()
        })?;
        receiving.wait_all()
    })?;
    Ok(WINDOW)
}

/// As in a ping-pong, each side has made an idle pass when the one message arrives.
pub fn single(group: &mut Group) -> Result<usize> {
    let receiving = group.receiver.recv_tagged(TAG, group.buffers.pop().ok_or("no buffer")?)?;
    group.progress(&mut Hold);
    let Sender { worker, receiver, buffers, .. } = &mut group.senders[0];
    let sending = worker.send_tagged(*receiver, TAG, buffers.pop().ok_or("no buffer")?)?;
    buffers.push(finish(worker, sending, || {
        group.receiver.progress(&mut Hold);
    })?);
    group.buffers.push(finish(&mut group.receiver, receiving, || ())?);
    Ok(1)
}
