"""What may be sent or received into, and for how long it is held."""

import array
import gc
import sys
import threading
import weakref

import numpy
import pytest


@pytest.mark.parametrize(
    "data",
    [
        array.array("i", [1, 2]),
        numpy.asfortranarray(numpy.arange(6).reshape(2, 3)),
        numpy.array(["2020-01-02"], "datetime64[ns]"),
        numpy.array([(1, 2.5)], [("Open", "i4"), ("b", "f8")]),
        numpy.array(7),
    ],
)
def test_any_contiguous_buffer_is_sent_and_received(looped, data):
    _, peer = looped
    back = numpy.zeros_like(data)
    peer.send(data)
    peer.recv_into(back)
    assert (back == data).all()


@pytest.mark.parametrize(
    "buffer",
    [
        b"read-only",
        numpy.zeros(16, "u1")[::2],
        memoryview(bytearray(16))[::2],
        numpy.array([None]),
        numpy.array([(None,)], [("a", object)]),
        numpy.array(["text"], numpy.dtypes.StringDType()),
        "text",
        None,
    ],
)
def test_unfit_buffer_is_refused_and_takes_no_message(looped, buffer):
    worker, peer = looped
    peer.send(b"\xff" * 8)
    for call in peer.recv_into, worker.recvfrom_into, worker.register:
        with pytest.raises((BufferError, TypeError, ValueError)):
            call(buffer)
    assert peer.recv() == b"\xff" * 8


def test_non_contiguous_buffer_is_not_sent(looped):
    with pytest.raises(ValueError, match="contiguous"):
        looped[1].send(numpy.zeros(16)[::2])


def test_buffer_is_released_when_its_call_ends(looped):
    _, peer = looped
    buffer = bytearray(8)
    before = sys.getrefcount(buffer)
    peer.send(buffer)
    peer.recv_into(buffer)
    with pytest.raises(TimeoutError):
        peer.recv_into(buffer, timeout=0)
    buffer.clear()
    assert sys.getrefcount(buffer) == before


def test_buffer_cannot_be_resized_under_a_waiting_receive(looped):
    _, peer = looped
    buffer = bytearray(8)
    receiver = threading.Thread(target=peer.recv_into, args=[buffer])
    receiver.start()
    with pytest.raises(BufferError):
        while True:
            buffer.append(0)
            buffer.pop()
    peer.send(b"12345678")
    receiver.join()
    assert buffer[:8] == b"12345678"


def test_buffer_of_a_send_that_timed_out_lives_until_it_is_received(looped):
    _, peer = looped
    peer.flush()
    data = numpy.full(1 << 20, 7, "u1")
    alive = weakref.ref(data)
    with pytest.raises(TimeoutError):
        peer.send(data, timeout=0.01)
    del data
    gc.collect()
    assert alive() is not None
    assert peer.recv() == b"\7" * (1 << 20)
    peer.flush()
    assert alive() is None


def test_registered_buffer_is_held_until_its_worker_closes(looped):
    worker, _ = looped
    buffer = bytearray(8)
    worker.register(buffer)
    with pytest.raises(BufferError):
        buffer.clear()
    worker.close()
    buffer.clear()


def test_buffer_whose_release_calls_the_worker_does_not_deadlock(looped):
    worker, peer = looped

    class Loud(bytearray):
        def __del__(self):
            peer.send(b"freed")

    worker.register(Loud(8)).close()
    assert peer.recv() == b"freed"
