"""The binary as a child process that does not outlive its caller.

The binary stops cleanly at its first signal and ends at once at its second. Terminals and Airflow signal whole process
groups, which with our own request would make two, so it gets a group of its own. A shell leads that group and waits on
a pipe from this process: if this process dies, even by SIGKILL, the pipe closes and the shell signals the group.
"""

import errno
import os
import signal
import subprocess
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import IO

from ._errors import SpanwiseError, UsageError

Process = subprocess.Popen[bytes]
Stream = IO[bytes] | int

_SECONDS_TO_STOP = 10
_LINES_KEPT = 200


@contextmanager
def spawn(
    command: list[str], env: Mapping[str, str], *, stdin: Stream, stdout: Stream, stderr: Stream
) -> Iterator[Process]:
    """Starts a command, and stops it if the block is left before it has ended."""
    with subprocess.Popen(
        ["/bin/sh", "-c", "read _; kill 0"],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        process_group=0,
    ) as guard:
        try:
            process = subprocess.Popen(
                command, env={**os.environ, **env}, stdin=stdin, stdout=stdout, stderr=stderr, process_group=guard.pid
            )
        except ValueError as error:
            raise UsageError(f"an argument cannot be passed on: {error}") from None
        except OSError as error:
            if error.errno == errno.E2BIG:
                raise UsageError("an argument is too long to be a name, a span or a time") from None
            raise SpanwiseError(f"cannot start {command[0]}: {error.strerror}") from error
        try:
            yield process
        finally:
            _end(process, guard)


def _end(process: Process, guard: Process) -> None:
    try:
        # Nobody reads these any more, and a full pipe would keep the process from stopping.
        for pipe in filter(None, [process.stdout, process.stderr]):
            pipe.close()
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(_SECONDS_TO_STOP)
    finally:
        # Out of time, or interrupted again. The warehouse survives a kill at any point.
        if process.poll() is None:
            os.killpg(guard.pid, signal.SIGKILL)
            process.wait()
        guard.kill()


def relay(stderr: Iterable[bytes], log: Callable[[str], object]) -> str:
    """Logs each line as it comes. Returns the last error among them, or else the last lines."""
    kept: deque[str] = deque(maxlen=_LINES_KEPT)
    for raw in stderr:
        line = raw.decode(errors="replace").rstrip()
        log(line)
        if line.startswith("error: "):
            kept.clear()
        kept.append(line.removeprefix("error: "))
    return "\n".join(kept)


def failure(status: int, message: str, kind: type[SpanwiseError] = SpanwiseError) -> SpanwiseError:
    if status == 2:
        return UsageError(message)
    if status == 1 and message:
        return kind(message)
    ending = f"was ended by signal {-status}" if status < 0 else f"ended with status {status} and no result"
    return kind(f"spanwise {ending}\n{message}".rstrip())
