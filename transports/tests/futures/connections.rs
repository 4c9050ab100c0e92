//! Connections begin, end and are released.

use std::task::Waker;

use crate::support::*;

fn listen(worker: &AsyncWorker) -> AsyncListener {
    let local = format!("futures-{}", worker.address().id());
    let listen = |name: &str| worker.listen(&name.parse().unwrap());
    // A worker without `shm` has no local names.
    listen(&local).or_else(|_| listen("127.0.0.1:0")).unwrap()
}

#[test]
fn dropping_a_listeners_connection_closes_it_after_its_messages() {
    on_each_runtime(async |client, server| {
        let listener = listen(&server);
        let peer = client.connect_with(Connect::listener(listener.name())).await.unwrap();
        peer.clone().send_tagged(7, Buffer::copy_of(b"first")).await.unwrap();
        peer.send_tagged(7, Buffer::copy_of(b"last")).await.unwrap();
        drop(peer);

        let peer = listener.accept().await.unwrap();
        assert_eq!(peer.recv_tagged_alloc(7).await.unwrap().data(), b"first");
        assert_eq!(peer.recv_tagged_alloc(7).await.unwrap().data(), b"last");
        assert_eq!(peer.recv_tagged_alloc(7).await.unwrap_err(), Error::Closed);
        drop(peer);
        assert_eq!(server.with(|cx| Ok(cx.endpoints().count())), Ok(0));
    });
}

#[test]
fn dropping_a_listener_closes_its_backlog_and_frees_its_name() {
    on_each_runtime(async |client, server| {
        let listener = listen(&server);
        let connect = Connect::listener(listener.name());
        let peer = client.connect_with(connect).await.unwrap();
        drop(listener);
        assert!(peer.messages().recv().await.is_none());
        assert_eq!(client.connect_with(connect).await.unwrap_err(), Error::Unreachable);
    });
}

#[test]
fn abort_ends_every_wait_on_both_sides() {
    let (mut drivers, to_b, to_a) = Drivers::connected(TransportKind::Shm);
    let waits = [&to_b, &to_a].map(|peer| {
        (
            Task::started(peer.recv_tagged(7, Buffer::zeroed(8))),
            Task::started(peer.recv_tagged_alloc(7)),
            Task::started(async { peer.messages().recv().await.map(|it| it.unwrap_err()) }),
        )
    });
    to_b.abort();
    let errors = waits.map(|(given, owned, message)| {
        let given = drivers.finish(given).unwrap_err().error;
        (given, drivers.finish(owned).unwrap_err(), drivers.finish(message))
    });
    assert_eq!(errors[0], (Error::Cancelled, Error::Closed, None));
    assert_eq!(errors[1], (Error::PeerLost, Error::PeerLost, Some(Error::PeerLost)));
}

#[test]
fn peer_that_nobody_holds_is_released_once_its_messages_are_taken() {
    let (mut drivers, to_b, to_a) = Drivers::connected(TransportKind::Shm);
    let (server, endpoint) = (to_a.worker().clone(), to_a.endpoint());
    drop(to_a);
    drivers.run(to_b.send_tagged(7, Buffer::copy_of(b"tagged"))).unwrap();
    drivers.run(to_b.send(1, Buffer::copy_of(b"active"))).unwrap();
    drivers.run(to_b.close(PATIENCE)).unwrap();
    let state = || server.with(|cx| cx.endpoint_info(endpoint).map(|info| info.state));
    drivers.until(|| state() == Ok(EndpointState::Closed));

    assert_eq!(drivers.run(server.recv_tagged_alloc(7)).unwrap().data(), b"tagged");
    drivers.turn();
    assert_eq!(drivers.run(server.messages().recv()).unwrap().unwrap().data(), b"active");
    drivers.until(|| state().is_err());
    assert_eq!(drivers.run(server.peer(endpoint).flush()), Err(Error::Closed));
}

#[test]
fn driver_closes_and_finishes_when_the_last_handle_is_dropped() {
    let (mut drivers, to_b, to_a) = Drivers::connected(TransportKind::Tcp);
    drop(to_b);
    assert!(drivers.run(to_a.messages().recv()).is_none());
    let start = Instant::now();
    while drivers.0[0].turn(Waker::noop()) != Turn::Finished {
        drivers.turn();
        assert!(start.elapsed() < PATIENCE);
    }
}

#[test]
fn dropping_the_driver_fails_every_future() {
    let (drivers, to_b, _to_a) = Drivers::connected(TransportKind::Shm);
    let mut receiving = Task::started(to_b.recv_tagged(7, Buffer::zeroed(8)));
    let mut reading = Task::started(async { to_b.worker().messages().recv().await });
    drop(drivers);
    assert!(matches!(receiving.poll(), Some(Err(Failed { error: Error::Unavailable(_), .. }))));
    assert!(matches!(reading.poll(), Some(Some(Err(Error::Unavailable(_))))));
    assert!(matches!(Task::new(to_b.flush()).poll(), Some(Err(Error::Unavailable(_)))));
}

#[tokio::test]
async fn tokio_refuses_a_worker_that_may_not_sleep() {
    let (_worker, driver) = AsyncWorker::new(Builder::ignoring_environment().build().unwrap());
    assert!(driver.run_on_tokio().is_err_and(|error| error.to_string().contains("may_sleep")));
}
