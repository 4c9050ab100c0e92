//! Two live workers that use every protocol, while someone tampers with what passes between them.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::collections::BTreeSet;
use std::time::Duration;

use spinwire::HeapBuffer;
use spinwire_core::transport::Transport;
use spinwire_core::*;

use super::input::Input;
use super::scratch::Scratch;

thread_local! {
    static NOW_NS: Cell<u64> = const { Cell::new(0) };
}

struct Clock;

impl Host for Clock {
    fn now_ns(&mut self) -> u64 {
        NOW_NS.get()
    }
}

#[derive(Default)]
struct Program {
    pending: BTreeSet<Request>,
    kept: Vec<Stored>,
    regions: Vec<Region>,
}

impl<T: Transport> Handler<T> for Program {
    fn on_message(&mut self, cx: &mut Context<T>, message: Message<'_>) {
        assert!(message.data().is_none_or(|data| data.to_vec().len() == message.data_len()));
        if message.id() & 1 == 1 {
            self.kept.extend(cx.keep(message));
        }
    }

    fn on_completion(&mut self, _: &mut Context<T>, completion: Completion) {
        assert!(self.pending.remove(&completion.request.unwrap()), "a request completed twice");
    }
}

impl Program {
    /// Starts one operation. Any refusal is fine, since the peer may have said anything.
    fn act<T: Transport>(
        &mut self,
        cx: &mut Context<T>,
        key: Option<Key>,
        input: &mut Input,
    ) -> Result<(), Error> {
        let peer = cx.endpoints().last().ok_or(Error::NotConnected)?;
        let (choice, small, key) = (input.below(16), input.byte(), key.ok_or(Error::StaleKey));
        let (buffer, tag, offset) =
            (Buffer::zeroed(input.below(1500)), u64::from(small % 4), u64::from(small));
        let posted = match choice {
            0 => cx.send(peer, u16::from(small), buffer)?,
            1 => cx.send_tagged(peer, tag, buffer)?,
            2 => cx.send_tagged(peer, Tag::new(tag).synchronous(), buffer)?,
            3 => cx.recv_tagged(tag, buffer)?,
            4 => cx.recv_tagged(Match::ANY.from(peer), buffer)?,
            5 => cx.fetch(self.kept.pop().ok_or(Error::Cancelled)?, buffer)?,
            6 => cx.put(peer, &key?, offset, buffer)?,
            7 => cx.put_notify(peer, &key?, offset, buffer, 2)?,
            8 => cx.get(peer, &key?, offset, buffer)?,
            9 => cx.atomic(peer, &key?, offset, Atomic::Xor(1u32))?,
            10 => cx.fetch_atomic(peer, &key?, offset, Atomic::Add(1u64))?,
            11 => cx.flush(peer)?,
            12 => return cx.fence(peer),
            13 => {
                return cx
                    .register(buffer, Access::all())
                    .map(|region| self.regions.push(region))
                    .map_err(Error::from);
            }
            14 => cx.deregister(self.regions.pop().ok_or(Error::Cancelled)?)?,
            _ => cx.close(peer, Duration::from_millis(offset))?,
        };
        if let Posted::Pending(request) = posted {
            self.pending.insert(request);
        }
        Ok(())
    }
}

/// The usual limits of both workers.
pub const LIMITS: Limits = {
    let mut limits = Limits::TINY;
    (limits.peers, limits.ready_peers, limits.requests) = (2, 2, 16);
    limits
};

/// Whatever `tamper` does, nothing may panic, and releasing everything must empty every pool.
pub fn run<T: Transport>(
    input: &mut Input,
    limits: Limits,
    transports: [T; 2],
    mut tamper: impl FnMut(&mut Input),
) {
    NOW_NS.set(0);
    let (mut scratch, mut id) = (Scratch::default(), 0);
    let mut sides = transports.map(|transport| {
        id += 1;
        // SAFETY: the scratch is declared before the workers, so it is dropped after them.
        let (memory, host) =
            unsafe { (scratch.memory(limits.bytes::<T>()), scratch.lend(Box::new(Clock))) };
        (
            Worker::new(Config::new(limits, [id, 7, id << 20]), memory, host, transport).unwrap(),
            Program::default(),
        )
    });
    let address = sides[1].0.address();
    sides[0].0.connect(&address).unwrap();
    while let Some(step) = input.step() {
        let (other, program) = &sides[usize::from(!step & 1)];
        let key = program.regions.last().and_then(|&region| other.key(region).ok());
        let (worker, program) = &mut sides[usize::from(step & 1)];
        match step >> 1 & 7 {
            0 | 1 => _ = program.act(worker, key, input),
            2 => tamper(input),
            3 => _ = worker.progress(&mut Hold),
            4 => pass(&mut sides, 1 << input.below(28)),
            _ => pass(&mut sides, 200_000),
        }
    }
    for _ in 0..100 {
        for (worker, program) in &mut sides {
            worker
                .endpoints()
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|peer| worker.release(peer).unwrap());
            program.pending.iter().for_each(|&request| _ = worker.cancel(request));
        }
        pass(&mut sides, 1_000_000_000);
        if sides
            .iter()
            .all(|(worker, program)| program.pending.is_empty() && is_empty(&worker.stats()))
        {
            return;
        }
    }
    panic!("something is stuck: {:?}", sides.map(|(worker, _)| worker.stats()));
}

fn pass<T: Transport>(sides: &mut [(Worker<T>, Program); 2], elapsed_ns: u64) {
    NOW_NS.set(NOW_NS.get() + elapsed_ns);
    for (worker, program) in sides {
        worker.housekeep();
        worker.progress(program);
    }
}

/// A peer that greeted and then fell silent may keep an endpoint, but nothing else.
fn is_empty(stats: &Stats) -> bool {
    [stats.requests, stats.stored_messages, stats.stored_bytes].iter().all(|pool| pool.used == 0)
}
