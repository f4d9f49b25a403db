"""The operator under a real Airflow. `dags test` replaces a run and so forgets clears; those need the scheduler."""

import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest
from deployment import Deployment
from shop import DAYS, Shop, wait_until

Shops = Callable[[str], Shop]

OTHER_SOURCES = """
[sources.drops]
type = "files"
path = "{{{{ ds }}}}.csv"
every = "day"

[sources.whole]
type = "http"
url = "http://127.0.0.1:{}/whole/2025-01-01"
"""


@pytest.fixture(scope="module")
def database(tmp_path_factory: pytest.TempPathFactory) -> Path:
    airflow = Deployment(tmp_path_factory.mktemp("database"))
    airflow.run("db migrate", "dags reserialize")
    airflow.query("PRAGMA wal_checkpoint(TRUNCATE)")
    return airflow.home / "airflow.db"


@pytest.fixture
def airflow(tmp_path: Path, database: Path) -> Deployment:
    shutil.copy(database, tmp_path)
    return Deployment(tmp_path)


@pytest.fixture
def shops(tmp_path: Path) -> Iterator[Shops]:
    with ExitStack() as stack:

        def open_shop(name: str) -> Shop:
            shop = stack.enter_context(Shop(tmp_path / name))
            stack.callback(shop.shutdown)
            return shop

        yield open_shop


def test_the_dag_of_the_manual_loads(airflow: Deployment) -> None:
    assert airflow.query("SELECT timetable_summary FROM dag WHERE dag_id = 'shop'") == [("0 0 * * *",)]


def test_dags_test_catches_up(airflow: Deployment, shops: Shops) -> None:
    shop = shops("donuts")
    # A manual run takes the interval that ends at its date, so the DAG's 14 dates start a day earlier.
    file = shop.dir / "spanwise.toml"
    file.write_text(file.read_text().replace(DAYS[0], "2025-01-31"))
    days = ["2025-01-31", *DAYS[:-1]]
    airflow.run(*(f"dags test donuts {day}" for day in DAYS))
    assert airflow.states("donuts") == ["success"] * 14
    assert shop.requests == [f"orders/{day}" for day in days]
    assert shop.donuts() == dict.fromkeys(days, 3)


def test_dags_test_when_things_go_wrong(airflow: Deployment, shops: Shops) -> None:
    slow, flaky, _ = shops("slow"), shops("flaky"), shops("misspelt")
    slow.hanging = {"2025-02-01"}
    flaky.define(flaky.source("refunds"))
    flaky.failing = ["2025-02-01"]
    printed = airflow.run(*(f"dags test {dag} 2025-02-02" for dag in ["empty", "misspelt", "slow", "flaky"]))
    tries = airflow.query("SELECT dag_id, max(try_number) FROM task_instance GROUP BY 1")
    assert dict(tries) == {"empty": 1, "misspelt": 1, "slow": 1, "flaky": 2}

    assert airflow.states("empty") == ["failed"]
    assert "so no span ends within it" in printed and "schedule=CronDataIntervalTimetable(" in printed

    assert airflow.states("misspelt") == ["failed"]
    assert "ordres" in printed

    assert airflow.states("slow") == ["failed"]
    assert "AirflowTaskTimeout" in printed
    assert not slow.is_in_use()

    # A retry is no clear: of the two sources, only the one that failed is asked again.
    assert airflow.states("flaky") == ["success"]
    assert len(flaky.requests) == 3


def test_the_scheduler_catches_up_and_clearing_repairs(airflow: Deployment, shops: Shops) -> None:
    donuts, several, killed = shops("donuts"), shops("several"), shops("killed")
    bad_day = "2025-02-09"
    donuts.corrupt = {bad_day}
    killed.hanging = {"2025-02-01"}
    several.define(several.source("refunds") + several.source("unrelated") + OTHER_SOURCES.format(several.server_port))
    (several.dir / "2025-02-01.csv").write_text("n\n1\n")
    airflow.run(*(f"dags unpause -y {dag}" for dag in ["donuts", "several", "killed"]))
    with airflow.scheduling():
        assert airflow.wait_for("donuts", 14) == ["success"] * 14
        assert donuts.take_requests() == [f"orders/{day}" for day in DAYS]
        assert donuts.donuts() == dict.fromkeys(DAYS, 3) | {bad_day: 300}
        assert airflow.wait_for("several") == ["success"]
        wait_until(killed.hung.is_set)

        before = donuts.files()
        donuts.corrupt = set()
        several.take_requests()
        several.failing = ["2025-02-01"]
        # Rebuilding this source would now fail.
        (several.dir / "2025-02-01.csv").rename(several.dir / "2025-02-02.csv")
        airflow.run(
            f"tasks clear -y donuts -s {bad_day} -e {bad_day}", "tasks clear -y several", "tasks clear -y killed"
        )
        assert airflow.wait_for("donuts", 14) == ["success"] * 14
        assert airflow.wait_for("several") == airflow.wait_for("killed") == ["success"]

    # That day alone: one request, and one new file each for the source, the model and the export.
    assert donuts.requests == [f"orders/{bad_day}"]
    assert donuts.donuts() == dict.fromkeys(DAYS, 3)
    written = [str(path) for path, _ in donuts.files() - before]
    assert len(written) == 3 and all(bad_day in path for path in written)
    assert re.search(r"orders: \d+ of \d+ span", airflow.log("donuts", attempt=2))
    assert "hourly: built 1, rows 2" in airflow.log("donuts", attempt=2)
    summaries = airflow.summaries("donuts")
    assert len(summaries) == 14
    assert all([table["built"] for table in summary.values()] == [1, 1, 1] for summary in summaries)

    # The first refetch failed, and its retry made it up. The whole table is fetched as in any run.
    requests = [request for request in several.take_requests() if not request.startswith("whole")]
    assert requests == ["orders/2025-02-01", "orders/2025-02-01", "refunds/2025-02-01"]
    assert re.findall(r"rebuilding (\w+)", airflow.log("several", attempt=3)) == ["orders", "refunds"]

    # Clearing a task that is running kills it.
    assert "Stopped. Finished spans are committed" in airflow.log("killed", attempt=1)
    assert not killed.is_in_use()
    assert "rebuilding" not in airflow.log("killed", attempt=2)
