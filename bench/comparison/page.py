"""The tables of docs/benchmarks.md, each of which stands between two comments with its name."""
import os
import platform
import re
import sys
from pathlib import Path
from statistics import median

from . import units
from .programs import ROOT, UCX_SETTINGS, output
from .sweep import NOISE, TESTS, Point

PAGE = ROOT / "docs/benchmarks.md"
FIGURES = ROOT / "docs/benchmarks"
TABLE_SIZES = {8, 256, 4 << 10, 64 << 10, 1 << 20, 16 << 20}


def machine() -> str:
    cpu = Path("/proc/cpuinfo").read_text()
    model = re.search(r"model name\s*: (.*)", cpu)
    kind = "virtual CPUs" if " hypervisor" in cpu else "CPUs"
    kernel = ".".join(platform.release().split(".")[:2])
    compiler = " ".join(output(["rustc", "--version"]).split()[:2])
    return f"Measured on {os.cpu_count()} {kind} ({model[1] if model else platform.machine()}), Linux {kernel}, {compiler}."


def cells(point: Point | None) -> list[str]:
    if not point:
        return ["", "", ""]
    results = (units.result(point.test, point.size, ns) for ns in (point.spinwire_ns, point.ucx_ns))
    return [*results, f"{point.speedup:.2f}×"]


def sweep_tables(points: list[Point]) -> dict[str, str]:
    tables = {}
    for transport in UCX_SETTINGS:
        found = {(point.test, point.size): point for point in points if point.transport == transport}
        sizes = {size for _, size in found}
        shown = sorted(sizes if len(sizes) <= 20 else sizes & TABLE_SIZES)
        rows = [[units.size(size), *(it for test in TESTS for it in cells(found.get((test, size))))] for size in shown]
        if rows:
            heads = [f"`{transport}`", "Latency", "UCX", "Speed-up", "Stream", "UCX", "Speed-up"]
            tables[transport] = units.table(heads, rows)
    floors = sorted(point.floor_ns for point in points)
    low, middle, high = (units.time(ns) for ns in (floors[0], median(floors), floors[-1]))
    tables["floor"] = f"During the sweep the bare cache line took from {low} to {high}, with a median of {middle}."
    return tables | {"losses": losses(points)}


def losses(points: list[Point]) -> str:
    behind = [point for point in points if point.is_behind]
    ahead = sum(point.speedup > 1 + NOISE for point in points)
    text = (
        f"Of the sweep's {len(points)} cases, Spinwire is ahead by more than {NOISE:.0%} in {ahead}, "
        f"level in {len(points) - ahead - len(behind)}, and behind by more than {NOISE:.0%} in {len(behind) or 'none'}."
    )
    labelled = {f"`{it.test}` on `{it.transport}`, {units.size(it.size)}": it for it in behind}
    return f"{text}\n\n{cases_table(labelled)}" if behind else text


def cases_table(points: dict[str, Point]) -> str:
    return units.table(["Case", "Spinwire", "UCX", "Speed-up"], ([label, *cells(it)] for label, it in points.items()))


def rewrite(tables: dict[str, str]) -> None:
    text = PAGE.read_text()
    for name, table in tables.items():
        start, end = f"<!-- {name} -->\n", f"<!-- /{name} -->"
        if start not in text or end not in text:
            sys.exit(f"compare: {PAGE} has no place for `{name}`")
        text = f"{text[: text.index(start)]}{start}\n{table}\n\n{text[text.index(end) :]}"
    PAGE.write_text(text)
