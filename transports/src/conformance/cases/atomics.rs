//! Atomics of both widths.

use super::prelude::*;

/// Each operation, and what it leaves of a word that the one before has left.
fn script<W: From<u32>>() -> [(Atomic<W>, u64); 7] {
    let swap_if = |expected: u32| Atomic::CompareSwap { expected: expected.into(), new: 7.into() };
    [
        (Atomic::Swap(0xf0f0.into()), 0xf0f0),
        (Atomic::Add(0x11.into()), 0xf101),
        (Atomic::And(0x1ff0.into()), 0x1100),
        (Atomic::Or(0x0110.into()), 0x1110),
        (Atomic::Xor(0x1001.into()), 0x0111),
        (swap_if(0x0112), 0x0111),
        (swap_if(0x0111), 7),
    ]
}

fn run_script<T: Tested, W: Word + From<u32>>(a: &mut Party<T>, key: &Key, offset: u64) {
    let (peer, mut earlier) = (a.peer(), 0);
    a.fetch_atomic(peer, key, offset, Atomic::Swap(W::from(0))).done(a);
    for (atomic, later) in script::<W>() {
        assert_eq!(a.fetch_atomic(peer, key, offset, atomic).done(a).fetched, earlier);
        earlier = later;
    }
    for (atomic, later) in script::<W>() {
        a.atomic(peer, key, offset, atomic).done(a);
        a.fence(peer).unwrap();
        assert_eq!(
            a.fetch_atomic(peer, key, offset, Atomic::Add(W::from(0))).done(a).fetched,
            later
        );
    }
}

pub fn every_operation_works_at_both_widths_fetching_or_not<T: Tested>(stage: Stage<T>) {
    stage.pair(
        |a, peer| {
            for _ in MEMORIES {
                let key = a.hear_key();
                run_script::<T, u64>(a, &key, 8);
                run_script::<T, u32>(a, &key, 20);
                a.atomic(peer, &key, 8, Atomic::Add(u64::MAX - 9)).done(a);
                a.atomic(peer, &key, 20, Atomic::Add(u32::MAX)).done(a);
                a.flushed().unwrap();
                a.meet();
            }
        },
        |b, _| {
            for special in MEMORIES {
                let region = b.open_region(special, 32, Access::ATOMIC);
                let mut model = pattern(0, 32);
                model[8..16].copy_from_slice(&(u64::MAX - 2).to_ne_bytes());
                model[20..24].copy_from_slice(&6u32.to_ne_bytes());
                assert_eq!(*b.close_region(region), *model);
            }
        },
    );
}

pub fn basic_atomics_use_all_64_bits<T: Tested>(stage: Stage<T>) {
    const NEW: u64 = 0x0102_0304_ffff_ffff;
    stage.pair(
        |a, _| {
            for _ in MEMORIES {
                let key = a.hear_key();
                let expected = u64::from_ne_bytes(pattern(0, 8)[..].try_into().unwrap());
                let nearly = Atomic::CompareSwap { expected: expected ^ 1 << 63, new: 0 };
                assert_eq!(a.fetched(&key, 0, nearly), expected);
                assert_eq!(
                    a.fetched(&key, 0, Atomic::CompareSwap { expected, new: NEW }),
                    expected
                );
                assert_eq!(a.fetched(&key, 0, Atomic::Add(1 << 60 | 1)), NEW);
                a.meet();
            }
        },
        |b, _| {
            for special in MEMORIES {
                let region = b.open_region(special, 8, Access::ATOMIC_BASIC);
                assert_eq!(*b.close_region(region), 0x1102_0305_0000_0000u64.to_ne_bytes());
            }
        },
    );
}

pub fn misaligned_atomic_is_an_error_that_changes_nothing<T: Tested>(stage: Stage<T>) {
    stage.pair(
        |a, peer| {
            for _ in MEMORIES {
                let key = a.hear_key();
                let attempts = [
                    a.atomic(peer, &key, 4, Atomic::Add(1u64)),
                    a.fetch_atomic(peer, &key, 1, Atomic::Add(1u64)),
                    a.atomic(peer, &key, 2, Atomic::Swap(0u32)),
                ];
                assert_eq!(attempts.map(|it| it.status(a)), [Err(Error::Misaligned); 3]);
                a.flushed().unwrap();
                a.meet();
            }
        },
        |b, _| {
            for special in MEMORIES {
                let region = b.open_region(special, 16, Access::ATOMIC);
                assert_eq!(b.update_region(region, 4, Atomic::Add(1u64)), Err(Error::Misaligned));
                assert_pattern(&b.close_region(region), 0, 16);
            }
        },
    );
}
