//! The worker's part in closing an endpoint.

use std::time::Duration;

use spinwire::{Context, EndpointState, Error};

use super::dispatch::State;
use super::transmit::OneSidedCounts;
use crate::error::print;

/// Starts a graceful close of each connection that is not closing yet.
pub fn close_connections(cx: &mut Context, timeout: Duration) {
    for peer in cx.endpoints().collect::<Vec<_>>() {
        let closed = match cx.endpoint_info(peer).map(|info| (info.state, info.queued)) {
            Ok((EndpointState::Closing, _)) => continue,
            // Only a receive asked for this connection, so there is nothing to wait for.
            Ok((EndpointState::Connecting, 0)) => Err(Error::NotConnected),
            _ => cx.close(peer, timeout),
        };
        if closed.is_err() {
            // Its only error is that the peer is gone already.
            let _ = cx.release(peer);
        }
    }
}

pub fn print_statistics(cx: &Context, state: &State) {
    let peers = state.peers.connections().iter();
    let peers: String = peers.map(|(name, count)| format!(" {name}_peers={count}")).collect();
    let traffic = cx.stats().traffic;
    print(format_args!(
        "messages_sent={} bytes_sent={} messages_received={} bytes_received={}{peers}",
        traffic.messages_sent,
        traffic.bytes_sent,
        traffic.messages_received,
        traffic.bytes_received,
    ));
    let counts @ OneSidedCounts { writes, reads, atomics } = state.operations.transmitter.counts();
    if counts != OneSidedCounts::default() {
        print(format_args!("writes={writes} reads={reads} atomics={atomics}"));
    }
}
