"""Runs Spinwire and UCX in turn, case by case."""
import csv
import sys
import time
from dataclasses import astuple, dataclass, fields
from itertools import count
from pathlib import Path
from statistics import median_low

from . import units
from .programs import UCX_SETTINGS, Programs

TESTS = ["tag-lat", "tag-bw"]
SPINWIRE, FLOOR = "spinwire", "floor"
# Within this share, two programs are level.
NOISE = 0.1
# A setting of UCX that is this much slower than its other one is not run again.
HOPELESS = 1.5
CONFIRMING_ROUNDS = 4
# If the bare cache line changes by this factor, the host has moved a CPU.
MOVED = 1.8
RUN_NS = 20e6
REDO_SECONDS = 25

Times = dict[str, float]


@dataclass(frozen=True)
class Case:
    transport: str
    test: str
    size: int
    depth: int = 0
    options: str = "--plain"


@dataclass(frozen=True)
class Point:
    """The round whose ratio was the median. `speedup` is above 1 if Spinwire is faster."""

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


def run_once(programs: Programs, case: Case, name: str, iters: int, number: int) -> float:
    if name != SPINWIRE:
        return programs.ucx(case.transport, name, case.depth, number % 3).mean_ns(case.test, case.size, iters)
    options = f"--transport {case.transport} --size {case.size} --depth {case.depth} --iters {iters}"
    return programs.spinwire(f"{case.test} {options} --no-percentiles {case.options}")["mean_ns"]


def is_same_placement(floor_ns: float, other_ns: float) -> bool:
    return max(floor_ns, other_ns) < MOVED * min(floor_ns, other_ns)


def run_round(programs: Programs, case: Case, names: list[str], number: int, run_ns: float, latest: Times) -> Times:
    """Runs each program for about `run_ns`, as judged by its `latest` time for a message."""
    is_stream = case.test == "tag-bw"
    for name in names[:: -1 if number % 2 else 1]:
        if name not in latest:
            latest[name] = run_once(programs, case, name, max(2, min(1000, (4 << 20) // (case.size + 1))), number)
        # With 10, the untimed tenth uses both buffers of the smallest window.
        iters = max(10, int(run_ns / latest[name])) if is_stream else max(3, int(run_ns / 2 / latest[name]))
        latest[name] = run_once(programs, case, name, iters, number)
    return {name: latest[name] for name in names}


def compare(programs: Programs, case: Case, rounds: int, run_ns: float, latest: Times) -> Point:
    settings = list(UCX_SETTINGS[case.transport])
    kept: list[Times] = []
    floor_ns = programs.floor_ns()
    for number in count():
        times = run_round(programs, case, [SPINWIRE, *settings], number, run_ns, latest)
        times[FLOOR], floor_ns = floor_ns, programs.floor_ns()
        if not is_same_placement(times[FLOOR], floor_ns) and number < len(kept) + rounds:
            continue
        kept.append(times)
        points = sorted((middle_round(case, kept, setting) for setting in settings), key=lambda it: it.speedup)
        if len(kept) >= rounds + CONFIRMING_ROUNDS * points[0].is_behind:
            break
        if len(kept) >= 2:
            settings = [point.ucx_setting for point in points if point.speedup <= HOPELESS * points[0].speedup]
    report(points[0])
    return points[0]


def middle_round(case: Case, kept: list[Times], setting: str) -> Point:
    times = sorted(kept, key=lambda times: times[setting] / times[SPINWIRE])[(len(kept) - 1) // 2]
    ours, theirs = times[SPINWIRE], times[setting]
    return Point(case.transport, case.test, case.size, ours, theirs, setting, theirs / ours, times[FLOOR], len(kept))


def report(point: Point) -> None:
    print(
        f"{point.transport} {point.test:9} {units.size(point.size):>9}: {units.time(point.spinwire_ns):>8} against "
        f"{units.time(point.ucx_ns):>8}, speed-up {point.speedup:5.2f}{' BEHIND' * point.is_behind}"
        f" ({point.ucx_setting}; cache line {units.time(point.floor_ns)})",
        file=sys.stderr,
    )


def curve(programs: Programs, transport: str, test: str, sizes: list[int], rounds: int) -> list[Point]:
    points: list[Point] = []
    latest: Times = {}
    for size in sizes:
        if points and size > 2 * points[-1].size:
            latest.clear()
        points.append(compare(programs, Case(transport, test, size), rounds, RUN_NS, latest))
    return points


def redo_moved(programs: Programs, points: list[Point], rounds: int) -> None:
    """Measures again what ran while the CPUs were not in their usual places, so that a curve shows one machine."""
    usual_ns, deadline = median_low(point.floor_ns for point in points), time.monotonic() + REDO_SECONDS
    for at in sorted(range(len(points)), key=lambda at: (points[at].transport, points[at].size)):
        while not is_same_placement((old := points[at]).floor_ns, usual_ns) and time.monotonic() < deadline:
            if is_same_placement(programs.floor_ns(), usual_ns):
                latest = dict.fromkeys(UCX_SETTINGS[old.transport], old.ucx_ns) | {SPINWIRE: old.spinwire_ns}
                points[at] = compare(programs, Case(old.transport, old.test, old.size), rounds, RUN_NS, latest)


def cases(programs: Programs, rounds: int) -> dict[str, Point]:
    chosen = {
        "`tag-depth --plain --depth 1000` on `shm`, 8 B": Case("shm", "tag-depth", 8, depth=1000),
        "`tag-bw` with a handler on `shm`, 8 B": Case("shm", "tag-bw", 8, options=""),
        "`tag-bw --batch` on `tcp`, 8 B": Case("tcp", "tag-bw", 8, options="--batch"),
    }
    return {label: compare(programs, case, rounds, 4 * RUN_NS, {}) for label, case in chosen.items()}


def write_csv(points: list[Point], path: Path) -> None:
    with path.open("w", newline="") as file:
        rows = [[round(it, 3) if isinstance(it, float) else it for it in astuple(point)] for point in points]
        csv.writer(file, lineterminator="\n").writerows([[field.name for field in fields(Point)], *rows])


def read_csv(path: Path) -> list[Point]:
    with path.open(newline="") as file:
        return [Point(*(it.type(row[it.name]) for it in fields(Point))) for row in csv.DictReader(file)]
