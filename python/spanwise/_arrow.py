"""A query's Arrow stream, read from a pipe. Imported on first use, because pyarrow is slow to load."""

import fcntl
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader
from typing import Self

import pyarrow as pa

from ._errors import QueryError, UsageError

# The most that Linux gives an ordinary user by default. Its usual 64 KiB is less than one batch.
_PIPE_BYTES = 1 << 20


def read(pipe: BufferedReader, check_exit: Callable[[], None]) -> pa.RecordBatchReader:
    """`check_exit` waits for the writer, and raises if that failed."""
    if sys.platform == "linux":
        with suppress(OSError):
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    batches = _Batches(pipe, check_exit)
    return pa.RecordBatchReader.from_batches(batches.stream.schema, batches)


class _File:
    """What pyarrow reads from. Waiting in Python, and not in pyarrow, lets signal handlers run."""

    closed = False

    def __init__(self, pipe: BufferedReader) -> None:
        self._pipe = pipe
        self.read = pipe.read

    def read_buffer(self, size: int) -> pa.Buffer:
        # Unlike `bytes`, Arrow's pool is aligned and uses huge pages. The batch keeps this buffer without a copy.
        buffer = pa.allocate_buffer(size)
        return buffer.slice(0, self._pipe.readinto(buffer))


class _Batches:
    """Not a generator, which after raising once would end as if the result were whole."""

    def __init__(self, pipe: BufferedReader, check_exit: Callable[[], None]) -> None:
        self._pipe = pipe
        self._check_exit = check_exit
        self._error: BaseException | None = None
        with self._explaining_a_cut():
            self.stream = pa.ipc.open_stream(pa.PythonFile(_File(pipe), "r"))

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> pa.RecordBatch:
        if self._error:
            raise self._error
        try:
            with self._explaining_a_cut(), suppress(StopIteration):
                return self.stream.read_next_batch()
            if self._pipe.peek(1):
                raise UsageError("a query is one statement, but there are several")
            # pyarrow takes a stream that is cut between two batches for a whole one.
            self._check_exit()
        except BaseException as error:
            self._error = error
            raise
        raise StopIteration

    @contextmanager
    def _explaining_a_cut(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowInvalid, OSError) as error:
            # A subclass, such as TimeoutError, comes from a signal handler of the caller's.
            if type(error) not in (pa.ArrowInvalid, OSError):
                raise
            if not self._pipe.peek(1):
                self._check_exit()
            raise QueryError(f"cannot read the result: {error}") from None
