import asyncio
import os
import time

import numpy
import pytest

import spinwire
import spinwire.asyncio

NAME = f"python-topic-{os.getpid()}"


def test_reliable_subscriber_that_came_first_gets_everything(fork, settings):
    def publish():
        with spinwire.Worker(**settings) as worker, worker.publisher(name, ring_bytes=4096) as publisher:
            while not publisher.subscribers():
                worker.progress(0.01)
            for number in range(1, 501):
                assert publisher.publish(numpy.full(10, number), tag=number) == number

    with spinwire.Worker(**settings) as worker:
        with worker.publisher("127.0.0.1:0" if "port" in settings else NAME) as earlier:
            name = earlier.name
        subscriber = worker.subscriber(name, mode="reliable")
        fork(publish)
        messages = [(it.sequence, it.tag, it.missed, numpy.frombuffer(it.data, int)[9]) for it in subscriber]
    assert messages == [(number, number, 0, number) for number in range(1, 501)]


def test_each_mode_start_and_filter_gets_its_messages():
    with spinwire.Worker() as worker:
        publisher = worker.publisher(NAME, ring_bytes=4096)
        lossy, latest = worker.subscriber(NAME), worker.subscriber(NAME, mode="latest")
        lossy.wait_joined()
        latest.wait_joined()
        for number in range(1, 201):
            publisher.publish(b"tick", tag=number)
        first, newest = lossy.recv(), latest.recv()
        assert first.missed == first.sequence - 1 > 0
        assert (newest.sequence, newest.missed, newest.data) == (200, 199, b"tick")
        assert worker.subscriber(NAME, start=190, tag=3, mask=3).recv().sequence == 191
        assert worker.subscriber(NAME, start=190, mask=3).recv().sequence == 192
        assert worker.subscriber(NAME, start="oldest").recv().sequence == first.sequence
        with pytest.raises(TimeoutError):
            latest.recv(timeout=0.01)
        with pytest.raises(ValueError, match="limit"):
            publisher.publish(bytes(4096))
        with pytest.raises(ValueError, match="reliable"):
            worker.subscriber(NAME, mode="sure")


def test_stalled_reliable_subscriber_is_seen_and_evicted():
    with spinwire.Worker() as worker:
        publisher = worker.publisher(NAME, ring_bytes=4096)
        subscriber = worker.subscriber(NAME, mode="reliable")
        subscriber.wait_joined()
        with pytest.raises(TimeoutError):
            while True:
                last = publisher.publish(b"tick", timeout=0.01)
        (stalled,) = publisher.subscribers()
        assert (stalled.mode, stalled.lag) == ("reliable", last)
        assert publisher.evict(stalled.id)
        assert publisher.publish(b"tick") == last + 1
        with pytest.raises(ConnectionResetError, match="evict"):
            list(subscriber)


def test_publisher_left_by_an_exception_does_not_look_complete():
    async def under_asyncio():
        async with asyncio.timeout(60), spinwire.asyncio.Worker() as worker:
            subscriber = worker.subscriber(NAME)
            with pytest.raises(KeyError):
                async with worker.publisher(NAME):
                    await subscriber.wait_joined()
                    raise KeyError
            with pytest.raises(ConnectionResetError):
                await subscriber.recv()

    with spinwire.Worker() as worker:
        subscriber = worker.subscriber(NAME)
        with pytest.raises(KeyError), worker.publisher(NAME) as publisher:
            subscriber.wait_joined()
            publisher.publish(b"tick")
            raise KeyError
        assert subscriber.recv().data == b"tick"
        with pytest.raises(ConnectionResetError):
            subscriber.recv()
        with pytest.raises(spinwire.ConnectionClosedError):
            publisher.publish(b"tick")
    asyncio.run(under_asyncio())


def test_child_does_not_keep_its_parents_topic_open(fork):
    def hold():
        with pytest.raises(RuntimeError, match="forked"):
            publisher.publish(b"tick")
        own = spinwire.Worker()
        own.connect(address).send(b"")
        time.sleep(600)

    worker, other = spinwire.Worker(), spinwire.Worker()
    publisher, address = worker.publisher(NAME), other.address
    fork(hold).is_checked = False
    other.recvfrom()
    worker.abort()
    other.publisher(NAME).close()


def test_asyncio_iterates_until_the_close():
    async def main():
        async with asyncio.timeout(60), spinwire.asyncio.Worker() as a, spinwire.asyncio.Worker() as b:
            publisher, subscriber = a.publisher(NAME, ring_bytes=4096), b.subscriber(NAME, mode="reliable")
            await subscriber.wait_joined()

            async def publish():
                async with publisher:
                    for number in range(300):
                        await publisher.publish(b"tick")
                        if number % 100 == 0:
                            await asyncio.sleep(0.005)

            publishing = asyncio.create_task(publish())
            assert [message.sequence async for message in subscriber] == list(range(1, 301))
            await publishing

    asyncio.run(main())
