"""SVG plots of the sweep: both programs by size, and below them their ratio."""
import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from . import units
from .sweep import NOISE, Point

WIDTH, HEIGHT, LEFT, RIGHT = 760, 500, 76, 730
OURS, THEIRS, FLOOR, INK, GRID = "#0b63c5", "#d9730d", "#777777", "#222222", "#e4e4e4"
TRANSPORTS = {"shm": "shared memory", "tcp": "TCP loopback"}


@dataclass(frozen=True)
class Axis:
    """From the first tick at `start` to the last at `end`."""

    ticks: dict[float, str]
    start: float
    end: float
    is_logarithmic: bool = True

    def at(self, value: float) -> float:
        values = (value, min(self.ticks), max(self.ticks))
        here, low, high = map(math.log, values) if self.is_logarithmic else values
        return round(self.start + (self.end - self.start) * (here - low) / (high - low), 1)


def powers(base: int, values: Iterable[float]) -> list[float]:
    """The powers of `base` that enclose the values."""
    exponents = [round(math.log(value, base), 9) for value in values]
    first = math.floor(min(exponents))
    return [base**exponent for exponent in range(first, max(first + 1, math.ceil(max(exponents))) + 1)]


def text(x: float, y: float, words: str, anchor: str = "start", style: str = "") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" {style}>{words}</text>'


def line(points: Iterable[tuple[float, float]], colour: str, width: float = 2) -> str:
    path = " ".join(f"{x},{y}" for x, y in points)
    dashes = ' stroke-dasharray="5 4"' if colour == FLOOR else ""
    return f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="{width}"{dashes}/>'


def grid(across: Axis, up: Axis) -> list[str]:
    parts = [line([(across.at(tick), up.start), (across.at(tick), up.end)], GRID, 1) for tick in across.ticks]
    for tick, label in up.ticks.items():
        parts += [line([(LEFT, up.at(tick)), (RIGHT, up.at(tick))], GRID, 1), text(LEFT - 8, up.at(tick) + 4, label, "end")]
    return parts


def main_panel(points: list[Point]) -> tuple[str, Axis, dict[tuple[str, str], list[float]]]:
    """Its title, its axis, and its curves by name and colour."""
    curves = {
        ("Spinwire", OURS): [point.spinwire_ns for point in points],
        ("UCX 1.22, the better of two settings", THEIRS): [point.ucx_ns for point in points],
    }
    over = TRANSPORTS[points[0].transport]
    if points[0].test == "tag-lat":
        curves["Bare cache line", FLOOR] = [point.floor_ns for point in points]
        ticks = powers(10, (ns for curve in curves.values() for ns in curve))
        labels = {tick: units.time(tick).replace(".00", "").replace(".0", "") for tick in ticks}
        return f"Latency over {over}: half a round trip, lower is better", Axis(labels, 320, 66), curves
    curves = {key: [point.size / ns for point, ns in zip(points, curve)] for key, curve in curves.items()}
    top = max(map(max, curves.values()))
    step = next(step for power in range(-6, 4) for digit in (1, 2, 5) if (step := digit * 10.0**power) * 7 >= top)
    labels = {count * step: f"{count * step:g} GB/s" for count in range(math.ceil(top / step) + 1)}
    return f"Bandwidth over {over}: higher is better", Axis(labels, 320, 66, is_logarithmic=False), curves


def ratio_panel(points: list[Point], across: Axis) -> list[str]:
    ticks = powers(2, [0.5, 2, *(point.speedup for point in points)])
    up = Axis({tick: f"{tick:g}×" for tick in ticks}, 452, 356)
    top, bottom = up.at(1 + NOISE), up.at(1 - NOISE)
    return [
        text(LEFT, 347, f"Spinwire’s speed-up over UCX; within the grey band of {NOISE:.0%} they are level"),
        f'<rect x="{LEFT}" y="{top}" width="{RIGHT - LEFT}" height="{bottom - top:.1f}" fill="#dddddd"/>',
        *grid(across, up),
        line([(LEFT, up.at(1)), (RIGHT, up.at(1))], THEIRS, 1),
        line(((across.at(point.size), up.at(point.speedup)) for point in points), OURS),
    ]


def plot(points: list[Point]) -> str:
    across = Axis({tick: units.size(int(tick)) for tick in powers(4, (it.size for it in points))}, LEFT, RIGHT)
    title, up, curves = main_panel(points)
    parts = [text(LEFT, 26, title, style='font-size="16" font-weight="bold"'), *grid(across, up)]
    legend_x = LEFT
    for (name, colour), values in curves.items():
        parts += [line([(legend_x, 46), (legend_x + 24, 46)], colour), text(legend_x + 30, 50, name)]
        parts.append(line(((across.at(point.size), up.at(value)) for point, value in zip(points, values)), colour))
        legend_x += 56 + round(6.4 * len(name))
    parts += ratio_panel(points, across)
    parts += [text(across.at(tick), 470, label, "middle", 'font-size="11"') for tick, label in across.ticks.items()]
    parts.append(text((LEFT + RIGHT) / 2, 491, "Message size", "middle"))
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{HEIGHT}" viewBox="0 0 {WIDTH} {HEIGHT}"'
        f' font-family="sans-serif" font-size="12" fill="{INK}">',
        f'<title>{title}</title><rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>',
        *parts,
        "</svg>\n",
    ])


def write_all(points: list[Point], folder: Path) -> None:
    for (transport, test), curve in groupby(points, lambda point: (point.transport, point.test)):
        if drawn := [point for point in curve if point.size]:
            kind = "latency" if test == "tag-lat" else "bandwidth"
            (folder / f"{transport}-{kind}.svg").write_text(plot(drawn))
