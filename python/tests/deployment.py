"""A real Airflow in a temporary folder: SQLite, the local executor, and nothing but loopback."""

import json
import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from shop import wait_until

TESTS = Path(__file__).parent

# Airflow's own entry point, called for each command in one process, because importing it is most of the cost.
COMMANDS = """
import json, sys
from airflow.__main__ import main
for command in json.loads(sys.argv[1]):
    sys.argv = ["airflow", *command.split()]
    try:
        main()
    except SystemExit as exit:
        print("exited:", exit.code)
"""

XCOMS = """
SELECT value FROM xcom_v2 JOIN task_instance AS task ON task.id = task_instance_id
WHERE dag_id = ? AND key = 'return_value' AND working_set
"""


class Deployment:
    def __init__(self, home: Path) -> None:
        self.home = home
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        settings = {
            "CORE__LOAD_EXAMPLES": "False",
            "CORE__PARALLELISM": "2",
            "CORE__HOSTNAME_CALLABLE": "socket.gethostname",
            "CORE__EXECUTION_API_SERVER_URL": f"http://127.0.0.1:{self.port}/execution/",
            "CORE__DAGBAG_IMPORT_TIMEOUT": "300",
            # Airflow may sit out all of this, a minute by default, even for a task that ends at once.
            "CORE__KILLED_TASK_CLEANUP_TIME": "10",
            "METRICS__OTEL_ON": "False",
            "METRICS__STATSD_ON": "False",
            "TRACES__OTEL_ON": "False",
            "SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": "0.3",
            "WORKERS__MIN_HEARTBEAT_INTERVAL": "1",
        }
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")}
        self.env |= {f"AIRFLOW__{name}": value for name, value in settings.items()}
        self.env |= {"AIRFLOW_HOME": str(home), "SHOPS": str(home), "DONUTS": str(home / "donuts")}
        self.env |= {"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
        (home / "dags").mkdir()
        shutil.copy(TESTS.parent / "examples/donut_dag.py", home / "dags")
        shutil.copy(TESTS / "dags/trials.py", home / "dags")
        manual = (TESTS.parent.parent / "docs/airflow.md").read_text()
        (home / "dags/manual.py").write_text(manual.split("```python\n")[1].split("```")[0])

    def run(self, *commands: str) -> str:
        """Runs `airflow` commands, and returns all that they printed."""
        done = subprocess.run(
            [sys.executable, "-c", COMMANDS, json.dumps(commands)],
            env=self.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        assert done.returncode == 0, done.stdout
        return done.stdout

    @contextmanager
    def scheduling(self) -> Iterator[None]:
        with self._service(f"api-server --apps execution --host 127.0.0.1 --port {self.port} --workers 1") as server:

            def is_listening() -> bool:
                assert server.poll() is None, (self.home / "api-server.log").read_text()
                with socket.socket() as probe:
                    return probe.connect_ex(("127.0.0.1", self.port)) == 0

            wait_until(is_listening)
            with self._service("scheduler --skip-serve-logs"):
                yield

    @contextmanager
    def _service(self, command: str) -> Iterator[subprocess.Popen[bytes]]:
        with (
            (self.home / f"{command.split()[0]}.log").open("wb") as log,
            subprocess.Popen(
                [sys.executable, "-m", "airflow", *command.split()],
                env=self.env,
                stdout=log,
                stderr=log,
                process_group=0,
            ) as service,
        ):
            try:
                yield service
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(service.pid, signal.SIGKILL)

    def query(self, sql: str, *values: str) -> list[Any]:
        with closing(sqlite3.connect(self.home / "airflow.db", timeout=60)) as database:
            return database.execute(sql, values).fetchall()

    def states(self, dag: str) -> list[str]:
        """Of each run, by its date."""
        return [
            state for (state,) in self.query("SELECT state FROM dag_run WHERE dag_id = ? ORDER BY logical_date", dag)
        ]

    def wait_for(self, dag: str, runs: int = 1) -> list[str]:
        wait_until(lambda: sum(state in ("success", "failed") for state in self.states(dag)) == runs)
        return self.states(dag)

    def summaries(self, dag: str) -> list[Any]:
        """The XCom of each task's last try."""
        return [json.loads(value) for (value,) in self.query(XCOMS, dag)]

    def log(self, dag: str, attempt: int) -> str:
        """Of the one task that got to this attempt."""
        [path] = self.home.glob(f"logs/dag_id={dag}/**/attempt={attempt}.log")
        return path.read_text()
