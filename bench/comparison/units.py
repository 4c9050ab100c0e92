"""Figures and tables as people read them."""
from collections.abc import Iterable, Sequence


def scaled(value: float, units: Sequence[str]) -> str:
    step = 0
    while value >= 999.5 and step + 1 < len(units):
        value, step = value / 1000, step + 1
    return f"{value:.{(value < 99.95) + (value < 9.995)}f} {units[step]}"


def time(ns: float) -> str:
    return scaled(ns, ["ns", "µs", "ms", "s"])


def size(count: int) -> str:
    step = max(step for step in range(4) if count % 1024**step == 0) if count else 0
    return f"{count >> 10 * step:,} {['B', 'KiB', 'MiB', 'GiB'][step]}"


def throughput(size_bytes: int, ns: float) -> str:
    """Messages a second while they are small, and bytes a second from there on."""
    if size_bytes < 1024:
        return scaled(1e9 / ns, ["/s", "k/s", "M/s", "G/s"])
    return scaled(size_bytes * 1e9 / ns, ["B/s", "kB/s", "MB/s", "GB/s"])


def result(test: str, size_bytes: int, ns: float) -> str:
    return throughput(size_bytes, ns) if test.endswith("-bw") else time(ns)


def table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """In Markdown, padded so that it reads on a terminal too."""
    cells = [heads, *rows]
    first, *others = (max(len(row[column]) for row in cells) for column in range(len(heads)))
    lines = [[row[0].ljust(first), *map(str.rjust, row[1:], others)] for row in cells]
    lines.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in others)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
