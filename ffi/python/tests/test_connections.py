import os
import socket
import time

import pytest

import spinwire


@pytest.mark.parametrize("kind", ["local", "path", "port"])
def test_listener_is_reached_by_its_name(fork, tmp_path, kind):
    def call(name):
        with spinwire.Worker() as worker, worker.connect(name, private_data=b"token") as server:
            server.send(b"hello")

    name = {"local": f"python-{os.getpid()}", "path": tmp_path / "s", "port": "127.0.0.1:0"}[kind]
    with spinwire.Worker() as worker, worker.listen(name) as listener:
        fork(call, listener.name)
        client = listener.accept()
        assert (client.recv(), client.private_data, client.transport) == (b"hello", b"token", "shm")
        with pytest.raises(EOFError):
            client.recv()
    with pytest.raises(ValueError, match="closed"):
        listener.accept()


def test_absent_listener_is_refused_or_waited_for(fork):
    def serve(name):
        time.sleep(0.1)
        with spinwire.Worker() as worker:
            worker.listen(name).accept().send(b"late")

    worker, name = spinwire.Worker(), f"python-{os.getpid()}"
    with pytest.raises(ConnectionRefusedError):
        worker.connect(name)
    with pytest.raises(TimeoutError):
        worker.connect(name, timeout=0.02)
    fork(serve, name)
    assert worker.connect(name, timeout=60).recv() == b"late"


def test_connecting_by_address_waits_for_no_call_of_the_other_side():
    first, second = spinwire.Worker(), spinwire.Worker()
    assert not first.connect(f' "{second.address}"\n').closed
    second.close()
    with pytest.raises(ConnectionRefusedError):
        spinwire.Worker().connect(second.address)


def test_killed_peer_is_a_reset_after_its_messages(with_child):
    def hang(worker, peer):
        peer.send(b"last", tag=1)
        peer.send(b"", tag=2)
        time.sleep(600)

    peer, child = with_child(hang)
    child.is_checked = False
    peer.recv(tag=2)
    child.kill()
    with pytest.raises(ConnectionResetError):
        peer.recv(tag=3)
    assert peer.recv(tag=1) == b"last"


def test_port_in_use_is_an_os_error():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(OSError, match="in use") as raised:
        spinwire.Worker().listen(f"127.0.0.1:{taken.getsockname()[1]}")
    assert raised.value.errno == 98


def test_closed_worker_refuses_every_call_and_keeps_no_descriptor():
    before = set(os.listdir("/proc/self/fd"))
    worker = spinwire.Worker()
    peer = worker.connect(worker.address)
    worker.close()
    assert set(os.listdir("/proc/self/fd")) <= before
    calls = [peer.recv, peer.flush, peer.fence, peer.recv_active, worker.recvfrom, worker.progress]
    for call in [*calls, lambda: peer.send(b"x"), lambda: worker.listen("x"), lambda: worker.connect("x")]:
        with pytest.raises(ValueError, match="the worker is closed"):
            call()
    peer.close()
    worker.close()
    assert worker.closed and peer.closed


@pytest.mark.parametrize(
    "settings",
    [{"credit_bytes": "1 MiB"}, {"tcp_timeout": 5}, {"greeting_timeout": 0.5}, {"port": None}, {"grows": True}],
)
def test_settings_are_taken_as_python_writes_them(settings):
    assert not spinwire.Worker(**settings).closed


@pytest.mark.parametrize(
    ("call", "kind", "cause"),
    [
        (lambda worker, peer: spinwire.Worker(peer=3), ValueError, "did you mean `peers`"),
        (lambda worker, peer: spinwire.Worker(peers=0), ValueError, "peers"),
        (lambda worker, peer: spinwire.Worker(may_sleep=False), ValueError, "spin"),
        (lambda worker, peer: worker.connect(worker.address[:-3]), ValueError, "address"),
        (lambda worker, peer: worker.connect("tcp://a:1"), ValueError, "scheme"),
        (lambda worker, peer: worker.connect(7), TypeError, "str"),
        (lambda worker, peer: worker.register(bytearray(8), "x"), ValueError, "access"),
        (lambda worker, peer: worker.allocate_shared(1 << 60), MemoryError, "cannot get"),
        (lambda worker, peer: peer.send(b"", tag=-1), OverflowError, "negative"),
        (lambda worker, peer: peer.recv(timeout=-1), ValueError, "seconds"),
        (lambda worker, peer: peer.recv(timeout=float("nan")), ValueError, "seconds"),
        (lambda worker, peer: peer.send_active(b"", header=bytes(17)), ValueError, "16 B"),
        (lambda worker, peer: peer.put(b"", b"short"), ValueError, "32 bytes"),
    ],
)
def test_bad_argument_is_an_exception_that_names_the_cause(looped, call, kind, cause):
    with pytest.raises(kind, match=cause):
        call(*looped)
