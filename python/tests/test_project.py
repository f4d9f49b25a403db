import logging
import os
import pickle
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta, timezone
from pathlib import Path

import pytest
import spanwise
from shop import DAYS, Shop
from spanwise import Project, RunError, SpanwiseError, TableReport, UsageError


def test_plan_run_and_status(shop: Shop, project: Project) -> None:
    [step] = project.plan().tables["orders"].steps
    assert (step.action, step.spans) == ("build", DAYS)
    assert {span.state for span in project.status().tables["orders"].spans} == {"missing"}

    report = project.run()
    assert report.succeeded
    assert list(report.tables) == ["orders", "hourly", "summary"]
    orders = report.tables["orders"]
    assert orders == TableReport(DAYS, [], [], [], [], [], rows=28, version=orders.version)

    assert project.plan("hourly").tables["hourly"] == spanwise.TablePlan(fresh=14, steps=[])
    status = project.status("hourly", from_="2025-02-14").tables["hourly"]
    assert (status.every, status.rows, status.error) == ("day", 28, None)
    assert status.spans == [spanwise.SpanStatus("2025-02-14", "built", 2, None)]


def test_rebuild_repairs_one_day(shop: Shop, project: Project) -> None:
    shop.corrupt = {DAYS[4]}
    project.run()
    shop.corrupt = set()
    report = project.rebuild("orders", date(2025, 2, 5), DAYS[5])
    assert [table.built for table in report.tables.values()] == [[DAYS[4]]] * 3
    assert report.tables["orders"].unchanged == [DAYS[5]]
    assert shop.donuts() == dict.fromkeys(DAYS, 3)
    assert project.rebuild("hourly", all=True).tables["hourly"].unchanged == DAYS


def test_ranges(project: Project) -> None:
    assert project.run("orders", from_="2025-02-02", through=date(2025, 2, 3)).tables["orders"].built == DAYS[1:3]
    midnight_in_utc = datetime(2025, 2, 4, 19, tzinfo=timezone(timedelta(hours=-5)))
    report = project.run("orders", from_=midnight_in_utc, until=datetime(2025, 2, 6, tzinfo=UTC))
    assert report.tables["orders"].built == ["2025-02-05"]


def test_a_failure_carries_the_report(shop: Shop, project: Project) -> None:
    shop.failing = [DAYS[2]]
    with pytest.raises(RunError, match="orders 2025-02-03.*500") as caught:
        project.run()
    report = caught.value.report
    assert [failure.span for failure in report.tables["orders"].failed] == [DAYS[2]]
    assert report.tables["hourly"].blocked == [DAYS[2]]
    assert len(report.tables["hourly"].built) == 13
    assert pickle.loads(pickle.dumps(caught.value)).report == report
    assert project.status().tables["orders"].spans[2].state == "failed"


def test_many_failures_are_counted(shop: Shop, project: Project) -> None:
    shop.failing = DAYS[:7]
    with pytest.raises(RunError, match="and 2 more"):
        project.run()


def test_a_plan_shows_failures_as_steps(shop: Shop, project: Project) -> None:
    shop.define('[sources.lost]\ntype = "files"\npath = "lost/*.csv"\n')
    assert [step.action for step in project.plan("lost").tables["lost"].steps] == ["fail"]


def test_bad_usage(shop: Shop, project: Project, tmp_path: Path) -> None:
    with pytest.raises(UsageError, match="(?s)ordres.*orders"):
        project.run("ordres")
    with pytest.raises(UsageError, match="say which spans"):
        project.rebuild("orders")
    with pytest.raises(UsageError, match="no length"):
        project.run(from_=DAYS[0], until=DAYS[0])
    with pytest.raises(UsageError, match="--jobs"):
        Project(shop.dir, jobs=0).run()
    with pytest.raises(UsageError, match="spanwise.toml"):
        Project(tmp_path).sql("SELECT 1")
    with pytest.raises(TypeError, match="list"):
        project.run(["orders"])  # type: ignore[arg-type]


@pytest.mark.parametrize("text", ["--all", "--help", "-C", "--", "", "a\0b", "x" * 200_000], ids=lambda text: text[:9])
def test_text_is_never_an_option(shop: Shop, project: Project, text: str) -> None:
    with pytest.raises(UsageError):
        project.run(text)
    with pytest.raises(UsageError):
        project.rebuild("orders", text)
    with pytest.raises(UsageError):
        project.run(from_=text)
    assert shop.requests == []


def test_a_relative_folder_is_fixed_at_once(shop: Shop, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(shop.dir.parent)
    shop.dir.rename("--odd name")
    project = Project("--odd name")
    monkeypatch.chdir("/")
    assert "orders" in project.status().tables


def test_more_spans_than_a_command_line_holds(shop: Shop, project: Project) -> None:
    project.run()
    shop.corrupt = {DAYS[0], DAYS[2]}
    shop.failing = [DAYS[1]]
    start = datetime(2025, 2, 4, tzinfo=UTC)
    instants = [start + timedelta(microseconds=n) for n in range(os.sysconf("SC_ARG_MAX") // 32)]
    with pytest.raises(RunError) as caught:
        project.rebuild("orders", DAYS[0], DAYS[1], *instants, DAYS[2])
    orders = caught.value.report.tables["orders"]
    assert (orders.built, orders.unchanged, orders.rows) == ([DAYS[0], DAYS[2]], [DAYS[3]], 4)
    assert [failure.span for failure in orders.failed] == [DAYS[1]]


def test_env_and_allow_loss(tmp_path: Path) -> None:
    (tmp_path / "spanwise.toml").write_text(
        '[sources.t]\ntype = "files"\npath = "${DATA}/{{ ds }}-*.csv"\nevery = "day"'
    )
    (tmp_path / "data").mkdir()
    first = tmp_path / "data/2025-02-01-a.csv"
    first.write_text("n\n1\n")
    project = Project(tmp_path, env={"DATA": "data"}, now=date(2025, 2, 2), jobs=1, memory="256MB")
    project.run()
    first.rename(tmp_path / "data/2025-02-01-b.csv").write_text("n\n2\n")
    with pytest.raises(RunError, match="vanished"):
        project.run()
    assert project.run(allow_loss=True).tables["t"].built == ["2025-02-01"]


def test_progress_is_logged(project: Project, caplog: pytest.LogCaptureFixture) -> None:
    with caplog.at_level(logging.INFO, "spanwise"):
        project.run()
    assert any(re.fullmatch(r"orders: \d+ of 14 spans", message) for message in caplog.messages)


def test_threads_share_a_project(shop: Shop, project: Project) -> None:
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(lambda day: project.run(from_=day, through=day), DAYS[:6]))
    assert shop.donuts() == dict.fromkeys(DAYS[:6], 3)


def test_choosing_the_binary(shop: Shop, monkeypatch: pytest.MonkeyPatch) -> None:
    shipped = spanwise.find_binary()
    monkeypatch.setenv("SPANWISE_BINARY", str(shop.dir / "absent"))
    with pytest.raises(SpanwiseError, match="cannot start .*absent"):
        Project(shop.dir).status()
    assert Project(shop.dir, binary=shipped).status().tables
    with pytest.raises(SpanwiseError, match="status 0 and no result"):
        Project(shop.dir, binary=shutil.which("true")).run()


def test_needs_no_path_and_no_heavy_imports(shop: Shop) -> None:
    env = {**os.environ, "PATH": os.defpath}
    code = "import spanwise, sys; spanwise.Project().run(); assert not {'pyarrow', 'airflow'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=shop.dir, env=env, check=True)
    assert subprocess.check_output([sys.executable, "-m", "spanwise", "--version"], env=env).startswith(b"spanwise ")
