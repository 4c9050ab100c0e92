//! Tag matching against two plain lists.

#![allow(unsafe_code)]

use spinwire_core::matching::{Pattern, Receives, UnexpectedQueue};
use spinwire_core::memory::{Arena, NONE};

use super::input::Input;
use super::scratch::Scratch;

const CAPACITY: usize = 256;
const SOURCES: usize = 4;

/// Posts, cancels and delivers in any order, reusing numbers as a pool would.
pub fn run(data: &[u8]) {
    let (input, mut scratch) = (&mut Input(data), Scratch::default());
    // SAFETY: the scratch is declared first, so it is dropped last.
    let arena = &mut Arena::new(unsafe {
        scratch.memory(Receives::bytes(CAPACITY, SOURCES) + UnexpectedQueue::bytes(CAPACITY))
    });
    let salt = input.byte().into();
    let (mut receives, mut arrivals) = (
        Receives::new(arena, CAPACITY, SOURCES, salt),
        UnexpectedQueue::new(arena, CAPACITY, salt),
    );
    let (mut posted, mut arrived) = (Vec::<(u32, Pattern)>::new(), Vec::<(u32, u64, u32)>::new());
    let mut free: Vec<u32> = (0..CAPACITY as u32).collect();
    while let (Some(step), Some(&number)) = (input.step(), free.last()) {
        let (tag, source) = (u64::from(input.byte()), u32::from(step >> 6));
        let ended = match step % 8 {
            0 if !posted.is_empty() => Some(posted.remove(tag as usize % posted.len()).0)
                .inspect(|&it| receives.cancel(it)),
            0..4 => {
                let at = posted.iter().position(|(_, pattern)| pattern.accepts(tag, source));
                let expected = at.map(|at| posted.remove(at).0);
                assert_eq!(receives.take(tag, source), expected);
                if expected.is_none() {
                    arrivals.push(number, tag, source);
                    arrived.push((number, tag, source));
                }
                expected
            }
            _ => {
                let pattern = Pattern {
                    tag,
                    mask: !u64::from(input.byte()),
                    source: if step & 8 == 0 { NONE } else { source },
                };
                let at = arrived.iter().position(|&(_, tag, source)| pattern.accepts(tag, source));
                let expected = at.map(|at| arrived.remove(at).0);
                assert_eq!(arrivals.find(pattern), expected);
                if expected.is_none() {
                    receives.post(number, pattern);
                    posted.push((number, pattern));
                }
                expected.inspect(|&message| arrivals.remove(message))
            }
        };
        match ended {
            Some(number) => free.push(number),
            None => _ = free.pop(),
        }
        assert_eq!((receives.count(), arrivals.count()), (posted.len(), arrived.len()));
    }
}
