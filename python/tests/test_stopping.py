import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from shop import DAYS, Shop, wait_until
from spanwise import Project, RunError, SpanwiseError


def built(project: Project) -> list[str]:
    return [span.span for span in project.status().tables["orders"].spans if span.state == "built"]


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda sent: sent.name)
def test_a_run_stops_cleanly_with_its_caller(shop: Shop, project: Project, sent: signal.Signals) -> None:
    shop.hanging = {DAYS[-1]}
    # A shell's background job inherits an ignored SIGINT.
    code = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    code += "import spanwise; spanwise.Project(now='2025-02-15').run()"
    with subprocess.Popen([sys.executable, "-c", code], cwd=shop.dir, process_group=0) as caller:
        wait_until(shop.hung.is_set)
        os.killpg(caller.pid, sent)  # the whole group, as a terminal does
    assert caller.returncode == -sent
    if sent != signal.SIGINT:
        wait_until(lambda: not shop.is_in_use())
    assert not shop.is_in_use()
    assert built(project), "finished spans were not committed"
    project.run()
    assert shop.donuts() == dict.fromkeys(DAYS, 3)


@pytest.mark.parametrize("kind", [KeyboardInterrupt, TimeoutError])
def test_a_query_is_interrupted(shop: Shop, project: Project, kind: type[BaseException]) -> None:
    def interrupt(*_: object) -> None:
        raise kind

    project.sql("SELECT 1")  # so that the alarm does not land in pyarrow's import
    previous = signal.signal(signal.SIGALRM, interrupt)
    try:
        with pytest.raises(kind):
            signal.setitimer(signal.ITIMER_REAL, 0.3)
            project.sql("SELECT max(range % 7) FROM range(1000000000000)")
    finally:
        signal.signal(signal.SIGALRM, previous)
    wait_until(lambda: not shop.is_in_use())


def test_stop_from_another_thread(shop: Shop, project: Project) -> None:
    shop.hanging = {DAYS[-1]}
    with ThreadPoolExecutor() as threads:
        run = threads.submit(project.run)
        wait_until(shop.hung.is_set)
        project.stop()
        project.stop()
        with pytest.raises(RunError, match="stopped") as caught:
            run.result()
    assert caught.value.report.stopped
    assert caught.value.report.tables["orders"].built == built(Project(shop.dir))
    with pytest.raises(SpanwiseError, match="was stopped"):
        project.run()
