"""Builds and runs the two programs that are compared."""
import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "spinwire"
UCX_SETTINGS = {
    "shm": {
        "default": {"UCX_TLS": "sm,self"},
        "two-copy": {"UCX_TLS": "posix,self", "UCX_MM_FIFO_SIZE": "1024"},
    },
    "tcp": {
        "default": {"UCX_TLS": "tcp"},
        "large segments": {"UCX_TLS": "tcp", "UCX_TCP_TX_SEG_SIZE": "256k", "UCX_TCP_RX_SEG_SIZE": "256k"},
    },
}

Figures = dict[str, float]


def output(command: Sequence[object], env: dict[str, str] | None = None, timeout_s: float | None = 120) -> str:
    words = [str(word) for word in command]
    try:
        done = subprocess.run(
            words, env=os.environ | (env or {}), cwd=ROOT, capture_output=True, text=True, timeout=timeout_s
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        sys.exit(f"compare: cannot run {words[0]}: {error}")
    if done.returncode:
        sys.exit(f"{done.stderr.strip()}\ncompare: status {done.returncode} from {' '.join(words)}")
    return done.stdout


def build_spinwire() -> Path:
    print("Building spinwire-perf", file=sys.stderr)
    log = output(["cargo", "build", "--release", "-p", "spinwire-perf", "--message-format=json"], timeout_s=None)
    return next(Path(path) for line in log.splitlines() if (path := json.loads(line).get("executable")))


def build_ucx(prefix: Path | None) -> Path:
    ucx = prefix.resolve() if prefix else CACHE / "ucx-1.22"
    if not prefix and not (ucx / "include/ucp").exists():
        print(f"Installing UCX in {ucx}", file=sys.stderr)
        output(["micromamba", "create", "-qy", "-p", ucx, "-c", "conda-forge", "ucx=1.22"], timeout_s=None)
    binary = ROOT / "target/compare/ucx_pair"
    binary.parent.mkdir(parents=True, exist_ok=True)
    link = [f"-I{ucx}/include", f"-L{ucx}/lib", f"-Wl,-rpath,{ucx}/lib", "-lucp", "-lucs"]
    output(["cc", "-O2", HERE / "ucx_pair.c", "-o", binary, *link])
    return binary


class Programs:
    def __init__(self, perf: Path | None, ucx: Path | None, needs_ucx: bool) -> None:
        if not {0, 1} <= os.sched_getaffinity(0):
            sys.exit("compare: it needs CPUs 0 and 1")
        self.ucx_pair = build_ucx(ucx) if needs_ucx else None
        self.perf = perf.resolve() if perf else build_spinwire()

    def spinwire(self, arguments: str) -> Figures:
        figures: Figures = json.loads(output([self.perf, "run", *arguments.split(), "--cpus", "0,1", "--json"]))
        return figures

    def floor_ns(self) -> float:
        return self.spinwire("line-lat --iters 10000 --no-percentiles")["mean_ns"]

    def ucx_ns(self, settings: dict[str, str], test: str, size: int, iters: int, depth: int) -> float:
        text = output([self.ucx_pair, test, size, iters, depth], settings | {"UCX_NET_DEVICES": "lo"})
        return float(json.loads(next(line for line in text.splitlines() if line.startswith("{")))["mean_ns"])

    def sizes(self, transport: str, least: int, most: int) -> list[int]:
        command = [self.perf, "sweep", "tag-lat", "--list", "--transport", transport, "--from", least, "--to", most]
        return [int(size) for size in output(command).split()]


@contextlib.contextmanager
def cpus_kept_awake() -> Iterator[None]:
    """A virtual CPU that idles may wake on another physical core, which moves latency fourfold."""
    spin = ["sh", "-c", f"while [ -d /proc/{os.getpid()} ]; do :; done"]
    spinners = [subprocess.Popen(["chrt", "-i", "0", "taskset", "-c", cpu, *spin]) for cpu in "01"]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()
