"""Two weeks of the donut shop, a day a run. Clear a day's task to fetch that day again.

Start the project and its API with `spanwise demo ~/donuts --serve`. Delete ~/donuts/warehouse to start from nothing.
"""

import os
from datetime import UTC, datetime, timedelta

from airflow.sdk import DAG
from airflow.timetables.interval import CronDataIntervalTimetable
from spanwise.airflow import SpanwiseOperator

with DAG(
    "donuts",
    # "@daily" would give each run an interval of no length.
    schedule=CronDataIntervalTimetable("0 0 * * *", timezone="UTC"),
    start_date=datetime(2025, 2, 1, tzinfo=UTC),
    end_date=datetime(2025, 2, 14, tzinfo=UTC),
    catchup=True,
):
    SpanwiseOperator(
        task_id="build",
        project_dir=os.environ.get("DONUTS", "~/donuts"),
        retries=2,
        execution_timeout=timedelta(minutes=10),
    )
