"""A timer for whole processes."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

# A child reports its parent's peak memory if that is the higher, so a bare interpreter stands between them.
LAUNCHER = """import os, sys, time
output, *command = sys.argv[1:]
redirect = (os.POSIX_SPAWN_OPEN, 1, output, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)
began = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(command[0], command, os.environ, file_actions=[redirect]), 0)
print(time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e6, os.waitstatus_to_exitcode(status))
"""


class Failure(SystemExit):
    """A program failed or gave a wrong answer, so its time does not count."""


def timed(
    command: Sequence[str | Path],
    env: Mapping[str, str] | None = None,
    *,
    folder: Path | None = None,
    output: Path = Path(os.devnull),
) -> tuple[float, float]:
    """Wall seconds and peak resident MB of a command that runs in `folder` and prints to `output`."""
    os.sync()
    launch = [sys.executable, "-I", "-S", "-c", LAUNCHER, output, *command]
    seconds, megabytes, status = subprocess.check_output(launch, env=env, cwd=folder, text=True).split()
    if int(status):
        raise Failure(f"{command[0]} failed with status {status}")
    return float(seconds), float(megabytes)
