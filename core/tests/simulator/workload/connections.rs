//! Connecting, listening, pausing and closing.

use std::time::Duration;

use spinwire_core::{Address, Connect, Error, PrivateData};

use super::Program;
use crate::{
    model::Kind,
    random::{below, log, percent, pick},
};

impl Program<'_> {
    pub(super) fn connect(&mut self) {
        let node = below(self.model.nodes.len());
        // An earlier process's address is stale, and its node has a new one.
        let peer =
            if percent(10) { below(self.model.processes.len()) } else { self.model.nodes[node] };
        if percent(30) { self.dial(Connect::listener(node), None) } else { self.connect_to(peer) }
    }

    pub fn connect_to(&mut self, peer: usize) {
        let address = Address::from_bytes(&self.model.processes[peer].address.to_bytes()).unwrap();
        self.dial(Connect::address(&address), Some(peer));
    }

    fn dial(&mut self, mut connect: Connect<usize>, peer: Option<usize>) {
        if !self.model.is_calm && percent(30) {
            connect = connect.retry_for(Duration::from_micros(pick(&[50, 500, 30_000])));
        }
        let private_data = PrivateData::new(&self.model.dials.len().to_le_bytes()).unwrap();
        log!("process {} connects to process {peer:?}: {connect:?}", self.process);
        let channel = match self.cx.connect_with(connect.private_data(private_data)) {
            Ok(endpoint) => self.model.channel_for(self.cx, self.process, endpoint),
            Err(Error::Exhausted(_) | Error::OutOfMemory { .. }) => return,
            Err(error) => panic!("connecting is refused: {error:?}"),
        };
        assert!(self.model.is_usable(self.cx, channel) || !self.model.channels[channel].connected);
        self.model.dials.push(channel);
        let known = &mut self.model.channels[channel].peer;
        assert!(known.zip(peer).is_none_or(|(known, peer)| known == peer));
        *known = known.or(peer);
    }

    pub fn toggle_listener(&mut self) {
        let node = self.model.nodes.iter().position(|&process| process == self.process).unwrap();
        match self.own().listener.take() {
            Some(listener) => {
                assert_eq!(self.cx.listener_name(listener), Ok(node));
                self.cx.stop_listening(listener).unwrap();
            }
            None => self.own().listener = Some(self.cx.listen(&node).unwrap()),
        }
    }

    pub(super) fn toggle_pause(&mut self) {
        if let Some(channel) = self.any_channel() {
            self.set_paused(channel, !self.model.channels[channel].paused);
        }
    }

    pub fn set_paused(&mut self, channel: usize, paused: bool) {
        let state = &mut self.model.channels[channel];
        state.paused = paused;
        if paused { self.cx.pause(state.endpoint) } else { self.cx.resume(state.endpoint) }
            .unwrap();
    }

    pub(super) fn close_any(&mut self) {
        if let Some(channel) = self.any_channel() {
            self.close(channel, Duration::from_micros(pick(&[0, 200, 5_000, 100_000])));
        }
    }

    pub fn close(&mut self, channel: usize, timeout: Duration) {
        let number = self.model.begin(self.process, Some(channel), Kind::Close);
        let posted = self.cx.close(self.model.channels[channel].endpoint, timeout);
        if posted.is_ok() {
            self.model.cover(channel, number);
            self.model.release(channel, true);
        }
        self.model.posted(self.cx, number, posted);
    }

    pub(super) fn release_any(&mut self) {
        if let Some(channel) = self.any_channel() {
            self.release(channel);
        }
    }

    /// Releases an endpoint: by force, or if it has ended, after receiving what it has left.
    pub fn release(&mut self, channel: usize) {
        let crate::model::Channel { endpoint, ended, .. } = self.model.channels[channel];
        if ended {
            self.drain(Some(channel));
        }
        log!("channel {channel} is released");
        self.cx.release(endpoint).unwrap();
        assert!(self.cx.endpoint_data(endpoint).is_err());
        self.model.release(channel, !ended);
    }
}
