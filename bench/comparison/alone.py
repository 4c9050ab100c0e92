"""The measurements in which Spinwire is held against itself and the bare cache line."""
from statistics import median

from . import units
from .programs import Figures, Programs

OTHERS = [
    "line-lat",
    "put-lat --memory shared",
    "put-lat",
    "am-lat",
    "sync-lat",
    "fadd-lat --memory shared",
    "fadd-lat",
    "tag-lat --wait sleep",
    "tag-lat --transport udp",
    "am-bw",
    "put-bw --memory shared",
    "tag-bw --size 1M --memory shared",
    "put-bw --size 1M --memory shared",
    "put-bw --size 1M",
    "get-bw --size 1M",
    "tag-bw --size 1M --transport udp",
]
IDLE = ["tag-lat", "tag-lat --idle-peers 500", "tag-lat --idle-peers 100 --idle-transport tcp"]
TAILS = [
    "line-lat --rate 100000 --seconds 3",
    "tag-lat --rate 100000 --seconds 3",
    "tag-lat --rate 100000 --seconds 3 --idle-peers 500",
    "tag-lat --rate 20000 --seconds 3 --transport tcp",
    "line-lat --rate 1 --seconds 5",
    "tag-lat --rate 1 --seconds 5 --idle-peers 500",
]
# Each percentile, and the fewest samples that give it a meaning.
PERCENTILES = {"p50_ns": 1, "p99_ns": 500, "p999_ns": 5000, "p9999_ns": 50_000, "max_ns": 1}


def in_turn(programs: Programs, commands: list[str], options: str, rounds: int) -> dict[str, list[Figures]]:
    results: dict[str, list[Figures]] = {command: [] for command in commands}
    for number in range(rounds):
        for command in commands[:: -1 if number % 2 else 1]:
            results[command].append(programs.spinwire(f"{command} {options}"))
    return results


def others(programs: Programs, rounds: int) -> str:
    rows = []
    for command, runs in in_turn(programs, OTHERS, "--seconds 0.04 --no-percentiles", rounds).items():
        mean_ns = median(run["mean_ns"] for run in runs)
        rows.append([f"`{command}`", units.result(command.split()[0], int(runs[0]["size"]), mean_ns)])
    return units.table(["`spinwire-perf run`", "Result"], rows)


def idle(programs: Programs, rounds: int) -> str:
    results = in_turn(programs, IDLE, "--iters 300000", rounds + 2)
    rows = []
    for command, runs in results.items():
        ratios = [
            median(run[key] / plain[key] for run, plain in zip(runs, results[IDLE[0]])) for key in ("mean_ns", "p50_ns")
        ]
        tail_ns = median(run["p999_ns"] for run in runs)
        rows.append([f"`{command}`", *(f"{ratio:.2f}" for ratio in ratios), units.time(tail_ns)])
    return units.table(["`spinwire-perf run`", "Mean, relative", "Median, relative", "p99.9"], rows)


def from_c(programs: Programs, rounds: int) -> str:
    iters = 100_000
    rust = f"tag-lat --iters {iters} --no-percentiles"
    pairs = [(programs.c_ns(iters), programs.spinwire(rust)["mean_ns"]) for _ in range(7 * rounds)]
    c_ns, rust_ns = sorted(pairs, key=lambda pair: pair[0] / pair[1])[len(pairs) // 2]
    row = [units.time(c_ns), units.time(rust_ns), f"{c_ns / rust_ns:.2f}"]
    return units.table(["C, shared library", "Rust", "Ratio"], [row])


def tail(programs: Programs) -> str:
    rows = []
    for command in TAILS:
        run = programs.spinwire(command)
        cells = (units.time(run[key]) if run["iters"] >= least else "" for key, least in PERCENTILES.items())
        rows.append([f"`{command}`", *cells])
    return units.table(["`spinwire-perf run`", "Median", "p99", "p99.9", "p99.99", "Max"], rows)
