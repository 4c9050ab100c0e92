"""A parent hands NumPy arrays to three processes, and collects their sums as they come."""

import multiprocessing

import numpy

import spinwire

READY, ROWS, SUM = 1, 2, 3


def add_up(address: str) -> None:
    with spinwire.Worker() as worker:
        parent = worker.connect(address)
        parent.send(b"", tag=READY)
        rows = numpy.frombuffer(parent.recv(tag=ROWS))
        parent.send(rows.sum(keepdims=True), tag=SUM)


def main() -> None:
    with spinwire.Worker() as worker:
        children = [multiprocessing.Process(target=add_up, args=[worker.address]) for _ in range(3)]
        for child in children:
            child.start()
        for rows in numpy.arange(30.0).reshape(3, 10):
            _, envelope = worker.recvfrom(tag=READY, timeout=60)
            envelope.peer.send(rows, tag=ROWS)
        sums = numpy.empty((3, 1))
        for row in sums:
            worker.recvfrom_into(row, tag=SUM, timeout=60)
    for child in children:
        child.join()
    print("sums:", sorted(sums.ravel().tolist()))


if __name__ == "__main__":
    main()
