"""Rebuilds overlapping ranges in sixteen processes at once, and checks with delta-rs that each row is there once."""

import argparse

from project import DAYS, FILES, Project, play

PROCESSES = 16


def stress(project: Project) -> str:
    project.finish(project.start("run"))
    # New rows, so that the processes race to swap data and not only receipts.
    for file in FILES:
        if file.startswith("daily"):
            project.rewrite(file)
    ranges = [DAYS[n : n + 4] for n in range(PROCESSES)]
    processes = [project.start("rebuild", "daily", "--from", days[0], "--through", days[-1]) for days in ranges]
    try:
        for process in processes:
            project.finish(process)
    finally:
        for process in processes:
            process.kill()
    project.check_converged()
    return f"{PROCESSES} overlapping rebuilds, each row once"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", choices=["local", "s3"])
    play(parser.parse_args().store, stress)
