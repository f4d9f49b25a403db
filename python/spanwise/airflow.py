"""An operator for Airflow 3."""

from __future__ import annotations

import os
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseOperator

from ._errors import RunError, UsageError
from ._project import Project
from ._results import Report, combine

try:
    from airflow.sdk.exceptions import AirflowFailException
except ImportError:  # where the first releases of Airflow 3 have it
    from airflow.exceptions import AirflowFailException  # type: ignore[no-redef]

if TYPE_CHECKING:
    from airflow.sdk import Context

__all__ = ["SpanwiseOperator"]

# The other types find their own changes in any run, and rebuilding one may read far more than the interval.
_BLIND_SOURCES = ("http", "command")

_TIMETABLE_HINT = (
    '  hint: give the DAG schedule=CronDataIntervalTimetable("0 0 * * *", timezone="UTC"), '
    "from airflow.timetables.interval"
)


class SpanwiseOperator(BaseOperator):
    """Builds the spans that end within the task's data interval. Once the task is cleared, it fetches them again.

    Args:
        project_dir: The folder that holds `spanwise.toml`.
        tables: The tables and exports to build, with what they need; all of them by default.
        refetch: The tables to rebuild once the task is cleared. By default, the partitioned `http` and `command`
            sources that `tables` need.
        allow_loss: Take what a source has now, although rows that it had before are gone.
        env, jobs, memory, binary: As for `spanwise.Project`.
    """

    template_fields: Sequence[str] = ("project_dir", "tables", "refetch", "env")

    def __init__(
        self,
        *,
        project_dir: str | os.PathLike[str],
        tables: str | Sequence[str] = (),
        refetch: str | Sequence[str] | None = None,
        allow_loss: bool = False,
        env: Mapping[str, str] | None = None,
        jobs: int | None = None,
        memory: str | None = None,
        binary: str | os.PathLike[str] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.project_dir = project_dir
        self.tables = tables
        self.refetch = refetch
        self.allow_loss = allow_loss
        self.env = env
        self.jobs = jobs
        self.memory = memory
        self.binary = binary
        self._project: Project | None = None
        self._killed = False

    def execute(self, context: Context) -> dict[str, dict[str, int | None]]:
        start, end = _data_interval(context)
        self._project = project = Project(
            self.project_dir, env=self.env, jobs=self.jobs, memory=self.memory, binary=self.binary, log=self._log_line
        )
        if self._killed:
            project.stop()
        report = Report({})
        try:
            for part in self._build(project, start, end, self._was_cleared(context)):
                report = combine(report, part)
        except UsageError as error:
            # This one fails the task without its retries.
            raise AirflowFailException(str(error)) from None
        except RunError as error:
            self._log_report(combine(report, error.report))
            raise
        self._log_report(report)
        return _summary(report)

    def on_kill(self) -> None:
        self._killed = True
        if self._project:
            self._project.stop()

    def _was_cleared(self, context: Context) -> bool:
        """Also true for the retries after a clear: a refetch that failed leaves the old rows, which count as built."""
        attempt = context["ti"]
        # A clear raises `max_tries`, which an edit of `retries` can hide. The run counts clears, but of any task.
        # Fetching once too often is better than a repair that does nothing, so either will do.
        cleared = attempt.max_tries > (self.retries or 0) or bool(context["dag_run"].clear_number)
        return cleared and attempt.try_number > 1

    def _build(self, project: Project, start: datetime, end: datetime, cleared: bool) -> Iterator[Report]:
        if cleared:
            for table in self._refetched(project, start, end):
                self.log.info("The task was cleared: rebuilding %s from %s until %s", table, start, end)
                yield project.rebuild(table, from_=start, until=end, allow_loss=self.allow_loss)
        self.log.info("Building from %s until %s", start, end)
        yield project.run(*_names(self.tables), from_=start, until=end, allow_loss=self.allow_loss)

    def _refetched(self, project: Project, start: datetime, end: datetime) -> list[str]:
        if self.refetch is not None:
            return _names(self.refetch)
        # The plan comes first, because it also checks the project file.
        needed = project.plan(*_names(self.tables), from_=start, until=end).tables
        try:
            sources = tomllib.loads((project.dir / "spanwise.toml").read_text("utf-8-sig")).get("sources", {})
        except tomllib.TOMLDecodeError as error:
            raise UsageError(f"cannot tell which sources to fetch again: {error}\n  hint: set `refetch`") from None
        return [
            name
            for name, source in sources.items()
            # A whole table is no part of the interval, and any run that needs it fetches it.
            if name in needed and source["type"] in _BLIND_SOURCES and ("time" in source or "every" in source)
        ]

    def _log_line(self, line: str) -> None:
        levels = {"warning": self.log.warning, "error": self.log.error}
        levels.get(line.partition(": ")[0], self.log.info)("%s", line)

    def _log_report(self, report: Report) -> None:
        for name, counts in _summary(report).items():
            parts = [f"{word} {count}" for word, count in counts.items() if count and word != "version"]
            log = self.log.warning if counts["waiting"] else self.log.info
            log("%s: %s", name, ", ".join(parts) or "nothing built")


def _data_interval(context: Context) -> tuple[datetime, datetime]:
    start, end = context.get("data_interval_start"), context.get("data_interval_end")
    if start is None or end is None:
        raise AirflowFailException(
            "this run has no data interval: it was triggered by an asset, or without a logical date\n"
            f"{_TIMETABLE_HINT}, and trigger it with a logical date"
        )
    if start == end:
        raise AirflowFailException(
            f"the data interval starts and ends at {start.isoformat()}, so no span ends within it. Airflow 3 does that "
            f'by default, with a schedule such as "@daily", a cron string or a timedelta.\n{_TIMETABLE_HINT}'
        )
    return start, end


def _names(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _summary(report: Report) -> dict[str, dict[str, int | None]]:
    """Counts, not spans, so that the XCom stays small however long the interval is."""
    return {
        name: {
            "built": len(table.built),
            "unchanged": len(table.unchanged),
            "waiting": len(table.waiting),
            "rows": table.rows,
            "version": table.version,
        }
        for name, table in report.tables.items()
    }
