"""Runs Spanwise and its peers on one case in turn, compares their answers, and prints a line.

The work folder holds `inputs/`, the peers' last results in `scores/`, and a project for each case in `COMMAND/CASE/`.
There, `sh lap.sh [PROFILER...]` puts the project back to where a lap starts, and runs that lap.
"""

import argparse
import hashlib
import json
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from answers import Rows, arrow_rows, difference, summarise
from timing import Failure, timed

PEERS = Path(__file__).resolve().with_name("peers.py")
# Nothing in a warehouse is changed in place, so links are as good as copies.
FROM_BASE = "rm -rf warehouse; cp -al base warehouse"
# The name of a function in peers.py under "run", and its arguments. "base" is a folder to start each lap from.
Job = dict[str, Any]


@dataclass
class Options:
    cases: list[str]
    spanwise: str
    work: Path
    laps: int
    scale: float
    seed: int
    reuse_peers: bool
    reload: bool
    # The inputs and scores of this invocation, which it does not make twice.
    made: set[Path] = field(default_factory=set)

    @classmethod
    def parse(cls, about: str | None, cases: Collection[str], scale: float = 1) -> "Options":
        parser = argparse.ArgumentParser(
            description=about, epilog=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
        )
        add = parser.add_argument
        add("cases", nargs="*", metavar="CASE", help="all by default: " + " ".join(cases))
        add("--spanwise", default="spanwise", metavar="PATH")
        add("--work", type=Path, default=Path(tempfile.gettempdir(), "spanwise-benches"), help="default: %(default)s")
        add("--laps", type=int, default=3, metavar="N", help="times are medians of this many (default: %(default)s)")
        add("--scale", type=float, default=scale, help="the size of the inputs (default: %(default)s)")
        add("--seed", type=int, default=1)
        add("--reuse-peers", action="store_true", help="take the peers' last times and answers for the same inputs")
        add("--reload", action="store_true", help="build again the warehouses that are kept between invocations")
        options = cls(**vars(parser.parse_args()))
        if unknown := [name for name in options.cases if name not in cases]:
            parser.error(f"no such case: {' '.join(unknown)}")
        if options.laps < 1 or options.scale <= 0 or options.seed < 0:
            parser.error("--laps and --scale must be positive, and --seed not negative")
        binary = shutil.which(options.spanwise) or parser.error(f"{options.spanwise} is not a program; set --spanwise")
        options.spanwise, options.work = os.path.abspath(binary), options.work.resolve()
        options.cases = options.cases or list(cases)
        return options

    def rows(self, at_full_size: int) -> int:
        return max(1, round(at_full_size * self.scale))

    def cached(self, name: str, fill: Callable[[Path], object], again: bool = False) -> Path:
        """A folder of inputs, which is filled unless an earlier call finished doing so."""
        folder = self.work / "inputs" / name
        if not (folder / ".done").exists() or (again and folder not in self.made):
            fill(emptied(folder))
            (folder / ".done").touch()
            self.made.add(folder)
        return folder

    def folder(self, case: str) -> Path:
        return self.work / Path(sys.argv[0]).stem / case

    def build(self, folder: Path, project: str) -> None:
        """Runs a project off the clock."""
        (folder / "spanwise.toml").write_text(project)
        timed([self.spanwise, "run"], folder=folder)

    def loaded(self, name: str, sources: Callable[[], str]) -> tuple[str, Path]:
        """A project with a built warehouse, for cases that only read it; and that warehouse."""

        def fill(folder: Path) -> None:
            self.build(folder, f'warehouse = "{folder}/warehouse"\n{sources()}')

        folder = self.cached(name, fill, self.reload)
        return (folder / "spanwise.toml").read_text(), folder / "warehouse"


@dataclass
class Case:
    project: str
    peers: dict[str, Job]
    # The folders to compare: ours under `root`, a peer's under its working folder. Without any, the case is a query.
    tables: list[str] = field(default_factory=list)
    root: str = "warehouse"
    arguments: list[str] = field(default_factory=lambda: ["run"])
    # Both act on the project's folder: `prepare` once, and the shell command `reset` before each lap.
    prepare: Callable[[Path], object] = lambda _: None
    reset: str = "rm -rf warehouse"
    # By table: the files that stand unless a peer writes them again.
    untouched: Mapping[str, list[Path]] = field(default_factory=dict)
    answer: Callable[[Path], Rows] = lambda folder: arrow_rows(folder / "stdout")

    @classmethod
    def query(cls, project: str, sql: str, peers: dict[str, Job]) -> "Case":
        return cls(project, peers, arguments=["sql", "--format", "arrow", sql], reset="")


@dataclass
class Score:
    laps: list[float] = field(default_factory=list)
    # Of a peer's query: its time without Python's start-up and imports.
    inner_laps: list[float] = field(default_factory=list)
    megabytes: float = 0
    answer: Rows = field(default_factory=list)
    stored_bytes: int = 0

    def add(self, seconds: float, megabytes: float) -> None:
        self.laps.append(seconds)
        self.megabytes = max(self.megabytes, megabytes)

    def inspect(self, root: Path, tables: list[str], untouched: Mapping[str, list[Path]]) -> None:
        summaries = [summarise(root / table, untouched.get(table, ())) for table in tables]
        self.answer, self.stored_bytes = [row for row, _ in summaries], sum(size for _, size in summaries)

    @property
    def seconds(self) -> float:
        return statistics.median(self.laps)

    @property
    def inside(self) -> float:
        return statistics.median(self.inner_laps)

    def __str__(self) -> str:
        inside = f" ({self.inside:.3f} s inside)" if self.inner_laps else ""
        return f"{self.seconds:.3f} s{inside} {self.megabytes:.0f} MB"


def emptied(folder: Path) -> Path:
    if folder.exists():
        shutil.rmtree(folder)
    folder.mkdir(parents=True)
    return folder


def write_lap(folder: Path, reset: str, command: list[str]) -> None:
    (folder / "lap.sh").write_text(f'set -e\ncd "$(dirname "$0")"\n{reset}\nexec "$@" {shlex.join(command)}\n')


def peer_lap(case: Case, name: str, folder: Path, score: Score, is_last: bool) -> None:
    job = dict(case.peers[name])
    emptied(folder)
    if base := job.pop("base", None):
        shutil.copytree(base, folder, copy_function=os.link, dirs_exist_ok=True)
    for table in case.tables:
        (folder / table).mkdir(exist_ok=True)
    (folder / "job.json").write_text(json.dumps(job))
    score.add(*timed([sys.executable, PEERS, "job.json"], folder=folder, output=folder / "stdout"))
    if not case.tables:
        inside, score.answer = json.loads((folder / "stdout").read_text())
        score.inner_laps.append(inside)
    elif is_last:
        score.inspect(folder, case.tables, case.untouched)
    shutil.rmtree(folder)


def contest(name: str, case: Case, options: Options) -> tuple[Score, dict[str, Score]]:
    """Our score and the peers'. Fails unless all gave the same answer."""
    folder, command = emptied(options.folder(name)), [options.spanwise, *case.arguments]
    case.prepare(folder)
    (folder / "spanwise.toml").write_text(case.project)
    write_lap(folder, case.reset, command)
    # The jobs name their inputs, whose names hold their sizes and seeds.
    key = hashlib.sha256(json.dumps(case.peers).encode() + PEERS.read_bytes()).hexdigest()[:16]
    record = options.work / "scores" / f"{key}.json"
    reused = record.exists() and (options.reuse_peers or record in options.made)
    ours, peers = Score(), {peer: Score() for peer in case.peers}
    for lap in range(1, options.laps + 1):
        subprocess.run(["sh", "-ec", case.reset], cwd=folder, check=True)
        ours.add(*timed(command, folder=folder, output=folder / "stdout"))
        for peer, score in () if reused else peers.items():
            peer_lap(case, peer, options.work / "peer" / str(os.getpid()), score, lap == options.laps)
    if reused:
        peers = {peer: Score(**score) for peer, score in json.loads(record.read_text()).items()}
    else:
        record.parent.mkdir(exist_ok=True)
        record.write_text(json.dumps({peer: asdict(score) for peer, score in peers.items()}))
        options.made.add(record)
    if case.tables:
        ours.inspect(folder / case.root, case.tables, {})
    else:
        ours.answer = case.answer(folder)
    for peer, score in peers.items():
        if found := difference(ours.answer, score.answer):
            raise Failure(f"Spanwise and {peer} differ: {found}")
    fastest = min(peers.values(), key=lambda score: score.seconds)
    if case.tables:
        first = next(iter(peers))
        note = f"{ours.stored_bytes / peers[first].stored_bytes:.2f} of {first}'s bytes"
    else:
        note = f"{min(score.inside for score in peers.values()) / ours.seconds:.2f}x inside"
    scores = " | ".join(f"{who} {score}" for who, score in {"spanwise": ours, **peers}.items())
    remark = ", peers reused" if reused else ""
    print(f"{name:14} {scores} | {fastest.seconds / ours.seconds:.2f}x ({note}{remark})", flush=True)
    return ours, peers


def each(names: Iterable[str], run: Callable[[str], object]) -> int:
    """Goes on after a case that fails. Returns the exit status."""
    status = 0
    for name in names:
        try:
            run(name)
        except Failure as failure:
            print(f"{name:14} FAILED: {failure}", flush=True)
            status = 1
    return status
