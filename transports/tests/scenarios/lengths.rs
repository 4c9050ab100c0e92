//! No length, offset or timeout makes a worker panic, or keep what a scope has borrowed.

use crate::support::*;

on_each_transport!(
    scope_is_done_with_an_endless_object_when_it_ends,
    offset_that_wraps_is_out_of_bounds,
    longest_timeout_never_passes,
);

struct Endless {
    len: usize,
    finishes: usize,
}

impl Pack for Endless {
    fn packed_len(&self) -> usize {
        self.len
    }

    fn pack(&mut self, _: usize, out: &mut [u8]) -> Result<(), Error> {
        out.fill(0);
        Ok(())
    }

    fn finish(&mut self) {
        self.finishes += 1;
    }
}

fn scope_is_done_with_an_endless_object_when_it_ends(kind: TransportKind) {
    for len in [usize::MAX, usize::MAX - 7, usize::MAX / 2 + 1, usize::MAX / 2] {
        let (mut sender, mut receiver) = (node(kind), node(kind));
        let (peer, _) = connect(&mut sender, &mut receiver);
        let key = register(&mut receiver);
        assert_delivers(&mut sender, peer, &mut receiver);
        // Together they overflow any count of bytes.
        let mut objects = [(); 6].map(|()| Endless { len, finishes: 0 });
        let _ = sender.scope(&mut Hold, Duration::from_millis(5), |scope| {
            for (index, object) in objects.iter_mut().enumerate() {
                let _ = match index % 3 {
                    0 => scope.send_tagged(peer, 1, object),
                    1 => scope.send(peer, 1, object),
                    _ => scope.put(peer, &key, 0, object),
                };
            }
            Ok(())
        });
        assert!(objects.iter().all(|object| object.finishes == 1));
        for _ in 0..100 {
            sender.poll();
            receiver.poll();
        }
        let _ = (sender.stats(), receiver.stats());
        drop(sender);
        assert!(objects.iter().all(|object| object.finishes == 1));
    }
}

fn offset_that_wraps_is_out_of_bounds(kind: TransportKind) {
    let (mut initiator, mut target) = (node(kind), node(kind));
    let (peer, _) = connect(&mut initiator, &mut target);
    let key = register(&mut target);
    for offset in [u64::MAX - 7, u64::MAX - 15, 1 << 63, 1 << 32] {
        let errors = [
            initiator.try_put(peer, &key, offset, &[0; 16]).err(),
            initiator.put(peer, &key, offset, Buffer::zeroed(16)).err().map(Error::from),
            initiator.get(peer, &key, offset, Buffer::zeroed(16)).err().map(Error::from),
            initiator.fetch_atomic(peer, &key, offset, Atomic::Add(1u64)).err(),
        ];
        assert_eq!(errors, [Some(Error::OutOfBounds); 4]);
    }
    assert_delivers(&mut initiator, peer, &mut target);
}

fn longest_timeout_never_passes(kind: TransportKind) {
    let (mut client, mut server) = (node(kind), node(kind));
    let name = listen(kind, &mut server);
    client.connect_with(Connect::listener(name).retry_for(Duration::MAX)).unwrap();
    let (peer, _) = await_wireup(&mut client, &mut server);
    let close = client.close(peer, Duration::MAX).unwrap();
    assert_eq!(finish(&mut [&mut client, &mut server], close).status, Ok(()));
}
