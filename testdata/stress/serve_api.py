"""Makes each call of the HTTP API, rightly and wrongly. Every reply must fit the OpenAPI document."""

import os
import re
import select
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import IncompleteRead
from pathlib import Path

from serve import PATIENCE, SOURCE, TOKEN, Server, expect, project, serve, until, write_day
from serve_openapi import Contract

DAYS = ["2025-02-01", "2025-02-02", "2025-02-03"]
OPTIONS = ["--no-schedule", "--now", "2025-02-04", "--jobs", "2", "--memory", "2GiB"]
TOTAL = "SELECT sum(v) AS v FROM daily"
ENDLESS = "SELECT sum(n % 7) FROM generate_series(1, 1000000000000000) AS n"


def tokens(server: Server, contract: Contract) -> None:
    wrong = ["", "Bearer", "Bearer wrong", f"Bearer {TOKEN[:-1]}", f"Bearer {TOKEN}x", f"Basic {TOKEN}", TOKEN]
    is_open = {key: operation.get("security") == [] for key, operation in contract.operations.items()}
    expect({path for (_, path), free in is_open.items() if free}, {"/", "/health", "/openapi.json"})
    for (method, path), free in (is_open | {("GET", "/api/unknown"): False}).items():
        for headers in [{}, *({"Authorization": value} for value in wrong)]:
            reply = server.send(method, re.sub(r"{\w+}", "orders", path), headers=headers)
            expect((path, headers, reply.status), (path, headers, 200 if free else 401))
            expect(reply.headers["WWW-Authenticate"], None if free else "Bearer")
            assert "default-src 'self'" in reply.headers["Content-Security-Policy"]


def jobs(server: Server) -> None:
    step = server.call("POST", "/api/plan", {"command": "run"})["tables"]["orders"]["steps"][0]
    expect((step["action"], step["spans"]), ("build", DAYS))
    expect([table["spans"] for table in server.call("GET", "/api/tables")["tables"]], [{"missing": 3}] * 2)
    job = server.wait(server.submit("run"), "succeeded")
    expect(job["report"]["tables"]["daily"]["built"], DAYS)
    expect(list(job["report"]["tables"]), ["orders", "daily"])
    expect(job["progress"]["orders"], {"done": 3, "total": 3})

    write_day(server.folder, DAYS[1], 10, 20)
    cases: list[tuple[dict[str, object], list[str], list[str]]] = [
        ({"spans": [DAYS[1]]}, [DAYS[1]], []),
        ({"from": DAYS[1], "through": DAYS[2]}, [], DAYS[1:]),
        ({"until": DAYS[1]}, [], DAYS[:1]),
        ({"all": True}, [], DAYS),
    ]
    for selection, built, unchanged in cases:
        report = server.wait(server.submit("rebuild", table="orders", **selection), "succeeded")["report"]
        expect((report["tables"]["orders"]["built"], report["tables"]["orders"]["unchanged"]), (built, unchanged))
    expect([job["command"] for job in server.ended_jobs()], ["run"] + ["rebuild"] * 4)
    expect(server.call("GET", "/api/tables/daily/log")["commits"][0]["range"], [DAYS[1]] * 2)
    expect(server.sql(TOTAL), [{"v": 32}])


def failed_job(server: Server) -> None:
    (server.folder / f"data/{DAYS[0]}.csv").unlink()
    job = server.wait(server.submit("rebuild", table="orders", all=True), "failed")
    expect(job["report"]["tables"]["orders"]["failed"], [{"span": DAYS[0], "error": job["error"]}])
    assert f"data/{DAYS[0]}.csv" in job["error"], job
    span = {"span": DAYS[0], "state": "failed", "rows": 1, "reason": job["error"]}
    expect(server.call("GET", "/api/tables/orders")["spans"][0], span)
    expect(server.sql(TOTAL), [{"v": 32}])
    write_day(server.folder, DAYS[0], 1)
    server.wait(server.submit("rebuild", table="orders", spans=DAYS[:1]), "succeeded")


def start_held_job(server: Server) -> str:
    """A rebuild that is done with two days, and waits for the last."""
    (server.folder / f"data/{DAYS[2]}.hold").touch()
    path = server.submit("rebuild", table="orders", all=True)
    until(lambda: server.call("GET", path)["progress"].get("orders") == {"done": 2, "total": 3})
    return path


def cancelling(server: Server) -> None:
    running, queued = start_held_job(server), server.submit("run")
    expect([server.call("GET", path)["state"] for path in (running, queued)], ["running", "queued"])
    expect([server.metrics()[f'spanwise_jobs{{state="{state}"}}'] for state in ("running", "queued")], [1, 1])
    expect(server.call("DELETE", queued)["state"], "cancelled")
    server.call("DELETE", running)
    expect(server.wait(running, "cancelled")["report"]["stopped"], True)
    (server.folder / f"data/{DAYS[2]}.hold").unlink()
    later = server.submit("run")
    server.wait(later, "succeeded")
    expect(server.call("DELETE", later)["state"], "succeeded")
    expect(server.wait(queued, "cancelled")["started_at"], None)


def bad_jobs(server: Server) -> None:
    rebuild, before = {"command": "rebuild", "table": "orders"}, server.ended_jobs()
    for body, words in [
        (b"", "not valid"),
        (b"{", "not valid"),
        ({}, "command"),
        ({"command": "vacuum"}, "vacuum"),
        ({"command": "run", "tabel": "orders"}, "tabel"),
        ({"command": "run", "table": "order"}, "the nearest is `orders`"),
        ({"command": "run", "spans": DAYS}, "`table` is missing"),
        ({"command": "run", "from": "soon"}, "neither a span nor a time"),
        ({"command": "rebuild", "all": True}, "`table` is missing"),
        (rebuild, "say which spans"),
        (rebuild | {"spans": DAYS[0]}, "not valid"),
        (rebuild | {"spans": ["2025-02-30"]}, "neither a span nor a time"),
        (rebuild | {"spans": DAYS, "all": True}, "not both"),
        (rebuild | {"through": DAYS[1], "until": DAYS[2]}, "not both"),
        (rebuild | {"from": DAYS[2], "until": DAYS[0]}, "ends before it starts"),
    ]:
        for path in ["/api/jobs", "/api/plan"]:
            error = server.call("POST", path, body, 400)["error"]
            assert words in error, error
    server.call("POST", "/api/jobs", b" " * ((2 << 20) + 1), 413)
    expect(server.call("GET", "/api/jobs")["jobs"], before[::-1])


def unknown_names(server: Server) -> None:
    for path in ["/api/jobs/0", "/api/tables/order", "/api/tables/order/log", "/api/unknown"]:
        server.call("GET", path, status=404)
    server.call("DELETE", "/api/jobs/0", status=404)
    expect(server.send("GET", "/spanwise.toml").status, 404)


def queries(server: Server) -> None:
    starts = {
        "json": b'[{"v":32}]',
        "jsonl": b'{"v":32}\n',
        "csv": b"v\n32\n",
        "arrow": b"\xff" * 4,
        "parquet": b"PAR1",
    }
    for name, start in starts.items():
        reply = server.send("POST", "/api/sql", {"query": f"{TOTAL}; -- the end", "format": name})
        expect((reply.status, reply.body[: len(start)]), (200, start))
    expect(server.sql("SELECT v FROM daily WHERE v < 0"), [])
    # More than the server holds back.
    long = {"query": "SELECT repeat('x', 999) AS x FROM generate_series(1, 10000)", "format": "csv"}
    expect(len(server.send("POST", "/api/sql", long).body), len("x\n") + 10000 * 1000)
    try:
        failing = "SELECT repeat('x', 99) AS x, 1 // (200000 - n) AS y FROM generate_series(1, 200000) AS n"
        expect(server.send("POST", "/api/sql", long | {"query": failing}).status, 400)
    except (IncompleteRead, ConnectionError):
        pass  # Either way, no client can take a part of the result for all of it.


def only_reading(server: Server) -> None:
    file, before = server.folder / f"data/{DAYS[0]}.csv", sorted(server.folder.rglob("*"))
    for query in [
        "",
        "-- nothing",
        "SELEC 1",
        "SELECT 1; SELECT 2",
        "SELECT * FROM nowhere",
        "SELECT 1 // 0",
        f"SELECT * FROM '{file}'",
        f"CREATE EXTERNAL TABLE x STORED AS CSV LOCATION '{file}'",
        f"COPY orders TO '{server.folder}/copy.csv'",
        f"EXPLAIN ANALYZE COPY orders TO '{server.folder}/copy.csv'",
        "CREATE TABLE x AS SELECT 1",
        "SELECT * INTO x FROM orders",
        "INSERT INTO orders SELECT * FROM orders",
        "UPDATE orders SET v = 0",
        "DELETE FROM orders",
        "DROP TABLE orders",
        "SET datafusion.execution.batch_size = 1",
    ]:
        server.call("POST", "/api/sql", {"query": query}, 400)
    for body in [b"SELECT 1", {}, {"query": TOTAL, "format": "table"}, {"query": TOTAL, "output": "copy.csv"}]:
        server.call("POST", "/api/sql", body, 400)
    expect(sorted(server.folder.rglob("*")), before)


def memory_limit(server: Server) -> None:
    query = "SELECT repeat('x', 1000000000) FROM generate_series(1, 50)"
    error = server.call("POST", "/api/sql", {"query": query}, 400)["error"]
    assert "--memory" in error, error
    expect(server.call("GET", "/health"), {"status": "ok"})
    expect(server.sql(TOTAL), [{"v": 32}])


def broken_project(server: Server) -> None:
    (server.folder / "spanwise.toml").write_text(SOURCE + "tmie = 1\n")
    assert "tmie" in server.call("GET", "/api/tables", status=500)["error"]
    assert "tmie" in server.call("POST", "/api/jobs", {"command": "run"}, 500)["error"]
    (server.folder / "spanwise.toml").write_text(SOURCE)
    server.call("GET", "/api/tables")


def metrics(server: Server) -> None:
    found, states = server.metrics(), [job["state"] for job in server.ended_jobs()]
    for state in ["succeeded", "failed", "cancelled"]:
        expect((state, found[f'spanwise_jobs_total{{state="{state}"}}']), (state, states.count(state)))
    expect(found['spanwise_spans_total{table="orders",outcome="built"}'], 4)
    expect(found['spanwise_spans_total{table="orders",outcome="failed"}'], 1)
    expect(found['spanwise_rows_built_total{table="orders"}'], 5)
    assert all(found[f'spanwise_queries_total{{outcome="{outcome}"}}'] for outcome in ("answered", "refused"))
    assert found["spanwise_last_success_timestamp_seconds"]


def sigterm(server: Server) -> None:
    write_day(server.folder, DAYS[0], 100)
    start_held_job(server)
    server.process.terminate()
    expect(server.process.wait(PATIENCE), -signal.SIGTERM)
    with serve(server.folder, *OPTIONS) as again:
        expect(again.sql("SELECT sum(v) AS v FROM orders"), [{"v": 131}])


def printed_token(folder: Path) -> None:
    with serve(folder, *OPTIONS, token=None) as one, serve(folder, *OPTIONS, token=None) as other:
        expect(one.printed("Page: "), f"{one.url}/#token={one.token}")
        one.call("GET", "/api/jobs")
        for token in ["", other.token]:
            expect(one.send("GET", "/api/jobs", headers={"Authorization": f"Bearer {token}"}).status, 401)


def children(server: Server) -> list[int]:
    pids: list[int] = []
    for task in Path(f"/proc/{server.process.pid}/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):  # Threads come and go.
            pids += map(int, (task / "children").read_text().split())
    return pids


def time_limit(folder: Path) -> None:
    with serve(folder, *OPTIONS, "--query-timeout", "1s") as server:
        error = server.call("POST", "/api/sql", {"query": ENDLESS}, 400)["error"]
        assert "--query-timeout" in error, error
        until(lambda: not children(server))
        expect(server.call("GET", "/health"), {"status": "ok"})


def no_query_outlives_a_kill(folder: Path) -> None:
    with ThreadPoolExecutor() as pool, serve(folder, *OPTIONS, "--query-timeout", "5m") as server:
        pool.submit(server.sql, ENDLESS)
        (pid,) = until(lambda: children(server))
        query = os.pidfd_open(pid)
        # It has read its statement once it has worked for a tenth of a second.
        until(lambda: int(Path(f"/proc/{pid}/stat").read_text().split()[13]) > 10)
    if not select.select([query], [], [], PATIENCE)[0]:
        signal.pidfd_send_signal(query, signal.SIGKILL)
        raise AssertionError("the query runs on, with no limits")


def main() -> None:
    with project(SOURCE) as folder, serve(folder, *OPTIONS, "--query-timeout", "5m") as server:
        for day in DAYS:
            write_day(folder, day, 1)
        contract = Contract(server)
        tokens(server, contract)
        print("ok tokens")
        steps = [jobs, failed_job, cancelling, bad_jobs, unknown_names, queries, only_reading, memory_limit]
        for step in [*steps, broken_project, metrics, sigterm]:
            step(server)
            print("ok", step.__name__.replace("_", " "))
        expect(contract.untried, set())
        for start in [printed_token, time_limit, no_query_outlives_a_kill]:
            start(folder)
            print("ok", start.__name__.replace("_", " "))


if __name__ == "__main__":
    main()
