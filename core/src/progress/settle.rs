//! Carries out what protocols have marked on an endpoint. Every call, frame, event and step that may
//! have marked something ends here.

use super::Context;
use crate::protocol::{credit, heartbeat};
use crate::state::{EndpointId, EndpointTask, PendingControl, RequestList, Senders};
use crate::transport::Transport;
use crate::types::Refusal;
use crate::wire::Frame;

impl<T: Transport> Context<T> {
    pub(crate) fn settle(&mut self, endpoint: EndpointId) {
        if self.endpoints.is_live(endpoint) {
            self.advance_flushes(endpoint);
            while self.send_control(endpoint) {
                self.advance_flushes(endpoint);
            }
            self.schedule_close(endpoint);
            self.wake_senders(endpoint);
            self.endpoints.queue_for_handler(endpoint);
        }
        self.finish_deregistrations();
    }

    #[inline(always)]
    fn advance_flushes(&mut self, endpoint: EndpointId) {
        while let protocols = &mut self.protocols[endpoint]
            && let entry = &mut self.endpoints[endpoint]
            && let Some(flush) =
                protocols.flushes.advance(entry, &mut self.requests, &mut self.states)
        {
            match protocols.close.as_mut().filter(|close| close.request() == flush) {
                Some(close) => {
                    close.on_flushed(self.queues.last_reply(endpoint));
                    self.requests.link(flush, RequestList::Other);
                }
                None => self.complete(flush),
            }
        }
    }

    /// Sends the first pending control frame, and says whether there was one and the link took it.
    #[inline]
    fn send_control(&mut self, endpoint: EndpointId) -> bool {
        let entry = &mut self.endpoints[endpoint];
        let Some(frame) = entry.next_control() else {
            entry.end_turn(Senders::CONTROL);
            return false;
        };
        let Err(refusal) = self.send_control_frame(endpoint, frame) else {
            self.endpoints[endpoint].note_control_sent(frame);
            return true;
        };
        self.endpoints[endpoint].wait_for_turn(Senders::CONTROL);
        if refusal == Refusal::Transport {
            self.timers.run_soon(EndpointTask::RetrySends.of(endpoint));
        }
        false
    }

    fn send_control_frame(
        &mut self,
        endpoint: EndpointId,
        frame: PendingControl,
    ) -> Result<(), Refusal> {
        let (mut connection, parts) = self.split(endpoint, Senders::CONTROL);
        let (connection, protocols) = (&mut connection, parts.protocols);
        match frame {
            PendingControl::HELLO => protocols.wireup.send_hello(connection, parts.config),
            PendingControl::WELCOME => protocols.wireup.send_welcome(connection, parts.config),
            PendingControl::READY => {
                protocols.wireup.send_ready(connection, parts.config)?;
                self.on_open(endpoint, false);
                Ok(())
            }
            PendingControl::GRANT => credit::send_grant(connection),
            PendingControl::CREDIT_REQUEST => credit::send_request(connection),
            PendingControl::FLUSH_ACK => protocols.flushes.send_ack(connection),
            PendingControl::FLUSH_REQUEST => protocols.flushes.send_request(connection),
            PendingControl::ATTACHMENTS => {
                protocols.attachments.send_frames(connection)?;
                let exports = &mut parts.exports[connection.endpoint.link().index()];
                exports.send_frames(connection, parts.regions)
            }
            PendingControl::HEARTBEAT => heartbeat::send(connection, parts.config),
            PendingControl::DRAIN => connection.send_frame(Frame::Drain, false),
            PendingControl::DRAINED => connection.send_frame(Frame::Drained, false),
            _ => protocols.close.as_mut().map_or(Ok(()), |close| close.send(connection)),
        }
    }

    /// A close may end its endpoint, so its steps run as a task, where nothing is using that.
    fn schedule_close(&mut self, endpoint: EndpointId) {
        let entry = &self.endpoints[endpoint];
        if entry.is_closing()
            && self.protocols[endpoint].close.is_some_and(|close| close.has_step(entry))
        {
            self.timers.run_soon(EndpointTask::Close.of(endpoint));
        }
    }

    fn wake_senders(&mut self, endpoint: EndpointId) {
        let entry = &mut self.endpoints[endpoint];
        let senders = entry.take_wakeups(self.clock.now_ns());
        if !senders.is_empty() && entry.is_open() {
            self.queues.schedule(endpoint, senders);
            if senders.contains(Senders::PIECES) && entry.thresholds().lanes > 1 {
                self.timers.run_soon(EndpointTask::Lanes.of(endpoint));
            }
        }
        if let Some(due_ns) = entry.retry_turns_at_ns() {
            self.timers.run_by(EndpointTask::RetrySends.of(endpoint), due_ns);
        }
    }
}
