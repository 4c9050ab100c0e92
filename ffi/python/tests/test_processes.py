"""Threads, signals and forks."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import spinwire


def test_threads_share_a_worker(with_child):
    def echo(worker, peer):
        for _ in range(4 * 100):
            data, envelope = worker.recvfrom(mask=0)
            peer.send(data, envelope.tag)

    def ask(tag):
        for number in range(100):
            question = bytes([number]) * [8, 100_000][number % 10 == 0]
            peer.send(question, tag)
            assert peer.recv(tag) == question

    peer, _ = with_child(echo)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(ask, range(4)))


def test_closing_ends_the_waits_of_other_threads(looped):
    worker, peer = looped
    listener = worker.listen(f"python-{os.getpid()}")
    with ThreadPoolExecutor(4) as pool:
        waits = [pool.submit(wait) for wait in (listener.accept, worker.recvfrom, peer.recv)]
        serving = pool.submit(worker.progress, float("inf"))
        time.sleep(0.05)
        listener.close()
        assert "listener is closed" in str(waits[0].exception())
        worker.abort()
        assert all("worker is closed" in str(wait.exception()) for wait in [*waits[1:], serving])


def test_idle_wait_sleeps(looped):
    start = time.process_time()
    with pytest.raises(TimeoutError):
        looped[1].recv(timeout=0.5)
    assert time.process_time() - start < 0.1


@pytest.mark.parametrize("spin", [0, float("inf")])
def test_ctrl_c_ends_a_wait_that_has_released_the_gil(spin):
    with spinwire.Worker(spin=spin) as worker:
        peer = worker.connect(worker.address)
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
            peer.recv()
        peer.send(b"after")
        assert peer.recv() == b"after"


def test_signal_handler_may_use_the_worker_that_waits(looped):
    _, peer = looped
    earlier = signal.signal(signal.SIGUSR1, lambda *_: peer.send(b"signal"))
    try:
        threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGUSR1]).start()
        assert peer.recv() == b"signal"
    finally:
        signal.signal(signal.SIGUSR1, earlier)


def test_child_forked_under_traffic_gets_an_exception_and_harms_nothing(with_child, fork):
    def echo(worker, peer):
        while data := peer.recv():
            peer.send(data)

    def talk():
        while not stop.is_set():
            peer.send(bytes(100_000))
            assert peer.recv() == bytes(100_000)
        peer.send(b"")

    def misuse():
        for call in peer.recv, lambda: peer.send(b"x"):
            with pytest.raises(RuntimeError, match="forked"):
                call()
        peer.close()
        with spinwire.Worker() as own:
            own.connect(own.address).flush()

    (peer, _), stop = with_child(echo), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        talking = pool.submit(talk)
        for _ in range(10):
            fork(misuse).join()
        stop.set()
        talking.result()


@pytest.mark.parametrize("name", [f"python-{os.getpid()}", "127.0.0.1:0"])
def test_child_does_not_keep_its_dead_parents_listener_open(fork, name):
    def parent():
        listener = spinwire.Worker().listen(name)

        def child():
            theirs.send(listener.name)
            theirs.recv()
            theirs.send("still here")

        multiprocessing.get_context("fork").Process(target=child).start()
        os.kill(os.getpid(), signal.SIGKILL)

    ours, theirs = multiprocessing.Pipe()
    dying = fork(parent)
    dying.is_checked = False
    bound = ours.recv()
    try:
        while dying.exitcode is None:
            time.sleep(0.01)
        assert spinwire.Worker().listen(bound).name == bound
    finally:
        ours.send("end")
    assert ours.recv() == "still here"


def test_interpreter_exits_while_a_daemon_thread_waits():
    program = """if True:
        import spinwire, threading, time
        worker = spinwire.Worker()
        threading.Thread(target=worker.recvfrom_into, args=[bytearray(8)], daemon=True).start()
        region = worker.register(bytearray(8))
        time.sleep(0.05)
    """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")
