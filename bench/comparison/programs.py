"""Builds and runs the two programs that are compared."""
import contextlib
import json
import os
import select
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "spinwire"
TIMEOUT_S = 60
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


def output(command: Sequence[object], env: dict[str, str] | None = None, timeout_s: float | None = TIMEOUT_S) -> str:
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
    log = output(["cargo", "build", "--profile=user", "-p", "spinwire-perf", "--message-format=json"], timeout_s=None)
    paths = (Path(path) for line in log.splitlines() if (path := json.loads(line).get("executable")))
    return next(path for path in paths if path.name == "spinwire-perf")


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


def build_c_ping_pong() -> Path:
    print("Building the C library", file=sys.stderr)
    prefix = ROOT / "target/compare/prefix"
    output(["ffi/c/install", prefix], timeout_s=None)
    link = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lspinwire"]
    output(["cc", "-O2", "ffi/c/examples/ping_pong.c", "-o", prefix / "ping_pong", *link])
    return prefix / "ping_pong"


class UcxPair:
    def __init__(self, command: list[str], settings: dict[str, str]) -> None:
        env = os.environ | settings | {"UCX_NET_DEVICES": "lo", "UCX_LOG_FILE": "stderr"}
        self.process = subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def mean_ns(self, test: str, size: int, iters: int) -> float:
        assert self.process.stdin and self.process.stdout
        print(test, size, iters, file=self.process.stdin, flush=True)
        if not select.select([self.process.stdout], [], [], TIMEOUT_S)[0] or not (line := self.process.stdout.readline()):
            sys.exit(f"compare: UCX gave no result for {test} at {size} bytes")
        return float(line)


class Programs:
    def __init__(self, perf: Path | None, ucx: Path | None, needs_ucx: bool, needs_c: bool) -> None:
        if not {0, 1} <= os.sched_getaffinity(0):
            sys.exit("compare: it needs CPUs 0 and 1")
        self.ucx_pair = build_ucx(ucx) if needs_ucx else None
        self.c_ping_pong = build_c_ping_pong() if needs_c else None
        self.pairs: dict[tuple[str, str, int, int], UcxPair] = {}
        self.perf = perf.resolve() if perf else build_spinwire()

    def spinwire(self, arguments: str) -> Figures:
        figures: Figures = json.loads(output([self.perf, "run", *arguments.split(), "--cpus", "0,1", "--json"]))
        return figures

    def c_ns(self, iters: int) -> float:
        return float(json.loads(output([self.c_ping_pong, iters, "spin"]))["mean_ns"])

    def floor_ns(self) -> float:
        """The lower of two, since one time slice of another task would double a run so short."""
        return min(self.spinwire("line-lat --iters 3000 --no-percentiles")["mean_ns"] for _ in range(2))

    def ucx(self, transport: str, setting: str, depth: int, number: int) -> UcxPair:
        """Speed varies with where a pair's memory lies, so the rounds of a case use several."""
        key = (transport, setting, depth, number)
        if key not in self.pairs:
            self.pairs[key] = UcxPair([str(self.ucx_pair), str(depth)], UCX_SETTINGS[transport][setting])
        return self.pairs[key]

    def end_pairs(self) -> None:
        while self.pairs:
            self.pairs.popitem()[1].process.communicate()

    def sizes(self, transport: str, least: int, most: int) -> list[int]:
        command = [self.perf, "sweep", "tag-lat", "--list", "--transport", transport, "--from", least, "--to", most]
        return [int(size) for size in output(command).split()]


@contextlib.contextmanager
def cpus_kept_awake() -> Iterator[None]:
    """A virtual CPU that idles may wake on another physical core, which moves latency fourfold."""
    # Each ends by itself if this process is killed.
    spin = [sys.executable, "-c", f"import os\nwhile os.getppid() == {os.getpid()}:\n for _ in range(10**6): pass"]
    spinners = [subprocess.Popen(["chrt", "-i", "0", "taskset", "-c", cpu, *spin]) for cpu in "01"]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()
