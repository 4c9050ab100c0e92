//! A future may be dropped at any point.

use crate::support::*;

#[test]
fn message_of_a_dropped_receive_goes_to_one_that_already_waits() {
    for brings_buffer in [true, false] {
        let (mut drivers, to_b, to_a) = Drivers::connected(TransportKind::Shm);
        let first = Task::started(to_a.recv_tagged(Match::ANY, Buffer::zeroed(64)));
        let mut other_tag = Task::started(to_a.recv_tagged(8, Buffer::zeroed(64)));
        let mut other_space = Task::started(to_a.recv_tagged_alloc(Match::tag(7).space(1)));
        let second = Task::started(async {
            match brings_buffer {
                true => to_a.recv_tagged(7, Buffer::zeroed(8)).await.unwrap(),
                false => to_a.recv_tagged_alloc(7).await.unwrap(),
            }
        });
        drivers.run(to_b.send_tagged(7, Buffer::copy_of(b"only"))).unwrap();
        drivers.until(|| first.is_woken());
        drop(first);
        assert!(other_tag.poll().is_none() && other_space.poll().is_none());
        let received = drivers.finish(second);
        assert_eq!(received.data(), b"only");
        assert_eq!(received.buffer.len(), if brings_buffer { 8 } else { 4 });
    }
}

#[test]
fn messages_of_dropped_receives_keep_their_order_and_are_truncated_as_any_other() {
    let (mut drivers, to_b, to_a) = Drivers::connected(TransportKind::Shm);
    let [first, second] = [(); 2].map(|()| Task::started(to_a.recv_tagged(7, Buffer::zeroed(8))));
    for text in ["first", "second", "third"] {
        drivers.run(to_b.send_tagged(7, Buffer::copy_of(text))).unwrap();
    }
    drivers.until(|| second.is_woken());
    drop((second, first));

    let failed = drivers.run(to_a.recv_tagged(7, Buffer::zeroed(2))).unwrap_err();
    assert_eq!((failed.error, &*failed.buffer), (Error::Truncated { len: 5 }, &b"fi"[..]));
    for text in ["second", "third"] {
        assert_eq!(drivers.run(to_a.recv_tagged_alloc(7)).unwrap().data(), text.as_bytes());
    }
}

#[test]
fn dropped_send_of_which_nothing_has_left_is_cancelled() {
    let (mut drivers, to_b, to_a) = Drivers::connected(TransportKind::Shm);
    let mut sent = 0;
    loop {
        let mut sending = Task::new(to_b.send_tagged(7, pattern(sent, 8)));
        if sending.poll().or_else(|| sending.poll()).is_none() {
            break;
        }
        sent += 1;
    }
    assert_eq!(stats(to_b.worker()).queued, 0);
    let closing = Task::started(to_b.close(PATIENCE));
    for number in 0..sent {
        assert_eq!(drivers.run(to_a.recv_tagged_alloc(7)).unwrap().data(), &*pattern(number, 8));
    }
    drop(closing);
    assert_eq!(drivers.run(to_a.recv_tagged_alloc(7)).unwrap_err(), Error::Closed);
}

struct Dice(u64);

impl Dice {
    fn below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) % limit
    }
}

const MESSAGES: u64 = 150;
const LONGEST: usize = 600_000;

fn numbered(number: u64) -> Buffer {
    pattern(number, [8, 8, 200, 6000, 20_000, 8, LONGEST][number as usize % 7])
}

/// One stream of numbered messages, whose sends and receives are dropped at random.
struct Flow<'a> {
    is_tagged: bool,
    sending: Option<Task<'a, ()>>,
    receiving: Option<Task<'a, Vec<u8>>>,
    started: u64,
    /// Those whose sends were dropped, and so may or may not arrive.
    dropped: Vec<u64>,
    expected: u64,
}

impl<'a> Flow<'a> {
    fn new(is_tagged: bool) -> Self {
        Self { is_tagged, sending: None, receiving: None, started: 0, dropped: vec![], expected: 0 }
    }

    fn send(&mut self, peer: &'a Peer, dice: &mut Dice) {
        let (number, is_tagged) = (self.started, self.is_tagged);
        if self.sending.is_none() && number < MESSAGES {
            self.started += 1;
            self.sending = Some(Task::new(async move {
                match is_tagged {
                    true => peer.send_tagged(number, numbered(number)).await.unwrap(),
                    false => peer.send(1, numbered(number)).await.unwrap(),
                };
            }));
        }
        if self.sending.as_mut().is_some_and(|task| task.poll().is_some()) {
            self.sending = None;
        } else if self.started < MESSAGES && dice.below(40) == 0 {
            self.dropped.push(self.started - 1);
            self.sending = None;
        }
    }

    /// Says whether it dropped a receive that had been woken.
    fn receive(&mut self, peer: &'a Peer, dice: &mut Dice) -> bool {
        if dice.below(3) == 0 {
            return self.receiving.take().is_some_and(|task| task.is_woken());
        }
        let (form, is_tagged) = (dice.below(3), self.is_tagged);
        let task = self.receiving.get_or_insert_with(|| {
            Task::new(async move {
                let (worker, room) = (peer.worker(), || Buffer::from_vec(vec![0u8; LONGEST]));
                match (is_tagged, form) {
                    (true, 0) => peer.recv_tagged(Match::ANY, room()).await.unwrap().data().into(),
                    (true, 1) => {
                        worker.recv_tagged(Match::ANY, room()).await.unwrap().data().into()
                    }
                    (true, _) => peer.recv_tagged_alloc(Match::ANY).await.unwrap().data().into(),
                    (false, 0) => peer.messages().recv().await.unwrap().unwrap().data().into(),
                    (false, _) => worker.messages().recv().await.unwrap().unwrap().data().into(),
                }
            })
        });
        if let Some(data) = task.poll() {
            self.receiving = None;
            let number = u64::from_le_bytes(data[..8].try_into().unwrap());
            assert!(number >= self.expected, "{number} came twice or late");
            assert!(
                (self.expected..number).all(|it| self.dropped.contains(&it)),
                "lost before {number}"
            );
            assert!(data == *numbered(number), "{number} is damaged");
            self.expected = number + 1;
        }
        false
    }
}

#[test]
fn dropping_futures_at_random_under_traffic_loses_nothing() {
    let mut late_drops = 0;
    for seed in 0..8 {
        let kind = [TransportKind::Shm, TransportKind::Tcp][seed as usize % 2];
        println!("seed {seed} on {kind}");
        let (mut drivers, to_b, to_a) = Drivers::connected(kind);
        let region = to_a.worker().with(|cx| Ok(cx.register(pattern(5, 100_000), Access::READ)?));
        let key = to_a.worker().with(|cx| cx.key(region?)).unwrap();
        let (dice, mut flows, mut getting) = (&mut Dice(seed), [true, false].map(Flow::new), None);
        drivers.until(|| {
            for flow in &mut flows {
                flow.send(&to_b, dice);
                late_drops += u32::from(flow.receive(&to_a, dice));
            }
            let get = || Task::new(to_b.get(&key, 0, Buffer::zeroed(100_000)));
            if dice.below(8) == 0 && stats(to_b.worker()).requests.used < 8 {
                getting = Some(get());
            }
            if let Some(read) = getting.as_mut().and_then(Task::poll) {
                assert!(*read.unwrap() == *pattern(5, 100_000));
                getting = None;
            }
            flows.iter().all(|flow| flow.expected == MESSAGES)
        });
        drop((flows, getting));
        drivers.until(|| [&to_b, &to_a].iter().all(|peer| stats(peer.worker()).requests.used == 0));
    }
    assert!(late_drops > 100, "only {late_drops} receives were dropped with a message");
}

#[test]
fn select_on_tokio_loses_nothing() {
    on_each_runtime(async |a, b| {
        let (to_b, to_a) = connect(&a, &b).await;
        let sender = tokio::spawn(async move {
            for number in 0..MESSAGES {
                to_b.send_tagged(7, numbered(number)).await.unwrap();
            }
        });
        let mut number = 0;
        while number < MESSAGES {
            tokio::select! {
                received = to_a.recv_tagged(7, Buffer::from_vec(vec![0u8; LONGEST])) => {
                    assert!(received.unwrap().data() == &*numbered(number));
                    number += 1;
                }
                () = tokio::task::yield_now() => {}
            }
        }
        sender.await.unwrap();
    });
}
