"""What every kind of export must do. Usage: python destinations.py

The destination is the database at DB_URL, the BigQuery at BIGQUERY_ENDPOINT, or else files. Each step changes the
source, runs, and compares all that the destination holds with what it should.
"""

import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "servers"))

KIND = os.environ.get("DB_KIND") or ("bigquery" if "BIGQUERY_ENDPOINT" in os.environ else "files")
QUOTE = '"' if KIND == "postgres" else "`"
DAYS = ["2025-01-01", "2025-01-02", "2025-01-03"]
AWKWARD = ["tab\tand\nline\r", "back\\slash \\N", 'it\'s "so"; --', "", "NULL", " 🍩 ü ", "=1+1"]
Row = dict[str, object]


def control(command: str, body: str) -> dict[str, list[list[str]]]:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    reply: dict[str, list[list[str]]] = json.load(
        direct.open(f"{os.environ['BIGQUERY_ENDPOINT']}/control/{command}", body.encode())
    )
    return reply


def sql(statement: str) -> list[list[str]]:
    if KIND == "bigquery":
        return control("sql", statement)["rows"]
    from databases import connect

    with connect(os.environ["DB_URL"]) as connection:
        cursor = connection.cursor()
        cursor.execute(statement)
        return (
            [["NULL" if value is None else str(value) for value in row] for row in cursor] if cursor.description else []
        )


class Export:
    def __init__(self, folder: Path, key: list[str]) -> None:
        self.folder, self.key, self.name = folder, key, f"out {len(key)}"
        self.table = f"`shop.sales.{self.name}`" if KIND == "bigquery" else QUOTE + self.name + QUOTE
        self.rows: dict[int, Row] = {}
        self.columns = ["id", "select", "unit price", "day"]
        self.foreign: list[list[str]] = []
        entry = {
            "files": 'type = "files"\npath = "out/{{ ds }}.jsonl"',
            "bigquery": 'type = "bigquery"\nproject = "shop"\ndataset = "sales"\nendpoint = "${BIGQUERY_ENDPOINT}"\nretry_delay = "1ms"',
        }.get(KIND, f'type = "{KIND.replace("mariadb", "mysql")}"\nurl = "${{DB_URL}}"')
        if KIND != "files":
            entry += f'\ntable = "{self.name}"' + (f"\nkey = {json.dumps(key)}" if key else "")
        source = f'type = "files"\npath = "{{{{ ds }}}}.jsonl"\ntime = "day"\nevery = "day"\nthrough = "{DAYS[-1]}"'
        source += '\nvanished = "drop"\ncolumns = { "unit price" = "decimal(10,2)" }'
        (folder / "spanwise.toml").write_text(f'[sources.a]\n{source}\n[exports.out]\nfrom = "a"\n{entry}\n')

    def put(self, number: int, day: int, text: str, **more: object) -> None:
        self.rows[number] = {"id": number, "select": text, "unit price": 1.25, "day": DAYS[day], **more}

    def start(self) -> subprocess.Popen[str]:
        for day in DAYS:
            text = "".join(json.dumps(row) + "\n" for row in self.rows.values() if row["day"] == day)
            path = self.folder / f"{day}.jsonl"
            if not path.exists() or path.read_text() != text:
                path.with_suffix(".new").write_text(text)
                path.with_suffix(".new").replace(path)
        command = ["spanwise", "-C", str(self.folder), "run", "--json"]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    def held(self) -> list[list[str]]:
        if KIND != "files":
            return sql(f"SELECT {', '.join(QUOTE + name + QUOTE for name in self.columns)} FROM {self.table}")
        lines = [
            line for path in (self.folder / "out").glob("*.jsonl") for line in path.read_text().split("\n") if line
        ]
        return [self.printed(json.loads(line)) for line in lines]

    def printed(self, row: Row) -> list[str]:
        return ["NULL" if row.get(name) is None else str(row[name]) for name in self.columns]

    def step(self, name: str, sends: list[int] | None = None) -> None:
        process = self.start()
        output, errors = process.communicate()
        assert process.returncode == 0, f"{name}: {errors}"
        built = json.loads(output)["tables"]["out"]["built"]
        assert sends is None or built == [DAYS[day] for day in sends], f"{name}: sent {built}"
        held, expected = sorted(self.held()), sorted([*map(self.printed, self.rows.values()), *self.foreign])
        assert held == expected, (
            f"{name}: {[row for row in held if row not in expected][:5]} of {len(held)}, not {len(expected)}"
        )


def play(export: Export, chance: random.Random) -> None:
    for number, text in enumerate(AWKWARD):
        export.put(number, number % 3, text)
    export.step("first load", [0, 1, 2])
    export.step("repeat", [])
    if KIND != "files":
        sql(f"INSERT INTO {export.table} VALUES (-1, 'by another', 1.25, DATE '2024-12-31')")
        export.foreign = [["-1", "by another", "1.25", "2024-12-31"]]
    export.put(0, 0, "changed")
    export.step("change", [0])
    export.put(1, 2, AWKWARD[1])
    export.step("moved key", [1, 2])
    export.rows = {number: row for number, row in export.rows.items() if row["day"] != DAYS[0]}
    export.step("emptied span", [0])
    export.put(0, 0, "back", extra=7)
    export.columns.append("extra")
    export.foreign = [[*row, "NULL"] for row in export.foreign]
    export.step("new column")

    def shuffle(moves: bool = True) -> None:
        for number in chance.sample(range(10, 3000), 1000):
            export.put(number, chance.randrange(3) if moves else number % 3, chance.choice("abc"))
        for number in chance.sample(range(10, 3000), 300):
            export.rows.pop(number, None)

    shuffle()
    process, began = export.start(), time.monotonic()
    process.communicate()
    length = time.monotonic() - began
    for _ in range(4):
        before = dict(export.rows)
        for _ in range(2):
            shuffle()
            process = export.start()
            time.sleep(chance.uniform(0.3, 1) * length)
            process.send_signal(signal.SIGKILL)
            process.communicate()
        export.rows = before
        subprocess.run(["spanwise", "-C", export.folder, "vacuum", "--keep", "0s"], check=True, capture_output=True)
        export.step("kills, a change back and a vacuum")
    # A run may read one day's old file and another's new one, so from here on no key moves between them.
    export.rows = {number: row for number, row in export.rows.items() if number < 10}
    export.step("a mass delete")
    processes = []
    for _ in range(3):
        shuffle(moves=False)
        processes.append(export.start())
        time.sleep(length / 3)
    outcomes = [(process.communicate()[1], process.returncode) for process in processes]
    assert outcomes == [("", 0)] * 3, outcomes
    assert sorted(export.held()) == sorted([*map(export.printed, export.rows.values()), *export.foreign]), "overlap"
    if KIND == "files":
        (export.folder / "out" / f"{DAYS[0]}.jsonl").unlink()
    else:
        sql(f"DELETE FROM {export.table} WHERE true")
    export.foreign = []
    export.step("a destination that lost its rows")


if __name__ == "__main__":
    if KIND == "bigquery":
        control(
            "faults",
            json.dumps({"seed": 1, "rate_limit": 0.1, "failed_job": 0.1, "lost_reply": 0.1, "short_chunk": 0.2}),
        )
    for key in [[]] if KIND == "files" else [[], ["id"], ["id", "select"]]:
        with tempfile.TemporaryDirectory() as scratch:
            play(Export(Path(scratch), key), random.Random(len(key)))
    if KIND == "bigquery":
        assert control("stats", "")["tables"] == 3, "staging tables are left"  # type: ignore[comparison-overlap]
    print("the destination followed every step")
