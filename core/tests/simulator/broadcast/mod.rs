//! The repair protocol of topics, on a network that loses, repeats, reorders and cuts.

mod network;
mod parts;

use spinwire_core::Error;
use spinwire_core::broadcast::Mode;

use self::network::{Faults, MS, Topic};
use crate::random::{self, below, percent, pick};

impl Topic {
    fn run_for(&mut self, duration_ns: u64) {
        let end_ns = self.now_ns + duration_ns;
        self.run_until(duration_ns, |topic| topic.now_ns >= end_ns);
    }

    #[track_caller]
    fn run_until(&mut self, timeout_ns: u64, mut is_done: impl FnMut(&mut Self) -> bool) {
        let deadline_ns = self.now_ns + timeout_ns;
        while !is_done(self) {
            assert!(
                self.now_ns < deadline_ns,
                "not done in {} ms: {:?}",
                timeout_ns / MS,
                self.faults
            );
            self.step(&mut below, true);
        }
    }

    /// A topic whose reliable subscribers have all joined, on a faultless network.
    fn joined(subscribers: usize, uses_group: bool) -> Self {
        random::reset(0);
        let mut topic = Self::new(256 << 10, uses_group);
        (0..subscribers).for_each(|_| topic.subscribe(Mode::Reliable, 0));
        topic.run_for(10 * MS);
        topic
    }

    #[track_caller]
    fn deliver(&mut self, count: u64, len: usize, timeout_ns: u64) {
        let end = self.next_sequence() + count;
        self.run_until(timeout_ns, |topic| {
            (0..20).all(|_| topic.next_sequence() < end && topic.publish(len));
            topic.next_sequence() == end && topic.is_caught_up()
        });
    }
}

fn history(seed: u64) {
    random::reset(seed);
    let capacity = 4096 << below(6);
    let mut topic = Topic::new(capacity, percent(50));
    let (longest, burst) = (pick(&[8, 200, capacity / 8]), pick(&[1, 4, 40]));
    for _ in 0..1 + below(4) {
        topic.faults = Faults {
            loss_percent: pick(&[0, 5, 30]),
            duplicate_percent: pick(&[0, 10]),
            jitter: pick(&[0, 3, 60]),
            cut_off: if percent(30) { below(16) as u8 } else { 0 },
            without_multicast: if percent(20) { below(16) as u8 } else { 0 },
            ..Faults::default()
        };
        topic.subscribe(pick(&Mode::BY_CODE), pick(&[0, 50, u64::MAX]));
        topic.hosts.iter_mut().for_each(|host| host.is_stalled = percent(20));
        for _ in 0..below(400) {
            (0..below(burst + 1)).all(|_| topic.publish(below(longest + 1)));
            topic.step(&mut below, true);
        }
    }
    // Whatever happened, it all comes to an end on a network that merely loses and reorders.
    (topic.faults.cut_off, topic.faults.loss_percent) = (0, topic.faults.loss_percent.min(5));
    topic.hosts.iter_mut().for_each(|host| host.is_stalled = false);
    topic.run_until(20_000 * MS, |topic| topic.is_caught_up());
    topic.sender.close(topic.now_ns);
    let has_ended = |host: &network::Host| host.session.as_ref().unwrap().end.is_some();
    topic.run_until(2000 * MS, |topic| topic.hosts.iter().all(has_ended));
    for session in topic.hosts.iter().flat_map(|host| &host.session) {
        assert_eq!(session.end, Some(Error::Closed));
        assert!(session.subscriber.mode != Mode::Reliable || session.subscriber.missed == 0);
    }
}

#[test]
fn every_subscriber_accounts_for_every_message_and_a_reliable_one_misses_none() {
    for seed in crate::seeds::chosen().step_by(5) {
        assert!(
            std::panic::catch_unwind(|| history(seed)).is_ok(),
            "replay: SPINWIRE_SEEDS={seed}"
        );
    }
}

#[test]
fn multicast_sends_each_datagram_once_whatever_the_number_of_subscribers() {
    let sent = |subscribers, uses_group| {
        let mut topic = Topic::joined(subscribers, uses_group);
        topic.deliver(5000, 100, 1000 * MS);
        assert_eq!(topic.sender.counters().repairs, 0);
        topic.sender.counters().datagrams
    };
    assert_eq!(sent(8, true), sent(1, true));
    assert_eq!(sent(8, false), 8 * sent(1, false));
}

#[test]
fn reports_of_one_hole_are_merged_into_one_repair() {
    let mut topic = Topic::joined(8, true);
    topic.faults.loses_group = true;
    topic.publish(100);
    topic.step(&mut below, true);
    topic.faults.loses_group = false;
    topic.deliver(1, 100, MS);
    assert_eq!(topic.sender.counters().repairs, 1);
}

#[test]
fn lost_last_message_is_repaired_in_2_ms_or_in_20_if_three_heartbeats_are_lost_too() {
    for (uses_group, (cut_ns, timeout_ns)) in
        [false, true].into_iter().flat_map(|it| [(it, (1, 2 * MS)), (it, (8 * MS, 12 * MS))])
    {
        let mut topic = Topic::joined(3, uses_group);
        topic.run_for(1000 * MS);
        topic.faults.cut_off = 0b10;
        topic.publish(100);
        topic.run_for(cut_ns.next_multiple_of(MS / 10));
        topic.faults.cut_off = 0;
        assert!(!topic.is_caught_up());
        topic.run_until(timeout_ns, |topic| topic.is_caught_up());
    }
}

#[test]
fn path_that_drops_long_datagrams_gets_short_ones() {
    for uses_group in [false, true] {
        let mut topic = Topic::joined(2, uses_group);
        topic.faults.mtu = 600;
        topic.deliver(2000, 1000, 2000 * MS);
    }
}

#[test]
fn subscriber_that_the_group_does_not_reach_is_sent_its_own_datagrams() {
    let mut topic = Topic::joined(2, true);
    topic.faults.without_multicast = 0b1;
    topic.run_for(2000 * MS);
    assert!(topic.sender.remotes().map(|remote| remote.is_in_group).eq([false, true]));
    topic.deliver(1000, 100, 10 * MS);
    topic.faults.without_multicast = 0;
    topic.run_until(200 * MS, |topic| topic.sender.remotes().all(|remote| remote.is_in_group));
}

#[test]
fn subscriber_that_is_cut_off_does_not_slow_the_group() {
    let mut topic = Topic::joined(1, true);
    topic.subscribe(Mode::Lossy, 0);
    topic.run_for(10 * MS);
    topic.faults.cut_off = 0b10;
    for _ in 0..1000 {
        assert!((0..20).all(|_| topic.publish(100)));
        topic.step(&mut below, true);
    }
    topic.faults.cut_off = 0;
    topic.run_until(200 * MS, |topic| topic.is_caught_up());
    let missed =
        topic.hosts.iter().flat_map(|host| &host.session).map(|it| it.subscriber.missed > 0);
    assert!(missed.eq([false, true]));
}
