//! A topic between hosts, on a network that the input controls, and that may corrupt datagrams.

use spinwire_core::broadcast::Mode;

use super::broadcast::network::{Faults, MS, Topic};
use super::input::Input;

pub fn run(data: &[u8]) {
    let input = &mut Input(data);
    let (mut topic, is_honest) = (Topic::new(4096 << input.below(3), input.flag()), input.flag());
    for _ in 0..=input.below(3) {
        topic.subscribe(Mode::BY_CODE[input.below(3)], input.byte().into());
    }
    // The first hello leaves after a millisecond.
    (0..19).for_each(|_| topic.step(&mut |_| 0, true));
    while let Some(step) = input.step() {
        match step % 8 {
            0 => {
                let [loss_percent, duplicate_percent, jitter] = [0; 3].map(|_| input.below(4) * 15);
                let cut_off = input.byte() & input.byte();
                topic.faults = Faults {
                    loss_percent,
                    duplicate_percent,
                    jitter,
                    cut_off,
                    ..Faults::default()
                };
            }
            1 | 2 => {
                let len = input.below(513);
                (0..=input.below(30)).all(|_| topic.publish(len));
            }
            3 if !is_honest => corrupt(input, &mut topic),
            4 => topic.hosts.iter_mut().for_each(|host| host.is_stalled = input.flag()),
            _ => {
                (0..=step / 8).for_each(|_| topic.step(&mut |bound| input.below(bound), is_honest))
            }
        }
    }
    topic.faults = Faults::default();
    topic.hosts.iter_mut().for_each(|host| host.is_stalled = false);
    let deadline_ns = topic.now_ns + if is_honest { 5000 * MS } else { 5 * MS };
    while !(is_honest && topic.is_caught_up()) && topic.now_ns < deadline_ns {
        topic.step(&mut |_| 0, is_honest);
    }
    assert!(!is_honest || topic.is_caught_up(), "a hang");
    for subscriber in topic.hosts.iter().flat_map(|host| &host.session).map(|it| &it.subscriber) {
        assert!(subscriber.mode != Mode::Reliable || subscriber.missed == 0);
    }
}

/// Changes a word of a datagram that is on its way, or cuts it short.
fn corrupt(input: &mut Input, topic: &mut Topic) {
    let index = input.below(topic.in_flight.len().clamp(1, 256));
    let Some((_, _, bytes)) = topic.in_flight.values_mut().nth(index) else { return };
    let at = input.below(bytes.len().clamp(1, 256));
    let value = match input.below(4) {
        0 => return bytes.truncate(at),
        1 => input.word(),
        2 => !u64::from(input.byte()),
        _ => 64 * input.below(1 << 16) as u64,
    };
    bytes.iter_mut().skip(at & !7).zip(value.to_le_bytes()).for_each(|(byte, new)| *byte = new);
}
