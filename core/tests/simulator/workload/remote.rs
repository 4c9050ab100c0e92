//! Regions, puts, gets, atomics, fences and flushes.

use spinwire_core::{Access, Atomic, Buffer, Endpoint, Error, Key, Posted, Word};

use super::{
    Program,
    calls::{Call, Plan},
    random_len,
};
use crate::{
    machine::{heap, windows::updated},
    model::{Area, COUNTER_BYTES, Kind, LONGEST, Span, payload},
    random::{below, bits, log, percent, pick, pick_any},
};

/// One of the atomics, with operands of the word's width.
fn random_atomic<W>(kind: usize, expected: W, operand: W) -> Atomic<W> {
    match kind {
        0 => Atomic::And(operand),
        1 => Atomic::Or(operand),
        2 => Atomic::Xor(operand),
        3 => Atomic::Swap(operand),
        4 | 5 => Atomic::Add(operand),
        _ => Atomic::CompareSwap { expected, new: operand },
    }
}

impl Program<'_> {
    pub fn register(&mut self) {
        let access = match below(8) {
            0 => Access::READ,
            1 => Access::READ | Access::WRITE,
            2 => Access::READ | Access::WRITE | Access::ATOMIC_BASIC,
            _ => Access::all(),
        };
        let area = self.model.areas.len();
        let mut old = payload(area, LONGEST - below(LONGEST / 2)).to_vec();
        old[..COUNTER_BYTES].fill(0);
        let (block, buffer) = heap::with(|it| it.allocate(&old, access.intersects(Access::ATOMIC)));
        let Ok(region) = self.cx.register(buffer, access) else { return };
        log!("process {}: area {area} has {access:?}", self.process);
        self.model.areas.push(Area {
            region,
            key: Key::from_bytes(&self.cx.key(region).unwrap().to_bytes()).unwrap(),
            block,
            new: old.clone(),
            old,
            used: COUNTER_BYTES,
            writes: Vec::new(),
            counts: 0,
            fetched: Vec::new(),
            is_stale: false,
        });
        self.own().areas.push(area);
    }

    pub(super) fn deregister_any(&mut self) {
        if let Some(area) = pick_any(&self.own().areas).filter(|_| percent(50)) {
            self.deregister(area);
        }
    }

    pub fn deregister(&mut self, area: usize) {
        let Area { region, block, is_stale: false, .. } = self.model.areas[area] else { return };
        let number = self.model.begin(self.process, None, Kind::Deregister);
        let posted = self.cx.deregister(region);
        self.model.areas[area].is_stale = posted.is_ok();
        self.model.operations[number].block = posted.is_ok().then_some(block);
        self.model.posted(self.cx, number, posted);
    }

    /// A channel, and an area of its peer; mostly the newest, so that few are stale.
    fn any_target(&mut self) -> Option<(usize, usize, Endpoint, Key)> {
        let channel = self.any_channel()?;
        let areas = &self.model.processes[self.model.channels[channel].peer?].areas;
        let area = if percent(60) { *areas.last()? } else { pick_any(areas)? };
        Some((channel, area, self.model.channels[channel].endpoint, self.model.areas[area].key))
    }

    /// Begins a write to bytes that have had none. The caller says what they become.
    fn begin_write(&mut self, channel: usize, span: Span, fetches: bool) -> usize {
        let number = self.model.begin(self.process, Some(channel), Kind::Write { span, fetches });
        self.model.areas[span.area].used = span.offset + span.len;
        self.model.areas[span.area].writes.push(number);
        self.model.watch_write(number);
        number
    }

    pub(super) fn plan_put(&mut self) -> Option<Plan> {
        let (channel, area, peer, key) = self.any_target()?;
        let Area { used, ref old, .. } = self.model.areas[area];
        let span = Span { area, offset: used, len: random_len().min((old.len() - used) / 4) };
        let bytes: Vec<u8> = span.of(old).iter().map(|byte| !byte).collect();
        let number = self.begin_write(channel, span, false);
        self.model.areas[area].new[used..][..span.len].copy_from_slice(&bytes);
        let notification = percent(25).then(|| self.label_active(number, 0));
        self.plan(number, Call::Put(peer, key, used as u64, notification), &bytes)
    }

    pub(super) fn plan_get(&mut self) -> Option<Plan> {
        let (channel, area, peer, key) = self.any_target()?;
        let Area { used, ref old, .. } = self.model.areas[area];
        let offset = used.saturating_sub(below(pick(&[20, 300, LONGEST]))).max(COUNTER_BYTES);
        let span = Span { area, offset, len: random_len().min(old.len() - offset) };
        let number = self.model.begin(self.process, Some(channel), Kind::Get(span));
        self.plan_room(number, Call::Get(peer, key, offset as u64), span.len)
    }

    pub(super) fn atomic(&mut self) {
        let Some((channel, area, peer, key)) = self.any_target() else { return };
        let (fetches, len) = (percent(50), pick(&[4, 8]));
        let state = &mut self.model.areas[area];
        let span = Span { area, offset: state.used.next_multiple_of(len), len };
        if span.offset + len > state.old.len() || percent(30) {
            state.counts += 1;
            let number =
                self.model.begin(self.process, Some(channel), Kind::Count { area, fetches });
            let posted = self.update(peer, &key, 0, Atomic::Add(1u64), fetches);
            return self.model.posted(self.cx, number, posted);
        }
        let (old, kind, operand) = (span.word(&state.old), below(8), bits());
        let expected = old ^ u64::from(percent(20));
        let (wide, offset) = (random_atomic(kind, expected, operand), span.offset as u64);
        let (new, room) = (updated(old, wide), &mut state.new[span.offset..][..len]);
        match len {
            8 => room.copy_from_slice(&new.to_ne_bytes()),
            _ => room.copy_from_slice(&(new as u32).to_ne_bytes()),
        }
        let number = self.begin_write(channel, span, fetches);
        let narrow = random_atomic(kind, expected as u32, operand as u32);
        let posted = match len {
            8 => self.update(peer, &key, offset, wide, fetches),
            _ => self.update(peer, &key, offset, narrow, fetches),
        };
        self.model.posted(self.cx, number, posted);
    }

    fn update<W: Word>(
        &mut self,
        peer: Endpoint,
        key: &Key,
        offset: u64,
        atomic: Atomic<W>,
        fetches: bool,
    ) -> Result<Posted, Error> {
        match fetches {
            true => self.cx.fetch_atomic(peer, key, offset, atomic),
            false => self.cx.atomic(peer, key, offset, atomic),
        }
    }

    /// What is out of bounds or misaligned is refused at once.
    pub(super) fn misuse_memory(&mut self) {
        let Some((_, _, peer, key)) = self.any_target() else { return };
        let beyond = pick(&[key.region_len() + 1, u64::MAX]);
        assert!(self.cx.try_put(peer, &key, key.region_len(), &[1]).is_err());
        assert!(self.cx.get(peer, &key, beyond, Buffer::empty()).is_err());
        assert!(self.cx.atomic(peer, &key, 2, Atomic::Add(1u32)).is_err());
    }

    pub(super) fn use_own_region(&mut self) {
        let Some(index) = pick_any(&self.own().areas) else { return };
        let area = &mut self.model.areas[index];
        let (region, mut counter) = (area.region, [0; COUNTER_BYTES]);
        assert_eq!(self.cx.read_region(region, 0, &mut counter).is_err(), area.is_stale);
        if area.is_stale {
            return;
        }
        assert_eq!(u64::from_ne_bytes(counter), area.counter());
        assert_eq!(self.cx.region_bytes(region).is_ok(), area.key.access() == Access::READ);
        self.cx.write_region(region, 0, &counter).unwrap();
        if let Ok(fetched) = self.cx.update_region(region, 0, Atomic::Add(1u64)) {
            area.counts += 1;
            self.model.counted(index, fetched);
        }
    }

    pub(super) fn fence(&mut self) {
        let Some(channel) = self.any_channel() else { return };
        if self.cx.fence(self.model.channels[channel].endpoint).is_ok() {
            log!("channel {channel} is fenced");
            self.model.channels[channel].fences += 1;
        }
    }

    pub(super) fn flush_any(&mut self) {
        if let Some(channel) = self.any_channel() {
            self.flush(channel);
        }
    }

    pub fn flush(&mut self, channel: usize) {
        let number = self.model.begin(self.process, Some(channel), Kind::Flush);
        let posted = self.cx.flush(self.model.channels[channel].endpoint);
        if posted.is_ok() {
            self.model.cover(channel, number);
        }
        self.model.posted(self.cx, number, posted);
    }

    pub(super) fn flush_all(&mut self) {
        let number = self.model.begin(self.process, None, Kind::Flush);
        let posted = self.cx.flush_all();
        for channel in self.own().channels.clone().into_iter().filter(|_| posted.is_ok()) {
            self.model.cover(channel, number);
        }
        self.model.posted(self.cx, number, posted);
    }
}
