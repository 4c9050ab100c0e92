//! Several lanes on `tcp`: on loopback, and between hosts whose second link fails.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use spinwire::TransportKind::Tcp;
use spinwire::{Access, Buffer, Connect, Error, HeapBuffer, LaneInfo, Posted};

use crate::node::{Node, Talk, on_loopback, until};

const LONG: usize = 3_000_001;

#[derive(Clone, Copy, Debug)]
enum Transfer {
    Message,
    NotifyingPut,
    FlushedPut,
    Get,
}

const TRANSFERS: [Transfer; 4] =
    [Transfer::Message, Transfer::NotifyingPut, Transfer::FlushedPut, Transfer::Get];

impl Talk<'_> {
    fn lanes(&self, side: usize) -> Vec<LaneInfo> {
        self.nodes[side].endpoint_info(self.peers[side]).unwrap().lanes.to_vec()
    }

    /// What each lane has carried, as the client sees it.
    fn carried(&self) -> Vec<u64> {
        self.lanes(0).iter().map(|lane| lane.bytes_sent + lane.bytes_received).collect()
    }

    fn pass_until(&mut self, mut holds: impl FnMut(&mut Self) -> bool) {
        until(|| {
            self.pass();
            assert_eq!([self.nodes[0].failure(), self.nodes[1].failure()], [None; 2]);
            holds(self).then_some(())
        });
    }

    fn await_lanes(&mut self) {
        self.pass_until(|talk| (0..2).flat_map(|side| talk.lanes(side)).all(|lane| lane.is_open));
    }

    fn finish(&mut self, side: usize, mut operation: Posted) -> spinwire::Completion {
        self.pass_until(|talk| talk.nodes[side].has_ended(&mut operation));
        self.nodes[side].take(&mut Some(operation)).unwrap()
    }

    /// Moves `len` bytes, and checks them at the first sign of their arrival. `midway` runs once
    /// the last lane has carried some. Returns what each lane has carried of them.
    fn transfer(&mut self, kind: Transfer, len: usize, midway: impl FnOnce(&mut Self)) -> Vec<u64> {
        let content: Vec<u8> = (0..len).map(|at| (at + at / 251 + 1) as u8).collect();
        let (full, empty) = (|| Buffer::copy_of(&content[..]), || Buffer::zeroed(len));
        let (before, peer, [client, server]) = (self.carried(), self.peers[0], &mut self.nodes);
        let memory = if matches!(kind, Transfer::Get) { full() } else { empty() };
        let region = server.register(memory, Access::READ | Access::WRITE).unwrap();
        let key = server.key(region).unwrap();
        let (operation, sign) = match kind {
            Transfer::Message => {
                (client.send_tagged(peer, 1, full()), server.recv_tagged(1, empty()).ok())
            }
            Transfer::NotifyingPut => (client.put_notify(peer, &key, 0, full(), 7), None),
            Transfer::FlushedPut => (client.put(peer, &key, 0, full()), client.flush(peer).ok()),
            Transfer::Get => (client.get(peer, &key, 0, empty()), None),
        };
        let mut operation = Some(operation.unwrap());
        self.pass_until(|talk| talk.carried().last() > before.last());
        midway(self);
        let in_region = |talk: &Self| {
            let mut bytes = vec![0; len];
            talk.nodes[1].read_region(region, 0, &mut bytes).unwrap();
            bytes == content
        };
        let has_arrived = match kind {
            Transfer::Message => self.finish(1, sign.unwrap()).data() == content,
            Transfer::NotifyingPut => {
                self.pass_until(|talk| talk.nodes[1].seen.messages.pop_front().is_some());
                in_region(self)
            }
            Transfer::FlushedPut => self.finish(0, sign.unwrap()).status.is_ok() && in_region(self),
            Transfer::Get => self.finish(0, operation.take().unwrap()).data() == content,
        };
        assert!(has_arrived, "{kind:?}");
        operation.into_iter().for_each(|it| assert_eq!(self.finish(0, it).status, Ok(())));
        let deregistration = self.nodes[1].deregister(region).unwrap();
        assert_eq!(self.finish(1, deregistration).status, Ok(()));
        self.carried().iter().zip(before).map(|(now, before)| now - before).collect()
    }
}

fn pair(lanes: [usize; 2]) -> [Node; 2] {
    lanes.map(|lanes| Node::with(on_loopback(&[Tcp]).lanes(lanes)))
}

#[test]
fn each_kind_of_transfer_is_spread_over_the_lanes_that_both_sides_want() {
    let [mut client, mut server] = pair([3, 8]);
    let mut talk = Talk::by_address(&mut client, &mut server);
    talk.await_lanes();
    for kind in TRANSFERS {
        let carried = talk.transfer(kind, LONG, |_| {});
        assert!(carried.len() == 3 && !carried.contains(&0), "{kind:?}: {carried:?}");
        assert_eq!(carried.iter().sum::<u64>(), LONG as u64, "{kind:?}");
    }
    talk.check();
}

#[test]
fn side_that_wants_one_lane_gets_no_other() {
    for lanes in [[1, 4], [4, 1]] {
        let [mut client, mut server] = pair(lanes);
        let mut talk = Talk::by_address(&mut client, &mut server);
        talk.check();
        assert_eq!([talk.lanes(0), talk.lanes(1)], [[], []]);
        assert_eq!(talk.nodes[1].stats().links.used, 1);
    }
}

#[test]
fn lane_that_cannot_be_opened_is_passed_over_with_its_reason() {
    let [mut client, mut server] = pair([2, 2]);
    let listener = server.listen(&"127.0.0.1:0".parse().unwrap()).unwrap();
    let connect = Connect::listener(server.listener_name(listener).unwrap());
    let mut talk = Talk::new(&mut client, &mut server, connect, || {});
    talk.nodes[1].stop_listening(listener).unwrap();
    talk.pass_until(|talk| talk.lanes(0)[1].failures != 0);
    talk.check();
    let [first, second] = talk.lanes(0)[..] else { panic!("there are not two lanes") };
    assert!(first.is_open && first.bytes_received > 0);
    assert_eq!((second.is_open, second.last_error), (false, Some(Error::Unreachable)));
}

#[test]
fn link_without_the_secret_becomes_no_lane() {
    let [mut client, mut server] = pair([2, 2]);
    let name = server.listen_on("127.0.0.1:0");
    let mut talk = Talk::new(&mut client, &mut server, Connect::listener(name), || {});
    // The client has not seen the offer yet, so the lane is free. This joins it with a guess.
    let words = [34 | 1 << 8, 0x5eed, 1_u64].map(u64::to_le_bytes).concat();
    let mut stranger = TcpStream::connect(name.to_string()).unwrap();
    stranger.write_all(&[b"\xd1SW1\0\0\0\0", &words[..]].concat()).unwrap();
    stranger.set_read_timeout(Some(Duration::from_millis(1))).unwrap();
    let mut answer = Vec::new();
    until(|| {
        talk.nodes[1].poll();
        stranger.read_to_end(&mut answer).ok()
    });
    assert_eq!((answer[8], talk.lanes(1)[1].is_open), (2, false), "a rejection is kind 2");
    talk.await_lanes();
}

#[test]
fn spread_put_to_a_stale_key_fails_and_gives_no_notification() {
    let [mut client, mut server] = pair([2, 2]);
    let mut talk = Talk::by_address(&mut client, &mut server);
    let region = talk.nodes[1].register(Buffer::zeroed(LONG), Access::WRITE).unwrap();
    let (key, peer) = (talk.nodes[1].key(region).unwrap(), talk.peers[0]);
    let _ = talk.nodes[1].deregister(region).unwrap();
    let put = talk.nodes[0].put_notify(peer, &key, 0, Buffer::zeroed(LONG), 7).unwrap();
    let flush = talk.nodes[0].flush(peer).unwrap();
    assert_eq!([put, flush].map(|it| talk.finish(0, it).status), [Err(Error::StaleKey); 2]);
    talk.check();
    assert!(talk.nodes[1].seen.messages.is_empty());
}

mod between_hosts {
    use std::time::Instant;

    use super::*;
    use crate::hosts::{Hosts, builder};

    /// More than the lanes can have under way.
    const HUGE: usize = 20_000_003;

    /// Runs `test` with a first lane on `wire`, and a second link that `prepare` may spoil.
    fn with_two_links(
        name: &str,
        prepare: impl FnOnce(&Hosts),
        test: impl FnOnce(&Hosts, &mut Talk),
    ) {
        let hosts = Hosts::new(name);
        hosts.change("second", &[]);
        prepare(&hosts);
        let mut server = hosts.node('b', builder(Tcp).port(None).lanes(2));
        server.listen_on("[::]:7000");
        let mut client = hosts.node('a', builder(Tcp).port(None).lanes(2));
        let connect = Connect::listener("10.77.0.2:7000".parse().unwrap());
        let mut talk = Talk::new(&mut client, &mut server, connect, || {});
        talk.await_lanes();
        test(&hosts, &mut talk);
    }

    /// Each transfer loses the second link midway, and has it back for the next.
    fn transfers_survive(name: &str, harm: fn(&Hosts), mend: fn(&Hosts)) {
        with_two_links(
            name,
            |_| {},
            |hosts, talk| {
                for kind in TRANSFERS {
                    let failures = talk.lanes(0)[1].failures;
                    let carried = talk.transfer(kind, HUGE, |_| harm(hosts));
                    // A sender counts a piece each time that it leaves.
                    let (sum, is_sender) =
                        (carried.iter().sum::<u64>(), matches!(kind, Transfer::Message));
                    assert!(sum == HUGE as u64 || is_sender, "{kind:?}: {carried:?}");
                    let lane = talk.lanes(0)[1];
                    assert!(
                        !lane.is_open && lane.failures > failures && lane.route == 1,
                        "{lane:?}"
                    );
                    mend(hosts);
                    talk.await_lanes();
                }
                let received: u64 = talk.lanes(1).iter().map(|lane| lane.bytes_received).sum();
                assert!(received >= 3 * HUGE as u64);
            },
        );
    }

    #[test]
    #[ignore = "needs root and network namespaces: run .ci/hosts"]
    fn transfers_survive_a_cut_link_and_use_it_again_once_it_is_restored() {
        transfers_survive(
            "lane-cut",
            |hosts| hosts.run('a', "ip link set wire2 down"),
            |hosts| hosts.run('a', "ip link set wire2 up"),
        );
    }

    #[test]
    #[ignore = "needs root and network namespaces: run .ci/hosts"]
    fn transfers_survive_a_link_that_drops_everything() {
        transfers_survive(
            "lane-deaf",
            |hosts| hosts.change("drop", &["iifname wire2"]),
            |hosts| hosts.change("loss", &["0"]),
        );
    }

    #[test]
    #[ignore = "needs root and network namespaces: run .ci/hosts"]
    fn transfers_survive_a_link_that_stalls_and_is_restored_midway() {
        with_two_links(
            "lane-stall",
            |_| {},
            |hosts, talk| {
                for kind in TRANSFERS {
                    talk.transfer(kind, HUGE, |talk| {
                        hosts.change("drop", &["iifname wire2"]);
                        let start = Instant::now();
                        talk.pass_until(|_| start.elapsed() > Duration::from_millis(100));
                        hosts.change("loss", &["0"]);
                    });
                    talk.await_lanes();
                }
            },
        );
    }

    #[test]
    #[ignore = "needs root and network namespaces: run .ci/hosts"]
    fn pair_of_interfaces_that_does_not_answer_gives_way_to_a_further_connection() {
        with_two_links(
            "lane-hole",
            |hosts| hosts.change("drop", &["iifname wire2"]),
            |_, talk| {
                let lane = talk.lanes(0)[1];
                assert!(lane.route == 0 && lane.last_error.is_some(), "{lane:?}");
                assert!(!talk.transfer(Transfer::Message, LONG, |_| {}).contains(&0));
            },
        );
    }
}
