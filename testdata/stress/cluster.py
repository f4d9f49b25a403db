"""Runs one project here and on a scheduler with two executors over S3, losing processes on the way."""

import json
import os
import re
import socket
import ssl
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from deltalake import DeltaTable
from deltalake.fs import DeltaStorageHandler
from project import require

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "servers"))
from stores import store

CONFIG = """
timezone = "America/New_York"

[sources.orders]
type = "synthetic"
time = "order_time"
every = "day"
start = "2025-03-04"
through = "2025-03-12"
rows_per_span = 20_000

[sources.lake]
type = "synthetic"
store = false
time = "order_time"
every = "day"
start = "2025-03-04"
through = "2025-03-12"

[sources.visits]
type = "command"
run = ["bash", "visits.sh", "{{ ds }}"]
format = "csv"
time = "t"
every = "day"
start = "2025-03-04"
through = "2025-03-12"

[sources.names]
type = "files"
path = "${FOLDER_OF_THE_SUBMITTER}/names*.csv"

[models.daily]
time = "day"
checks = { min_rows = 1 }
sql = '''SELECT date_trunc('day', order_time) AS day, name, sum(quantity * unit_price) AS revenue
         FROM orders JOIN names USING (channel) GROUP BY 1, 2'''

[models.both]
time = "day"
sql = '''SELECT day, revenue, visits, lines FROM daily JOIN visits ON day = date_trunc('day', t)
         JOIN (SELECT date_trunc('day', order_time) AS d, count(*) AS lines FROM lake GROUP BY 1) l ON d = day'''

[models.copied]
time = "day"
run = ["cat"]
reads = { both = "same" }

[models.monthly]
time = "month"
every = "month"
sql = "SELECT date_trunc('month', day) AS month, sum(revenue) AS revenue FROM copied GROUP BY 1"

[exports.out]
from = "daily"
type = "files"
path = "out/{{ ds }}.csv"
"""
# Whichever executor first gets this day dies in the middle of the job.
VISITS = """
[ "$1" = 2025-03-09 ] && [ -n "$IS_EXECUTOR" ] && mkdir killed 2> /dev/null && kill -9 $PPID
[ -e broken ] && { echo "no visits today" >&2; exit 3; }
printf 't,visits\\n%s 12:00,%s\\n' "$1" "${1: -1}"
"""
TABLES = ["orders", "visits", "names", "daily", "both", "copied", "monthly"]
QUERIES = [
    "SELECT count(*), sum(quantity * unit_price * (1 - discount)), min(order_time) FROM orders",
    "SELECT CAST(order_time AS date), country, count(DISTINCT customer_id), avg(quantity) FROM orders GROUP BY 1, 2",
    "SELECT * FROM orders WHERE order_time >= '2025-03-09' ORDER BY unit_price DESC, order_id, line LIMIT 7",
    "SELECT name, count(o.line) FROM names n LEFT JOIN orders o ON o.channel = n.channel GROUP BY 1",
    "SELECT visits, count(line) FROM visits LEFT JOIN orders ON visits > quantity + 3 GROUP BY 1",
    "SELECT count(*) FROM orders a JOIN lake b USING (order_id, line) WHERE a.quantity > (SELECT min(line) FROM lake)",
    "SELECT max(r) FROM (SELECT rank() OVER (PARTITION BY customer_id ORDER BY order_id) AS r FROM orders) w",
    "SELECT partition_key, to_timestamp(partition_key) FROM daily UNION ALL SELECT 'x', month FROM monthly",
    "SELECT count(*) FROM names a LEFT JOIN names b USING (channel)",
    "SELECT count(*) FROM (SELECT order_id, line FROM orders LIMIT 5) a JOIN orders b USING (order_id, line)",
    "SELECT count(*) FROM (SELECT line FROM orders LIMIT 5) a, names",
    "SELECT count(*) FROM orders WHERE channel IN (SELECT channel FROM names) AND 1 - discount > 0.9",
    "SELECT count(*) FROM orders WHERE order_time < '2020-01-01'",
]


def spanwise(project: Path, *arguments: str, status: int = 0, **variables: str) -> str:
    command, env = ["spanwise", "-C", str(project), *arguments], {"FOLDER_OF_THE_SUBMITTER": "."} | variables
    done = subprocess.run(command, check=False, capture_output=True, text=True, timeout=120, env=os.environ | env)
    require(done.returncode == status, f"{arguments} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stderr if status else done.stdout


def start(stack: ExitStack, *arguments: str, **variables: str) -> tuple[subprocess.Popen[str], str]:
    command = ["spanwise", "cluster", *arguments]
    process = stack.enter_context(
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | variables)
    )
    stack.callback(process.wait)
    stack.callback(process.terminate)
    return process, next(iter(process.stdout or [])).split()[-1]


def make(folder: Path, warehouse: str) -> Path:
    folder.mkdir()
    (folder / "spanwise.toml").write_text(f'warehouse = "{warehouse}"\n{CONFIG}')
    (folder / "visits.sh").write_text(VISITS)
    (folder / "names.csv").write_text("channel,name\nweb,Web\napp,App\nstore,Store\nfax,Fax\n")
    return folder


def rows(project: Path, query: str, *options: str) -> list[str]:
    return sorted(spanwise(project, "sql", "--format=csv", query, *options).splitlines())


def receipts(warehouse: str, table: str) -> list[Any]:
    """Without what differs between any two runs: the run's id, and the names and times of files."""

    files, root = DeltaStorageHandler(f"{warehouse}/{table}"), DeltaTable(f"{warehouse}/{table}")

    def read(name: object) -> Any:
        return json.loads(files.open_input_file(f"_spanwise/{name}.json").read())

    chunks = read(root.transaction_version("spanwise"))["chunks"].values()
    found = [receipt for chunk in chunks for receipt in read(chunk)["receipts"]]
    return [re.sub(r'"(run|path)": [^,]*', "", json.dumps(receipt)) for receipt in found]


def refuses_strangers(url: str) -> bool:
    """Whether a port gives nothing to a caller who skips its certificate and has none of their own."""
    host, port = url.removeprefix("https://").split(":")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])
    with (
        suppress(ssl.SSLError, ConnectionError),
        context.wrap_socket(socket.create_connection((host, int(port)))) as tls,
    ):
        tls.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        return not tls.recv(9)
    return True


def main(stack: ExitStack, folder: Path, bucket: str) -> None:
    here, there = make(folder / "here", f"{bucket}/here"), make(folder / "there", f"{bucket}/there")
    scheduler, url = start(stack, "scheduler")
    executors = [start(stack, "executor", "--scheduler", url, "--jobs=1", IS_EXECUTOR="1") for _ in range(2)]
    cluster = ["--cluster", url]

    expected, report = spanwise(here, "run"), spanwise(there, "run", *cluster)
    require(sorted(process.poll() or 0 for process, _ in executors) == [-9, 0], "no executor was killed")
    require(report == expected, f"the reports differ:\n{report}\n{expected}")
    for table in TABLES:
        query = f'SELECT * FROM "{table}"'
        require(rows(here, query) == rows(there, query), f"the rows of {table} differ")
        if table != "names":
            ours, theirs = receipts(f"{bucket}/here", table), receipts(f"{bucket}/there", table)
            require(ours and ours == theirs, f"the receipts of {table} differ:\n{ours[0]}\n{theirs[0]}")
    require("built" not in spanwise(there, "run"), "a local run had something to do")
    print("the same rows and receipts, with an executor killed")

    executors.append(start(stack, "executor", "--scheduler", url, "--jobs=1"))
    for query in QUERIES:
        require(rows(there, query, *cluster) == rows(there, query), f"the answers differ: {query}")
    print(len(QUERIES), "queries with the same answers")
    for query in ["SELECT sum(order_id * 70) FROM orders", "SELECT order_id * order_id FROM orders LIMIT 1"]:
        print(re.sub(r"\d{9,}", "N", spanwise(there, "sql", query, *cluster, status=1)), end="")

    print(spanwise(there, "rebuild", "orders", "2025-03-05", *cluster), end="")
    (there / "broken").touch()
    print(spanwise(there, "rebuild", "visits", "2025-03-05", *cluster, status=1), end="")
    (there / "broken").unlink()

    alive = [address for process, address in [(scheduler, url), *executors] if process.poll() is None]
    print(sum(map(refuses_strangers, alive)), "of", len(alive), "ports refuse strangers")
    print(spanwise(there, "run", *cluster, status=2, SPANWISE_TOKEN="another").replace(url, "URL"), end="")
    unshared = make(folder / "unshared", "${WAREHOUSE}")
    refusal = spanwise(unshared, "run", "orders", "--through=2025-03-04", *cluster, status=1, WAREHOUSE="ours")
    print(refusal.replace(str(folder), ""), end="")

    for owner in ("ours", "theirs"):
        (there / owner).mkdir()
        (there / owner / "rates.csv").write_text(f"owner\n{owner}\n")
    with (there / "spanwise.toml").open("a") as config:
        config.write('[sources.rates]\ntype = "files"\npath = "${WAREHOUSE}/rates.csv"\n')
    print(spanwise(there, "run", "rates", *cluster, status=1, WAREHOUSE="ours"), end="")

    (there / "visits.sh").write_text(f"kill -9 {scheduler.pid}\n{VISITS}")
    lost = spanwise(there, "rebuild", "visits", "--all", *cluster, status=1)
    require("cannot reach the scheduler" in lost, lost)
    (there / "visits.sh").write_text(VISITS)
    spanwise(there, "run")
    spanwise(there, "verify")
    print("a run resumes after a lost scheduler")


if __name__ == "__main__":
    with ExitStack() as stack:
        variables = stack.enter_context(store("s3"))
        os.environ.clear()
        os.environ.update(variables, SPANWISE_TOKEN="token-for-tests", WAREHOUSE="theirs")
        main(stack, Path(stack.enter_context(tempfile.TemporaryDirectory())), variables["STORE"])
    # Pyarrow may abort in a normal exit.
    sys.stdout.flush()
    os._exit(0)
