"""Runs Spinwire and UCX in turn, case by case."""
import csv
import sys
from dataclasses import astuple, dataclass, fields
from pathlib import Path
from statistics import median

from . import units
from .programs import UCX_SETTINGS, Programs

TESTS = ["tag-lat", "tag-bw"]
SPINWIRE = "spinwire"
# Within this share, two programs are level.
NOISE = 0.1
# A setting of UCX that is this much slower than its other one is not run again.
HOPELESS = 1.5
CONFIRMING_ROUNDS = 4


@dataclass(frozen=True)
class Case:
    transport: str
    test: str
    size: int
    depth: int = 0
    batch: bool = False


@dataclass(frozen=True)
class Point:
    """Medians over the rounds. `speedup` is the median of each round's ratio, above 1 if Spinwire is faster."""

    transport: str
    test: str
    size: int
    spinwire_ns: float
    ucx_ns: float
    ucx_setting: str
    speedup: float
    floor_ns: float
    rounds: int

    @property
    def is_behind(self) -> bool:
        return self.speedup < 1 - NOISE


def run_once(programs: Programs, case: Case, name: str, iters: int) -> float:
    if name != SPINWIRE:
        return programs.ucx_ns(UCX_SETTINGS[case.transport][name], case.test, case.size, iters, case.depth)
    options = f"--transport {case.transport} --size {case.size} --depth {case.depth} --iters {iters}"
    return programs.spinwire(f"{case.test} {options} --no-percentiles" + " --batch" * case.batch)["mean_ns"]


def compare(programs: Programs, case: Case, rounds: int, run_ns: float, expected_ns: dict[str, float]) -> Point:
    """`expected_ns` has each program's latest time for a message, from which the length of a run follows."""
    times: dict[str, list[float]] = {name: [] for name in [SPINWIRE, *UCX_SETTINGS[case.transport]]}
    floors: list[float] = []
    legs = 1 if case.test == "tag-bw" else 2
    while True:
        floors.append(programs.floor_ns())
        for name in list(times)[:: 1 if len(floors) % 2 else -1]:
            if name not in expected_ns:
                expected_ns[name] = run_once(programs, case, name, max(4, min(1000, (4 << 20) // (case.size + 1))))
            # At least 10, so that the untimed tenth touches both buffers of a window of two.
            iters = max(10 if legs == 1 else 3, int(run_ns / legs / expected_ns[name]))
            expected_ns[name] = run_once(programs, case, name, iters)
            times[name].append(expected_ns[name])
        ours = times[SPINWIRE]
        speedups = {name: median(b / a for a, b in zip(ours, times[name])) for name in times if name != SPINWIRE}
        best = min(speedups, key=speedups.__getitem__)
        medians = (median(ours), median(times[best]), best, round(speedups[best], 3), median(floors))
        point = Point(case.transport, case.test, case.size, *medians, len(floors))
        if len(floors) >= rounds + CONFIRMING_ROUNDS * point.is_behind:
            report(point)
            return point
        for name, speedup in speedups.items():
            if speedup > HOPELESS * speedups[best] and len(floors) >= 2:
                del times[name]


def report(point: Point) -> None:
    print(
        f"{point.transport} {point.test:9} {units.size(point.size):>9}: {units.time(point.spinwire_ns):>8} against "
        f"{units.time(point.ucx_ns):>8}, speed-up {point.speedup:5.2f}{' BEHIND' * point.is_behind}"
        f" ({point.ucx_setting}; cache line {units.time(point.floor_ns)})",
        file=sys.stderr,
    )


def curve(programs: Programs, transport: str, test: str, sizes: list[int], rounds: int) -> list[Point]:
    points: list[Point] = []
    expected_ns: dict[str, float] = {}
    for size in sizes:
        if points and size > 2 * points[-1].size:
            expected_ns.clear()
        points.append(compare(programs, Case(transport, test, size), rounds, 20e6, expected_ns))
    return points


def cases(programs: Programs, rounds: int) -> dict[str, Point]:
    chosen = {
        "`tag-depth --depth 1000` on `shm`, 8 B": Case("shm", "tag-depth", 8, depth=1000),
        "`tag-bw --batch` on `tcp`, 8 B": Case("tcp", "tag-bw", 8, batch=True),
    }
    return {label: compare(programs, case, rounds, 80e6, {}) for label, case in chosen.items()}


def write_csv(points: list[Point], path: Path) -> None:
    with path.open("w", newline="") as file:
        rows = [[round(it, 3) if isinstance(it, float) else it for it in astuple(point)] for point in points]
        csv.writer(file, lineterminator="\n").writerows([[field.name for field in fields(Point)], *rows])


def read_csv(path: Path) -> list[Point]:
    with path.open(newline="") as file:
        return [Point(*(it.type(row[it.name]) for it in fields(Point))) for row in csv.DictReader(file)]
