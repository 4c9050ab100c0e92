import numpy
import pytest

import spinwire

LENGTHS = [0, 8, 5000, 20_000, 3 << 20]


def pattern(length):
    return numpy.random.default_rng(length).bytes(length)


def test_every_length_arrives_exactly(with_child):
    def echo(worker, peer):
        for _ in LENGTHS:
            peer.send(peer.recv(tag=7), tag=8)

    peer, _ = with_child(echo)
    buffer = bytearray(max(LENGTHS))
    for length in LENGTHS:
        peer.send(pattern(length), tag=7)
        assert peer.recv_into(buffer, tag=8) == length
        assert buffer[:length] == pattern(length)


def test_active_messages_keep_their_order_and_end_with_the_connection(with_child, worker):
    def send(worker, peer):
        for number, length in enumerate(LENGTHS):
            peer.send_active(pattern(length), number, header=b"head")

    peer, _ = with_child(send)
    for number, length in enumerate(LENGTHS):
        message = (peer if number % 2 else worker).recv_active()
        assert (message.peer, message.id, message.header, message.data) == (peer, number, b"head", pattern(length))
    with pytest.raises(spinwire.ConnectionClosedError):
        peer.recv_active()
    assert peer.closed


def test_mask_picks_a_message_and_the_envelope_names_it(looped):
    worker, peer = looped
    peer.send(b"other", tag=0x27)
    peer.send(b"wanted", tag=0x17)
    buffer = bytearray(8)
    envelope = worker.recvfrom_into(buffer, tag=0x10, mask=0xF0)
    assert (envelope.peer, envelope.tag, buffer[: envelope.nbytes]) == (peer, 0x17, b"wanted")
    assert len({peer, envelope.peer}) == 1
    assert peer.recv(mask=0) == b"other"


def test_received_buffer_is_writable_and_outlives_its_worker(looped):
    worker, peer = looped
    peer.send(numpy.arange(4.0))
    array = numpy.frombuffer(peer.recv())
    worker.close()
    array += 1
    assert array.flags.aligned and array.tolist() == [1, 2, 3, 4]


def test_short_buffer_holds_the_start(looped):
    _, peer = looped
    peer.send(b"too long")
    buffer = bytearray(3)
    with pytest.raises(spinwire.TruncatedError, match="too short") as raised:
        peer.recv_into(buffer)
    assert (raised.value.nbytes, buffer) == (8, b"too")


def test_timeout_loses_no_message(with_child):
    def send(worker, peer):
        peer.recv()
        for number in range(60):
            peer.send(numpy.full([1, 3000, 200_000][number % 3], number))

    peer, _ = with_child(send)
    with pytest.raises(TimeoutError):
        peer.recv(timeout=0.01)
    peer.send(b"")
    array, number = numpy.empty(200_000, int), 0
    while number < 60:
        try:
            count = peer.recv_into(array, timeout=0) // array.itemsize
        except TimeoutError:
            continue
        assert count == [1, 3000, 200_000][number % 3] and (array[:count] == number).all()
        number += 1


def test_synchronous_send_waits_for_its_receive(looped):
    _, peer = looped
    with pytest.raises(TimeoutError):
        peer.send(b"once", synchronous=True, timeout=0.01)
    assert peer.recv() == b"once"


@pytest.mark.parametrize("is_shared", [False, True])
def test_remote_memory_is_written_read_and_updated(with_child, worker, is_shared):
    def reach(worker, peer):
        key = peer.recv()
        peer.put(numpy.array([5, 6]), key, 16)
        assert peer.atomic("add", 43, key) == 0
        peer.fence()
        assert peer.atomic("add", -1, key) == 43
        assert peer.compare_swap(0, 9, key, 8, bits=32) == 0
        peer.flush()
        back = numpy.zeros(2, int)
        peer.get_into(back, key, 16)
        assert back.tolist() == [5, 6]
        with pytest.raises(IndexError):
            peer.put(b"x", key, 32)
        with pytest.raises(OverflowError):
            peer.atomic("add", 1 << 32, key, bits=32)
        peer.send(b"done")

    peer, _ = with_child(reach)
    words = numpy.frombuffer(worker.allocate_shared(32), int) if is_shared else numpy.zeros(4, int)
    with worker.register(words, "rwa") as region:
        peer.send(region.key)
        peer.recv()
    assert words.tolist() == [42, 9, 5, 6]


def test_region_keeps_its_rights_and_its_key_goes_stale(looped):
    worker, peer = looped
    region = worker.register(bytearray(8), "r")
    with pytest.raises(PermissionError):
        peer.put(b"x", region.key)
    region.close()
    region.close()
    with pytest.raises(ValueError, match="no region"):
        peer.get_into(bytearray(1), region.key)
