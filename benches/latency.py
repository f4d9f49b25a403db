"""Backfills 3,650 small days on the S3 server with and without 30 ms a request, and counts a repair's requests.

Usage: python benches/latency.py SPANWISE_BINARY, with `weed` on the path
"""

import json
import random
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta
from pathlib import Path

import obstore
from orders import DAYS
from timing import timed

sys.path.append(str(Path(__file__).parents[1] / "testdata" / "servers"))
from stores import BUCKET, HOST, Proxy, store

PROJECT = """warehouse = "s3://bucket/${LAP}"
[sources.orders]
type = "files"
path = "s3://bucket/data/{{ ds }}.json"
time = "order_time"
every = "day"
start = "2015-01-01"
through = "2024-12-28"
[models.hourly]
time = "date_hour"
sql = "SELECT date_trunc('hour', order_time) AS date_hour, sum(num_donuts) AS num_donuts FROM orders GROUP BY 1"
"""


def day_file(number: int, seed: int) -> tuple[str, bytes]:
    day, draw = date(2015, 1, 1) + timedelta(number), random.Random(number + seed).randrange
    times = sorted(f"{day}T{draw(24):02}:{draw(60):02}:{draw(60):02}.{draw(10**6):06}" for _ in range(500))
    rows = [{"user_name": f"user{draw(50_000)}", "num_donuts": 1 + draw(240), "order_time": time} for time in times]
    return f"data/{day}.json", json.dumps(rows, separators=(",", ":")).encode()


def main() -> None:
    with store("s3") as env, tempfile.TemporaryDirectory() as project:
        Path(project, "spanwise.toml").write_text(PROJECT)
        endpoint = env["AWS_ENDPOINT_URL"]
        bucket = obstore.store.S3Store(
            BUCKET,
            endpoint=endpoint,
            access_key_id=env["AWS_ACCESS_KEY_ID"],
            secret_access_key=env["AWS_SECRET_ACCESS_KEY"],
            client_options={"allow_http": True},
        )
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda number: obstore.put(bucket, *day_file(number, 0)), range(DAYS)))
        proxy = Proxy(int(endpoint.rsplit(":", 1)[1]))

        def run(lap: str, delay: float | None) -> float:
            proxy.delay, proxy.requests = delay or 0, 0
            through = endpoint if delay is None else f"http://{HOST}:{proxy.port}"
            return timed([sys.argv[1], "-C", project, "run"], env | {"LAP": lap, "AWS_ENDPOINT_URL": through})[0]

        # The first lap makes the server grow its volumes, and is not counted.
        laps = [(run(f"direct{lap}", None), run(f"slowed{lap}", 0.030)) for lap in range(4)][1:]
        direct, slowed = map(statistics.median, zip(*laps, strict=True))
        print(f"backfill: {direct:.1f} s direct, {slowed:.1f} s with 30 ms a request: {slowed / direct:.2f} times")
        obstore.put(bucket, *day_file(1000, 1))
        print(f"repair: {run('slowed3', 0.030):.2f} s, {proxy.requests} requests")


if __name__ == "__main__":
    main()
