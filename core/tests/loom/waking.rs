//! In each test, one side must see the other's news or be woken for it.

use std::sync::Arc;

use loom::thread::{self, JoinHandle};
use spinwire_core::fifo::{Attention, Doorbell, Producer, Ringer, Signal};
use spinwire_core::transport::Header;

use crate::model::{Loom, ModelRing, Plain, ring};

#[derive(Default)]
struct Sleeper {
    doorbell: Doorbell<Loom, 1>,
    attention: Attention<Loom>,
}

impl Sleeper {
    fn ringer(&self) -> Ringer<'_, Loom, 1> {
        Ringer::new(&self.doorbell, &self.attention, 0, true)
    }

    /// Sends one frame from another thread, which says whether it woke the sleeper.
    fn send(self: &Arc<Self>, mut producer: Producer<ModelRing>) -> JoinHandle<bool> {
        let sleeper = self.clone();
        thread::spawn(move || {
            producer.push(Header::default(), b"").unwrap();
            let mut ringer = sleeper.ringer();
            ringer.is_needed() && ringer.announce_frame()
        })
    }
}

#[test]
fn frame_in_a_hot_ring_is_never_slept_through() {
    loom::model(|| {
        let (sleeper, (producer, consumer)) = (Arc::<Sleeper>::default(), ring(0));
        let sender = sleeper.send(producer);
        sleeper.doorbell.arm(u32::MAX);
        let sleeps = consumer.is_empty();
        assert!(sender.join().unwrap() || !sleeps);
    });
}

#[test]
fn frame_in_a_ring_that_turns_cold_is_never_slept_through() {
    loom::model(|| {
        let (sleeper, (producer, consumer)) = (Arc::<Sleeper>::default(), ring(0));
        let sender = sleeper.send(producer);
        sleeper.attention.set_cold(true);
        let is_cold = consumer.is_empty();
        sleeper.doorbell.arm(0);
        let sleeps = is_cold && !sleeper.doorbell.is_rung();
        assert!(sender.join().unwrap() || !sleeps);
    });
}

#[test]
fn answering_the_doorbell_loses_no_ring_of_another_sender() {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(|| {
        let sleeper = Arc::<Sleeper>::default();
        sleeper.attention.set_cold(true);
        let rings =
            [ring(0), ring(0)].map(|(producer, consumer)| (sleeper.send(producer), consumer));
        let mut seen = [false; 2];
        sleeper
            .doorbell
            .answer(|_| seen = rings.each_ref().map(|(_, consumer)| !consumer.is_empty()));
        sleeper.doorbell.arm(0);
        let sleeps = !sleeper.doorbell.is_rung();
        for ((sender, _), seen) in rings.into_iter().zip(seen) {
            assert!(sender.join().unwrap() || seen || !sleeps);
        }
    });
}

#[test]
fn room_is_never_slept_through() {
    loom::model(|| {
        let (sleeper, (mut producer, mut consumer)) = (Arc::<Sleeper>::default(), ring(0));
        while producer.push(Header::default(), b"").is_ok() {}
        assert_eq!(consumer.pop_with(|_, _| ()), Ok(Some(())));
        assert!(producer.reserve(0).is_err());
        let peer = sleeper.clone();
        let receiver = thread::spawn(move || {
            assert_eq!(consumer.pop_with(|_, _| ()), Ok(Some(())));
            peer.ringer().announce_room()
        });
        sleeper.attention.set_wants_room(true);
        sleeper.doorbell.arm(0);
        let sleeps = producer.reserve(0).is_err();
        assert!(receiver.join().unwrap() || !sleeps);
    });
}

#[test]
fn signals_wake_a_sleeper_exactly_once() {
    loom::model(|| {
        let signal = Arc::new(Signal::<Loom>::default());
        let raisers =
            [signal.clone(), signal.clone()].map(|one| thread::spawn(move || one.raise()));
        let sleeps = signal.arm();
        let wakes: usize = raisers.into_iter().map(|one| usize::from(one.join().unwrap())).sum();
        assert_eq!(wakes, usize::from(sleeps));
        signal.disarm();
        assert!(signal.take() && !signal.take());
    });
}

#[test]
fn taking_a_signal_shows_what_it_was_raised_for() {
    loom::model(|| {
        let shared = Arc::new((Signal::<Loom>::default(), Plain::<u32>::default()));
        let other = shared.clone();
        let raiser = thread::spawn(move || {
            other.1.set(7);
            assert!(!other.0.raise());
        });
        if shared.0.take() {
            assert_eq!(shared.1.get(), 7);
        }
        raiser.join().unwrap();
    });
}
