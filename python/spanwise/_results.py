"""What the commands print with `--json`. Each `tables` lists a table after those that it reads."""

from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True, slots=True)
class Failure:
    span: str
    """`all` for a whole table, or if the table failed as a whole."""
    error: str


@dataclass(frozen=True, slots=True)
class TableReport:
    """Spans by their keys. Those that were left alone are not listed."""

    built: list[str]
    """Recomputed and swapped."""
    unchanged: list[str]
    """Recomputed to the same rows."""
    blocked: list[str]
    """Not built, because something that they need failed."""
    waiting: list[str]
    """Not built, because their inputs do not cover them yet."""
    removed: list[str]
    failed: list[Failure]
    rows: int
    """The rows written to the built spans."""
    version: int | None
    """The Delta version after the run, once there is one."""
    kept: list[str] = field(default_factory=list)
    """Not computed again after an upgrade, because their rows cannot be reproduced."""
    outside: int = 0
    """The rows that were read and left out: those outside `start` and `through`, or dropped by `outside`."""


@dataclass(frozen=True, slots=True)
class Report:
    tables: dict[str, TableReport]
    stopped: bool = False

    @property
    def succeeded(self) -> bool:
        return not self.stopped and not any(table.failed for table in self.tables.values())


@dataclass(frozen=True, slots=True)
class Step:
    """Consecutive spans with the same action and the same kind of reason."""

    action: Literal["build", "check", "split", "sync", "keep", "validate", "remove", "wait", "block", "fail"]
    spans: list[str]
    reason: str
    """For the first span, down to its root cause."""
    bytes: int
    """What the jobs would read, as far as that is known."""


@dataclass(frozen=True, slots=True)
class TablePlan:
    fresh: int
    """How many of the selected spans are up to date."""
    steps: list[Step]


@dataclass(frozen=True, slots=True)
class Plan:
    tables: dict[str, TablePlan]


@dataclass(frozen=True, slots=True)
class SpanStatus:
    span: str
    state: Literal["built", "stale", "missing", "waiting", "failed"]
    rows: int
    reason: str | None


@dataclass(frozen=True, slots=True)
class TableStatus:
    every: Literal["hour", "day", "week", "month", "quarter", "year", "whole"]
    version: int | None
    rows: int
    bytes: int
    error: str | None
    """Why the table as a whole cannot be brought up to date."""
    spans: list[SpanStatus]


@dataclass(frozen=True, slots=True)
class Status:
    tables: dict[str, TableStatus]


def read_report(report: Any) -> Report:
    def read(table: Any) -> TableReport:
        return TableReport(
            built=table["built"],
            unchanged=table["unchanged"],
            blocked=table["blocked"],
            waiting=table["waiting"],
            removed=table.get("removed", []),
            failed=[Failure(failure["span"], failure["error"]) for failure in table["failed"]],
            rows=table["rows"],
            version=table["version"],
            kept=table.get("kept", []),
            outside=table.get("outside", 0),
        )

    return Report({name: read(table) for name, table in report["tables"].items()}, report.get("stopped", False))


def read_plan(plan: Any) -> Plan:
    def read(table: Any) -> TablePlan:
        steps = [Step(step["action"], step["spans"], step["reason"], step["bytes"]) for step in table["steps"]]
        return TablePlan(table["fresh"], steps)

    return Plan({name: read(table) for name, table in plan["tables"].items()})


def read_status(status: Any) -> Status:
    def read(table: Any) -> TableStatus:
        spans = [SpanStatus(span["span"], span["state"], span["rows"], span.get("reason")) for span in table["spans"]]
        return TableStatus(table["every"], table["version"], table["rows"], table["bytes"], table.get("error"), spans)

    return Status({name: read(table) for name, table in status["tables"].items()})


def combine(first: Report, then: Report) -> Report:
    """One report for two commands that ran one after the other."""
    tables = dict(first.tables)
    for name, table in then.tables.items():
        tables[name] = _combine_tables(tables[name], table) if name in tables else table
    return Report(tables, first.stopped or then.stopped)


def _combine_tables(first: TableReport, then: TableReport) -> TableReport:
    built = {*first.built, *then.built}
    settled = {*then.built, *then.unchanged}
    failed = {failure.span: failure for failure in first.failed if failure.span not in settled}
    failed |= {failure.span: failure for failure in then.failed}
    return TableReport(
        built=sorted(built),
        unchanged=sorted({*first.unchanged, *then.unchanged} - built),
        blocked=sorted({*first.blocked} - settled | {*then.blocked}),
        waiting=sorted({*first.waiting} - settled | {*then.waiting}),
        removed=sorted({*first.removed, *then.removed}),
        failed=list(failed.values()),
        rows=first.rows + then.rows,
        version=then.version,
        kept=sorted({*first.kept, *then.kept} - built),
        outside=first.outside + then.outside,
    )
