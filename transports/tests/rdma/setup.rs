//! Machines that lack something, or lose it.

use std::process::Command;

use rustix::process::{Resource, Rlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};
use spinwire::TransportKind::{Rc, Shm, Ud};
use spinwire::conformance::node::{Node, Wait};
use spinwire::{Access, Buffer, Connect, EndpointState, Error, HeapBuffer, MemoryLimit};

use crate::cluster::{Cluster, builder, counters, eventually};

#[test]
fn worker_without_a_device_uses_its_other_transports_and_says_why() {
    let lacking = || builder(Shm).transports([Shm, Rc, Ud]).interfaces(["no-such-device"]);
    let mut cluster = Cluster::new([lacking(), lacking()]);
    let peer = cluster.connect(0, 1);
    assert_eq!(cluster.0[0].endpoint_info(peer).unwrap().transport, Some("shm"));
    let listed = cluster.0[0].transport().list().filter(|it| [Rc, Ud].contains(&it.kind));
    let reasons: Vec<_> = listed.map(|it| it.status.unwrap_err()).collect();
    match spinwire::rdma_devices() {
        Err(missing) => assert_eq!(reasons, [missing; 2]),
        Ok(_) => assert!(reasons.iter().all(|reason| reason.to_string().contains("RDMA port"))),
    }
}

/// Runs `body` in a process of its own, in which the limit on locked memory binds even root.
fn with_locked_memory_limit(test: &str, bytes: u64, body: impl FnOnce()) {
    const MARK: &str = "RDMA_TEST_IS_ALONE";
    if std::env::var_os(MARK).is_none() {
        let mut child = Command::new(std::env::current_exe().unwrap());
        let output = child.args(["--ignored", "--exact", test]).env(MARK, "1").output().unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        return assert!(report.contains("ok. 1 passed"), "{report}");
    }
    setrlimit(Resource::Memlock, Rlimit { current: Some(bytes), maximum: Some(bytes) }).unwrap();
    let mut held = capabilities(None).unwrap();
    held.effective -= CapabilitySet::IPC_LOCK;
    set_capabilities(None, held).unwrap();
    body();
}

#[test]
#[ignore = "needs an RDMA device"]
fn too_little_lockable_memory_is_an_error_with_size_and_limit() {
    let name = "setup::too_little_lockable_memory_is_an_error_with_size_and_limit";
    with_locked_memory_limit(name, 64 << 10, || {
        for kind in [Rc, Ud] {
            let error = builder(kind).build().unwrap_err();
            assert!(error.to_string().contains("locked memory is limited to 64 KiB"), "{error}");
            let Error::OutOfMemory { wanted, kind: MemoryLimit::Locked, .. } = error.kind() else {
                panic!("{error}");
            };
            assert!(wanted > 64 << 10);
            // A worker that is not reachable locks nothing until it listens or connects.
            let mut worker = builder(kind).port(None).build().unwrap();
            assert_eq!(worker.listen(&":0".parse().unwrap()), Err(error.kind()));
        }
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn data_that_cannot_be_locked_goes_by_frames() {
    with_locked_memory_limit("setup::data_that_cannot_be_locked_goes_by_frames", 7 << 20, || {
        let mut cluster = Cluster::new([builder(Rc), builder(Rc)]);
        let peer = cluster.connect(0, 1);
        // The workers leave room for one side's registration of the shorter, and for no more.
        for len in [600 << 10, 1 << 20] {
            let data: Vec<u8> = (0..len).map(|at| (at % 251) as u8).collect();
            let sent = cluster.0[0].send_tagged(peer, 7, Buffer::copy_of(&data[..])).unwrap();
            let got = cluster.finish(1, |it| it.recv_tagged(7, Buffer::zeroed(len)).unwrap());
            cluster.finish(0, |_| sent);
            assert!(got.data() == data);

            let region = cluster.0[1].register(Buffer::copy_of(&data[..]), Access::READ).unwrap();
            let key = cluster.0[1].key(region).unwrap();
            let got = cluster.finish(0, |it| it.get(peer, &key, 0, Buffer::zeroed(len)).unwrap());
            cluster.finish(1, |it| it.deregister(region).unwrap());
            assert!(got.data() == data);
        }
        for counted in cluster.0.iter().map(|worker| counters(worker, Rc)) {
            assert!(counted.refused_registrations >= 2 && counted.reads == 0, "{counted:?}");
        }
    });
}

#[test]
#[ignore = "adds an address to the guest that .ci/rdma starts"]
fn wildcard_listener_is_reached_at_all_the_ports_addresses_in_the_guest() {
    let interface = std::env::var("RDMA_GUEST_INTERFACE").expect("only for .ci/rdma-guest");
    let add = ["address", "add", "192.0.2.2/24", "dev", &interface];
    assert!(Command::new("ip").args(add).status().unwrap().success());
    let has_gid = |port: &spinwire::RdmaPort| {
        port.gids.iter().any(|gid| gid.address.to_ipv4_mapped() == Some([192, 0, 2, 2].into()))
    };
    eventually(|| has_gid(&spinwire::rdma_devices().unwrap()[0].ports[0]).then_some(()));
    for kind in [Rc, Ud] {
        let [mut client, mut server] = [kind; 2].map(Node::new);
        let port = server.listen_on(":0").socket_addr().unwrap().port();
        for host in ["192.0.2.1", "192.0.2.2", "127.0.0.1"] {
            let connect = Connect::listener(format!("{host}:{port}").parse().unwrap());
            client.connect_with(connect).unwrap();
            client.until(|client| {
                server.poll();
                assert_eq!(client.failure(), None, "{kind} at {host}");
                client.seen.connected.pop_front().is_some()
            });
        }
    }
}

#[test]
#[ignore = "takes down the interface of the guest that .ci/rdma starts"]
fn port_that_goes_down_in_the_guest_fails_its_endpoints() {
    let interface = std::env::var("RDMA_GUEST_INTERFACE").expect("only for .ci/rdma-guest");
    let mut cluster = Cluster::new([Rc, Rc, Ud, Ud].map(builder));
    let peers = [(0, cluster.connect(0, 1)), (2, cluster.connect(2, 3))];
    let set = |state| Command::new("ip").args(["link", "set", &interface, state]).status().unwrap();
    assert!(set("down").success());
    for (at, peer) in peers {
        let error = eventually(|| {
            cluster.progress();
            match cluster.0[at].endpoint_info(peer).unwrap().state {
                EndpointState::Failed(error) => Some(error),
                _ => None,
            }
        });
        assert_eq!(error.to_string(), "the RDMA port has lost its link");
    }
    let refused = builder(Ud).build().unwrap().transport().list().find(|it| it.kind == Ud);
    assert!(refused.unwrap().status.unwrap_err().to_string().contains("no RDMA port is active"));
    assert!(set("up").success());
}
