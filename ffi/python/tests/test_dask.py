import asyncio
import contextlib
import os
import signal

import dask.array
import dask.dataframe
import numpy
import pandas
import pytest
from distributed import Client, LocalCluster, wait
from distributed.comm import CommClosedError, connect, listen
from distributed.protocol import to_serialize

ANY_PORT = "spinwire://127.0.0.1:0"


@contextlib.asynccontextmanager
async def listening():
    accepted = asyncio.Queue()
    async with asyncio.timeout(60), listen(ANY_PORT, accepted.put) as listener:

        async def pair():
            return await connect(listener.contact_address), await accepted.get()

        yield listener, pair


def test_comms_to_one_listener_are_independent():
    async def main():
        async with listening() as (_, pair):
            (first, first_end), (second, second_end) = await pair(), await pair()
            assert first.same_host and first_end.same_host and first.extra_info == {"transport": "shm"}
            long = numpy.arange(1 << 20)
            for number in range(2000):
                await first.write({"number": number})
            await first.write({"long": to_serialize(long), "empty": to_serialize(long[:0])})
            await first.close()

            await second_end.write("passes")
            assert await second.read() == "passes"
            assert [(await first_end.read())["number"] for _ in range(2000)] == list(range(2000))
            message = await first_end.read()
            assert (message["long"] == long).all() and message["long"].flags.writeable and message["empty"].size == 0
            for call in first_end.read, first.read, lambda: first_end.write("late"):
                with pytest.raises(CommClosedError):
                    await call()

            reading = asyncio.gather(second.read(), second_end.read(), return_exceptions=True)
            await asyncio.sleep(0)
            second.abort()
            assert [type(error) for error in await reading] == [CommClosedError] * 2

    asyncio.run(main())


def test_stopped_listener_keeps_its_comms_and_takes_no_more():
    async def main():
        async with listening() as (listener, pair):
            client, server = await pair()
            listener.stop()
            with pytest.raises(OSError):
                await connect(listener.contact_address, timeout=0.2)
            await client.write("still")
            assert await server.read() == "still"

    asyncio.run(main())


def test_nothing_stays_open_once_comms_and_listeners_are_closed():
    async def main():
        before = set(os.listdir("/proc/self/fd"))
        async with listening() as (_, pair):
            for _ in range(20):
                client, _ = await pair()
                await client.close()
        async with asyncio.timeout(60):
            while len(os.listdir("/proc/self/fd")) > len(before):
                await asyncio.sleep(0.01)

    asyncio.run(main())


def test_required_encryption_is_refused():
    with pytest.raises(RuntimeError, match="encryption"):
        listen(ANY_PORT, print, require_encryption=True)


def test_cluster_transposes_shuffles_and_survives_a_killed_worker():
    matrix = numpy.random.default_rng(1).random((1000, 1000))
    table = pandas.DataFrame({"key": numpy.arange(40_000) % 97, "value": numpy.arange(40_000)})
    options = {"n_workers": 2, "threads_per_worker": 1, "scheduler_kwargs": {"dashboard": False}}
    with (
        # Dask keeps calling a killed worker for this long.
        dask.config.set({"distributed.comm.timeouts.connect": "10s"}),
        LocalCluster(protocol="spinwire", host="127.0.0.1", dashboard_address="127.0.0.1:0", **options) as cluster,
        Client(cluster) as client,
    ):
        pids = client.run(os.getpid)
        assert all(address.startswith("spinwire://") for address in [*pids, cluster.scheduler_address])
        array = dask.array.from_array(matrix, chunks=250).persist()
        wait(array)
        for is_second_round in False, True:
            if is_second_round:
                os.kill(min(pids.values()), signal.SIGKILL)
            assert ((array + array.T).compute() == matrix + matrix.T).all()
            shuffled = dask.dataframe.from_pandas(table, npartitions=4).shuffle("key").compute()
            pandas.testing.assert_frame_equal(shuffled.sort_index(), table)
