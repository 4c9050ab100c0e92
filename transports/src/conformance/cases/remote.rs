//! Puts and gets.

use super::prelude::*;

const READ_WRITE: Access = Access::READ.union(Access::WRITE);

pub fn put_of_every_length_changes_its_range_alone<T: Tested>(stage: Stage<T>) {
    let offset = |len: usize| 1 + len % 11;
    stage.pair(
        |a, _| {
            for _ in MEMORIES {
                let key = a.hear_key();
                for len in a.lengths() {
                    let put = a.post_put(&key, offset(len), pattern(len as u64, len)).done(a);
                    assert_pattern(&put.buffer, len as u64, len);
                    drop(put);
                    a.flushed().unwrap();
                    a.meet();
                    a.meet();
                }
                a.meet();
            }
        },
        |b, _| {
            for special in MEMORIES {
                let mut model = pattern(0, b.lengths().pop().unwrap() + 24);
                let region = b.open_region(special, model.len(), Access::WRITE);
                for len in b.lengths() {
                    fill(&mut model[offset(len)..][..len], len as u64);
                    b.meet();
                    assert!(b.peek(region, 0, len + 24) == model[..len + 24], "after {len} bytes");
                    b.meet();
                }
                assert!(*b.close_region(region) == *model);
            }
        },
    );
}

pub fn get_of_every_length_reads_its_range<T: Tested>(stage: Stage<T>) {
    stage.pair(
        |a, _| {
            for _ in MEMORIES {
                let key = a.hear_key();
                let model = pattern(0, key.region_len() as usize);
                let ranges =
                    a.lengths().into_iter().flat_map(|len| [(0, len), (model.len() - len, len)]);
                let gets: Vec<_> =
                    ranges.map(|(at, len)| (a.post_get(&key, at, len), at, len)).collect();
                for (get, at, len) in gets {
                    assert!(*get.done(a).data() == model[at..][..len], "{len} bytes at {at}");
                }
                a.meet();
            }
        },
        |b, _| {
            for special in MEMORIES {
                let region = b.open_region(special, b.lengths().pop().unwrap() + 2, Access::READ);
                assert_pattern(&b.region_bytes(region).unwrap()[..9], 0, 9);
                b.close_region(region);
            }
        },
    );
}

pub fn unaligned_get_leaves_the_bytes_around_its_destination<T: Tested>(stage: Stage<T>) {
    const LEN: usize = 35;
    stage.pair(
        |a, peer| {
            for _ in MEMORIES {
                let (key, model) = (a.hear_key(), pattern(0, LEN));
                for offset in 0..=17 {
                    let mut rooms = vec![[0u8; LEN + 16]; LEN - offset + 1];
                    let got = a.scoped(ample(), |scope| {
                        let gets = rooms.iter_mut().enumerate().map(|(len, room)| {
                            scope.get(peer, &key, offset as u64, &mut room[3 + len % 8..][..len])
                        });
                        let gets: Vec<_> = gets.collect();
                        gets.into_iter().try_for_each(|get| wait_in_scope(scope, get).status)
                    });
                    assert_eq!(got, Ok(()));
                    for (len, room) in rooms.into_iter().enumerate() {
                        let mut expected = [0; LEN + 16];
                        expected[3 + len % 8..][..len].copy_from_slice(&model[offset..][..len]);
                        assert_eq!(room, expected, "{len} bytes at {offset}");
                    }
                }
                a.meet();
            }
        },
        |b, _| {
            for special in MEMORIES {
                let region = b.open_region(special, LEN, Access::READ);
                b.close_region(region);
            }
        },
    );
}

pub fn immediate_put_is_copied_up_to_the_limit<T: Tested>(stage: Stage<T>) {
    stage.pair(
        |a, _| {
            for _ in MEMORIES {
                let (key, limit) = (a.hear_key(), a.info().immediate_limit);
                let data = pattern(1, limit + 1);
                a.retry_while_full(|a| a.try_put_bytes(&key, 0, &data[..limit])).unwrap();
                a.retry_while_full(|a| a.try_put_bytes(&key, limit, &data[limit..])).unwrap();
                assert_eq!(a.try_put_bytes(&key, 0, &data), Err(Error::TooLong { limit }));
                a.flushed().unwrap();
                a.meet();
            }
        },
        |b, _| {
            for special in MEMORIES {
                let len = b.info().immediate_limit + 1;
                let region = b.open_region(special, len, Access::WRITE);
                assert_pattern(&b.close_region(region), 1, len);
            }
        },
    );
}

pub fn range_out_of_bounds_is_an_error_that_changes_nothing<T: Tested>(stage: Stage<T>) {
    stage.pair(
        |a, peer| {
            for _ in MEMORIES {
                let key = a.hear_key();
                for (at, len) in [(57, 8), (64, 1), (65, 0), (usize::MAX, 2), (usize::MAX - 7, 16)]
                {
                    assert_eq!(
                        a.post_put(&key, at, pattern(1, len)).status(a),
                        Err(Error::OutOfBounds)
                    );
                    assert_eq!(
                        a.try_put_bytes(&key, at, &pattern(1, len)),
                        Err(Error::OutOfBounds)
                    );
                    assert_eq!(a.post_get(&key, at, len).status(a), Err(Error::OutOfBounds));
                }
                assert_eq!(
                    a.atomic(peer, &key, 64, Atomic::Add(1u64)).status(a),
                    Err(Error::OutOfBounds)
                );
                a.post_put(&key, 64, Buffer::empty()).done(a);
                a.flushed().unwrap();
                a.meet();
            }
        },
        |b, _| {
            for special in MEMORIES {
                let region = b.open_region(special, 64, Access::all());
                assert_pattern(&b.close_region(region), 0, 64);
            }
        },
    );
}

pub fn missing_right_is_an_error_that_changes_nothing<T: Tested>(stage: Stage<T>) {
    const RIGHTS: [Access; 4] =
        [Access::empty(), Access::READ, Access::WRITE, Access::ATOMIC_BASIC];
    stage.pair(
        |a, peer| {
            for right in MEMORIES.into_iter().flat_map(|_| RIGHTS) {
                let key = a.hear_key();
                let verdict =
                    |needed| if right == needed { Ok(()) } else { Err(Error::AccessDenied) };
                let seed = u64::from(right != Access::WRITE);
                assert_eq!(a.post_get(&key, 0, 8).status(a), verdict(Access::READ));
                assert_eq!(a.post_put(&key, 0, pattern(seed, 8)).status(a), verdict(Access::WRITE));
                let add = Atomic::Add(u64::from(right != Access::ATOMIC_BASIC));
                assert_eq!(a.atomic(peer, &key, 8, add).status(a), verdict(Access::ATOMIC_BASIC));
                assert_eq!(
                    a.atomic(peer, &key, 8, Atomic::Xor(1u64)).status(a),
                    Err(Error::AccessDenied)
                );
                assert_eq!(
                    a.atomic(peer, &key, 8, Atomic::Add(1u32)).status(a),
                    Err(Error::AccessDenied)
                );
                a.flushed().unwrap();
                a.meet();
            }
        },
        |b, _| {
            for (special, right) in
                MEMORIES.into_iter().flat_map(|it| RIGHTS.map(|right| (it, right)))
            {
                let region = b.open_region(special, 16, right);
                let is_fixed = (Access::READ).contains(right);
                assert_eq!(b.region_bytes(region).is_ok(), is_fixed);
                assert_pattern(&b.close_region(region), 0, 16);
            }
        },
    );
}

pub fn stale_key_is_an_error_that_changes_nothing<T: Tested>(stage: Stage<T>) {
    const STALE: Result<(), Error> = Err(Error::StaleKey);
    let trials = MEMORIES.into_iter().flat_map(|special| [(special, false), (special, true)]);
    stage.options(|builder| builder.regions(1)).pair(
        |a, peer| {
            for (_, was_used) in trials.clone() {
                let key = a.hear_key();
                if was_used {
                    a.post_get(&key, 0, 8).done(a);
                }
                a.meet();
                let successor = a.hear_key();
                for len in [8, a.long()] {
                    assert_eq!(a.post_get(&key, 0, len).status(a), STALE);
                    assert_eq!(
                        a.post_put(&key, 0, pattern(1, len)).status(a).and(a.flushed()),
                        STALE
                    );
                    let notifying = a.put_notify(peer, &key, 0, pattern(1, len), 1);
                    assert_eq!(notifying.status(a).and(a.flushed()), STALE);
                }
                let add = Atomic::Add(1u64);
                assert_eq!(a.atomic(peer, &key, 0, add).status(a).and(a.flushed()), STALE);
                assert_eq!(a.fetch_atomic(peer, &key, 0, add).status(a), STALE);
                assert_pattern(a.post_get(&successor, 0, 8).done(a).data(), 0, 8);
                a.meet();
            }
        },
        |b, _| {
            for (special, _) in trials.clone() {
                let region = b.open_region(special, b.long(), Access::all());
                let former = b.close_region(region);
                assert_eq!(b.key(region), Err(Error::Stale(Resource::Region)));
                let successor = b.open_region(special, b.long(), Access::all());
                assert_pattern(&b.close_region(successor), 0, b.long());
                assert_pattern(&former, 0, b.long());
            }
        },
    );
}

pub fn region_comes_back_under_traffic_and_is_not_written_again<T: Tested>(stage: Stage<T>) {
    const LEN: usize = 12_000;
    stage.pair(
        |a, _| {
            for _ in MEMORIES {
                let key = a.hear_key();
                let mut seed = 0;
                let error = a.until_some(|a| {
                    seed += 1;
                    let both = [a.post_put(&key, 0, pattern(seed, LEN)), a.post_get(&key, 0, LEN)];
                    let [put, get] = both.map(|operation| operation.status(a));
                    a.flushed().and(put).and(get).err()
                });
                assert_eq!(error, Error::StaleKey);
                a.meet();
            }
        },
        |b, _| {
            for special in MEMORIES {
                let region = b.open_region(special, LEN, READ_WRITE);
                b.until(|b| b.peek(region, 0, 8) != *pattern(0, 8));
                let mut memory = b.deregister(region).done(b).buffer;
                fill(&mut memory, 0);
                b.meet();
                assert_pattern(&memory, 0, LEN);
            }
        },
    );
}

pub fn many_regions_are_in_use_at_once<T: Tested>(stage: Stage<T>) {
    const COUNT: u64 = 70;
    stage.pair(
        |a, _| {
            let keys: Vec<_> = (0..COUNT).map(|_| a.hear_key()).collect();
            for offset in [0, 8] {
                let puts =
                    (1..).zip(&keys).map(|(seed, key)| a.post_put(key, offset, pattern(seed, 8)));
                let puts = puts.map(Result::unwrap).collect();
                a.all_done(puts);
            }
            a.flushed().unwrap();
            a.meet();
        },
        |b, _| {
            let regions: Vec<_> =
                (0..COUNT).map(|it| b.open_region(it % 3 != 0, 16, READ_WRITE)).collect();
            b.meet();
            let endings: Vec<_> = regions.into_iter().map(|region| b.deregister(region)).collect();
            for (seed, ending) in (1..).zip(endings) {
                ending.done(b).buffer.chunks(8).for_each(|half| assert_pattern(half, seed, 8));
            }
        },
    );
}

pub fn numbered_region_is_reached_by_its_number_until_it_ends<T: Tested>(stage: Stage<T>) {
    stage.pair(
        |a, _| {
            let key = Key::numbered(a.info().peer.unwrap(), 0);
            for seed in [1, 2] {
                a.meet();
                assert_pattern(a.post_get(&key, 0, 16).done(a).data(), seed, 16);
                assert_eq!(a.post_get(&key, 1, 16).status(a), Err(Error::OutOfBounds));
                a.meet();
            }
            a.meet();
            assert_eq!(a.post_get(&key, 0, 1).status(a), Err(Error::StaleKey));
            a.meet();
        },
        |b, _| {
            for seed in [1, 2] {
                let region = b.register_as(0, pattern(seed, 16), Access::READ).unwrap();
                let twin = b.register_as(0, Buffer::zeroed(8), Access::READ);
                assert!(matches!(twin.unwrap_err().error, Error::Invalid(_)));
                b.meet();
                b.close_region(region);
            }
            b.meet();
            b.meet();
        },
    );
}

pub fn confirmation_reports_its_own_puts_and_passes_a_long_message<T: Tested>(stage: Stage<T>) {
    stage.pair(
        |a, peer| {
            let owner = a.info().peer.unwrap();
            a.meet();
            let send = a.post_tagged(1, a.long()).pending();
            let confirmations = [5, 6, 5].map(|number| {
                let put = a.post_put(&Key::numbered(owner, number), 0, pattern(number, 8));
                (put, a.confirm(peer))
            });
            let statuses = confirmations.map(|(put, confirmation)| {
                put.done(a);
                confirmation.status(a)
            });
            assert_eq!(statuses, [Ok(()), Err(Error::StaleKey), Ok(())]);
            a.meet();
            send.done(a);
            assert_eq!(a.flushed(), Err(Error::StaleKey));
            a.meet();
        },
        |b, _| {
            let region = b.register_as(5, Buffer::zeroed(8), Access::WRITE).unwrap();
            b.meet();
            b.meet();
            assert_pattern(&b.peek(region, 0, 8), 5, 8);
            b.expect_tagged(1, b.long());
            b.close_region(region);
        },
    );
}
