mod network;
mod paths;

use network::{MS, Network, Pair};

use super::{wire::*, *};
use crate::Error;
use crate::transport::*;

fn body_of(number: u64, max_body: usize) -> Vec<u8> {
    let len =
        [0, 1, 8, 100, 700, max_body - 1, max_body][((number * 2_654_435_761) >> 7) as usize % 7];
    (0..len).map(|at| (at as u64 * 31 + number) as u8).collect()
}

#[test]
fn frames_arrive_once_and_in_order_on_a_bad_network() {
    const FRAMES: u64 = 300;
    let mut seen = Counters::default();
    for seed in 0..60 {
        let mut network = Network::default();
        network.random = seed;
        (network.retains, network.hides_extension) = (seed % 2 == 0, seed % 3 == 0);
        network.loss_percent = network.below(25);
        network.duplicate_percent = network.below(20);
        network.refusal_percent = network.below(2) * 30;
        network.jitter_ns = [0, MS / 5, 5 * MS][network.below(3) as usize];
        let path_bytes = [256, 1024, 1472][network.below(3) as usize];
        let shared_packets = [4, 16, 512][network.below(3) as usize];
        let mut pair = Pair::new(network, path_bytes, |config| {
            (config.shared_packets, config.silence_timeout_ns) = (shared_packets, None);
        });
        pair.connect(0);
        let max_body = pair.hosts[0].transport.properties(LinkId(0)).max_body;
        assert!(max_body >= MIN_BODY);
        let (mut sent, mut is_refused) = ([0; 2], [false; 2]);
        pair.run_until(|pair| {
            for (side, host) in pair.hosts.iter_mut().enumerate() {
                assert_eq!(host.failure(), None, "seed {seed}");
                // Like the core, send again only when told to.
                is_refused[side] &= !host.events.contains(&LinkEvent::Writable(LinkId(0)));
                host.events.clear();
                while sent[side] < FRAMES && !is_refused[side] {
                    let number = sent[side];
                    is_refused[side] =
                        host.send(0, number, &body_of(number, max_body), number % 3 > 0).is_err();
                    sent[side] += u64::from(!is_refused[side]);
                }
            }
            sent == [FRAMES; 2] && pair.hosts.iter().all(|it| it.transport.packets_in_use() == 0)
        });
        for host in &pair.hosts {
            let expected = (0..FRAMES).map(|number| (number, body_of(number, max_body)));
            assert!(host.frames.iter().cloned().eq(expected), "seed {seed}");
            seen.duplicates += host.transport.counters().duplicates;
            seen.retransmitted += host.transport.counters().retransmitted;
        }
    }
    assert!(seen.duplicates > 0 && seen.retransmitted > 0);
}

#[test]
fn lost_tail_and_lost_acknowledgements_are_recovered_within_20_ms() {
    for (frames, lost, lost_acks) in [(1, 1, 0), (1, 5, 0), (10, 10, 0), (10, 12, 1), (5, 0, 3)] {
        let mut pair = Pair::connected(|_| {});
        // A peer that was once slow must not slow recovery.
        pair.hosts[0].send(0, 0, &[], false).unwrap();
        pair.run_for(MS);
        pair.hosts[1].is_paused = true;
        pair.hosts[0].send(0, 0, &[], false).unwrap();
        pair.run_for(300 * MS);
        pair.hosts[1].is_paused = false;
        pair.run_for(MS);
        pair.hosts[1].frames.clear();

        pair.network.borrow_mut().lose_next = [lost, lost_acks];
        (0..frames).for_each(|number| pair.hosts[0].send(0, number, &[1], false).unwrap());
        let took_ns = pair.run_until(|pair| pair.hosts[0].transport.packets_in_use() == 0);
        assert!(took_ns <= 20 * MS, "{took_ns} ns after losing {lost} and {lost_acks}");
        assert!(pair.hosts[1].frames.iter().map(|frame| frame.0).eq(0..frames));
    }
}

#[test]
fn acknowledgements_ride_on_replies_and_hinted_frames_share_a_datagram() {
    let mut pair = Pair::connected(|_| {});
    pair.network.borrow_mut().sent = Default::default();
    for turn in 0..100 {
        let side = turn % 2;
        (0..10).for_each(|number| pair.hosts[side].send(0, number, &[0; 8], number < 9).unwrap());
        pair.run_until(|pair| pair.hosts[1 - side].frames.drain(..).count() == 10);
    }
    assert_eq!(pair.network.borrow().sent.each_ref().map(Vec::len), [50, 50]);
}

#[test]
fn loss_shrinks_the_congestion_window() {
    let burst_after = |lost| {
        let mut pair = Pair::connected(|_| {});
        pair.network.borrow_mut().lose_next = [lost, 0];
        (0..8).for_each(|number| pair.hosts[0].send(0, number, &[], false).unwrap());
        pair.run_for(10 * MS);
        pair.network.borrow_mut().sent = Default::default();
        while pair.hosts[0].send(0, 0, &[0; 1000], false).is_ok() {}
        pair.network.borrow().sent[0].len()
    };
    assert!(burst_after(1) <= burst_after(0) / 2 && burst_after(0) < BASE_WINDOW as usize);
}

#[test]
fn silence_fails_both_sides_by_the_timeout_and_idleness_does_not() {
    let mut pair = Pair::connected(|_| {});
    pair.network.borrow_mut().loss_percent = 10;
    pair.run_for(5000 * MS);
    assert!(pair.hosts.iter().all(|host| host.failure().is_none()));
    pair.network.borrow_mut().loss_percent = 100;
    pair.hosts[0].send(0, 0, &[], false).unwrap();
    pair.run_for(1000 * MS);
    assert!(pair.hosts.iter().all(|host| host.failure() == Some(Error::PeerLost)));
}

#[test]
fn pause_is_survived_without_a_timeout_or_when_both_sides_pause() {
    for (timeout_ns, both) in [(None, false), (Some(1000 * MS), true)] {
        let mut pair = Pair::connected(|config| config.silence_timeout_ns = timeout_ns);
        pair.hosts[0].send(0, 7, &[], false).unwrap();
        (pair.hosts[0].is_paused, pair.hosts[1].is_paused) = (both, true);
        pair.run_for(15_000 * MS);
        (pair.hosts[0].is_paused, pair.hosts[1].is_paused) = (false, false);
        pair.run_for(2000 * MS);
        assert!(pair.hosts.iter().all(|host| host.failure().is_none()));
        assert_eq!(pair.hosts[1].frames, [(7, vec![])]);
    }
}

#[test]
fn unanswered_hello_times_out_and_a_refused_one_fails_at_once() {
    let mut pair = Pair::new(Network::default(), 1472, |_| {});
    pair.hosts[1].is_paused = true;
    pair.hosts[0].transport.connect(LinkId(0), &Target::Listener(()), 0).unwrap();
    assert_eq!(pair.run_until(|pair| pair.hosts[0].failure().is_some()), 2000 * MS);
    assert_eq!(pair.hosts[0].failure(), Some(Error::Unreachable));

    let mut pair = Pair::new(Network::default(), 1472, |config| config.links = 5);
    (0..4).for_each(|link| pair.connect(link));
    pair.hosts[0].transport.connect(LinkId(4), &Target::Listener(()), 0).unwrap();
    pair.run_for(MS);
    assert_eq!(pair.hosts[0].failure(), Some(Error::Unreachable));
}

#[test]
fn close_takes_the_peer_down_after_its_frames_even_if_the_resets_are_lost() {
    for lost in [0, 3] {
        let mut pair = Pair::connected(|_| {});
        pair.hosts[0].send(0, 1, &[1], false).unwrap();
        pair.network.borrow_mut().lose_next = [lost, 0];
        pair.hosts[0].transport.close(LinkId(0));
        assert!(pair.hosts[0].transport.release(LinkId(0)));
        assert!(pair.run_until(|pair| pair.hosts[1].failure().is_some()) <= MS);
        assert_eq!(pair.hosts[1].frames, [(1, vec![1])]);
    }
}

#[test]
fn rejection_arrives_although_it_is_lost_and_the_link_is_closed() {
    let mut pair = Pair::connected(|_| {});
    pair.network.borrow_mut().lose_next = [0, 2];
    pair.hosts[1].transport.greet(LinkId(0), Greeting::Reject, Header([9; 3]), &[]).unwrap();
    pair.hosts[1].transport.close(LinkId(0));
    assert!(pair.run_until(|pair| pair.hosts[1].transport.release(LinkId(0))) <= 20 * MS);
    pair.run_for(MS);
    assert_eq!(pair.hosts[0].frames, [(9, vec![])]);
    assert_eq!((pair.hosts[0].failure(), pair.hosts[1].failure()), (Some(Error::PeerLost), None));
}

#[test]
fn datagrams_of_an_earlier_connection_and_noise_are_counted_and_dropped() {
    let mut pair = Pair::connected(|_| {});
    pair.network.borrow_mut().sent = Default::default();
    pair.hosts[1].send(0, 1, &[1], false).unwrap();
    pair.hosts[0].transport.close(LinkId(0));
    assert!(pair.hosts[0].transport.release(LinkId(0)));
    pair.connect(0);
    let before = pair.hosts[0].transport.counters().stray;
    let stale = pair.network.borrow().sent[1][0].clone();
    for datagram in [stale, vec![], vec![0xd1; 39], b"GET / HTTP/1.1\r\n".repeat(9)] {
        pair.network.borrow_mut().deliver(0, datagram);
    }
    pair.hosts[1].send(1, 2, &[2], false).unwrap();
    pair.run_for(MS);
    assert_eq!(pair.hosts[0].transport.counters().stray - before, 4);
    assert_eq!((&pair.hosts[0].frames[..], pair.hosts[0].failure()), (&[(2, vec![2])][..], None));
}

#[test]
fn malformed_packet_fails_only_its_own_link() {
    let damages: [fn(&mut Vec<u8>); 5] = [
        |datagram| datagram.truncate(HEAD_BYTES + 10),
        |datagram| datagram[HEAD_BYTES + Header::BYTES + 3] = 0xff,
        |datagram| datagram.resize(1500, 0),
        |datagram| datagram[8..12].copy_from_slice(&10_000_u32.to_le_bytes()),
        |datagram| datagram[12..16].copy_from_slice(&10_000_u32.to_le_bytes()),
    ];
    for (damage, retains) in damages.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let mut pair = Pair::connected(|_| {});
        pair.network.borrow_mut().retains = retains;
        pair.connect(1);
        pair.network.borrow_mut().lose_next = [1, 0];
        pair.hosts[0].send(0, 0, &[0; 8], false).unwrap();
        let mut datagram = pair.network.borrow().sent[0].last().unwrap().clone();
        damage(&mut datagram);
        pair.network.borrow_mut().deliver(1, datagram);
        pair.hosts[0].send(1, 5, &[5], false).unwrap();
        pair.run_for(10 * MS);
        assert!(matches!(
            pair.hosts[1].events[2..],
            [LinkEvent::Down(LinkId(0), Error::Protocol(_))]
        ));
        assert_eq!(pair.hosts[1].frames, [(5, vec![5])]);
    }
}

#[test]
fn links_to_a_stopped_peer_cannot_take_another_link_s_last_buffer() {
    let mut pair = Pair::connected(|config| config.shared_packets = 4);
    (1..4).for_each(|link| pair.connect(link));
    for link in 0..4 {
        assert_eq!(pair.hosts[0].send(link, 0, &[0; 1000], false), Ok(()));
        while pair.hosts[0].send(link, 0, &[0; 1000], false).is_ok() {}
    }
}
