//! What several peers share: the send queues of `ud`, and a word of memory.

use spinwire::TransportKind::{Rc, Shm, Ud};
use spinwire::{Access, Atomic, Context, Handler, Hold, Message, Transports};

use crate::cluster::{Cluster, builder, counters, eventually};

/// Counts messages, each of which starts with its own number.
#[derive(Clone)]
struct Tally(u32);

impl Handler<Transports> for Tally {
    fn on_message(&mut self, _cx: &mut Context<Transports>, message: Message<'_>) {
        assert_eq!(message.data().unwrap()[..4], self.0.to_le_bytes());
        self.0 += 1;
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn sixty_four_busy_endpoints_share_four_send_queues_and_none_starves() {
    let small = || builder(Ud).peers(1).ready_peers(1).requests(16);
    let sender = builder(Ud).peers(64).ud_send_queues(4);
    let mut cluster = Cluster::new(std::iter::repeat_with(small).take(64).chain([sender]));
    let addresses: Vec<_> = cluster.0[..64].iter().map(|worker| worker.address()).collect();
    let peers: Vec<_> = addresses.iter().map(|to| cluster.0[64].connect(to).unwrap()).collect();
    for &peer in &peers {
        cluster.finish(64, |sender| sender.flush(peer).unwrap());
    }

    let (receivers, [sender]) = cluster.0.split_at_mut(64) else { unreachable!() };
    let (mut sent, mut tallies) = ([0_u32; 64], vec![Tally(0); 64]);
    let waits_before = counters(sender, Ud).queue_waits;
    // What the links share is datagrams. Shorter messages would fill one only while they wait.
    let mut message = vec![0; sender.endpoint_info(peers[0]).unwrap().immediate_limit];
    // The links that were heard last get a long first burst, so the count starts after those.
    // Every endpoint is then kept full until the luckiest has delivered `goal` more.
    let (warm_up, goal, mut start) = (30, 100, None::<Vec<u32>>);
    let least = eventually(|| {
        let mut offer = |(&peer, sent): (_, &mut u32)| {
            message[..4].copy_from_slice(&sent.to_le_bytes());
            let taken = u32::from(sender.try_send(peer, 1, &message).is_ok());
            *sent += taken;
            taken
        };
        while peers.iter().zip(&mut sent).map(&mut offer).sum::<u32>() > 0 {}
        // Too few passes for every endpoint to get a queue, so that an unfair pool would show.
        (0..6).for_each(|_| _ = sender.progress(&mut Hold));
        receivers
            .iter_mut()
            .zip(&mut tallies)
            .for_each(|(worker, tally)| _ = worker.progress(tally));
        let totals = tallies.iter().map(|tally| tally.0);
        if start.is_none() && totals.clone().min() >= Some(warm_up) {
            start = Some(totals.clone().collect());
        }
        let delivered = totals.zip(start.as_ref()?).map(|(total, start)| total - start);
        delivered.clone().min().filter(|_| delivered.max() >= Some(goal))
    });
    let delivered: Vec<_> = tallies.iter().map(|tally| tally.0).collect();
    assert!(least >= goal / 2, "from {start:?} to {delivered:?}");
    let counted = counters(sender, Ud);
    assert!(counted.send_queues == 4 && counted.queue_waits >= waits_before + 60, "{counted:?}");
}

#[test]
#[ignore = "needs an RDMA device"]
fn adds_from_rc_from_shm_and_from_the_owner_all_go_to_one_agent() {
    let is_device_only = spinwire::rdma_devices().unwrap()[0].atomics == "device";
    for (first, second) in [(1, 2), (2, 1)] {
        let owner = builder(Rc).transports([Shm, Rc]);
        let mut cluster = Cluster::new([owner, builder(Rc), builder(Shm).port(None)]);
        let memory = cluster.0[0].allocate_shared(8).unwrap();
        let region = cluster.0[0].register(memory, Access::ATOMIC_BASIC).unwrap();
        let key = cluster.0[0].key(region).unwrap();
        let add = Atomic::Add(1_u64);
        let native = [(first, 0), (second, 1)].map(|(at, earlier)| {
            let peer = cluster.connect(at, 0);
            let done =
                cluster.finish(at, |worker| worker.fetch_atomic(peer, &key, 0, add).unwrap());
            assert_eq!(done.fetched, earlier);
            cluster.0[at].endpoint_info(peer).unwrap().traffic.native_operations
        });
        assert_eq!(cluster.0[0].update_region(region, 0, add), Ok(2));
        assert_eq!(native, [1, u64::from(!is_device_only)]);
        let by_loopback = if is_device_only && first == 1 { 2 } else { 0 };
        assert_eq!(counters(&cluster.0[0], Rc).loopback_atomics, by_loopback);
    }
}
