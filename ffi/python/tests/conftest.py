import multiprocessing
import signal

import pytest

import spinwire

SETTINGS = {
    "shm": {"transports": ["shm"]},
    "tcp": {"transports": ["tcp"], "port": 0, "interfaces": ["lo"]},
}


@pytest.fixture(params=SETTINGS)
def settings(request):
    return SETTINGS[request.param]


@pytest.fixture
def worker(settings):
    worker = spinwire.Worker(**settings)
    yield worker
    worker.abort()


@pytest.fixture
def looped():
    """A worker, and its connection to itself."""
    worker = spinwire.Worker()
    yield worker, worker.connect(worker.address)
    worker.abort()


@pytest.fixture
def fork():
    """Runs a function in a forked child. It must succeed, unless the test clears its `is_checked`."""
    children = []

    def start(function, *args):
        child = multiprocessing.get_context("fork").Process(target=function, args=args)
        child.start()
        child.is_checked = True
        children.append(child)
        return child

    yield start
    for child in children:
        child.join(60 if child.is_checked else 0)
        code = child.exitcode
        child.kill()
        child.join()
        assert code == 0 or not child.is_checked


@pytest.fixture
def with_child(fork, worker, settings):
    """Runs `function(worker, peer)` in a child, and returns the connection to it and its process."""

    def start(function):
        def main(address):
            with spinwire.Worker(**settings) as own:
                peer = own.connect(address)
                peer.send(b"", tag=99)
                function(own, peer)

        child = fork(main, worker.address)
        return worker.recvfrom(tag=99)[1].peer, child

    return start


@pytest.fixture(autouse=True, scope="session")
def ctrl_c_is_heard():
    """A shell starts a background job with SIGINT ignored."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
