"""Checks that the schedule catches up, builds a span when it closes, and tries a failure again."""

from datetime import UTC, datetime, timedelta
from itertools import pairwise
from typing import Any

from serve import SOURCE, Server, expect, project, serve, until, write_day

DAYS = ["2025-02-01", "2025-02-02", "2025-02-03"]
MIDNIGHT = datetime(2025, 2, 4, tzinfo=UTC)


def time_of(job: Any, event: str) -> datetime:
    return datetime.fromisoformat(job[f"{event}_at"])


def ended(server: Server, count: int) -> list[Any]:
    jobs = until(lambda: (jobs := server.ended_jobs())[count - 1 :] and jobs)
    assert all(job["scheduled"] for job in jobs), jobs
    return [server.call("GET", f"/api/jobs/{job['id']}") for job in jobs]


def built(job: Any) -> Any:
    return job["report"]["tables"]["daily"]["built"]


def closing(lead: timedelta) -> bool:
    """Returns False if the machine was too slow to catch up before midnight, which leaves nothing to see."""
    with project(SOURCE) as folder:
        for day in DAYS:
            write_day(folder, day, 1)
        with serve(folder, "--now", (MIDNIGHT - lead).isoformat(), "--poll", "48h") as server:
            if time_of(ended(server, 1)[0], "ended") >= MIDNIGHT:
                return False
            first, second = ended(server, 2)
            expect((built(first), built(second)), (DAYS[:2], DAYS[2:]))
            assert time_of(second, "started") >= MIDNIGHT, second
            next_close = (MIDNIGHT + timedelta(days=1)).timestamp()
            until(lambda: server.metrics()["spanwise_next_run_timestamp_seconds"] == next_close)
            return True


def retrying() -> None:
    with project(SOURCE) as folder:
        for day in DAYS[:2]:
            write_day(folder, day, 1)
        with serve(folder, "--now", MIDNIGHT.isoformat()) as server:
            expect(built(ended(server, 2)[0]), DAYS[:2])
            write_day(folder, DAYS[2], 1)
            until(lambda: server.ended_jobs()[-1]["state"] == "succeeded")
            jobs = ended(server, 3)
            expect({job["state"] for job in jobs[:-1]}, {"failed"})
            expect(built(jobs[-1]), DAYS[2:])
            # A slow machine can only make a pause longer.
            for failures, (before, after) in enumerate(pairwise(jobs), 1):
                assert time_of(after, "started") - time_of(before, "ended") >= timedelta(seconds=2**failures), jobs


def polling() -> None:
    config = '[sources.orders]\ntype = "files"\npath = "data/*.csv"\n'
    with project(config) as folder:
        write_day(folder, DAYS[0], 1)
        with serve(folder, "--poll", "1s") as server:
            expect(ended(server, 1)[0]["state"], "succeeded")
            write_day(folder, DAYS[1], 2)
            until(lambda: server.call("GET", "/api/tables/orders")["rows"] == 2)


if __name__ == "__main__":
    assert any(closing(timedelta(seconds=lead)) for lead in (2, 10, 60))
    print("ok catches up, then builds the span that closes")
    retrying()
    print("ok tries again, ever later, until the source is mended")
    polling()
    print("ok finds a new file although no span closes")
