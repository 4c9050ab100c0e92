//! Checked traffic over `shm`, `tcp` and `udp`, among processes that are killed, stopped, continued
//! and restarted at random.
//!
//! A hub lives throughout. For each transport, two members talk to it and to each other.
//! `SOAK_KILLS` sets the length of the run, and `SOAK_SEED` its choices.

use std::time::{Duration, Instant};

use crate::support::system::{descriptors, memory_kib, shared_mappings};
use crate::support::*;

const KINDS: [TransportKind; 3] = [Shm, Tcp, Udp];
const MEMBERS: usize = 2 * KINDS.len();
const KILLS_PER_CHECK: u64 = 10;
/// Well below the silence timeout.
const LONGEST_STOP: Duration = millis(200);

#[test]
fn random_kills_and_stops_cause_no_hang_wrong_byte_or_leak() {
    process::isolate(Shm, |_, _| {
        let setting = |name, default| std::env::var(name).map_or(default, |it| it.parse().unwrap());
        let (kills, seed) = (setting("SOAK_KILLS", 30), setting("SOAK_SEED", 1));
        println!("SOAK_KILLS={kills} SOAK_SEED={seed}");
        let mut hub = Hub::new(seed);
        let (early, late) = (hub.run(kills / 3), hub.run(kills - kills / 3));
        println!(
            "{} stops, {} messages and remote operations checked at the hub",
            hub.stops, hub.traffic.checked
        );
        println!("descriptors, mappings and KiB: {early:?} after a third, {late:?} at the end");
        assert!(late.0 <= early.0 && late.1 <= early.1 && late.2 <= early.2 + 512);
    });
}

/// A worker with a stream to each peer that connects.
struct Traffic {
    node: Node,
    streams: Vec<Stream>,
    checked: u64,
}

impl Traffic {
    fn new(builder: spinwire::Builder) -> Self {
        Self { node: Node::with(builder), streams: Vec::new(), checked: 0 }
    }

    /// Runs until `holds`, which must come true in time.
    #[track_caller]
    fn until(&mut self, mut holds: impl FnMut(&mut Node, &[Stream]) -> bool) {
        self.node.until(|node| {
            while let Some(peer) = node.seen.connected.pop_front() {
                self.streams.push(Stream::new(node, peer));
            }
            for ended in self.streams.extract_if(.., |stream| stream.try_finish(node).is_some()) {
                self.checked += ended.rounds()[1..].iter().sum::<u64>();
            }
            holds(node, &self.streams)
        });
    }
}

/// Tells when there are exactly so many streams, and each has advanced since it was first seen.
#[derive(Default)]
struct Check(std::collections::HashMap<Endpoint, [u64; 3]>);

impl Check {
    fn passes(&mut self, streams: &[Stream], count: usize) -> bool {
        let advanced = streams.iter().filter(|stream| {
            stream.has_advanced(*self.0.entry(stream.peer).or_insert(stream.rounds()), 10)
        });
        advanced.count() == count && streams.len() == count
    }
}

/// A child's role: talks to the hub and to its partner, and answers checks.
fn member(kind: TransportKind, parent: Parent) {
    let (hub, name, listens): (Address, Name, bool) = (parent.hear(), parent.hear(), parent.hear());
    let mut traffic = Traffic::new(builder(kind).may_sleep(parent.hear()));
    let hub = traffic.node.connect(&hub).unwrap();
    if listens {
        traffic.node.listen(&name).unwrap();
    }
    let (mut partner, mut check) = (None, None);
    loop {
        traffic.until(|_, _| true);
        let Traffic { node, streams, .. } = &mut traffic;
        assert!(
            !node.seen.ends.contains_key(&hub) && node.endpoint_info(hub).is_ok(),
            "lost the hub"
        );
        if !listens && partner.is_none_or(|partner| node.endpoint_info(partner).is_err()) {
            partner = node.connect_with(Connect::listener(name).retry_for(Duration::MAX)).ok();
        }
        if parent.has_cued() {
            check = Some(Check::default());
        }
        if check.take_if(|check| check.passes(streams, 2)).is_some() {
            parent.tell("all is well");
        }
        node.pass();
    }
}

struct Hub {
    traffic: Traffic,
    random: Random,
    names: [Name; KINDS.len()],
    stops: u64,
}

impl Hub {
    fn new(seed: u64) -> Self {
        // The store keeps the size of the largest crowd, so that is mapped from the start.
        let traffic = Traffic::new(builder(Tcp).transports(KINDS).ready_peers(4 * MEMBERS));
        let names = std::array::from_fn(|at| stable_name(KINDS[at], at as u32));
        Self { traffic, random: Random(seed), names, stops: 0 }
    }

    fn start(&mut self, number: usize) -> Child {
        let child = Child::spawn(KINDS[number / 2], member);
        child.tell(self.traffic.node.address());
        child.tell(self.names[number / 2]);
        child.tell(number.is_multiple_of(2));
        child.tell(self.random.below(2) == 0);
        child
    }

    /// Goes through `kills`, ends all members, and says what this process holds then.
    fn run(&mut self, kills: u64) -> (usize, usize, u64) {
        let mut members: [Child; MEMBERS] = std::array::from_fn(|number| self.start(number));
        let mut stopped_until = [None; MEMBERS];
        let mut killed = 0;
        while killed < kills {
            let next = Instant::now() + self.random.micros(40_000);
            self.traffic.until(|_, _| {
                for (member, until) in members.iter().zip(&mut stopped_until) {
                    until.take_if(|until| *until < Instant::now()).inspect(|_| member.resume());
                }
                Instant::now() >= next
            });
            let number = self.random.below(MEMBERS as u64) as usize;
            if self.random.below(3) == 0 {
                members[number].stop();
                let pause = self.random.micros(LONGEST_STOP.as_micros() as u64);
                stopped_until[number].get_or_insert(Instant::now() + pause);
                self.stops += 1;
                continue;
            }
            members[number].kill();
            members[number] = self.start(number);
            killed += 1;
            if killed % KILLS_PER_CHECK == 0 || killed == kills {
                self.check(&members);
            }
        }
        members.iter_mut().for_each(Child::kill);
        self.traffic.until(|_, streams| streams.is_empty());
        self.traffic.node.assert_drained();
        // Each housekeeping frees one of the shareable segments that have fallen empty.
        (0..100).for_each(|_| self.traffic.node.housekeep());
        drop(members);
        (descriptors(), shared_mappings(), memory_kib())
    }

    /// With the faults paused, every connection must come back and carry traffic.
    fn check(&mut self, members: &[Child]) {
        for member in members {
            member.resume();
            member.tell("check");
        }
        let mut check = Check::default();
        self.traffic.until(|_, streams| check.passes(streams, MEMBERS));
        members.iter().for_each(|member| self.traffic.until(|_, _| member.has_cued()));
    }
}
