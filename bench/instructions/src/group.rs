//! A receiver and the senders that are connected to it.

use spinwire::{
    Buffer, Context, Endpoint, Error, Event, EventKind, Handler, HeapBuffer, Hold, Posted, Worker,
};

use crate::Result;

/// How many messages each sender sends in a round.
pub const WINDOW: usize = 32;
/// Lets what a worker spreads over the passes after a connection come to an end.
const SETTLING_PASSES: usize = 2000;

pub struct Sender {
    pub worker: Worker,
    pub receiver: Endpoint,
    /// The receiver's endpoint for this sender.
    pub source: Endpoint,
    pub buffers: Vec<Buffer>,
    pending: Vec<Posted>,
}

pub struct Group {
    pub receiver: Worker,
    pub senders: Vec<Sender>,
    pub payload: Vec<u8>,
    /// One for each message of a round.
    pub buffers: Vec<Buffer>,
    pub receives: Vec<Posted>,
}

struct Connected(Option<Endpoint>);

impl Handler for Connected {
    fn on_event(&mut self, _: &mut Context, event: Event) {
        assert_eq!(event.kind, EventKind::Connected);
        self.0 = Some(event.endpoint);
    }
}

impl Group {
    pub fn new(bytes: usize, peers: usize) -> Result<Self> {
        let buffers = |count| (0..count).map(|_| Buffer::zeroed(bytes)).collect();
        let (mut receiver, mut senders) = (Worker::new()?, Vec::new());
        for _ in 0..peers {
            let mut worker = Worker::new()?;
            worker.connect(&receiver.address())?;
            let (mut near, mut far) = (Connected(None), Connected(None));
            for _ in 0..SETTLING_PASSES {
                if near.0.is_none() || far.0.is_none() {
                    worker.housekeep();
                    receiver.housekeep();
                }
                worker.progress(&mut near);
                receiver.progress(&mut far);
            }
            let (receiver, source) = near.0.zip(far.0).ok_or("the workers did not connect")?;
            let (buffers, pending) = (buffers(WINDOW), Vec::new());
            senders.push(Sender { worker, receiver, source, buffers, pending });
        }
        let (payload, buffers) = (vec![1; bytes], buffers(WINDOW * peers));
        Ok(Self { receiver, senders, payload, buffers, receives: Vec::new() })
    }

    pub fn messages_per_round(&self) -> usize {
        WINDOW * self.senders.len()
    }

    pub fn progress(&mut self, handler: &mut impl Handler) {
        self.receiver.progress(handler);
        for sender in &mut self.senders {
            sender.worker.progress(&mut Hold);
        }
    }

    /// Has each sender make a window of immediate sends. Passes are made only when it is refused.
    pub fn send_immediate(
        &mut self,
        handler: &mut impl Handler,
        send: impl Fn(&mut Worker, Endpoint, &[u8]) -> std::result::Result<(), Error>,
    ) -> Result {
        for sender in &mut self.senders {
            for _ in 0..WINDOW {
                while let Err(error) = send(&mut sender.worker, sender.receiver, &self.payload) {
                    if error != Error::Full {
                        return Err(error.into());
                    }
                    self.receiver.progress(handler);
                    sender.worker.progress(&mut Hold);
                }
            }
        }
        Ok(())
    }

    /// Has each sender send all of its buffers.
    pub fn send_owned(
        &mut self,
        send: impl Fn(&mut Worker, Endpoint, Buffer) -> Result<Posted>,
    ) -> Result {
        for sender in &mut self.senders {
            while let Some(buffer) = sender.buffers.pop() {
                sender.pending.push(send(&mut sender.worker, sender.receiver, buffer)?);
            }
        }
        Ok(())
    }

    pub fn test_sends(&mut self, handler: &mut impl Handler) -> Result {
        for sender in &mut self.senders {
            for posted in sender.pending.drain(..) {
                sender.buffers.push(finish(&mut sender.worker, posted, || {
                    self.receiver.progress(handler);
                })?);
            }
        }
        Ok(())
    }
}

/// Tests an operation until it is complete. `others` drives the workers that it depends on.
pub fn finish(worker: &mut Worker, posted: Posted, mut others: impl FnMut()) -> Result<Buffer> {
    let completion = match posted {
        Posted::Done(completion) => completion,
        Posted::Pending(request) => loop {
            if let Some(completion) = worker.test(request)? {
                break completion;
            }
            others();
            worker.progress(&mut Hold);
        },
    };
    Ok(completion.checked()?.buffer)
}
