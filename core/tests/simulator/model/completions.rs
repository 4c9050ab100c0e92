//! The checks of each completion, and of each message when it is first seen.

use spinwire_core::{Completion, EndpointState, Error, Posted, Request, Resource};

use super::{BLANK, Context, Kind, Message, Model, Outcome, Sight, Sort, payload};
use crate::{machine::heap, random::log};

impl Model {
    /// Takes what a call answered.
    pub fn posted(&mut self, cx: &mut Context, number: usize, posted: Result<Posted, Error>) {
        match posted {
            Ok(Posted::Done(completion)) => self.complete(cx, number, &completion),
            Ok(Posted::Pending(request)) => {
                cx.set_request_data(request, number as u64).unwrap();
                self.processes[self.operations[number].process].pending.push((request, number));
            }
            Err(error) => self.refused(cx, number, error),
        }
    }

    pub fn refused(&mut self, cx: &mut Context, number: usize, error: Error) {
        log!("#{number} is refused: {error:?}");
        let operation = &mut self.operations[number];
        operation.outcome = Outcome::Void;
        let (channel, area) = match operation.kind {
            Kind::Receive(wanted) => (wanted.source, None),
            _ => (operation.channel, operation.area()),
        };
        let is_fair = match error {
            Error::Full | Error::NotConnected | Error::TooLong { .. } | Error::Packing => true,
            Error::Exhausted(Resource::Request) | Error::OutOfMemory { .. } => true,
            Error::AccessDenied => area.is_some_and(|area| !self.areas[area].has_all_rights()),
            _ => channel.is_some_and(|channel| !self.is_usable(cx, channel)),
        };
        assert!(is_fair, "#{number} is refused for no reason: {error:?}");
    }

    pub fn is_usable(&self, cx: &Context, channel: usize) -> bool {
        let state = cx.endpoint_info(self.channels[channel].endpoint).map(|info| info.state);
        matches!(state, Ok(EndpointState::Connecting | EndpointState::Connected))
    }

    /// Takes the completion of a request.
    pub fn deliver(&mut self, cx: &mut Context, process: usize, completion: Completion) {
        let request = completion.request.expect("a completion names its request");
        let pending = &mut self.processes[process].pending;
        let place = pending.iter().position(|&(pending, _)| pending == request);
        let (_, number) = pending.swap_remove(place.expect("a request completes only once"));
        assert_eq!(completion.user_data, number as u64);
        assert_eq!(cx.cancel(request), Err(Error::Stale(Resource::Request)));
        self.complete(cx, number, &completion);
    }

    /// Takes a request's completion if it has one, and says whether it had.
    pub fn test(&mut self, cx: &mut Context, process: usize, request: Request) -> bool {
        cx.test(request).unwrap().map(|completion| self.deliver(cx, process, completion)).is_some()
    }

    pub fn complete(&mut self, cx: &mut Context, number: usize, completion: &Completion) {
        log!("#{number} ends: {:?}", completion.status);
        let (operation, status) = (self.operations[number], completion.status);
        assert_eq!(operation.outcome, Outcome::Pending);
        let channel = completion.endpoint.map(|it| self.channel_for(cx, operation.process, it));
        assert!(operation.channel.is_none() || operation.channel == channel);
        let is_void = status == Err(Error::Cancelled)
            && channel.is_none_or(|channel| !self.channels[channel].released);
        self.operations[number].outcome =
            if is_void { Outcome::Void } else { Outcome::Ended(status) };
        self.operations[number].ended_at = self.operations.len();
        if let Some(block) = operation.block.filter(|_| !operation.scoped) {
            heap::with(|heap| {
                assert!(!heap.is_dropped(block), "#{number} has lost its buffer");
                assert_eq!(heap.bytes(block).as_ptr_range(), completion.buffer.as_ptr_range());
            });
        }
        if let Err(error) = status {
            self.check_error(cx, number, channel, error);
        }
        match operation.kind {
            Kind::Receive(_) if is_void => self.check_passed_over(number),
            Kind::Receive(_) if completion.extra == 0 => assert!(status.is_err()),
            Kind::Receive(_) => {
                let message = completion.extra as usize - 1;
                self.take_tagged(number, message, channel.unwrap(), completion.tag);
                self.check_data(number, message, completion);
            }
            Kind::Fetch { message } => self.check_data(number, message, completion),
            _ if status.is_ok() => self.check_memory(number, completion.fetched),
            _ => {}
        }
    }

    fn check_error(&self, cx: &Context, number: usize, channel: Option<usize>, error: Error) {
        let operation = &self.operations[number];
        let is_fair = match (error, operation.kind) {
            (Error::Protocol(_), _) => false,
            (Error::Cancelled | Error::Packing, _) | (_, Kind::Flush | Kind::Close) => true,
            (Error::Truncated { .. }, Kind::Receive(_) | Kind::Fetch { .. }) => true,
            (Error::Declined, Kind::Send) => true,
            (Error::StaleKey, _) => operation.area().is_some_and(|it| self.areas[it].is_stale),
            _ => channel.is_some_and(|channel| !self.is_usable(cx, channel)),
        };
        assert!(is_fair, "#{number} fails for no reason: {error:?}");
    }

    /// Notes that a receive or a claim has got a tagged message.
    pub fn take_tagged(&mut self, taker: usize, number: usize, channel: usize, tag: u64) {
        let message = self.see(number, Sight { channel, taker: Some(taker), reader: None });
        let Kind::Receive(wanted) = self.operations[taker].kind else { unreachable!() };
        assert!(wanted.matches(&message, channel), "#{taker} does not match #{number}");
        assert!(matches!(message.sort, Sort::Tagged { tag: sent, .. } if sent == tag));
    }

    /// Notes the first sight of a message, which must be the only one.
    pub fn see(&mut self, number: usize, sight: Sight) -> Message {
        log!("#{number} is seen: {sight:?}");
        let operation = &mut self.operations[number];
        let message = operation.message.as_mut().expect("no such message was sent");
        assert!(message.sight.replace(sight).is_none(), "#{number} arrives twice");
        let (message, sender) = (*message, operation.channel.unwrap());
        let twin = self.channels[sight.channel].twin;
        assert!(twin.is_none_or(|twin| twin == sender), "#{number} arrives at the wrong endpoint");
        self.check_writes_before(number);
        message
    }

    fn check_data(&mut self, reader: usize, number: usize, completion: &Completion) {
        let block = self.operations[reader].block.unwrap();
        let Message { len, sight, .. } = self.operations[number].message.as_mut().unwrap();
        sight.as_mut().unwrap().reader = Some(reader);
        let len = *len;
        assert_eq!(completion.len, len);
        heap::with(|heap| {
            let bytes = heap.bytes(block);
            let (data, rest) = bytes.split_at(len.min(bytes.len()));
            assert!(
                rest.iter().all(|&byte| byte == BLANK),
                "#{reader} is written past its message"
            );
            if let Ok(()) | Err(Error::Truncated { .. }) = completion.status {
                let due = if len > data.len() { Err(Error::Truncated { len }) } else { Ok(()) };
                assert_eq!(completion.status, due);
                assert!(data == payload(number, data.len()), "#{reader} has wrong bytes");
            }
        });
    }

    /// Checks that no later receive has taken a message that a cancelled one matched.
    fn check_passed_over(&self, cancelled: usize) {
        let super::Operation { kind: Kind::Receive(wanted), process, .. } =
            self.operations[cancelled]
        else {
            unreachable!()
        };
        for message in self.operations.iter().filter_map(|operation| operation.message.as_ref()) {
            if let Some(Sight { channel, taker: Some(taker), .. }) = message.sight
                && taker > cancelled
                && self.operations[taker].process == process
            {
                assert!(!wanted.matches(message, channel), "#{taker} passed #{cancelled}");
            }
        }
    }
}
