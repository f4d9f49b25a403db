"""Has 32 clients mix queries with rebuilds of changing data, beside the schedule, and kills the server among them.

Each client rewrites a day of its own. Every row holds the day's generation, which also fixes its number of rows.
"""

import argparse
import random
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta
from http.client import HTTPException

from serve import Server, expect, project, serve, until, write_day

DAYS = [str(date(2025, 1, 1) + timedelta(days)) for days in range(32)]
TABLES = ["orders", "copy"]
CONFIG = f"""
[sources.orders]
type = "files"
path = "data/{{{{ ds }}}}.csv"
time = "t"
every = "day"
start = "{DAYS[0]}"
through = "{DAYS[-1]}"

[models.copy]
time = "t"
sql = "SELECT t, v FROM orders"
"""


def rows_of(generation: int) -> list[int]:
    return [generation] * (20 + generation * 7 % 31)


def check_table(server: Server, table: str, least: dict[str, int]) -> None:
    """Each day must be one whole generation, and none that is older than `least` says."""
    groups = server.sql(f"SELECT partition_key AS day, v, count(*) AS n FROM {table} GROUP BY 1, 2 ORDER BY 1")
    expect([group["day"] for group in groups], DAYS)
    for group in groups:
        assert group["n"] == len(rows_of(group["v"])), f"{table} is torn: {group}"
        assert group["v"] >= least[group["day"]], f"{table} lost generation {least[group['day']]}: {group}"


class Load:
    def __init__(self, server: Server) -> None:
        self.server, self.is_over = server, threading.Event()
        # By day: the generation in its file, and the last that a job reported as committed.
        self.written, self.reported = dict.fromkeys(DAYS, 0), dict.fromkeys(DAYS, 0)
        self.rounds = dict.fromkeys(DAYS, 0)

    def query(self, day: str) -> None:
        check_table(self.server, random.choice(TABLES), self.reported.copy())

    def rebuild(self, day: str) -> None:
        self.written[day] += 1
        write_day(self.server.folder, day, *rows_of(self.written[day]))
        self.server.wait(self.server.submit("rebuild", table="orders", spans=[day]), "succeeded")
        self.reported[day] = self.written[day]

    def client(self, day: str) -> None:
        try:
            while not self.is_over.is_set():
                for action in random.sample([self.query, self.rebuild], 2):
                    action(day)
                self.rounds[day] += 1
        except (OSError, HTTPException):
            if not self.is_over.is_set():
                raise

    def run_and_kill(self, seconds: float) -> None:
        with ThreadPoolExecutor(len(DAYS)) as pool:
            clients, end = [pool.submit(self.client, day) for day in DAYS], time.monotonic() + seconds
            try:
                # A client ends only on a fault. However slow the machine, each gets a full round.
                while not any(client.done() for client in clients):
                    if time.monotonic() > end and all(self.rounds.values()):
                        break
                    time.sleep(0.1)
                faults = [job for job in self.server.ended_jobs() if job["state"] != "succeeded"]
            finally:
                self.is_over.set()
                self.server.process.kill()
        for client in clients:
            client.result()
        expect(faults, [])


def main(seconds: float) -> None:
    with project(CONFIG) as folder:
        for day in DAYS:
            write_day(folder, day, *rows_of(0))
        with serve(folder, "--poll", "1s", "--query-timeout", "5m") as server:
            until(server.ended_jobs)
            load = Load(server)
            load.run_and_kill(seconds)
        print(f"ok {len(DAYS)} clients, no error and no torn read")
        with serve(folder, "--no-schedule", "--query-timeout", "5m") as server:
            for table in TABLES:
                check_table(server, table, load.reported)
            print("ok a kill lost nothing that was reported")
            server.wait(server.submit("run"), "succeeded")
            for table in TABLES:
                check_table(server, table, load.written)
        subprocess.run(["spanwise", "-C", folder, "verify"], check=True, stdout=subprocess.DEVNULL)
        print("ok the next run did the rest")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=3)
    main(parser.parse_args().seconds)
