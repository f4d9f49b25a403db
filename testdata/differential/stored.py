"""Builds queries as models of one project, and compares the stored tables with DuckDB's answers."""

import json
import re
import shutil
from collections.abc import Mapping
from dataclasses import replace

import duckdb
import pyarrow as pa
from compare import Answer, Refusal
from engines import Engines, Outcome

# A daily model's time column.
TIME = "t"


def as_stored(engines: Engines, query: str) -> str:
    """The query that gives in DuckDB what a table keeps: a time without a zone is that wall clock in the model's."""
    try:
        schema = engines.duckdb.table(query).schema
    except (duckdb.Error, pa.ArrowException):
        return query
    naive = [field.name for field in schema if pa.types.is_timestamp(field.type) and not field.type.tz]
    casts = ", ".join(f"CAST({name} AS TIMESTAMPTZ) AS {name}" for name in naive)
    return f"SELECT * REPLACE ({casts}) FROM ({query})" if naive else query


class Models:
    """Models are called m0, m1 and so on. Those called d0, d1 and so on are daily, and must have proven reads."""

    def __init__(self, engines: Engines) -> None:
        self.engines = engines
        self.built: dict[str, str] = {}

    def compare(self, models: Mapping[str, str]) -> dict[str, Outcome]:
        """Adds the models to the project. Those that both engines answer can be read by later ones."""
        answers: dict[str, Answer] = dict(self.build(models))
        names = [name for name in models if name not in answers]
        self.built |= {name: models[name] for name in names}
        self.write(self.built)
        answers |= zip(names, self.engines.spanwise.answers([f"SELECT * FROM {name}" for name in names]), strict=True)
        outcomes = {}
        for name, query in models.items():
            outcome = self.engines.outcome(as_stored(self.engines, query), answers[name])
            outcomes[name] = replace(outcome, query=query)
        return outcomes

    def share(self, name: str) -> None:
        """Gives DuckDB its own copy of a model's table."""
        rows = self.engines.duckdb.table(as_stored(self.engines, self.built[name]))
        self.engines.duckdb.add(name, rows)

    def forget(self, names: list[str]) -> None:
        for name in names:
            self.built.pop(name, None)
            shutil.rmtree(self.engines.spanwise.folder / "warehouse" / name, ignore_errors=True)
        self.write(self.built)

    def write(self, models: Mapping[str, str]) -> None:
        text = self.engines.spanwise.sources
        for name, query in models.items():
            text += f"[models.{name}]\nsql = {json.dumps(query, ensure_ascii=False)}\n"
            text += f'time = "{TIME}"\n' * name.startswith("d")
        (self.engines.spanwise.folder / "spanwise.toml").write_text(text)

    def build(self, models: Mapping[str, str]) -> dict[str, Refusal]:
        """The errors of the models that fail. One that stops the whole run is found by its name, or by halving."""
        if not models:
            return {}
        self.write({**self.built, **models})
        done = self.engines.spanwise.command("run", "--json", *models)
        message = done.stderr.decode(errors="replace").strip()
        if done.returncode in (0, 1) and done.stdout:
            tables = json.loads(done.stdout)["tables"]
            problems = {name: problem(tables.get(name, {})) for name in models}
            return {name: Refusal(text) for name, text in problems.items() if text}
        if len(models) == 1:
            prefix = "" if done.returncode == 2 else f"internal error: the run ended with status {done.returncode}: "
            return dict.fromkeys(models, Refusal(prefix + message.removeprefix("error: ")))
        names = list(models)
        suspects = [name for name in names if re.search(rf"\b{name}\b", message)][:1] or names[: len(names) // 2]
        first = self.build({name: models[name] for name in suspects})
        return first | self.build({name: models[name] for name in names if name not in suspects})


def problem(report: Mapping[str, list[dict[str, str]]]) -> str:
    if report.get("failed"):
        return report["failed"][0]["error"]
    return next((f"some spans are {state}" for state in ("blocked", "waiting") if report.get(state)), "")
