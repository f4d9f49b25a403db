"""`make` for time-partitioned data. This package ships the `spanwise` binary and drives it."""

from ._binary import find_binary
from ._errors import QueryError, RunError, SpanwiseError, UsageError
from ._project import Project
from ._results import Failure, Plan, Report, SpanStatus, Status, Step, TablePlan, TableReport, TableStatus

__all__ = [
    "Failure",
    "Plan",
    "Project",
    "QueryError",
    "Report",
    "RunError",
    "SpanStatus",
    "SpanwiseError",
    "Status",
    "Step",
    "TablePlan",
    "TableReport",
    "TableStatus",
    "UsageError",
    "find_binary",
]
