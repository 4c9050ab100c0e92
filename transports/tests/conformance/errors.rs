//! Bad input gives an error that names the cause, and the worker goes on.

use std::fmt::Display;

use spinwire::*;

use crate::workers::{assert_goes_on, builder, finish, looped, until};

#[track_caller]
fn assert_names<V>(result: Result<V, impl Display>, cause: &str) {
    let error = result.err().unwrap_or_else(|| panic!("no error about {cause}")).to_string();
    assert!(error.contains(cause), "{error:?} does not say {cause:?}");
}

#[test]
fn malformed_address_or_key_is_refused() {
    let (mut worker, _) = looped(builder());
    let (address, text) = (worker.address(), worker.address().to_string());
    assert_eq!(
        format!(" {text}\r\n").parse::<Address>().map(|it| it.to_bytes()),
        Ok(address.to_bytes())
    );
    for malformed in ["", "quotes", "127.0.0.1:9000", &text[..text.len() - 3], &text.repeat(9)] {
        assert_names(malformed.parse::<Address>(), "address");
    }
    let region = worker.register(Buffer::zeroed(8), Access::READ).unwrap();
    let key = worker.key(region).unwrap().to_bytes();
    assert_names(Key::from_bytes(&key[1..]), "32 bytes");
    for at in 0..Key::BYTES {
        let (mut address, mut key) = (address.to_bytes(), key);
        (address[at], key[at]) = (address[at] ^ 4, key[at] ^ 4);
        assert_names(Address::from_bytes(&address), "address");
        assert_names(Key::from_bytes(&key), "damaged");
    }
}

#[test]
fn impossible_limit_is_named() {
    type Setting = fn(Builder, usize) -> Builder;
    let settings: [(&str, Setting, &[usize]); 11] = [
        ("peers", Builder::peers, &[0]),
        ("requests", Builder::requests, &[0]),
        ("regions", Builder::regions, &[]),
        ("listeners", Builder::listeners, &[]),
        ("credit_messages", Builder::credit_messages, &[0]),
        ("credit_bytes", Builder::credit_bytes, &[0, 1024]),
        ("reply_slots", Builder::reply_slots, &[0]),
        ("lent_bytes", Builder::lent_bytes, &[0, 100, 200_000]),
        ("posts", Builder::posts, &[0]),
        ("ring_slots", Builder::ring_slots, &[0, 100]),
        ("ring_bytes", Builder::ring_bytes, &[0, 64, 100_000]),
    ];
    for (name, set, values) in settings {
        for &value in values.iter().chain(&[1 << 31, usize::MAX]) {
            assert_names(set(builder(), value).build(), name);
        }
    }
    assert_names(builder().transports([]).build(), "transports");
    assert_names(PrivateData::new(&[0; 33]), "32 B");
    assert_names(Active::new(1).header(&[0; 17]), "16 B");
}

#[test]
fn stale_or_foreign_handle_is_named() {
    let (mut worker, own) = looped(builder());
    let (mut other, foreign) = looped(builder());
    let released = worker.connect(&other.address()).unwrap();
    worker.release(released).unwrap();
    let invented = Endpoint::from_bits(own.to_bits() | 0xfff_ffff);
    for stale in [released, foreign].into_iter().chain(invented) {
        assert_names(worker.try_send(stale, 1, b""), "endpoint");
        assert_names(worker.send_tagged(stale, 1, Buffer::empty()), "endpoint");
        assert_names(worker.recv_tagged(Match::ANY.from(stale), Buffer::empty()), "endpoint");
        assert_names(worker.flush(stale), "endpoint");
        assert_names(worker.pause(stale), "endpoint");
        assert_names(worker.release(stale), "endpoint");
    }
    let Ok(Posted::Pending(request)) = other.recv_tagged(1, Buffer::empty()) else { panic!() };
    assert_names(worker.cancel(request), "request");

    let [region, foreign] =
        [&mut worker, &mut other].map(|it| it.register(Buffer::zeroed(8), Access::all()).unwrap());
    assert_names(worker.try_put(own, &other.key(foreign).unwrap(), 0, b"x"), "key");
    assert_names(worker.key(foreign), "region");
    let ending = worker.deregister(region).unwrap();
    finish(&mut worker, ending);
    assert_names(worker.deregister(region), "region");
    assert_names(worker.read_region(region, 0, &mut [0]), "region");
    assert_goes_on(&mut worker, own);
}

#[test]
fn exhausted_pool_names_its_limit() {
    let (mut worker, own) = looped(builder().peers(1).requests(1).regions(1).listeners(0));
    assert_names(worker.connect(&builder().build().unwrap().address()), "`peers`");
    assert_names(worker.listen(&"never-bound".parse().unwrap()), "`listeners`");
    worker.register(Buffer::zeroed(8), Access::READ).unwrap();
    assert_names(worker.register(Buffer::zeroed(8), Access::READ), "`regions`");
    let receive = worker.recv_tagged(1, Buffer::empty()).unwrap();
    assert_names(worker.recv_tagged(2, Buffer::empty()), "`requests`");
    worker.try_send_tagged(own, 1, b"").unwrap();
    finish(&mut worker, receive);
    assert_goes_on(&mut worker, own);
}

#[test]
fn impossible_request_is_named() {
    let (mut worker, own) = looped(builder());
    assert_names(worker.descriptor(), "may_sleep");
    assert_names(worker.arm(), "may_sleep");
    assert_names(worker.allocate_shared(usize::MAX), "limit");
    let odd: &'static mut [u8] = &mut Box::leak(Box::new(Buffer::zeroed(17)))[1..];
    assert_names(worker.register(odd.into(), Access::ATOMIC), "aligned");
    assert_goes_on(&mut worker, own);
}

#[test]
fn connection_without_the_secret_is_refused() {
    let ((mut target, own), mut client) = (looped(builder()), builder().build().unwrap());
    // The secret follows the identity, and some byte after it is a checksum.
    let mut bytes = target.address().to_bytes();
    bytes[12] ^= 1;
    let mended = (17..Address::MAX_BYTES).flat_map(|at| (0..=255).map(move |sum| (at, sum)));
    let forged = mended.rev().find_map(|(at, sum)| {
        let mut bytes = bytes;
        bytes[at] = sum;
        Address::from_bytes(&bytes).ok()
    });
    let forged = forged.unwrap();
    assert_eq!(forged.id(), target.address().id());
    let peer = client.connect(&forged).unwrap();
    let state = |client: &mut Worker| client.endpoint_info(peer).unwrap().state;
    until(&mut [&mut client, &mut target], |client| state(client) != EndpointState::Connecting);
    assert_eq!(state(&mut client), EndpointState::Failed(Error::WrongWorker));
    assert_eq!(target.stats().endpoints.used, 1);
    assert_goes_on(&mut target, own);
}
