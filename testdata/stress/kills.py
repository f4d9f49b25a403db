"""Kills runs at random moments, and checks with delta-rs that no span is ever torn, lost or set back."""

import argparse
import random
import signal
import statistics
import time
from collections import Counter

from project import DAYS, FILES, TABLES, Project, play, require

CLEAN_EVERY = 20


def change(project: Project, chance: random.Random) -> None:
    for source in ("daily", "split"):
        for file in chance.sample([file for file in FILES if file.startswith(source)], chance.randint(1, 3)):
            project.rewrite(file)


def clean_run(project: Project) -> float:
    began = time.monotonic()
    project.finish(project.start("run"))
    return time.monotonic() - began


def stress(project: Project, kills: int, chance: random.Random, verbose: bool) -> str:
    lengths = [clean_run(project)]
    for _ in range(2):
        change(project, chance)
        lengths.append(clean_run(project))
    seen = {table: project.read(table) for table in TABLES} | {"out": project.read_export()}
    moments: Counter[str] = Counter()
    while moments.total() < kills:
        change(project, chance)
        rebuild = ["rebuild", chance.choice(["daily", "split", "daily_model"]), *chance.sample(DAYS, 3)]
        arguments = rebuild if chance.random() < 0.2 else ["run"]
        process = project.start(*arguments)
        # Commits come late in a run, and killed runs leave work that makes this one longer than measured.
        delay = chance.triangular(0, 1.4, 0.9) * statistics.median(lengths[-3:])
        time.sleep(delay)
        process.kill()
        killed = process.wait() == -signal.SIGKILL
        if killed:
            process.communicate()
        else:
            project.finish(process)
            lengths.append(delay)  # Runs are quicker than they were measured to be.

        now = {table: project.read(table) for table in TABLES} | {"out": project.read_export()}
        for table, state in now.items():
            require(state.keys() == seen[table].keys(), f"{table} lost or gained {state.keys() ^ seen[table].keys()}")
            for (span, file), generation in state.items():
                low, high = seen[table][span, file], project.generations[file]
                require(low <= generation <= high, f"{table} {span} has {file} at {generation}, not in {low}..{high}")
        for file in FILES.keys() - {f"daily/{day}" for day in DAYS}:
            require(len({now["split"][day, file] for day in FILES[file]}) == 1, f"{file} is loaded in part")
        done = all(now[table] == project.expected(table) for table in TABLES)
        moment = "before" if now == seen else "after" if done else "between"
        seen = now
        moments[moment] += killed

        if killed and (moments.total() % CLEAN_EVERY == 0 or moments.total() == kills):
            clean_run(project)
            project.check_converged()
            # Runs slow down as the logs grow, so measure again.
            change(project, chance)
            lengths.append(clean_run(project))
            seen = {table: project.expected(table) for table in TABLES} | {"out": project.expected("daily_model")}
    if verbose:
        counts = ", ".join(f"{moments[moment]} {moment}" for moment in ("before", "between", "after"))
        print(f"{counts} the commits that change rows; a run takes {statistics.median(lengths):.3f} s")
    return f"{kills} kills, no torn span"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", choices=["local", "s3"])
    parser.add_argument("kills", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--verbose", action="store_true")
    options = parser.parse_args()
    play(options.store, lambda project: stress(project, options.kills, random.Random(options.seed), options.verbose))
