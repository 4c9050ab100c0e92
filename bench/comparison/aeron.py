"""Runs Spinwire's topics and Aeron's IPC in turn."""

import json
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from . import units
from .programs import CACHE, HERE, ROOT, Programs, output

# These bindings hold the sources of Aeron 1.54's own C client and driver.
CRATE, CRATE_VERSION = "rusteron-media-driver", "0.2.16"
UNWANTED = [
    "AERON_TESTS",
    "AERON_UNIT_TESTS",
    "AERON_SYSTEM_TESTS",
    "AERON_BUILD_SAMPLES",
    "BUILD_AERON_ARCHIVE_API",
    "AERON_BUILD_DOCUMENTATION",
    "AERON_INSTALL_TARGETS",
]
TERM_LENGTHS = ["1m", "16m"]
# The test, its size, its subscribers and its iterations.
CASES = [
    ("pub-lat", 32, 1, 100_000),
    ("pub-lat", 128, 1, 100_000),
    ("pub-lat", 1024, 1, 50_000),
    ("pub-bw", 32, 1, 5_000_000),
    ("pub-bw", 1024, 1, 500_000),
    ("pub-fan", 128, 64, 50_000),
]
IDLE = "pub-fan --size 128 --readers 0 --iters 2000000"


def build() -> Path:
    source, objects, tools = CACHE / "aeron", CACHE / "aeron-build", CACHE / "cmake"
    library = objects / "lib/libaeron_driver_static.a"
    if not library.exists():
        print(f"Building Aeron in {objects}", file=sys.stderr)
        run = partial(output, timeout_s=None)
        run(["micromamba", "create", "-qy", "-p", tools, "-c", "conda-forge", "cmake>=3.30"])
        run(["cargo", "info", "-q", f"{CRATE}@{CRATE_VERSION}"])
        registry = Path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo") / "registry/src"
        shutil.copytree(next(registry.glob(f"*/{CRATE}-{CRATE_VERSION}/aeron")), source, dirs_exist_ok=True)
        options = ["-DCMAKE_BUILD_TYPE=Release", *(f"-D{name}=OFF" for name in UNWANTED)]
        run([tools / "bin/cmake", "-S", source, "-B", objects, *options])
        run([tools / "bin/cmake", "--build", objects, "-j2", "--target", "aeronmd_s"])
    binary = ROOT / "target/compare/aeron_pair"
    binary.parent.mkdir(parents=True, exist_ok=True)
    headers = [f"-I{source}/aeron-{part}/src/main/c" for part in ("client", "driver")]
    output(["cc", "-O3", HERE / "aeron_pair.c", "-o", binary, *headers, library, "-lpthread", "-ldl", "-lm", "-luuid"])
    return binary


def aeron_ns(command: list[object], term_length: str) -> float:
    with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch:
        env = {"CHANNEL": f"aeron:ipc?term-length={term_length}", "AERON_DIR": f"{scratch}/aeron"}
        return float(json.loads(output(command, env))["mean_ns"])


def spinwire_ns(programs: Programs, arguments: str) -> float:
    return programs.spinwire(f"{arguments} --no-percentiles")["mean_ns"]


def middle_round(runs: list[Callable[[], float]], rounds: int) -> tuple[float, float]:
    """The times of the first run and of the best of the others, in the round whose ratio is the median."""
    times = []
    for number in range(rounds):
        step = -1 if number % 2 else 1
        times.append([run() for run in runs[::step]][::step])
    middles = (
        sorted(((it[0], it[other]) for it in times), key=lambda pair: pair[0] / pair[1])[rounds // 2]
        for other in range(1, len(runs))
    )
    return max(middles, key=lambda pair: pair[0] / pair[1])


def tables(programs: Programs, aeron_pair: Path, rounds: int) -> dict[str, str]:
    rows = []
    for test, size, readers, iters in CASES:
        arguments = f"{test} --size {size}" + f" --readers {readers}" * (readers > 1)
        runs: list[Callable[[], float]] = [partial(spinwire_ns, programs, f"{arguments} --iters {iters}")]
        runs += (partial(aeron_ns, [aeron_pair, test, size, iters, readers], length) for length in TERM_LENGTHS)
        ours, theirs = middle_round(runs, rounds)
        results = (units.result(test, size, ns) for ns in (ours, theirs))
        rows.append([f"`{arguments}`", *results, f"{theirs / ours:.2f}\N{MULTIPLICATION SIGN}"])
    runs = [partial(spinwire_ns, programs, arguments) for arguments in (f"{IDLE} --idle-readers 256", IDLE)]
    crowded, alone = middle_round(runs, rounds)
    return {
        "topics": units.table(["`spinwire-perf run`", "Spinwire", "Aeron", "Speed-up"], rows),
        "idle-readers": (
            f"Publishing 128 bytes takes {units.time(alone)} with no subscriber, "
            f"and {units.time(crowded)} with 256 lossy ones that sleep and never read."
        ),
    }
