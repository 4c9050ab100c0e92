//! Lists of slices, and types that pack and unpack themselves, in every protocol.

use super::prelude::*;

/// Bytes that the worker reaches only through `Pack` and `Unpack`.
struct Parcel {
    bytes: Buffer,
    /// A piece that goes beyond this fails.
    sound_len: usize,
    finishes: usize,
}

impl Parcel {
    fn new(bytes: Buffer) -> Self {
        Self { bytes, sound_len: usize::MAX, finishes: 0 }
    }

    fn piece(&mut self, offset: usize, len: usize) -> Result<&mut [u8], Error> {
        assert_eq!(self.finishes, 0, "it was used after it was finished");
        if offset + len > self.sound_len {
            return Err(Error::Packing);
        }
        Ok(&mut self.bytes[offset..][..len])
    }
}

impl Pack for Parcel {
    fn packed_len(&self) -> usize {
        self.bytes.len()
    }

    fn pack(&mut self, offset: usize, out: &mut [u8]) -> Result<(), Error> {
        self.piece(offset, out.len()).map(|piece| out.copy_from_slice(piece))
    }

    fn finish(&mut self) {
        self.finishes += 1;
    }
}

impl Unpack for Parcel {
    fn capacity(&self) -> usize {
        self.bytes.len()
    }

    fn unpack(&mut self, offset: usize, bytes: &[u8]) -> Result<(), Error> {
        self.piece(offset, bytes.len()).map(|piece| piece.copy_from_slice(bytes))
    }

    fn finish(&mut self) {
        self.finishes += 1;
    }
}

#[derive(Clone, Copy)]
enum Shape {
    Slices,
    Parcel,
}

const SHAPES: [Shape; 2] = [Shape::Slices, Shape::Parcel];

/// Uneven pieces, some of them empty.
fn cut(bytes: &mut [u8]) -> [&mut [u8]; 6] {
    let (first, rest) = bytes.split_at_mut(bytes.len().min(3));
    let (second, third) = rest.split_at_mut(rest.len() / 3);
    [&mut [], first, second, &mut [], third, &mut []]
}

type Sending<'a, T> =
    &'a dyn for<'d> Fn(&mut Scope<'_, 'd, T>, Source<'d>) -> Result<Scoped, Error>;
type Receiving<'a, T> =
    &'a dyn for<'d> Fn(&mut Scope<'_, 'd, T>, Sink<'d>) -> Result<Scoped, Error>;

fn send_from<T: Tested>(
    party: &mut Party<T>,
    source: Source,
    start: Sending<T>,
) -> Result<(), Error> {
    party.scoped(ample(), |scope| {
        let operation = start(scope, source)?;
        wait_in_scope(scope, Ok(operation)).status
    })
}

fn receive_into<T: Tested>(
    party: &mut Party<T>,
    sink: Sink,
    start: Receiving<T>,
) -> Result<(), Error> {
    party.scoped(ample(), |scope| {
        let operation = start(scope, sink)?;
        wait_in_scope(scope, Ok(operation)).status
    })
}

#[track_caller]
fn send_as<T: Tested>(party: &mut Party<T>, shape: Shape, mut data: Buffer, start: Sending<T>) {
    match shape {
        Shape::Slices => {
            send_from(party, (&mut Slices::new(&mut cut(&mut data))).into(), start).unwrap()
        }
        Shape::Parcel => {
            let mut parcel = Parcel::new(data);
            send_from(party, (&mut parcel).into(), start).unwrap();
            assert_eq!(parcel.finishes, 1);
        }
    }
}

#[track_caller]
fn receive_as<T: Tested>(
    party: &mut Party<T>,
    shape: Shape,
    len: usize,
    start: Receiving<T>,
) -> Buffer {
    let mut parcel = Parcel::new(Buffer::zeroed(len));
    match shape {
        Shape::Slices => {
            receive_into(party, (&mut Slices::new(&mut cut(&mut parcel.bytes))).into(), start)
                .unwrap();
        }
        Shape::Parcel => {
            receive_into(party, (&mut parcel).into(), start).unwrap();
            assert_eq!(parcel.finishes, 1);
        }
    }
    parcel.bytes
}

fn trials<T: Tested>(party: &Party<T>) -> Vec<(Shape, usize)> {
    party.lengths().into_iter().flat_map(|len| SHAPES.map(|shape| (shape, len))).collect()
}

pub fn every_length_is_sent_in_every_shape<T: Tested>(stage: Stage<T>) {
    stage.pair(
        |a, peer| {
            for (shape, len) in trials(a) {
                a.meet();
                send_as(a, shape, pattern(1, len), &|scope, data| scope.send_tagged(peer, 1, data));
                let synchronous = Tag::new(2).synchronous();
                send_as(a, shape, pattern(2, len), &|scope, data| {
                    scope.send_tagged(peer, synchronous, data)
                });
                send_as(a, shape, pattern(3, len), &|scope, data| scope.send(peer, 3, data));
            }
        },
        |b, _| {
            let fetches = b.log().fetch_in_handler();
            for (_, len) in trials(b) {
                let [plain, synchronous] = [1, 2].map(|tag| b.post_receive(tag, len));
                b.meet();
                b.check_received(plain, 1, len);
                b.check_received(synchronous, 2, len);
                assert_pattern(b.until_some(|_| fetches.try_recv().ok()).done(b).data(), 3, len);
            }
        },
    );
}

pub fn every_length_is_received_in_every_shape<T: Tested>(stage: Stage<T>) {
    stage.pair(
        |a, _| {
            a.meet();
            for (_, len) in trials(a) {
                let sends = vec![a.post_active(2, len), a.post_tagged(1, len)];
                a.all_done(sends);
            }
        },
        |b, _| {
            b.log().keeps = true;
            b.meet();
            for (shape, len) in trials(b) {
                let kept = b.message().kept.unwrap();
                assert_pattern(
                    &receive_as(b, shape, len, &|scope, room| scope.recv_tagged(1, room)),
                    1,
                    len,
                );
                assert_pattern(
                    &receive_as(b, shape, len, &|scope, room| scope.fetch(kept, room)),
                    2,
                    len,
                );
            }
        },
    );
}

pub fn every_length_is_put_and_got_in_every_shape<T: Tested>(stage: Stage<T>) {
    stage.pair(
        |a, peer| {
            for _ in MEMORIES {
                let key = a.hear_key();
                for (seed, (shape, len)) in (1..).zip(trials(a)) {
                    send_as(a, shape, pattern(seed, len), &|scope, data| {
                        scope.put(peer, &key, 5, data)
                    });
                    a.fence(peer).unwrap();
                    let back =
                        receive_as(a, shape, len, &|scope, room| scope.get(peer, &key, 5, room));
                    assert_pattern(&back, seed, len);
                }
                a.meet();
            }
        },
        |b, _| {
            for special in MEMORIES {
                let len = b.lengths().pop().unwrap() + 5;
                let region = b.open_region(special, len, Access::READ | Access::WRITE);
                b.close_region(region);
            }
        },
    );
}

fn failing(bytes: Buffer) -> Parcel {
    Parcel { sound_len: bytes.len() - 1, ..Parcel::new(bytes) }
}

fn failing_lengths<T: Tested>(party: &Party<T>) -> [usize; 3] {
    [8, party.info().eager_limit, party.long()]
}

pub fn failure_to_pack_fails_the_send_and_delivers_nothing<T: Tested>(stage: Stage<T>) {
    stage.pair(
        |a, peer| {
            for len in failing_lengths(a) {
                let mut parcel = failing(pattern(1, len));
                a.meet();
                let sent = send_from(a, (&mut parcel).into(), &|scope, data| {
                    scope.send_tagged(peer, 1, data)
                });
                assert_eq!((sent, parcel.finishes), (Err(Error::Packing), 1));
                a.post_tagged(2, 8).done(a);
            }
        },
        |b, _| {
            for len in failing_lengths(b) {
                let receive = b.post_receive(1, len).pending();
                b.meet();
                b.expect_tagged(2, 8);
                // If nothing had left, nothing has matched.
                let expected = b.cancel(receive).map_or(Error::Packing, |()| Error::Cancelled);
                assert_eq!(receive.status(b), Err(expected));
            }
        },
    );
}

pub fn failure_to_unpack_fails_the_receive_alone<T: Tested>(stage: Stage<T>) {
    stage.pair(
        |a, _| {
            let lengths = failing_lengths(a).into_iter();
            let sends = lengths.flat_map(|len| [1, 2].map(|tag| a.post_tagged(tag, len))).collect();
            a.meet();
            a.all_done(sends);
        },
        |b, _| {
            b.meet();
            for len in failing_lengths(b) {
                let mut parcel = failing(Buffer::zeroed(len));
                let received = receive_into(b, (&mut parcel).into(), &|scope, room| {
                    scope.recv_tagged(1, room)
                });
                assert_eq!((received, parcel.finishes), (Err(Error::Packing), 1));
                b.expect_tagged(2, len);
            }
        },
    );
}

pub fn data_is_finished_once_when_it_is_refused_or_cancelled<T: Tested>(stage: Stage<T>) {
    stage.pair(
        |a, peer| {
            let key = a.hear_key();
            let [mut refused, mut cancelled] = [9, 9].map(|len| Parcel::new(Buffer::zeroed(len)));
            let put =
                send_from(a, (&mut refused).into(), &|scope, data| scope.put(peer, &key, 0, data));
            assert_eq!((put, refused.finishes), (Err(Error::OutOfBounds), 1));
            a.scoped(ample(), |scope| scope.recv_tagged(1, &mut cancelled).map(drop)).unwrap();
            assert_eq!(cancelled.finishes, 1);
            a.meet();
        },
        |b, _| {
            let region = b.open_region(false, 8, Access::WRITE);
            b.close_region(region);
        },
    );
}
