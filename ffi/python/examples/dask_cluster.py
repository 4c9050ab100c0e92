"""Times a transpose and a shuffle on a local Dask cluster, over tcp:// and spinwire://, and compares the results."""

import statistics
import time
from collections.abc import Callable

import dask.array
import dask.datasets
import pandas
from distributed import Client, LocalCluster, wait

REPEATS = 3


def timed(name: str, work: Callable[[], object]) -> object:
    seconds = []
    for _ in range(1 + REPEATS):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    print(f"  {name}: {statistics.median(seconds[1:]):.2f} s")
    return result


def run(protocol: str) -> list[object]:
    cluster = LocalCluster(
        protocol=protocol,
        host="127.0.0.1",
        n_workers=2,
        threads_per_worker=1,
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    )
    with cluster, Client(cluster):
        print(cluster.scheduler_address)
        array = dask.array.random.default_rng(1).integers(100, size=(8000, 8000), chunks=1000).persist()
        table = dask.datasets.timeseries(end="2000-01-25", dtypes={"id": int, "x": float, "y": float}, seed=1).persist()
        wait([array, table])
        return [
            timed("transpose of 512 MB", lambda: (array * array.T).sum(axis=0).compute().tolist()),
            timed("shuffle of 2 million rows", lambda: table.shuffle("id").map_partitions(checksum).compute().tolist()),
        ]


def checksum(partition: pandas.DataFrame) -> int:
    return int(pandas.util.hash_pandas_object(partition).sum())


if __name__ == "__main__":
    if run("tcp") != run("spinwire"):
        raise SystemExit("the results differ")
    print("the results are the same")
