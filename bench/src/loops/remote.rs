//! Puts, gets and atomics.

use std::time::Instant;

use spinwire::{Access, Atomic, Hold, Key, Region};

use super::Loop;
use super::exchange::repeat;
use super::window::Window;
use crate::control::PATIENCE;
use crate::failure::{Failure, Result};
use crate::pattern;
use crate::plan::{Memory, Plan, Test, Wait};
use crate::side::{Role, Side, Waiting};

/// Registers a region on each side, and returns ours and the key to the peer's.
fn trade_regions(side: &mut Side, plan: &Plan, len: usize) -> Result<(Region, Key)> {
    let access = match plan.test {
        Test::AddLatency => Access::ATOMIC_BASIC,
        Test::GetBandwidth => Access::READ,
        _ => Access::WRITE,
    };
    let buffer = side.buffer(plan, len.max(8))?;
    let region = side.worker.register(buffer, access)?;
    side.tell(&side.worker.key(region)?.to_bytes())?;
    Ok((region, Key::from_bytes(&side.hear(Key::BYTES)?)?))
}

/// Returns once both sides have called it. Until then a target serves its peer's operations.
fn meet(side: &mut Side) -> Result {
    side.tell(&[])?;
    side.hear(0).map(drop)
}

/// `put-lat`. A message ends with its number, for which the other side watches.
pub struct PutPingPong {
    window: Window,
    region: Region,
    key: Key,
    immediate: bool,
    /// How often to look at the memory between two passes.
    looks: u32,
    /// Where the number starts.
    mark_at: usize,
    /// A message of less than a word has only the number's low byte.
    mark_bits: u64,
    number: u64,
    /// With `--verify`, room for a copy of the rest of the message.
    arrived: Option<Vec<u8>>,
}

impl PutPingPong {
    pub fn new(side: &mut Side, plan: &Plan) -> Result<Self> {
        let (region, key) = trade_regions(side, plan, plan.size)?;
        // A put that is a plain store or an RDMA write wakes nobody.
        if side.wait == Wait::Sleep {
            side.wait = Wait::Yield;
        }
        let is_local = side.worker.endpoint_info(side.peer)?.transport == Some("shm");
        let needs_no_passes = is_local && plan.memory == Memory::Shared && side.wait == Wait::Spin;
        let mark_at = plan.size.saturating_sub(8);
        Ok(Self {
            window: Window::new(side, plan)?,
            region,
            key,
            immediate: side.fits_immediate(plan.size)?,
            looks: if needs_no_passes { 256 } else { 1 },
            mark_at,
            mark_bits: if plan.size < 8 { 0xff } else { u64::MAX },
            number: 0,
            arrived: plan.verify.then(|| vec![0; if plan.size < 8 { plan.size } else { mark_at }]),
        })
    }

    #[inline(always)]
    fn put(&mut self, side: &mut Side) -> Result {
        let Self { window, key, mark_at, number, .. } = self;
        let mark = |bytes: &mut [u8]| match bytes.last_chunk_mut() {
            Some(word) => *word = number.to_le_bytes(),
            None => bytes[*mark_at] = *number as u8,
        };
        if self.immediate {
            let bytes = window.lend();
            mark(bytes);
            side.insist(
                #[inline(always)]
                |worker, peer| worker.try_put(peer, key, 0, bytes),
            )
        } else {
            let slot = window.outgoing(side)?;
            mark(&mut slot.buffer);
            slot.post(
                #[inline(always)]
                |data| side.worker.put(side.peer, key, 0, data),
            )?;
            slot.settle(side)
        }
    }

    #[inline(always)]
    fn watch(&mut self, side: &mut Side) -> Result {
        let (mut waiting, mut word) = (Waiting::default(), [0; 8]);
        loop {
            for _ in 0..self.looks {
                side.worker.read_region(self.region, self.mark_at as u64, &mut word)?;
                if (u64::from_le_bytes(word) ^ self.number) & self.mark_bits == 0 {
                    return if self.arrived.is_some() { self.check(side) } else { Ok(()) };
                }
            }
            side.poll(&mut Hold, &mut waiting)?;
        }
    }

    /// The bytes of one put land in any order, so those before the number may still be on their way.
    #[cold]
    fn check(&mut self, side: &mut Side) -> Result {
        let (start, bytes) = (Instant::now(), self.arrived.get_or_insert_default());
        loop {
            side.worker.read_region(self.region, 0, bytes)?;
            if self.mark_bits != u64::MAX {
                pattern::fill(&mut bytes[..1], self.number - 1);
            }
            match pattern::check(bytes, self.number - 1) {
                Err(_) if start.elapsed() < PATIENCE / 10 => side.worker.progress(&mut Hold),
                verdict => return verdict,
            };
        }
    }
}

impl Loop for PutPingPong {
    fn run(&mut self, side: &mut Side, count: u64) -> Result {
        if side.role == Role::Follower {
            repeat(count, || {
                self.number += 1;
                self.watch(side).and_then(|()| self.put(side))
            })
        } else {
            repeat(count, || {
                self.number += 1;
                self.put(side).and_then(|()| self.watch(side))
            })
        }
    }
}

/// `fadd-lat`. It always checks what it fetches.
pub struct FetchAdd {
    key: Key,
    sum: u64,
}

impl FetchAdd {
    pub fn new(side: &mut Side, plan: &Plan) -> Result<Self> {
        Ok(Self { key: trade_regions(side, plan, 8)?.1, sum: 0 })
    }
}

impl Loop for FetchAdd {
    fn run(&mut self, side: &mut Side, count: u64) -> Result {
        repeat(if side.role == Role::Follower { 0 } else { count }, || {
            let posted = side.worker.fetch_atomic(side.peer, &self.key, 0, Atomic::Add(1u64))?;
            let (fetched, sum) = (side.finish(posted)?.fetched, self.sum);
            if fetched != sum {
                return Err(Failure::new(format!("check failed: add {sum} fetched {fetched}")));
            }
            self.sum += 1;
            Ok(())
        })
    }

    fn finish(&mut self, side: &mut Side) -> Result {
        meet(side)
    }
}

/// `put-bw` and `get-bw`. Each slot of the window has its own part of the target's region.
pub struct Transfers {
    window: Window,
    region: Region,
    key: Key,
    size: usize,
    width: u64,
    puts: bool,
    /// With `--verify`, how many transfers have been done.
    verified: Option<u64>,
}

impl Transfers {
    pub fn new(side: &mut Side, plan: &Plan) -> Result<Self> {
        let len = if side.role == Role::Leader { 0 } else { plan.size * plan.window() };
        let (region, key) = trade_regions(side, plan, len)?;
        Ok(Self {
            window: Window::new(side, plan)?,
            region,
            key,
            size: plan.size,
            width: plan.window() as u64,
            puts: plan.test == Test::PutBandwidth,
            verified: plan.verify.then_some(0),
        })
    }

    fn start(&mut self, side: &mut Side, count: u64) -> Result {
        let Self { ref mut window, ref key, size, .. } = *self;
        match (side.role, self.puts) {
            (Role::Follower, _) => Ok(()),
            (_, true) => repeat(count, || {
                let offset = (window.position() * size) as u64;
                window.outgoing(side)?.post(
                    #[inline(always)]
                    |data| side.worker.put(side.peer, key, offset, data),
                )
            }),
            (_, false) => repeat(count, || {
                let offset = (window.position() * size) as u64;
                window.incoming(side)?.post(
                    #[inline(always)]
                    |data| side.worker.get(side.peer, key, offset, data),
                )
            }),
        }
    }

    /// One window in step with the target, which fills its region before gets and checks it after puts.
    fn verify_window(&mut self, side: &mut Side, messages: std::ops::Range<u64>) -> Result {
        let (region, size, width) = (self.region, self.size as u64, self.width);
        let at_target = messages.clone().filter(|_| side.role != Role::Leader);
        let parts: Vec<_> = at_target.map(|message| (message, message % width * size)).collect();
        let mut bytes = vec![0; self.size];
        for &(message, offset) in parts.iter().filter(|_| !self.puts) {
            pattern::fill(&mut bytes, message);
            side.worker.write_region(region, offset, &bytes)?;
        }
        meet(side)?;
        self.start(side, messages.end - messages.start)?;
        self.finish(side)?;
        for &(message, offset) in parts.iter().filter(|_| self.puts) {
            side.worker.read_region(region, offset, &mut bytes)?;
            pattern::check(&bytes, message)?;
        }
        Ok(())
    }
}

impl Loop for Transfers {
    fn run(&mut self, side: &mut Side, count: u64) -> Result {
        let Some(first) = self.verified else { return self.start(side, count) };
        let end = first + count;
        self.verified = Some(end);
        (first..end)
            .step_by(self.width as usize)
            .try_for_each(|start| self.verify_window(side, start..end.min(start + self.width)))
    }

    fn finish(&mut self, side: &mut Side) -> Result {
        self.window.drain(side)?;
        let posted = side.worker.flush(side.peer)?;
        side.finish(posted)?;
        meet(side)
    }
}
