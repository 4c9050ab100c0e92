//! The handler, which checks what it is shown, acts in turn, and sometimes panics.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use spinwire_core::{
    Completion, ConnectRequest, Error, Event, EventKind, Handler, Message, Verdict,
};

use super::Program;
use crate::{
    coverage,
    machine::adapter::Adapter,
    model::{self, Channel, Context, Sight, Sort, payload},
    random::{log, percent, pick},
};

/// The payload of a panic that is part of the workload.
struct Planned;

pub(super) fn plan_panic() -> ! {
    log!("the program panics");
    resume_unwind(Box::new(Planned))
}

/// Runs `work`, and gives `None` after a planned panic.
pub fn survive<R>(work: impl FnOnce() -> R) -> Option<R> {
    match catch_unwind(AssertUnwindSafe(work)) {
        Err(panic) if !panic.is::<Planned>() => resume_unwind(panic),
        result => result.ok(),
    }
}

pub struct App {
    pub process: usize,
    pub holds: bool,
}

impl App {
    /// Lets the program look at something, and then perhaps act or panic.
    fn show(&self, cx: &mut Context, look: impl FnOnce(&mut Program)) {
        assert!(!self.holds, "a handler that holds is shown something");
        let is_ending = model::with(|model| {
            let program = &mut Program { cx, model, process: self.process };
            look(program);
            while !program.model.is_ending && percent(25) {
                pick(&program.model.mix)(program);
            }
            model.is_ending
        });
        if !is_ending && percent(2) {
            coverage::count("panic", "handler");
            plan_panic();
        }
    }
}

impl Handler<Adapter> for App {
    fn holds(&self) -> bool {
        self.holds
    }

    fn on_message(&mut self, cx: &mut Context, message: Message<'_>) {
        let (number, data) = (usize::from(message.id()), message.data());
        let mut unkept = None;
        self.show(cx, |program| {
            program.check_message(&message);
            if percent(if data.is_some() { 20 } else { 85 }) {
                let stored = program.cx.keep(message).unwrap();
                program.own().stored.push((stored, number));
            } else {
                unkept = Some(message);
            }
        });
        // Whatever the handler has done, even a release, the data is lent until it returns.
        assert!(data.is_none_or(|data| data == payload(number, data.len())), "#{number} is wrong");
        if let Some(message) = unkept {
            cx.drop_unknown(message);
        }
    }

    fn on_completion(&mut self, cx: &mut Context, completion: Completion) {
        self.show(cx, |program| program.model.deliver(program.cx, program.process, completion));
    }

    fn on_event(&mut self, cx: &mut Context, event: Event) {
        self.show(cx, |program| program.take_event(event));
    }

    fn on_request(&mut self, cx: &mut Context, request: &ConnectRequest) -> Verdict {
        let mut channel = 0;
        let shown = survive(|| {
            self.show(cx, |Program { cx, model, process }| {
                channel = model.channel_for(cx, *process, request.endpoint);
                model.channels[channel].peer = Some(model.process_with(request.peer));
            })
        });
        if shown.is_some() && percent(80) {
            return Verdict::Accept;
        }
        log!("channel {channel} is rejected");
        model::with(|model| model.release(channel, true));
        shown.map_or_else(|| plan_panic(), |()| Verdict::Reject)
    }
}

impl Program<'_> {
    fn check_message(&mut self, message: &Message) {
        let (number, channel) = (usize::from(message.id()), message.user_data() as usize);
        let state = &self.model.channels[channel];
        assert_eq!((state.process, state.endpoint), (self.process, message.endpoint()));
        let is_open = state.connected && !(state.ended || state.released || state.paused);
        assert!(is_open, "#{number} is shown out of turn");
        let sent = self.model.see(number, Sight { channel, taker: None, reader: None });
        let Sort::Active { header_len } = sent.sort else { panic!("#{number} is not active") };
        assert_eq!(message.header(), payload(number + 1, header_len));
        assert_eq!(message.data_len(), sent.len);
        assert_eq!(message.data().is_some(), sent.len <= self.cx.limits().lent_bytes);
        assert!(message.data().is_none_or(|data| data.as_ptr().addr().is_multiple_of(8)));

        let sender = &self.model.channels[self.model.operations[number].channel.unwrap()];
        for &later in sender.operations.iter().rev().take_while(|&&later| later > number) {
            let sight = self.model.operations[later].message.and_then(|message| message.sight);
            assert!(sight.is_none_or(|it| it.taker.is_some()), "#{later} overtakes #{number}");
        }
    }

    fn take_event(&mut self, Event { endpoint, kind, .. }: Event) {
        let channel = self.model.channel_for(self.cx, self.process, endpoint);
        log!("channel {channel}: {kind:?}");
        let Channel { connected, ended, released, .. } = self.model.channels[channel];
        assert!(!(ended || released), "channel {channel} has an event after its end");
        match kind {
            EventKind::Connected => {
                assert!(!connected, "channel {channel} is connected twice");
                self.connected(channel);
            }
            EventKind::Closed | EventKind::Failed(_) => {
                assert!(!matches!(kind, EventKind::Failed(Error::Protocol(_))), "{kind:?}");
                assert!(!(connected && self.model.is_calm), "channel {channel} ends for no reason");
                let state = &mut self.model.channels[channel];
                state.ended = true;
                state.discards |= kind == EventKind::Failed(Error::Timeout);
                if percent(70) {
                    self.release(channel);
                }
            }
            _ => assert!(connected, "channel {channel} has {kind:?} before it is connected"),
        }
        coverage::count("event", name(kind));
    }

    /// The side that was asked learns from the private data which channel has called.
    fn connected(&mut self, channel: usize) {
        let model = &mut *self.model;
        let info = self.cx.endpoint_info(model.channels[channel].endpoint).unwrap();
        let peer = model.process_with(info.peer.unwrap());
        let state = &mut model.channels[channel];
        state.connected = true;
        assert_eq!(*state.peer.get_or_insert(peer), peer, "the wrong worker has answered");
        if let Ok(dial) = info.private_data[..].try_into() {
            let twin = model.dials[usize::from_le_bytes(dial)];
            state.twin = Some(twin);
            assert!(model.channels[twin].twin.replace(channel).is_none_or(|it| it == channel));
        }
    }
}

fn name(kind: EventKind) -> &'static str {
    match kind {
        EventKind::Connected => "connected",
        EventKind::Writable => "writable",
        EventKind::Stalled => "stalled",
        EventKind::Closed => "closed",
        EventKind::Failed(Error::PeerLost) => "lost",
        EventKind::Failed(Error::Timeout) => "timeout",
        EventKind::Failed(Error::Rejected) => "rejected",
        EventKind::Failed(Error::Unreachable) => "unreachable",
        EventKind::Failed(Error::WrongWorker) => "wrong worker",
        EventKind::Failed(Error::PeerFull) => "peer full",
        _ => "other",
    }
}
