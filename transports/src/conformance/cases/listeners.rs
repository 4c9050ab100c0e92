//! Connecting by name.

use std::fmt::Display;
use std::str::FromStr;

use super::prelude::*;

/// A transport whose names can cross the side channel.
pub trait Named: Tested + transport::Transport<Name: Display + FromStr> {}
impl<T: Tested + transport::Transport<Name: Display + FromStr>> Named for T {}

/// Listens on a new name, and tells it to the other party.
fn listen<T: Named>(party: &mut Party<T>) -> (Listener, T::Name) {
    let name = party.stage.supplier.name(party.address().id().get());
    let listener = party.listen(&name.parse().ok().expect("the fixture's name parses")).unwrap();
    let bound = party.listener_name(listener).unwrap();
    party.tell(bound);
    (listener, bound)
}

fn hello(text: &[u8]) -> PrivateData {
    PrivateData::new(text).unwrap()
}

pub fn listener_shows_the_request_and_its_endpoint_outlives_it<T: Named>(stage: Stage<T>) {
    stage.apart(
        &|a| {
            let (address, name) = (a.swap_addresses(), a.hear());
            let peer = a.connect_peer(Connect::listener(name).private_data(hello(b"token")));
            assert_eq!(a.connect_with(Connect::listener(name)), Ok(peer));
            a.post_active(1, 8).done(a);
            assert_eq!(a.event(peer), EventKind::Connected);
            assert_eq!(a.info().peer, Some(address.id()));
            a.meet();
            a.post_active(2, a.long()).done(a);
        },
        &|b| {
            let (address, (listener, _)) = (b.swap_addresses(), listen(b));
            let peer = b.accept_peer();
            let [request] = b.log().requests[..] else { panic!("not one request") };
            assert_eq!(
                (request.endpoint, request.listener, request.peer),
                (peer, listener, address.id())
            );
            assert_eq!(
                (request.private_data, b.info().listener),
                (hello(b"token"), Some(listener))
            );
            b.expect_active(1, 8);
            b.stop_listening(listener).unwrap();
            assert_eq!(b.stop_listening(listener), Err(Error::Stale(Resource::Listener)));
            b.meet();
            b.expect_active(2, b.long());
        },
    );
}

pub fn client_sees_a_rejection_as_such<T: Named>(stage: Stage<T>) {
    stage.apart(
        &|a| {
            let connect = Connect::listener(a.hear());
            let peer =
                a.connect_peer(connect.private_data(hello(REJECTED_DATA)).retry_for(ample()));
            assert_eq!(a.post_tagged(1, 8).status(a), Err(Error::Rejected));
            a.expect_end(peer, EventKind::Failed(Error::Rejected));
            let peer = a.connect_peer(connect);
            assert_eq!(a.event(peer), EventKind::Connected);
        },
        &|b| {
            listen(b);
            b.accept_peer();
            assert_eq!((b.log().requests.len(), b.endpoints().count()), (2, 1));
        },
    );
}

pub fn request_waits_while_the_handler_holds<T: Named>(stage: Stage<T>) {
    stage.apart(
        &|a| {
            let name = a.hear();
            let peer = a.connect_peer(Connect::listener(name));
            a.meet();
            assert_eq!(a.info().state, EndpointState::Connecting);
            a.meet();
            assert_eq!(a.event(peer), EventKind::Connected);
        },
        &|b| {
            b.log().holds = true;
            listen(b);
            b.until(|b| b.stats().endpoints.used == 1);
            b.run_briefly();
            b.meet();
            b.meet();
            b.log().holds = false;
            b.accept_peer();
        },
    );
}

pub fn client_retries_an_absent_listener_until_its_deadline<T: Named>(stage: Stage<T>) {
    stage.apart(
        &|a| {
            let connect = Connect::listener(a.hear());
            a.meet();
            let peer = a.connect_peer(connect.retry_for(BRIEF));
            assert!(matches!(
                a.event(peer),
                EventKind::Failed(Error::Timeout | Error::Unreachable)
            ));
            a.release(peer).unwrap();
            let peer = a.connect_peer(connect.retry_for(ample()));
            let send = a.post_tagged(1, 8).pending();
            a.assert_pending(send);
            a.meet();
            assert_eq!(a.event(peer), EventKind::Connected);
            send.done(a);
        },
        &|b| {
            let (listener, name) = listen(b);
            b.stop_listening(listener).unwrap();
            b.meet();
            b.meet();
            b.listen(&name).unwrap();
            b.accept_peer();
            b.expect_tagged(1, 8);
        },
    );
}

pub fn name_in_use_is_an_error_and_its_listener_goes_on<T: Named>(stage: Stage<T>) {
    stage.apart(
        &|a| {
            let name = a.hear();
            assert!(a.listen(&name).is_err());
            let peer = a.connect_peer(Connect::listener(name));
            assert_eq!(a.event(peer), EventKind::Connected);
        },
        &|b| {
            listen(b);
            b.accept_peer();
        },
    );
}
