//! Sends, receives, probes and stored messages.

use spinwire_core::{Active, Error, Match, Stored, Tag};

use super::{
    Program,
    calls::{Call, Plan},
    random_len,
};
use crate::{
    model::{Kind, LONGEST, Message, Outcome, Sort, Wanted, payload},
    random::{below, log, percent, pick},
};

/// Few tags, so that messages and receives compete. They differ in high bits and in low ones.
fn random_tag() -> u64 {
    pick(&[0, 0, 1, 2, 3, 1 << 63 | 1])
}

impl Program<'_> {
    /// Makes an operation an active message with `len` bytes of data.
    pub(super) fn label_active(&mut self, number: usize, len: usize) -> Active {
        let header_len = pick(&[0, 0, 1, 9, Active::MAX_HEADER_BYTES]);
        log!("#{number} is active, with {len} bytes");
        let sort = Sort::Active { header_len };
        self.model.operations[number].message = Some(Message { sort, len, sight: None });
        let active = Active::new(number.try_into().unwrap()).more(percent(20));
        active.header(payload(number + 1, header_len)).unwrap()
    }

    pub(super) fn plan_active(&mut self) -> Option<Plan> {
        let (channel, len) = (self.any_channel()?, random_len());
        let number = self.model.begin(self.process, Some(channel), Kind::Send);
        let call =
            Call::Active(self.model.channels[channel].endpoint, self.label_active(number, len));
        self.plan(number, call, payload(number, len))
    }

    pub(super) fn plan_tagged(&mut self) -> Option<Plan> {
        let (channel, len) = (self.any_channel()?, random_len());
        let number = self.model.begin(self.process, Some(channel), Kind::Send);
        let (tag, synchronous) = (random_tag(), percent(15));
        let message = Message { sort: Sort::Tagged { tag, synchronous }, len, sight: None };
        log!("#{number} is {message:?}");
        self.model.operations[number].message = Some(message);
        let tag = Tag::new(tag).extra(number as u64 + 1).more(percent(20));
        let tag = if synchronous { tag.synchronous() } else { tag };
        let call = Call::Tagged(self.model.channels[channel].endpoint, tag, synchronous);
        self.plan(number, call, payload(number, len))
    }

    fn random_wanted(&mut self) -> Wanted {
        let mask = pick(&[u64::MAX, u64::MAX, 0, 0, 1, 2, 3, 1 << 63]);
        Wanted { tag: random_tag(), mask, source: self.any_channel().filter(|_| percent(35)) }
    }

    fn to_match(&self, Wanted { tag, mask, source }: Wanted) -> Match {
        let any = Match::tag(tag).mask(mask);
        source.map_or(any, |source| any.from(self.model.channels[source].endpoint))
    }

    pub(super) fn plan_receive(&mut self) -> Option<Plan> {
        let wanted = self.random_wanted();
        let number = self.model.begin(self.process, None, Kind::Receive(wanted));
        let len = if percent(75) { pick(&[700, LONGEST]) } else { random_len() };
        self.plan_room(number, Call::Receive(self.to_match(wanted)), len)
    }

    pub(super) fn claim_any(&mut self) {
        let wanted = self.random_wanted();
        self.claim(wanted);
    }

    /// Probes, and then claims, which must agree. Says whether there was a message.
    fn claim(&mut self, wanted: Wanted) -> bool {
        let (probed, claimed) =
            (self.cx.probe(self.to_match(wanted)), self.cx.claim(self.to_match(wanted)));
        assert_eq!(probed, claimed.map(|claimed| claimed.map(|(_, envelope)| envelope)));
        let Ok(Some((stored, envelope))) = claimed else { return false };
        let (number, message) = (
            self.model.begin(self.process, None, Kind::Receive(wanted)),
            envelope.extra as usize - 1,
        );
        self.model.operations[number].outcome = Outcome::Ended(Ok(()));
        let channel = self.model.channel_for(self.cx, self.process, envelope.source);
        self.model.take_tagged(number, message, channel, envelope.tag);
        assert_eq!(envelope.len, self.model.operations[message].message.unwrap().len);
        self.own().stored.push((stored, message));
        true
    }

    /// Takes one of the stored messages off the list, and checks its data if that can be lent.
    fn take_stored(&mut self) -> Option<(Stored, usize, usize)> {
        let list = &mut self.own().stored;
        let (stored, message) = (!list.is_empty()).then(|| list.swap_remove(below(list.len())))?;
        let len = self.model.operations[message].message.unwrap().len;
        match self.cx.stored_data(stored) {
            Ok(data) => assert!(data == payload(message, len), "#{message} is stored wrongly"),
            Err(error) => assert!(matches!(error, Error::TooLong { .. } | Error::Invalid(_))),
        }
        Some((stored, message, len))
    }

    pub(super) fn plan_fetch(&mut self) -> Option<Plan> {
        let (stored, message, len) = self.take_stored()?;
        let number = self.model.begin(self.process, None, Kind::Fetch { message });
        self.plan_room(number, Call::Fetch(stored), if percent(80) { len } else { random_len() })
    }

    pub(super) fn discard(&mut self) {
        if let Some((stored, message, _)) = self.take_stored() {
            log!("#{message} is discarded");
            self.cx.discard(stored).unwrap();
            assert!(self.cx.discard(stored).is_err());
        }
    }

    /// Receives every message that is here: from one source, or from all.
    pub fn drain(&mut self, source: Option<usize>) {
        while self.claim(Wanted { tag: 0, mask: 0, source }) {}
        while !self.own().stored.is_empty() {
            self.post(Self::plan_fetch);
        }
    }
}
