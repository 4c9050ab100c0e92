//! Lanes of `rc`, over two devices.

use std::process::Command;

use spinwire::TransportKind::Rc;
use spinwire::{Access, Buffer, Endpoint, HeapBuffer, LaneInfo, Posted};

use crate::cluster::{Cluster, builder, counters, eventually};

const LONG: usize = 1_600_001;

fn run(command: &str) {
    assert!(Command::new("sh").args(["-c", command]).status().unwrap().success(), "{command}");
}

fn lanes(cluster: &Cluster, at: usize) -> Vec<LaneInfo> {
    let peer: Endpoint = cluster.0[at].endpoints().next().unwrap();
    cluster.0[at].endpoint_info(peer).unwrap().lanes.to_vec()
}

#[test]
#[ignore = "adds a device: only in the guest of .ci/rdma"]
fn transfers_are_spread_over_two_devices_in_the_guest() {
    std::env::var("RDMA_GUEST_INTERFACE").expect("this is not the guest");
    run("ip link add dummy1 type dummy && ip address add 198.51.100.1/24 dev dummy1");
    run("ip link set dummy1 mtu 4200 up && rdma link add rxe1 type rxe netdev dummy1");
    let mut cluster = Cluster::new([builder(Rc).lanes(3), builder(Rc).lanes(3)]);
    let peer = cluster.connect(0, 1);
    eventually(|| {
        cluster.progress();
        (0..2).flat_map(|at| lanes(&cluster, at)).all(|lane| lane.is_open).then_some(())
    });
    let routes: Vec<_> = lanes(&cluster, 0).iter().map(|lane| lane.route).collect();
    assert_eq!(routes, [0, 1, 0], "{:?}", lanes(&cluster, 0));

    let content: Vec<u8> = (0..LONG).map(|at| (at + at / 251) as u8).collect();
    let full = || Buffer::copy_of(&content[..]);
    let _ = cluster.0[0].send_tagged(peer, 1, full()).unwrap();
    let received = cluster.finish(1, |it| it.recv_tagged(1, Buffer::zeroed(LONG)).unwrap());
    assert!(received.data() == content);
    assert!(lanes(&cluster, 1).iter().all(|lane| lane.bytes_received > 0));
    assert_eq!(counters(&cluster.0[1], Rc).read_bytes, LONG as u64);

    let region = cluster.0[1].register(Buffer::zeroed(LONG), Access::all()).unwrap();
    let key = cluster.0[1].key(region).unwrap();
    let get = |it: &mut spinwire::Worker| it.get(peer, &key, 0, Buffer::zeroed(LONG)).unwrap();
    cluster.finish(0, |it| it.put(peer, &key, 0, full()).unwrap());
    assert!(cluster.finish(0, get).data() == content);
    assert!(lanes(&cluster, 0).iter().all(|lane| lane.bytes_sent > 0 && lane.bytes_received > 0));
    assert_eq!(cluster.0[0].endpoint_info(peer).unwrap().traffic.native_bytes, 2 * LONG as u64);

    // The second port fails with pieces on it.
    let pending @ Posted::Pending(_) = get(&mut cluster.0[0]) else { panic!("it ended at once") };
    run("ip link set dummy1 down");
    assert!(cluster.finish(0, |_| pending).data() == content);
    eventually(|| {
        cluster.progress();
        lanes(&cluster, 0)[1].last_error
    });
    assert!(cluster.finish(0, get).data() == content);
}
