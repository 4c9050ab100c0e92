//! Hosts with several addresses, and names that stand for several.

use std::process::Command;
use std::sync::Mutex;
use std::time::Duration;

use rustix::thread::{UnshareFlags, unshare_unsafe};
use spinwire::TransportKind::{Tcp, Udp};
use spinwire::{Connect, Name};

use crate::hosts::{Hosts, builder};
use crate::node::{NETWORK, Talk};

/// Looks `name` up in a hosts file with these lines, which only this thread sees.
#[allow(unsafe_code)]
fn resolve(name: &str, lines: &str) -> Name {
    let look_up = || {
        // SAFETY: the table of descriptors stays shared.
        unsafe { unshare_unsafe(UnshareFlags::NEWNS) }.unwrap();
        let script = r#"mount --make-rprivate / && mount -t tmpfs none /run &&
            echo "$0" >/run/hosts && mount --bind /run/hosts /etc/hosts"#;
        assert!(Command::new("sh").args(["-c", script, lines]).status().unwrap().success());
        name.parse().unwrap()
    };
    std::thread::scope(|scope| scope.spawn(look_up).join().unwrap())
}

struct Warnings(Mutex<String>);

static WARNINGS: Warnings = Warnings(Mutex::new(String::new()));

impl log::Log for Warnings {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        self.0.lock().unwrap().push_str(&format!("{}\n", record.args()));
    }

    fn flush(&self) {}
}

/// All that has been logged since the first call.
fn warnings() -> String {
    _ = log::set_logger(&WARNINGS);
    log::set_max_level(log::LevelFilter::Warn);
    WARNINGS.0.lock().unwrap().clone()
}

#[test]
#[ignore = "needs root and network namespaces: run .ci/hosts"]
fn caller_gets_past_the_silent_and_the_refusing_addresses_of_a_name() {
    let hosts = Hosts::new("name");
    let name = resolve("feed:7000", "10.77.0.9 feed\n10.77.0.2 feed\nfd77::2 feed");
    for kind in NETWORK {
        let mut server = hosts.node('b', builder(kind));
        server.listen_on("[fd77::2]:7000");
        let mut client = hosts.node('a', builder(kind));
        let connect = Connect::listener(name).retry_for(Duration::from_secs(3));
        Talk::new(&mut client, &mut server, connect, || {}).check();
    }
}

#[test]
#[ignore = "needs root and network namespaces: run .ci/hosts"]
fn listener_opens_each_address_of_its_name_that_its_host_has_and_all_are_local() {
    let hosts = Hosts::new("each");
    hosts.run('b', "ip address add 10.77.0.3/24 dev wire");
    let name = resolve("feed:0", "10.77.0.9 feed\n10.77.0.2 feed\n10.77.0.3 feed\nfd77::2 feed");
    warnings();
    for kind in NETWORK {
        let mut server = hosts.node('b', builder(kind));
        let listener = server.worker.listen(&name).unwrap();
        let bound = server.worker.listener_name(listener).unwrap().socket_addrs();
        assert_eq!(bound.clone().count(), 3);
        assert!(warnings().contains("not on [10.77.0.9:0]"));
        for address in bound.clone() {
            for (host, transport) in [('a', kind.name()), ('b', "shm")] {
                let mut client = hosts.node(host, builder(kind));
                let talk =
                    Talk::new(&mut client, &mut server, Connect::listener(address.into()), || {});
                assert_eq!(talk.transport(), transport);
            }
        }
    }
}

#[test]
#[ignore = "needs root and network namespaces: run .ci/hosts"]
fn address_of_another_host_is_not_local_even_where_any_can_be_bound() {
    let hosts = Hosts::new("nonlocal");
    hosts.run('a', "sh -c 'for f in /proc/sys/net/ipv?/ip_nonlocal_bind; do echo 1 >$f; done'");
    let [mut server, mut twin] = ['b', 'a'].map(|host| {
        let mut node = hosts.node(host, builder(Tcp));
        node.listen_on("[::]:7000");
        node
    });
    for name in ["10.77.0.2:7000", "[fd77::2]:7000"] {
        let (mut client, connect) =
            (hosts.node('a', builder(Tcp)), Connect::listener(name.parse().unwrap()));
        assert_eq!(
            Talk::new(&mut client, &mut server, connect, || _ = twin.poll()).transport(),
            "tcp"
        );
    }
}

#[test]
#[ignore = "needs root and network namespaces: run .ci/hosts"]
fn name_that_binds_only_loopback_and_address_that_is_left_out_are_warned_of() {
    let hosts = Hosts::new("warn");
    warnings();
    for number in 1..=12 {
        hosts.run('b', &format!("ip address add 172.20.{number}.1/24 dev wire"));
    }
    let mut server = hosts.node('b', builder(Tcp));
    assert!(warnings().contains("no room for [172.20.6.1"));
    for (name, is_warned) in [("localhost:7001", false), ("node7:7002", true)] {
        server.worker.listen(&resolve(name, "127.0.1.1 node7 localhost")).unwrap();
        assert_eq!(
            warnings().contains(&format!("only on 127.0.1.1:{}", &name[name.len() - 4..])),
            is_warned
        );
    }
    let mut client = hosts.node('a', builder(Tcp));
    Talk::by_address(&mut client, &mut server).check();
}

#[test]
#[ignore = "needs root and network namespaces: run .ci/hosts"]
fn unusable_address_or_interface_stops_no_other() {
    let hosts = Hosts::new("unusable");
    hosts.run('b', "ip link add spare type veth peer name other");
    // The other host has this address, so here it never gets past duplicate detection.
    hosts.run('b', "ip address add fd77::1/64 dev wire");
    for kind in NETWORK {
        let mut server = hosts.node('b', builder(kind).interfaces(["spare", "wire"]));
        let mut client = hosts.node('a', builder(kind));
        Talk::by_address(&mut client, &mut server).check();
    }
}

#[test]
#[ignore = "needs root and network namespaces: run .ci/hosts"]
fn udp_answers_from_the_address_that_was_called() {
    let hosts = Hosts::new("second");
    hosts.run('b', "ip address add 10.77.0.3/24 dev wire");
    hosts.run('b', "ip address add fd77::3/64 dev wire nodad preferred_lft 0");
    for (open, called, unwanted) in [
        (":7000", "10.77.0.3:7000", "ip saddr 10.77.0.2"),
        ("[::]:7000", "10.77.0.3:7000", "ip saddr 10.77.0.2"),
        ("[::]:7000", "[fd77::3]:7000", "ip6 saddr fd77::2"),
    ] {
        hosts.change("drop", &[unwanted]);
        let mut server = hosts.node('b', builder(Udp));
        server.listen_on(open);
        let mut client = hosts.node('a', builder(Udp));
        let connect = Connect::listener(called.parse().unwrap());
        Talk::new(&mut client, &mut server, connect, || {}).check();
    }
}

#[test]
#[ignore = "needs root and network namespaces: run .ci/hosts"]
fn caller_that_is_given_the_port_that_it_calls_leaves_it_to_the_server() {
    let hosts = Hosts::new("itself");
    hosts.run('a', "sh -c 'echo 50010 50011 >/proc/sys/net/ipv4/ip_local_port_range'");
    for (kind, name) in
        NETWORK.into_iter().flat_map(|it| [(it, "127.0.0.1:50010"), (it, "[::1]:50010")])
    {
        let node = || hosts.node('a', builder(kind).transports([kind]).port(None));
        let (mut server, mut client) = (node(), node());
        let connect = Connect::listener(name.parse().unwrap()).retry_for(Duration::from_secs(60));
        client.worker.connect_with(connect).unwrap();
        for _ in 0..100 {
            client.poll();
            let listener = server.worker.listen(&name.parse().unwrap()).unwrap();
            server.worker.stop_listening(listener).unwrap();
            std::thread::sleep(Duration::from_millis(2));
        }
        assert_eq!((client.failure(), client.seen.connected.len()), (None, 0));
    }
}
