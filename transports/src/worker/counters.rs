//! The block that shows a worker and its endpoints to other processes.

use spinwire_core::{Blocker, Config, EndpointInfo, EndpointState, Sample, Stats, Traffic, Usage};

use crate::common::{Block, origin_words, private_data_words, text_words};

// In the first row, which is the worker's. One for each endpoint follows.
const ID_WORD: usize = 3;
const PASS_WORD: usize = 4;
const STATS_WORD: usize = 6;

pub(super) struct WorkerBlock(Block);

impl WorkerBlock {
    pub fn new(config: &Config) -> Option<Self> {
        let block = Block::new(c"spinwire-counters", config.limits.peers)?;
        block.write(0, ID_WORD, &[&[config.worker_id().get()]]);
        Some(Self(block))
    }

    pub fn publish(&self, sample: Sample<'_>) {
        match sample {
            Sample::Pass { now_ns, is_asleep } => {
                self.0.write(0, PASS_WORD, &[&[now_ns, is_asleep.into()]]);
            }
            Sample::Worker(stats) => self.write_worker(stats),
            Sample::Endpoint { index, now_ns, info: Some(info) } => {
                self.write_endpoint(1 + index as usize, info, now_ns);
            }
            Sample::Endpoint { index, .. } => self.0.write(1 + index as usize, 0, &[&[0]]),
        }
    }

    fn write_worker(&self, stats: &Stats) {
        let waiting = [stats.queued, stats.posted_receives, stats.unexpected_messages];
        let Stats { endpoints, links, requests, regions, stored_messages, stored_bytes, .. } =
            *stats;
        let pools = [endpoints, links, requests, regions, stored_messages, stored_bytes].map(usage);
        self.0.write(
            0,
            STATS_WORD,
            &[
                &traffic(&stats.traffic),
                &[stats.unknown_messages],
                &waiting.map(|count| count as u64),
                pools.as_flattened(),
            ],
        );
    }

    fn write_endpoint(&self, row: usize, info: &EndpointInfo<'_>, now_ns: u64) {
        let state = match info.state {
            EndpointState::Connecting => 1,
            EndpointState::Connected => 2,
            EndpointState::Closing => 3,
            EndpointState::Closed => 4,
            _ => 5,
        };
        let blocker = info.blocked_by.map_or(0, |blocker| match blocker {
            Blocker::Wireup => 1,
            Blocker::Credit => 2,
            Blocker::Link => 3,
            _ => 4,
        });
        let heard_ns = info.since_heard.map_or(0, |since| now_ns - since.as_nanos() as u64);
        let levels = [info.queued, info.unread_messages, info.send_credit, info.send_credit_bytes];
        self.0.write(
            row,
            0,
            &[
                &[
                    state,
                    info.peer.map_or(0, |id| id.get()),
                    blocker,
                    info.is_silent.into(),
                    heard_ns,
                ],
                &text_words::<1>(info.transport.unwrap_or_default().as_bytes()),
                &origin_words(info.origin),
                &private_data_words(&info.private_data),
                &traffic(&info.traffic),
                &levels.map(|level| level as u64),
                &usage(info.stored_messages),
                &usage(info.stored_bytes),
            ],
        );
    }
}

fn usage(usage: Usage) -> [u64; 2] {
    [usage.used as u64, usage.capacity as u64]
}

fn traffic(traffic: &Traffic) -> [u64; 9] {
    [
        traffic.messages_sent,
        traffic.bytes_sent,
        traffic.messages_received,
        traffic.bytes_received,
        traffic.remote_operations,
        traffic.native_operations,
        traffic.native_bytes,
        traffic.refusals,
        traffic.stalls,
    ]
}
