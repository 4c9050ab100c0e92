import asyncio
import functools
import inspect
import os
import random
import time

import numpy
import pytest

import spinwire
import spinwire.asyncio


def in_loop(test):
    @functools.wraps(test)
    def run(**arguments):
        asyncio.run(asyncio.wait_for(test(**arguments), 60))

    return run


async def connected(settings):
    a, b = spinwire.asyncio.Worker(**settings), spinwire.asyncio.Worker(**settings)
    return a, b, *await asyncio.gather(a.connect(b.address), b.connect(a.address))


@pytest.mark.parametrize("name", spinwire.asyncio.__all__)
def test_both_forms_have_the_same_calls(name):
    def calls(kind):
        members = {name: member for name, member in inspect.getmembers(kind) if name[0] != "_" and name != "progress"}
        parameters = {name: inspect.signature(it).parameters if callable(it) else () for name, it in members.items()}
        return {name: [it for it in names if it != "timeout"] for name, names in parameters.items()}

    assert calls(getattr(spinwire, name)) == calls(getattr(spinwire.asyncio, name))


@in_loop
async def test_messages_and_remote_memory(settings):
    a, b, to_b, to_a = await connected(settings)
    async with a, b:
        long = numpy.arange(1 << 18)
        _, (data, envelope) = await asyncio.gather(to_b.send(long, tag=7), b.recvfrom(tag=7))
        assert (envelope.peer, envelope.nbytes) == (to_a, long.nbytes) and data == long.tobytes()

        words = numpy.zeros(2, int)
        async with b.register(words, "rwa") as region:
            await to_a.send_active(region.key, 3, header=b"key")
            message = await a.recv_active()
            assert (message.peer, message.id, message.header) == (to_b, 3, b"key")
            await to_b.put(numpy.array(5), message.data, 8)
            assert await to_b.atomic("add", 2, message.data) == 0
            assert await to_b.compare_swap(2, 4, message.data) == 2
            await to_b.flush()
            await to_b.get_into(long[:2], message.data)
        assert words.tolist() == long[:2].tolist() == [4, 5]


@in_loop
async def test_cancelled_receives_lose_nothing(settings):
    async def send():
        for number in range(150):
            await to_b.send(numpy.full([1, 3000, 100_000][number % 3], number))
            await asyncio.sleep(0)

    a, b, to_b, to_a = await connected(settings)
    async with a, b, asyncio.TaskGroup() as group:
        group.create_task(send())
        dice, number, cancelled = random.Random(1), 0, 0
        while number < 150:
            array = numpy.zeros(100_000, int)
            receiving = asyncio.create_task(to_a.recv_into(array) if dice.random() < 0.5 else to_a.recv())
            for _ in range(dice.randrange(1, 4)):
                await asyncio.sleep(0)
            if receiving.cancel():
                cancelled += 1
                continue
            got = receiving.result()
            values = array[: got // 8] if isinstance(got, int) else numpy.frombuffer(got, int)
            assert len(values) == [1, 3000, 100_000][number % 3] and (values == number).all()
            number += 1
    assert cancelled > 10


@in_loop
async def test_buffer_is_held_until_its_receive_is_cancelled():
    async with spinwire.asyncio.Worker() as worker:
        buffer = bytearray(8)
        receiving = asyncio.create_task(worker.recvfrom_into(buffer))
        await asyncio.sleep(0)
        with pytest.raises(BufferError):
            buffer.clear()
        receiving.cancel()
        await asyncio.wait([receiving])
        buffer.clear()


@in_loop
async def test_listener_serves_a_blocking_client_and_sleeps_meanwhile(fork):
    def call(name):
        time.sleep(0.5)
        with spinwire.Worker() as worker:
            worker.connect(name).send(b"hello")

    async with spinwire.asyncio.Worker() as worker, worker.listen(f"python-{os.getpid()}") as listener:
        fork(call, listener.name)
        start = time.process_time()
        client = await listener.accept()
        assert time.process_time() - start < 0.2
        assert await client.recv() == b"hello"
        with pytest.raises(spinwire.ConnectionClosedError):
            await client.recv()


@in_loop
async def test_host_is_connected_to_by_its_name():
    async with spinwire.asyncio.Worker() as a, spinwire.asyncio.Worker() as b, b.listen("127.0.0.1:0") as listener:
        peer = await a.connect(listener.name.replace("127.0.0.1", "localhost"))
        await peer.send(b"hello")
        assert await (await listener.accept()).recv() == b"hello"


@in_loop
async def test_closing_ends_every_wait():
    worker = spinwire.asyncio.Worker()
    waits = asyncio.gather(worker.recvfrom(), worker.recv_active(), return_exceptions=True)
    await asyncio.sleep(0.01)
    await worker.close()
    assert [str(error) for error in await waits] == ["the worker is closed"] * 2


@in_loop
async def test_sender_that_never_waits_lets_other_tasks_run():
    a, b, to_b, _ = await connected({})
    async with a, b:
        other = asyncio.create_task(asyncio.sleep(0))
        for _ in range(400):
            await to_b.send(b"")
        assert other.done()


def test_worker_refuses_another_loop():
    async def make():
        return spinwire.asyncio.Worker()

    worker = asyncio.run(make())
    with pytest.raises(RuntimeError, match="another event loop"):
        asyncio.run(worker.recvfrom())
    worker.abort()
