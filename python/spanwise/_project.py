from __future__ import annotations

import json
import logging
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date
from io import BufferedReader
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import TYPE_CHECKING, Any, cast

from ._binary import find_binary
from ._errors import QueryError, RunError, SpanwiseError
from ._process import Process, Stream, failure, relay, spawn
from ._results import Plan, Report, Status, combine, read_plan, read_report, read_status

if TYPE_CHECKING:
    import pyarrow as pa

When = str | date
"""A span such as `"2025-02"`, a date, or a datetime. One without a zone is in the table's."""

_logger = logging.getLogger("spanwise")


class Project:
    """The project in a folder. Each call reads it anew in a process of its own, so threads may share this.

    Args:
        dir: The folder that holds `spanwise.toml`.
        now: Act as if it were this time.
        jobs: How many cores to use.
        memory: How much memory to use, such as `"512MB"`.
        env: Variables for the project's `${NAME}`, on top of this process's.
        log: Takes each line of progress, warnings and errors. By default they go to the logger `spanwise`.
        binary: Run this, and not the one that `find_binary` finds.
    """

    def __init__(
        self,
        dir: str | os.PathLike[str] = ".",
        *,
        now: When | None = None,
        jobs: int | None = None,
        memory: str | None = None,
        env: Mapping[str, str] | None = None,
        log: Callable[[str], object] | None = None,
        binary: str | os.PathLike[str] | None = None,
    ) -> None:
        self.dir = Path(dir).expanduser().absolute()
        self._command = [os.fspath(binary or find_binary()), "-C", str(self.dir)]
        self._command += _options(now=now, jobs=jobs, memory=memory)
        self._env = dict(env or {})
        self._log = log or _log
        self._running: set[Process] = set()
        self._stopped = False

    def __repr__(self) -> str:
        return f"Project({str(self.dir)!r})"

    def plan(
        self,
        *tables: str,
        from_: When | None = None,
        through: When | None = None,
        until: When | None = None,
        allow_loss: bool = False,
    ) -> Plan:
        """What `run` would do, and why. A job that would fail is a step like any other, not an exception."""
        options = _options(from_=from_, through=through, until=until, allow_loss=allow_loss)
        return read_plan(self._ask("plan", options, tables))

    def run(
        self,
        *tables: str,
        from_: When | None = None,
        through: When | None = None,
        until: When | None = None,
        allow_loss: bool = False,
    ) -> Report:
        """Brings the tables and what they need up to date; all of them by default.

        A range selects the spans that end within it: `through` is included, `until` is not.
        Raises `RunError` if a job failed.
        """
        options = _options(from_=from_, through=through, until=until, allow_loss=allow_loss, progress=True)
        return _checked(read_report(self._ask("run", options, tables)))

    def rebuild(
        self,
        table: str,
        *spans: When,
        from_: When | None = None,
        through: When | None = None,
        until: When | None = None,
        all: bool = False,
        allow_loss: bool = False,
    ) -> Report:
        """Builds those spans, a range or all whatever their receipts say, and then what that makes stale.

        Raises `RunError` if a job failed.
        """
        options = _options(from_=from_, through=through, until=until, all=all, allow_loss=allow_loss, progress=True)
        report = Report({})
        for part in _command_lines(spans):
            report = combine(report, read_report(self._ask("rebuild", options, [table, *part])))
            if report.stopped:
                break
        return _checked(report)

    def status(
        self, *tables: str, from_: When | None = None, through: When | None = None, until: When | None = None
    ) -> Status:
        """The state of every span."""
        return read_status(self._ask("status", _options(from_=from_, through=through, until=until), tables))

    def sql(self, query: str, *, as_of: When | None = None) -> pa.Table:
        """The whole result of one statement. Raises `QueryError` if it fails, however late."""
        with self.stream(query, as_of=as_of) as reader:
            return reader.read_all()

    @contextmanager
    def stream(self, query: str, *, as_of: When | None = None) -> Iterator[pa.RecordBatchReader]:
        """The result of one statement, batch by batch. Leaving the `with` block ends the query.

        If the query fails midway, the reader raises `QueryError` in place of its next batch.
        """
        # Files, not pipes, so that neither side can block on them while the rows flow.
        with tempfile.TemporaryFile() as stdin, tempfile.TemporaryFile() as stderr:
            stdin.write(query.encode())
            stdin.seek(0)
            arguments = ["sql", *_options(format="arrow", as_of=as_of)]
            with self._start(arguments, stdin=stdin, stdout=PIPE, stderr=stderr) as process:
                # Only now, so that pyarrow loads while the query starts.
                from . import _arrow

                def check_exit() -> None:
                    status = process.wait()
                    stderr.seek(0)
                    message = relay(stderr, self._log)
                    if status != 0:
                        raise failure(status, message, QueryError)

                yield _arrow.read(cast(BufferedReader, process.stdout), check_exit)

    def stop(self) -> None:
        """Asks the calls under way to stop, and refuses later ones. For another thread, or a signal handler."""
        if not self._stopped:
            self._stopped = True
            for process in self._running.copy():
                process.terminate()

    def _ask(self, command: str, options: list[str], operands: Iterable[When]) -> Any:
        arguments = [command, "--json", *options, "--", *map(_text, operands)]
        with tempfile.TemporaryFile() as stdout:
            with self._start(arguments, stdin=DEVNULL, stdout=stdout, stderr=PIPE) as process:
                message = relay(process.stderr or (), self._log)
                status = process.wait()
            stdout.seek(0)
            try:
                # A result says by itself whether a job failed or the run was stopped.
                return json.load(stdout)
            except json.JSONDecodeError:
                raise failure(status, message) from None

    @contextmanager
    def _start(self, arguments: list[str], *, stdin: Stream, stdout: Stream, stderr: Stream) -> Iterator[Process]:
        self._refuse_if_stopped()
        with spawn(self._command + arguments, self._env, stdin=stdin, stdout=stdout, stderr=stderr) as process:
            self._running.add(process)
            try:
                # `stop` may have come in between. A lock would deadlock it in a signal handler.
                self._refuse_if_stopped()
                yield process
            finally:
                self._running.discard(process)

    def _refuse_if_stopped(self) -> None:
        if self._stopped:
            raise SpanwiseError(f"{self!r} was stopped")


def _log(line: str) -> None:
    _logger.log(logging.WARNING if line.startswith("warning: ") else logging.INFO, "%s", line)


def _checked(report: Report) -> Report:
    if not report.succeeded:
        raise RunError(report)
    return report


def _text(value: When | int) -> str:
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, str | int):
        return str(value)
    raise TypeError(f"expected text or a date, not {type(value).__name__}; pass a list as *values")


def _options(**values: When | int | None) -> list[str]:
    """Each as `--name=value`, so that no value can be taken for an option."""
    return [
        "--" + name.strip("_").replace("_", "-") + ("" if value is True else f"={_text(value)}")
        for name, value in values.items()
        if value is not None and value is not False
    ]


def _command_lines(spans: Sequence[When]) -> Iterator[list[str]]:
    """The spans in parts that each fit a command line, beside the environment. There is always one."""
    room = os.sysconf("SC_ARG_MAX") // 2
    part: list[str] = []
    used = 0
    for span in dict.fromkeys(map(_text, spans)):
        size = len(span) + 9  # its NUL, and the pointer to it
        if part and used + size > room:
            yield part
            part, used = [], 0
        part.append(span)
        used += size
    yield part
