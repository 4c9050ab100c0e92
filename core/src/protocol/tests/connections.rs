//! Wireup and close.

use super::*;
use crate::protocol::accept::{Caller, Crossing};
use crate::protocol::close::Close;
use crate::protocol::wireup::{Next, receive_limits};
use crate::state::{Links, PendingEvents};
use crate::wire::{Rejection, VERSIONS};

const SECRET: u64 = 77;

fn config(id: u64) -> Config {
    Config::new(LIMITS, [id, SECRET, 0])
}

impl Rig {
    /// Connects to [`PEER`] by routes that fail for these reasons.
    fn connect(routes: &[Option<Error>]) -> (Self, Next) {
        let mut rig = Self::connecting();
        let (side, links) = (&mut rig.side, &mut Links::new(&mut Arena::leaked(1024), 2));
        side.transport.routes = routes.to_vec();
        side.endpoints.set_peer_id(0, Some(PEER));
        let address = Address { id: PEER, secret: SECRET, routes: Routes::NONE };
        rig.protocols.wireup.set_connect(Connect::address(&address));
        let next = rig.protocols.wireup.connect(&mut side.transport, links, &mut side.endpoints[0]);
        (rig, next)
    }

    fn after_hello(config: &Config) -> Self {
        let (mut rig, _) = Self::connect(&[None]);
        rig.protocols.wireup.send_hello(&mut rig.side.connection(), config).unwrap();
        rig
    }

    fn welcome(&mut self, config: &Config, from: WorkerId) -> Result<Next, Error> {
        let frame = Frame::Welcome { version: 1, from, limits: receive_limits(config) };
        let Side { transport, endpoints, .. } = &mut self.side;
        self.protocols.wireup.on_frame(transport, endpoints, 0, config, (frame, b"rank 3"))
    }

    fn crossing(&mut self, config: &Config) -> Crossing {
        let caller = Caller::check(config, None, VERSIONS, PEER, SECRET).unwrap();
        let may_be_crossed = |_| self.protocols.wireup.take_may_be_crossed();
        caller.crossing(config.worker_id(), &self.side.endpoints, may_be_crossed)
    }
}

#[test]
fn routes_are_tried_in_turn_and_the_most_telling_reason_is_given() {
    let (absent, unusable) = (Some(Error::Unreachable), Some(Error::Unavailable("no device")));
    let (rig, next) = Rig::connect(&[unusable, None]);
    assert_eq!((next, rig.protocols.wireup.passed_over().len()), (Next::Wait, 1));
    assert_eq!(Rig::connect(&[absent, unusable]).1, Next::Fail(Error::Unreachable));
    assert!(matches!(Rig::connect(&[Some(Error::Full)]).1, Next::Retry { .. }));
}

#[test]
fn endpoint_opens_with_its_ready_frame_and_only_to_the_worker_that_was_called() {
    let config = config(1);
    let mut rig = Rig::after_hello(&config);
    assert!(matches!(rig.side.only_frame(), Frame::Hello { secret: SECRET, .. }));
    assert_eq!(rig.welcome(&config, WorkerId::new(9)), Err(Error::WrongWorker));
    assert_eq!(rig.welcome(&config, PEER), Ok(Next::Wait));
    assert!(!rig.side.endpoint().is_open());
    rig.protocols.wireup.send_ready(&mut rig.side.connection(), &config).unwrap();
    assert_eq!(rig.side.endpoint().next_event(), Some(PendingEvents::CONNECTED));
    assert_eq!(*rig.protocols.wireup.peer_data(), *b"rank 3");
}

#[test]
fn caller_needs_the_secret_and_a_common_version() {
    let check = |versions, secret| Caller::check(&config(1), None, versions, PEER, secret).err();
    assert_eq!(check((1, 200), SECRET), None);
    assert_eq!(check((1, 1), 0), Some(Rejection::Error(Error::WrongWorker)));
    assert!(matches!(check((199, 200), SECRET), Some(Rejection::Error(Error::Version { .. }))));
}

#[test]
fn crossed_hellos_keep_the_link_of_the_greater_identity_even_if_one_is_late() {
    let (lesser, greater) = (config(1), config(3));
    assert_eq!(Rig::after_hello(&lesser).crossing(&lesser), Crossing::TakeTheirs(0));
    let mut rig = Rig::after_hello(&greater);
    assert_eq!(rig.crossing(&greater), Crossing::KeepOurs);
    rig.welcome(&greater, PEER).unwrap();
    assert_eq!([(); 2].map(|()| rig.crossing(&greater)), [Crossing::KeepOurs, Crossing::None]);
}

#[test]
fn other_private_data_is_another_login() {
    let login = |data| Connect::listener(()).private_data(PrivateData::new(data).unwrap());
    let mut wireup = Rig::connecting().protocols.wireup;
    wireup.set_connect(login(b"a"));
    assert!(wireup.serves(&login(b"a"), &config(1)) && !wireup.serves(&login(b"b"), &config(1)));
}

#[test]
fn close_waits_only_for_the_replies_before_its_flush_ended() {
    let (mut rig, mut close) = (Rig::open(|_| {}), Close::new(0));
    close.on_flushed(Some(4));
    close.on_reply_sent(3);
    assert!(!close.is_due());
    close.on_reply_sent(4);
    assert!(close.is_due());
    assert_eq!(close.status(&rig.protocols.flushes, Error::PeerLost), Err(Error::PeerLost));
    close.send(&mut rig.side.connection()).unwrap();
    assert_eq!(rig.side.only_frame(), Frame::Close);
    assert_eq!(close.status(&rig.protocols.flushes, Error::PeerLost), Ok(()));
    assert_eq!(close.status(&rig.protocols.flushes, Error::Timeout), Err(Error::Timeout));
}
