//! Topics. Each message is copied in whole, and each subscriber checks its number and adds up its
//! words.

use std::hint::{black_box, spin_loop};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};
use std::sync::atomic::{Ordering, fence};
use std::time::{Duration, Instant};

use spinwire::topic::{Delivery, Mode, Publish, Publisher, Subscribe, Subscriber};
use spinwire::{Error, Hold, Name, TransportKind, Worker};
use spinwire_linux::raise_descriptor_limit;

use super::Loop;
use crate::failure::{Failure, Result};
use crate::plan::{Plan, Test, Wait};
use crate::side::{Role, Side, Waiting};

/// The messages between two passes of a publisher's worker, and in a subscriber's batch.
const BURST: u64 = 256;
/// How often a subscriber that spins on shared memory lets its worker make progress.
const POLLS_PER_PASS: u32 = 64;
const NAME_BYTES: usize = 128;

pub fn build(side: &mut Side, plan: &Plan) -> Result<Box<dyn Loop>> {
    raise_descriptor_limit().map_err(Failure::system)?;
    let (is_leader, own_ip) = (side.role == Role::Leader, own_ip(side, plan)?);
    Ok(match plan.test {
        Test::PublishLatency if is_leader => {
            let sender = Sender::open(side, plan, own_ip)?;
            Box::new(PingPong(sender, Receiver::join(side, plan)?.remove(0)))
        }
        Test::PublishLatency => {
            let receiver = Receiver::join(side, plan)?.remove(0);
            Box::new(PingPong(Sender::open(side, plan, own_ip)?, receiver))
        }
        _ if is_leader => {
            let is_fan = plan.test == Test::PublishFanOut;
            Box::new(Source(Sender::open(side, plan, own_ip)?, is_fan.then_some(Duration::ZERO)))
        }
        test => Box::new(Sink(Receiver::join(side, plan)?, test == Test::PublishFanOut)),
    })
}

fn tell_text(side: &mut Side, text: impl std::fmt::Display) -> Result {
    side.tell(format!("{text:NAME_BYTES$}").as_bytes())
}

fn hear_name(side: &mut Side) -> Result<Name> {
    Ok(String::from_utf8_lossy(&side.hear(NAME_BYTES)?).parse()?)
}

/// The address at which the other side reaches this one. Only the leader knows both.
fn own_ip(side: &mut Side, plan: &Plan) -> Result<IpAddr> {
    let loopback = Ipv4Addr::LOCALHOST.into();
    if side.role == Role::Follower {
        return Ok(hear_name(side)?.socket_addr().map_or(loopback, |address| address.ip()));
    }
    let server = plan.connect.unwrap_or(SocketAddr::new(loopback, 1));
    tell_text(side, server)?;
    let probe = UdpSocket::bind(if server.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" })?;
    probe.connect(server)?;
    Ok(probe.local_addr()?.ip())
}

/// Whether messages only move, or sleepers only wake, when the workers make progress.
fn needs_passes(side: &Side, plan: &Plan) -> bool {
    plan.transport == Some(TransportKind::Udp) || side.wait != Wait::Spin
}

struct Sender {
    publisher: Publisher,
    message: Vec<u8>,
    number: u64,
    needs_passes: bool,
    /// Lossy subscribers that are never polled, and their worker, which is armed.
    _idle: Option<(Vec<Subscriber>, Worker)>,
}

impl Sender {
    fn open(side: &mut Side, plan: &Plan, ip: IpAddr) -> Result<Self> {
        let name = match plan.transport {
            Some(TransportKind::Udp) => SocketAddr::new(ip, 0).into(),
            _ => format!("spinwire-perf-{}", side.worker.address().id()).parse()?,
        };
        // Room for two bursts, and more than a processor's private cache holds.
        let ring_bytes = (2 * BURST as usize * (plan.size + 128)).next_power_of_two().max(4 << 20);
        let subscribers = plan.readers + plan.idle_readers;
        let mut topic =
            Publish::at(name).ring_bytes(ring_bytes).max_subscribers(subscribers.max(1));
        if let Some(group) = plan.group {
            topic = topic.multicast(group);
        }
        let publisher = side.worker.publisher(topic)?;
        tell_text(side, publisher.name())?;
        let _idle = (plan.idle_readers > 0).then(|| idle(side, plan, &publisher)).transpose()?;
        side.hear(0)?;
        let mut waiting = Waiting::default();
        let is_member = |info: &spinwire::topic::SubscriberInfo| {
            info.is_multicast || matches!(info.origin, spinwire::PeerOrigin::Process { .. })
        };
        while plan.group.is_some() && !publisher.subscribers().iter().all(is_member) {
            side.poll(&mut Hold, &mut waiting)?;
        }
        side.tell(&[])?;
        let (message, needs_passes) = (vec![1; plan.size], needs_passes(side, plan));
        Ok(Self { publisher, message, number: 0, needs_passes, _idle })
    }

    #[inline(always)]
    fn publish(&mut self, side: &mut Side) -> Result {
        self.message[..8].copy_from_slice(&self.number.to_le_bytes());
        self.number += 1;
        let mut waiting = Waiting::default();
        loop {
            match self.publisher.publish(0, &self.message) {
                Ok(_) => return Ok(()),
                Err(Error::Full) => side.await_room(&mut waiting)?,
                Err(error) => return Err(error.into()),
            }
        }
    }
}

fn idle(side: &mut Side, plan: &Plan, publisher: &Publisher) -> Result<(Vec<Subscriber>, Worker)> {
    let (mut worker, mut subscribers) = (Worker::builder().may_sleep(true).build()?, Vec::new());
    for _ in 0..plan.idle_readers {
        let mut subscriber = worker.subscriber(publisher.name())?;
        await_start(&mut subscriber, || {
            side.worker.housekeep();
            worker.housekeep();
            Ok(())
        })?;
        subscribers.push(subscriber);
    }
    while !worker.arm()? {
        worker.progress(&mut Hold);
    }
    Ok((subscribers, worker))
}

fn await_start(subscriber: &mut Subscriber, mut wait: impl FnMut() -> Result) -> Result {
    let mut outcome = Ok(());
    while subscriber.poll(1, |delivery| {
        if let Delivery::Failed(cause) = delivery {
            outcome = Err(Failure::cannot("subscribe")(cause));
        }
    }) == 0
    {
        wait()?;
    }
    outcome
}

struct Receiver {
    subscriber: Subscriber,
    /// The number that the next message must hold.
    number: u64,
    polls_per_pass: u32,
}

impl Receiver {
    fn join(side: &mut Side, plan: &Plan) -> Result<Vec<Self>> {
        let topic = Subscribe::to(hear_name(side)?)
            .mode(Mode::Reliable)
            .retry_for(crate::control::PATIENCE);
        let polls_per_pass = if needs_passes(side, plan) { 1 } else { POLLS_PER_PASS };
        let mut receivers = Vec::new();
        for _ in 0..plan.readers {
            let (mut subscriber, mut waiting) =
                (side.worker.subscriber(topic.clone())?, Waiting::default());
            await_start(&mut subscriber, || side.poll(&mut Hold, &mut waiting))?;
            receivers.push(Self { subscriber, number: 0, polls_per_pass });
        }
        side.tell(&[])?;
        side.hear(0)?;
        Ok(receivers)
    }

    /// Reads `count` messages, in batches of up to `batch`.
    #[inline(always)]
    fn read(&mut self, side: &mut Side, count: u64, batch: u64) -> Result {
        let (mut number, end) = (self.number, self.number + count);
        let (mut is_right, mut empty_polls, mut waiting) = (true, 0, Waiting::default());
        while number < end && is_right {
            let limit = batch.min(end - number) as usize;
            let delivered = self.subscriber.poll(limit, |delivery| {
                let Delivery::Message(message) = delivery else { return is_right = false };
                let words =
                    message.data().as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
                is_right &= words.clone().next() == Some(number);
                black_box(words.fold(0, u64::wrapping_add));
                number += 1;
            });
            if delivered == 0 {
                empty_polls += 1;
                if empty_polls == self.polls_per_pass {
                    empty_polls = 0;
                    side.poll(&mut Hold, &mut waiting)?;
                }
                spin_loop();
            }
        }
        self.number = number;
        if is_right { Ok(()) } else { Err(Failure::new("a topic has ended, or lost a message")) }
    }
}

struct PingPong(Sender, Receiver);

impl Loop for PingPong {
    fn run(&mut self, side: &mut Side, count: u64) -> Result {
        let (Self(sender, receiver), is_leader) = (self, side.role == Role::Leader);
        for _ in 0..count {
            if is_leader {
                sender.publish(side)?;
            }
            receiver.read(side, 1, 1)?;
            if !is_leader {
                sender.publish(side)?;
            }
        }
        Ok(())
    }

    /// The last answer has to leave.
    fn finish(&mut self, side: &mut Side) -> Result {
        side.worker.progress(&mut Hold);
        Ok(())
    }
}

fn bursts(count: u64) -> impl Iterator<Item = u64> {
    (0..count).step_by(BURST as usize).map(move |done| BURST.min(count - done))
}

/// The publisher of a stream; or, with the time that it has spent publishing, of a fan-out.
struct Source(Sender, Option<Duration>);

impl Loop for Source {
    fn run(&mut self, side: &mut Side, count: u64) -> Result {
        let Self(sender, spent) = self;
        for burst in bursts(count) {
            let start = spent.is_some().then(Instant::now);
            (0..burst).try_for_each(|_| sender.publish(side))?;
            while (start.is_none() || sender.needs_passes) && side.worker.progress(&mut Hold) > 0 {}
            if let Some((spent, start)) = spent.as_mut().zip(start) {
                fence(Ordering::SeqCst);
                *spent += start.elapsed();
                side.tell(&[])?;
                side.hear(0)?;
            }
        }
        Ok(())
    }

    fn finish(&mut self, side: &mut Side) -> Result {
        side.hear(0).map(drop)
    }

    fn take_own_time(&mut self) -> Option<Duration> {
        self.1.as_mut().map(std::mem::take)
    }
}

/// The subscribers of a stream, or of a fan-out, who wait for the end of each burst.
struct Sink(Vec<Receiver>, bool);

impl Loop for Sink {
    fn run(&mut self, side: &mut Side, count: u64) -> Result {
        let Self(receivers, is_fan) = self;
        if !*is_fan {
            return receivers[0].read(side, count, BURST);
        }
        for burst in bursts(count) {
            side.hear(0)?;
            receivers.iter_mut().try_for_each(|receiver| receiver.read(side, burst, BURST))?;
            side.tell(&[])?;
        }
        Ok(())
    }

    fn finish(&mut self, side: &mut Side) -> Result {
        side.tell(&[])
    }
}
