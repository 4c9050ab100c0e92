"""Python talks to Rust and to C, and the examples run. The peers are built here, which needs cargo and cc."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy
import pytest

import spinwire

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]


def built(name):
    """Builds the whole workspace, whose tests have then built most of it with the same features."""
    command = ["cargo", "build", "--quiet", "--message-format=json", "--workspace", "--lib", "--example", "echo"]
    reports = map(json.loads, subprocess.check_output(command, cwd=ROOT).splitlines())
    return next(file for report in reports for file in report.get("filenames", []) if Path(file).name == name)


def rust_peer(_):
    return built("echo")


def c_peer(folder):
    command = ["cc", "-Wall", "-Werror", f"-I{ROOT}/ffi/c/include", HERE / "echo.c", built("libspinwire_c.a"), "-lm"]
    subprocess.run([*command, "-o", folder / "echo"], check=True)
    return folder / "echo"


@pytest.mark.timeout(900)
@pytest.mark.parametrize("build", [rust_peer, c_peer])
def test_program_in_another_language_echoes(build, tmp_path):
    program = build(tmp_path)
    with spinwire.Worker() as worker, worker.listen(f"python-{os.getpid()}") as listener:
        with subprocess.Popen([program, listener.name], env=os.environ | {"SPINWIRE_MAY_SLEEP": "yes"}) as process:
            peer = listener.accept(timeout=60)
            for count in 1, 1 << 17:
                peer.send(numpy.arange(count), tag=1, timeout=60)
                assert peer.recv(tag=2, timeout=60) == numpy.arange(count).tobytes()
            peer.send(b"", tag=1)
        assert process.returncode == 0


@pytest.mark.parametrize(
    ("example", "last_line"),
    [("pipeline.py", "sums: [45.0, 145.0, 245.0]"), ("asyncio_service.py", "answers: ['ACME', 'GLOBEX', 'INITECH']")],
)
def test_example_does_what_it_says(example, last_line):
    output = subprocess.check_output([sys.executable, HERE.parent / "examples" / example], text=True, timeout=60)
    assert output.splitlines()[-1] == last_line


def test_samples_in_the_manual_run():
    """They run at once, since most come in pairs."""
    samples = [it.split("```")[0] for it in (ROOT / "docs/python.md").read_text().split("```python\n")[1:]]
    assert samples
    processes = [subprocess.Popen(["timeout", "60", sys.executable, "-c", sample]) for sample in samples]
    assert [process.wait() for process in processes] == [0] * len(samples)
