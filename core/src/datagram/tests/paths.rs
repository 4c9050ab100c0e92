//! Paths that are long or drop long datagrams, and peers that stop.

use super::network::{MS, Network, Pair};
use super::*;

fn connected(adjust: impl FnOnce(&mut Network), config: impl Fn(&mut Config)) -> Pair {
    let mut network = Network::default();
    adjust(&mut network);
    let mut pair = Pair::new(network, 65_000, config);
    pair.connect(0);
    pair
}

/// Streams full frames on link 0 until `count` have arrived. Returns how long that took.
fn stream(pair: &mut Pair, count: u64) -> u64 {
    let max_body = pair.hosts[0].transport.properties(LinkId(0)).max_body;
    let body = |number: u64| vec![number as u8; max_body];
    let mut sent = 0;
    let took_ns = pair.run_until(|pair| {
        assert_eq!(pair.hosts[0].failure(), None);
        while sent < count && pair.hosts[0].send(0, sent, &body(sent), true).is_ok() {
            sent += 1;
        }
        pair.hosts[1].frames.len() as u64 >= count
    });
    assert!(pair.hosts[1].frames.drain(..).eq((0..count).map(|number| (number, body(number)))));
    took_ns
}

/// The packets that a link takes before it refuses.
fn fill(pair: &mut Pair, link: u32) -> usize {
    (0..).take_while(|_| pair.hosts[0].send(link, 0, &[0; 1400], true).is_ok()).count()
}

#[test]
fn window_grows_with_the_round_trip_unless_the_peer_lacks_the_extension() {
    for (hides_extension, round_trips) in [(false, 0..20), (true, 120..130)] {
        let mut pair = connected(
            |network| (network.delay_ns, network.hides_extension) = (5 * MS, hides_extension),
            |config| config.shared_packets = 2048,
        );
        let took = stream(&mut pair, 8000) / (10 * MS);
        assert!(round_trips.contains(&took), "{took} round trips");
    }
}

#[test]
fn losses_in_a_large_window_are_each_retransmitted_about_once() {
    let mut pair = connected(|it| it.delay_ns = 5 * MS, |config| config.shared_packets = 2048);
    stream(&mut pair, 4000);
    let before = pair.hosts[0].transport.counters().retransmitted;
    pair.network.borrow_mut().loss_percent = 5;
    stream(&mut pair, 1000);
    let retransmitted = pair.hosts[0].transport.counters().retransmitted - before;
    assert!((25..100).contains(&retransmitted), "{retransmitted}");
    let has_long_bitmap = |datagram: &Vec<u8>| datagram[1] == 4 && datagram.len() > HEAD_BYTES;
    assert!(pair.network.borrow().sent[1].iter().any(has_long_bitmap));
}

#[test]
fn path_that_drops_long_datagrams_gets_shorter_ones() {
    for (datagram_bytes, carried) in [(1472, 1372), (1472, 548), (9000, 1472), (65_000, 600)] {
        for loss_percent in [0, 10] {
            let mut pair = connected(|_| {}, |config| config.datagram_bytes = datagram_bytes);
            let mut network = pair.network.borrow_mut();
            (network.black_hole_above, network.loss_percent) = (Some(carried), loss_percent);
            (network.retains, network.jitter_ns) = (true, loss_percent * MS / 100);
            drop(network);
            let took_ns = stream(&mut pair, 20);
            assert!(loss_percent > 0 || took_ns < 100 * MS, "{took_ns} ns");
        }
    }
}

#[test]
fn full_datagrams_are_tried_again_after_a_minute() {
    let mut pair = connected(|network| network.black_hole_above = Some(1300), |_| {});
    stream(&mut pair, 10);
    pair.network.borrow_mut().black_hole_above = None;
    pair.network.borrow_mut().now_ns += 61_000 * MS;
    pair.network.borrow_mut().sent = Default::default();
    stream(&mut pair, 100);
    assert!(pair.network.borrow().sent[0].iter().any(|datagram| datagram.len() == 1472));
}

#[test]
fn path_that_cannot_be_helped_fails_within_the_timeout_although_the_peer_answers() {
    for (hides_extension, carried, timeout_ms) in
        [(true, 1300, Some(1000)), (false, 300, Some(1000)), (true, 1300, None)]
    {
        let mut pair = connected(
            |it| (it.hides_extension, it.black_hole_above) = (hides_extension, Some(carried)),
            |config| config.silence_timeout_ns = timeout_ms.map(|it| it * MS),
        );
        pair.hosts[0].send(0, 0, &[0; 1400], false).unwrap();
        let took_ns = pair.run_until(|pair| {
            _ = pair.hosts[1].send(0, 0, &[], false);
            pair.hosts[0].failure().is_some()
        });
        assert!(took_ns <= timeout_ms.unwrap_or(10_000) * MS, "{took_ns} ns");
        assert!(pair.hosts[0].failure().unwrap().to_string().contains("MTU"));
    }
}

#[test]
fn peer_that_sends_without_polling_is_no_black_hole() {
    let mut pair = Pair::connected(|config| config.silence_timeout_ns = None);
    pair.hosts[1].is_paused = true;
    pair.hosts[0].send(0, 0, &[0; 1400], false).unwrap();
    for number in 0..15 {
        pair.hosts[1].send(0, number, &[], false).unwrap();
        pair.run_for(1000 * MS);
    }
    assert_eq!((pair.hosts[0].failure(), pair.hosts[0].frames.len()), (None, 15));
}

#[test]
fn stopped_peers_hold_only_their_share_of_the_buffers() {
    for (stopped, stop_in_mid_stream, least) in [(16, false, 256), (200, false, 64), (16, true, 30)]
    {
        let mut pair = connected(
            |network| network.delay_ns = MS / 2,
            |it| (it.links, it.shared_packets, it.silence_timeout_ns) = (256, 2048, None),
        );
        pair.hosts[1].most_accepted = 256;
        (1..=stopped).for_each(|link| pair.connect(link));
        let most_held_by = |pair: &mut Pair, link, steps| {
            let others = pair.hosts[0].transport.packets_in_use();
            let step = |_| {
                pair.run_for(MS / 4);
                pair.hosts[1].frames.clear();
                fill(pair, link);
                pair.hosts[0].transport.packets_in_use() - others
            };
            (0..steps).map(step).max()
        };
        for link in 1..=stopped {
            most_held_by(&mut pair, link, if stop_in_mid_stream { 40 } else { 0 });
            pair.network.borrow_mut().stopped_links.push(LinkId(link));
            most_held_by(&mut pair, link, 8);
        }
        let held = most_held_by(&mut pair, 0, 40).unwrap();
        assert!(held >= least, "{held} packets beside {stopped} stopped peers");
    }
}

#[test]
fn links_that_are_all_full_get_about_the_same_rate() {
    const LINKS: usize = 64;
    let mut pair = connected(
        |network| network.delay_ns = MS / 2,
        |it| (it.links, it.shared_packets, it.silence_timeout_ns) = (LINKS, 512, None),
    );
    pair.hosts[1].most_accepted = LINKS as _;
    (1..LINKS as u32).for_each(|link| pair.connect(link));
    let mut accepted = [0; LINKS];
    for step in 0..300 {
        pair.run_for(MS / 4);
        pair.hosts[1].frames.clear();
        // The first link always has the first pick.
        for (link, accepted) in (0..).zip(&mut accepted) {
            *accepted += fill(&mut pair, link) * usize::from(step >= 40);
        }
    }
    let (least, most) = (accepted.iter().min().unwrap(), accepted.iter().max().unwrap());
    assert!(*most <= 2 * least && *least > 0, "{accepted:?}");
}

#[test]
fn full_link_gains_little_by_being_the_only_one_known_to_acknowledge() {
    const LINKS: usize = 64;
    let mut pair = connected(
        |network| network.delay_ns = 2 * MS,
        |it| (it.links, it.shared_packets, it.silence_timeout_ns) = (LINKS, 512, None),
    );
    // An acknowledgement counts for two timeouts, and only the first link's is long: the others
    // have seen a short round trip.
    pair.network.borrow_mut().delay_ns = 0;
    pair.hosts[1].most_accepted = LINKS as _;
    for link in 1..LINKS as u32 {
        pair.connect(link);
        pair.hosts[0].send(link, 0, &[], false).unwrap();
        pair.run_for(MS);
    }
    pair.network.borrow_mut().delay_ns = 2 * MS;
    let mut accepted = [0; LINKS];
    for round in 0..40 {
        let mut offer = |(link, accepted): (u32, &mut usize)| {
            let is_taken = pair.hosts[0].send(link, 0, &[0; 1400], true).is_ok();
            *accepted += usize::from(is_taken && round >= 10);
            usize::from(is_taken)
        };
        while (0..).zip(&mut accepted).map(&mut offer).sum::<usize>() > 0 {}
        pair.run_for(9 * MS);
        pair.hosts[1].frames.clear();
    }
    let (least, most) = (accepted.iter().min().unwrap(), accepted.iter().max().unwrap());
    assert!(2 * most <= 3 * least && *least > 0, "{accepted:?}");
}

#[test]
fn discarded_packets_never_leave() {
    let mut pair = Pair::connected(|_| {});
    pair.hosts[1].is_paused = true;
    let accepted = fill(&mut pair, 0);
    pair.run_for(MS / 2);
    let before = pair.network.borrow().sent[0].iter().filter(|it| it[1] == 3).count();
    pair.hosts[0].transport.discard_unsent(LinkId(0));
    pair.hosts[0].transport.close(LinkId(0));
    pair.hosts[1].is_paused = false;
    pair.run_until(|pair| pair.hosts[1].failure().is_some());
    assert!(pair.hosts[1].frames.len() == before && before < accepted);
    assert_eq!(pair.hosts[0].transport.packets_in_use(), 0);
}
