//! The one operation, from worker 0 to worker 1, that has to end beside the streams.

use std::time::Duration;

use spinwire_core::{Atomic, Tag};

use super::{
    CONNECTED, Cluster, WORKERS,
    program::{AWAITED_ID, Peer, Program, buffer},
};
use crate::random::pick;

const AWAITED_TAG: u64 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Immediate,
    Send,
    /// More sends than the sender has credit for.
    Backlog,
    Tagged,
    Synchronous,
    Put,
    NotifyingPut,
    FencedSend,
    Get,
    Atomic,
    Flush,
    FlushAll,
    Close,
    /// A new worker connects to worker 1.
    Connect,
}

impl Operation {
    pub const ALL: &[Self] = {
        use Operation::*;
        &[
            Immediate,
            Send,
            Backlog,
            Tagged,
            Synchronous,
            Put,
            NotifyingPut,
            FencedSend,
            Get,
            Atomic,
            Flush,
            FlushAll,
            Close,
            Connect,
        ]
    };

    pub fn start<C: Cluster>(self, cluster: &mut C, programs: &mut [Program; WORKERS]) {
        let [initiator, target, .., newcomer] = programs;
        let Peer { endpoint, key } = initiator.peers[1].unwrap();
        let lent = buffer(pick(&[8, C::LENGTHS.immediate, C::LENGTHS.eager]));
        let data = buffer(pick(&[8, C::LENGTHS.eager, C::LENGTHS.long]));
        if matches!(self, Self::Tagged | Self::Synchronous) {
            let cx = cluster.context(1);
            let receive = cx.recv_tagged(AWAITED_TAG, buffer(data.len())).unwrap();
            target.await_request(cx, receive);
        }
        let credit = cluster.context(1).limits().credit_messages;
        let (address, cx) = (cluster.context(1).address(), cluster.context(0));
        target.awaited_messages = match self {
            Self::Immediate | Self::Send | Self::NotifyingPut | Self::FencedSend => 1,
            Self::Backlog => credit + 2,
            _ => 0,
        };
        let operations = match self {
            Self::Immediate => {
                initiator.unsent = Some((endpoint, vec![2; pick(&[8, C::LENGTHS.immediate])]));
                return;
            }
            Self::Connect => {
                newcomer.awaited_wireup =
                    Some(cluster.context(CONNECTED).connect(&address).unwrap());
                return;
            }
            Self::Send => vec![cx.send(endpoint, AWAITED_ID, lent).unwrap()],
            Self::Backlog => {
                (0..credit + 2).map(|_| cx.send(endpoint, AWAITED_ID, buffer(8)).unwrap()).collect()
            }
            Self::Tagged => vec![cx.send_tagged(endpoint, AWAITED_TAG, data).unwrap()],
            Self::Synchronous => {
                vec![cx.send_tagged(endpoint, Tag::new(AWAITED_TAG).synchronous(), data).unwrap()]
            }
            Self::Put => {
                vec![cx.put(endpoint, &key, 8, data).unwrap(), cx.flush(endpoint).unwrap()]
            }
            Self::NotifyingPut => vec![cx.put_notify(endpoint, &key, 8, data, AWAITED_ID).unwrap()],
            Self::FencedSend => {
                let put = cx.put(endpoint, &key, 8, data).unwrap();
                cx.fence(endpoint).unwrap();
                vec![put, cx.send(endpoint, AWAITED_ID, lent).unwrap()]
            }
            Self::Get => vec![cx.get(endpoint, &key, 8, data).unwrap()],
            Self::Atomic => vec![cx.fetch_atomic(endpoint, &key, 0, Atomic::Add(1u64)).unwrap()],
            Self::Flush => vec![cx.flush(endpoint).unwrap()],
            Self::FlushAll => vec![cx.flush_all().unwrap()],
            Self::Close => {
                (initiator.closing, target.closing) = (Some(1), Some(0));
                vec![cx.close(endpoint, Duration::from_secs(3600)).unwrap()]
            }
        };
        operations.into_iter().for_each(|posted| initiator.await_request(cx, posted));
    }
}
