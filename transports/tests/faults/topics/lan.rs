//! A publisher and three subscribers, each on a host of `.ci/lan`.

use std::fs::File;
use std::os::fd::AsFd;
use std::process::Command;
use std::time::Instant;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::rig::*;

tests!([udp]
    #[ignore = "needs root and network namespaces: run .ci/faults"]
    loss_reordering_and_a_cut_cost_a_lossy_subscriber_exact_gaps_and_a_reliable_one_nothing,
    #[ignore = "needs root and network namespaces: run .ci/faults"]
    multicast_sends_each_datagram_once_whatever_the_number_of_subscribers,
    #[ignore = "needs root and network namespaces: run .ci/faults"]
    lost_last_message_is_repaired_within_20_ms,
    #[ignore = "needs root and network namespaces: run .ci/faults"]
    another_stream_on_the_group_is_dropped_and_counted,
    #[ignore = "needs root and network namespaces: run .ci/faults"]
    subscriber_is_served_although_its_path_drops_multicast_or_long_datagrams
);

/// A publisher's name, and its group.
type Route = (&'static str, Option<&'static str>);

const UNICAST: Route = ("10.78.0.1:9000", None);
const IPV4_GROUP: Route = ("10.78.0.1:9000", Some("239.78.0.1:9001"));
const IPV6_GROUP: Route = ("[fd78::1]:9000", Some("[ff12::78]:9001"));
const ROUTES: [Route; 3] = [UNICAST, IPV4_GROUP, IPV6_GROUP];

/// The hosts, each with a worker. The thread moves to a host before it uses that worker.
struct Lan {
    name: String,
    hosts: Vec<(File, Worker)>,
    publisher: Option<Publisher>,
    readers: Vec<Reader>,
    published: u64,
}

impl Lan {
    fn new() -> Self {
        let name = format!("spinwire-lan-{}", std::process::id());
        let (hosts, readers) = (Vec::new(), Vec::new());
        let mut lan = Self { name, hosts, publisher: None, readers, published: 0 };
        lan.change("up", &[]);
        for host in 0..4 {
            let namespace = File::open(format!("/run/netns/{}-{host}", lan.name)).unwrap();
            lan.hosts.push((namespace, worker(Udp)));
        }
        lan
    }

    /// One whose subscribers, from host 1 on, have joined the publisher on host 0, and its group.
    fn joined(route: Route, modes: &[Mode]) -> Self {
        let mut lan = Self::new();
        lan.publisher = Some(lan.open(0, route));
        for (host, &mode) in (1..).zip(modes) {
            let reader =
                Reader::new(lan.on(host), Subscribe::to(route.0.parse().unwrap()).mode(mode));
            lan.readers.push(reader);
        }
        lan.until(|lan| {
            let all = lan.publisher().subscribers();
            all.iter().filter(|info| info.is_multicast == route.1.is_some()).count() == modes.len()
                && lan.readers.iter().all(|reader| reader.account.streams == 1)
        });
        lan
    }

    fn change(&self, verb: &str, values: &[&str]) {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../.ci/lan");
        assert!(
            Command::new(script).args([verb, &self.name]).args(values).status().unwrap().success()
        );
    }

    fn on(&mut self, host: usize) -> &mut Worker {
        let (namespace, worker) = &mut self.hosts[host];
        move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
        worker
    }

    fn open(&mut self, host: usize, (name, group): Route) -> Publisher {
        let mut topic = Publish::at(name.parse().unwrap()).ring_bytes(64 << 10);
        if let Some(group) = group {
            topic = topic.multicast(group.parse().unwrap());
        }
        self.on(host).publisher(topic).unwrap()
    }

    fn publisher(&mut self) -> &mut Publisher {
        self.publisher.as_mut().unwrap()
    }

    #[track_caller]
    fn until(&mut self, mut is_done: impl FnMut(&mut Self) -> bool) {
        let start = Instant::now();
        while !is_done(self) {
            for host in 0..4 {
                self.on(host).progress(&mut Hold);
            }
            for reader in &mut self.readers {
                reader.poll(1000);
            }
            assert!(start.elapsed() < PATIENCE, "no end in sight");
        }
    }

    /// Publishes in bursts of ten, while there is room.
    #[track_caller]
    fn publish(&mut self, count: u64) {
        let end = self.published + count;
        self.until(|lan| {
            for sequence in (lan.published + 1..=end).take(10) {
                let Ok(published) = publish_next(lan.publisher(), sequence) else { break };
                lan.published = published;
            }
            lan.published == end
        });
    }

    #[track_caller]
    fn catch_up(&mut self) {
        self.until(|lan| lan.readers.iter().all(|it| it.account.next == lan.published + 1));
    }

    /// A test that fails leaves its hosts, to be looked at.
    fn remove(self) {
        self.change("down", &[]);
    }
}

fn loss_reordering_and_a_cut_cost_a_lossy_subscriber_exact_gaps_and_a_reliable_one_nothing(
    _: TransportKind,
) {
    for route in ROUTES {
        let mut lan = Lan::joined(route, &[Mode::Reliable, Mode::Reliable, Mode::Lossy]);
        lan.change("impair", &[]);
        lan.publish(2000);
        lan.change("drop", &["3", "meta length > 0"]);
        lan.publish(2000);
        lan.change("drop", &["3"]);
        lan.change("drop", &["2", "meta length > 0"]);
        lan.until(|lan| {
            let next = lan.published + 1;
            publish_next(lan.publisher(), next).map(|it| lan.published = it).is_err()
                && lan.readers[0].account.next == next
        });
        lan.change("drop", &["2"]);
        lan.publish(2000);
        lan.publisher().close();
        lan.until(|lan| lan.readers.iter().all(|it| it.account.end == Some(Error::Closed)));
        let totals: Vec<_> =
            lan.readers.iter().map(|it| (it.account.received, it.account.missed)).collect();
        println!("{route:?}: received and missed {totals:?}; {:?}", lan.publisher().stats());
        assert_eq!(totals[..2], [(lan.published, 0); 2]);
        assert!(totals[2].1 > 1000 && totals[2].0 + totals[2].1 == lan.published);
        assert!(lan.publisher().stats().network.repairs > 50);
        lan.remove();
    }
}

fn multicast_sends_each_datagram_once_whatever_the_number_of_subscribers(_: TransportKind) {
    let sent = |route, subscribers| {
        let mut lan = Lan::joined(route, &[Mode::Reliable; 3][..subscribers]);
        for _ in 0..100 {
            lan.publish(10);
            lan.catch_up();
        }
        let network = lan.publisher().stats().network;
        let each = lan.readers[0].subscriber.stats().network.datagrams;
        assert_eq!(network.repairs, 0);
        lan.remove();
        (network.datagrams, each)
    };
    let (once, _) = sent(UNICAST, 1);
    assert_eq!(sent(UNICAST, 3), (3 * once, once));
    assert_eq!([sent(IPV4_GROUP, 3), sent(IPV6_GROUP, 3)], [(once, once); 2]);
}

/// The best try counts, since a loaded machine may pause the others. The simulator holds each one
/// to the limit.
fn lost_last_message_is_repaired_within_20_ms(_: TransportKind) {
    for route in ROUTES {
        let mut lan = Lan::joined(route, &[Mode::Reliable, Mode::Lossy]);
        // The third byte is the kind. Every other datagram of data is lost: each first, and no repair.
        lan.change("drop", &["2", "@th,80,8 4 numgen inc mod 2 0"]);
        let mut times = [(); 9].map(|()| {
            let start = Instant::now();
            lan.publish(1);
            lan.catch_up();
            start.elapsed()
        });
        times.sort();
        println!("{route:?}: {times:?}");
        assert!(lan.publisher().stats().network.repairs >= 9);
        assert!(times[0] < millis(20));
        lan.remove();
    }
}

fn another_stream_on_the_group_is_dropped_and_counted(_: TransportKind) {
    let mut lan = Lan::joined(IPV4_GROUP, &[Mode::Reliable]);
    let mut other = lan.open(2, ("10.78.0.3:9000", IPV4_GROUP.1));
    let mut reader = Reader::new(lan.on(3), other.name());
    lan.until(|_| other.subscribers().iter().any(|info| info.is_multicast));
    for sequence in 1..=100 {
        publish_next(&mut other, sequence).unwrap();
        lan.publish(1);
        lan.until(|_| (reader.poll(9), reader.account.received).1 == sequence);
    }
    lan.catch_up();
    lan.until(|lan| lan.readers[0].subscriber.stats().network.foreign >= 100);
    lan.remove();
}

fn subscriber_is_served_although_its_path_drops_multicast_or_long_datagrams(_: TransportKind) {
    let mut lan = Lan::joined(IPV4_GROUP, &[Mode::Reliable; 3]);
    lan.change("drop", &["2", "ip daddr 224.0.0.0/4"]);
    lan.change("drop", &["3", "meta length > 600"]);
    lan.publish(1000);
    lan.catch_up();
    lan.until(|lan| lan.publisher().subscribers().iter().filter(|it| it.is_multicast).count() == 1);
    lan.remove();
}
