"""The machine under the benchmarks: its programs, caches and processes."""

import contextlib
import json
import os
import platform
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30


class BenchError(Exception):
    """A failure whose message is all that the user needs."""


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def run(*command: str | Path) -> str:
    """Runs a program to its end, and gives its output."""
    # Files rather than pipes, which a daemon would hold open after its parent has gone.
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        status = subprocess.call(command, stdin=subprocess.DEVNULL, stdout=output, stderr=errors)
        output.seek(0)
        errors.seek(0)
        if status != 0:
            words = shlex.join(map(str, command))
            raise BenchError(f"`{words}` ended with {status}:\n{output.read()}{errors.read()}")
        return output.read()


def keep_trying(attempt: Callable[[], object], timeout_s: float = 60) -> None:
    """Repeats `attempt` until it raises no error, as while a daemon starts."""
    deadline = time.monotonic() + timeout_s
    while True:
        try:
            attempt()
        except (BenchError, OSError):
            if time.monotonic() > deadline:
                raise
            time.sleep(0.25)
        else:
            return


def drop_caches() -> None:
    os.sync()
    Path("/proc/sys/vm/drop_caches").write_text("3")


def fio(direction: str, **options: object) -> Any:
    """Runs one cold fio job, and gives its figures for `direction`, "read" or "write"."""
    drop_caches()
    flags = [f"--{key}={value}" for key, value in options.items()]
    output = run("fio", "--output-format=json", "--name=compare", "--group_reporting", *flags)
    return json.loads(output[output.index("{") :])["jobs"][0][direction]


def find_processes(wanted: Callable[[Path], bool]) -> list[int]:
    """Those of this PID namespace whose folders in /proc are `wanted`."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # It has just ended.
            if wanted(folder):
                found.append(int(folder.name))
    return found


def serves_fuse(process: Path) -> bool:
    return any(link.readlink() == Path("/dev/fuse") for link in (process / "fd").iterdir())


def peak_resident_bytes(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * KIB


def reset_peak_resident(pid: int) -> None:
    Path(f"/proc/{pid}/clear_refs").write_text("5")


def describe_machine() -> str:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    cores = len(os.sched_getaffinity(0))
    return f"{cores} {platform.machine()} cores, {memory / GIB:.0f} GiB, Linux {platform.release()}"
