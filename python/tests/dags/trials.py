"""DAGs for what can go wrong. Each that builds something has a project of its own under $SHOPS."""

import os
from datetime import UTC, datetime, timedelta
from typing import Any

from airflow.sdk import DAG
from airflow.timetables.interval import CronDataIntervalTimetable
from spanwise.airflow import SpanwiseOperator

DAY = datetime(2025, 2, 1, tzinfo=UTC)
DAILY = CronDataIntervalTimetable("0 0 * * *", timezone="UTC")


def trial(name: str, schedule: Any = DAILY, end: datetime | None = None, **options: Any) -> DAG:
    with DAG(name, schedule=schedule, start_date=DAY, end_date=end, catchup=True) as dag:
        SpanwiseOperator(
            task_id="build",
            project_dir=os.environ["SHOPS"] + "/{{ dag.dag_id }}",
            retry_delay=timedelta(0),
            **options,
        )
    return dag


empty = trial("empty", schedule="@daily", retries=1)
misspelt = trial("misspelt", tables="ordres", retries=1)
slow = trial("slow", execution_timeout=timedelta(seconds=1))
flaky = trial("flaky", retries=1)
several = trial("several", tables=["hourly", "refunds", "drops", "whole"], end=DAY, retries=1)
killed = trial("killed", end=DAY, refetch=[])
