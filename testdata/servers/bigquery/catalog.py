"""Datasets and tables, and the one way in which rows change."""

import re
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import duckdb

from .account import PROJECT
from .columns import MACROS, Schema, convert, evolve, find, is_flexible, quote, schema_of, validate
from .discovery import without_nulls
from .errors import Json, require, unmodelled

FORMATS = {"HOUR": "%Y%m%d%H", "DAY": "%Y%m%d", "MONTH": "%Y%m", "YEAR": "%Y"}
ROW = '"$row"'  # Numbers each stored row, under a name that no column can have.
PAGE_SIZE = 50
PARTITIONS_PER_JOB, PARTITIONS_PER_TABLE = 4_000, 10_000


def now() -> int:
    return time.time_ns() // 1_000_000


def stamp() -> Json:
    return {"etag": uuid.uuid4().hex, "lastModifiedTime": str(now())}


@dataclass
class Table:
    dataset: str
    name: str
    schema: Schema
    options: Json
    stored: str = field(
        default_factory=lambda: f"t{uuid.uuid4().hex}"
    )  # DuckDB's names ignore case; BigQuery's do not.

    def __str__(self) -> str:
        return f"{PROJECT}:{self.dataset}.{self.name}"

    @property
    def partition(self) -> str:
        """SQL for the ID of a row's partition."""
        if not (spec := self.options.get("timePartitioning")):
            return "''"
        value = f"make_timestamp(epoch_us({quote(spec['field'])}))"
        dated = f"WHEN year({value}) BETWEEN 1960 AND 2159 THEN strftime({value}, '{FORMATS[spec['type']]}')"
        return f"CASE WHEN {value} IS NULL THEN '__NULL__' {dated} ELSE '__UNPARTITIONED__' END"

    def validate(self) -> None:
        valid = 0 < len(self.name.encode()) <= 1024 and is_flexible(self.name, "")
        require(valid, f'Invalid table ID "{self.name}"')
        validate(self.schema)
        if (spec := self.options.get("timePartitioning")) is not None:
            require(spec.get("type") in FORMATS, "Invalid time partitioning type")
            if "field" not in spec:
                raise unmodelled("ingestion-time partitioning")
            column = find(self.schema, spec["field"])
            allowed = ["TIMESTAMP"] if spec["type"] == "HOUR" else ["TIMESTAMP", "DATE"]
            message = f"The field for {spec['type']} partitioning must be a top-level {' or '.join(allowed)}"
            require(column and column.shape in allowed, message)
        if "clustering" in self.options:
            names = self.options["clustering"]["fields"]
            require(0 < len(set(names)) == len(names) <= 4, "Clustering takes one to four distinct fields")
            for name in names:
                column = find(self.schema, name)
                usable = column and not column.repeated and column.type not in ("FLOAT", "BYTES", "RECORD")
                require(usable, f"Field {name} is missing or of a type that is not supported for clustering")


class Catalog:
    def __init__(self) -> None:
        self.db: Any = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})
        self.db.execute("SET TimeZone = 'UTC'; SET enable_external_access = false; CREATE SEQUENCE row_numbers")
        self.db.execute(MACROS)
        self.datasets: dict[str, Json] = {}
        self.tables: dict[tuple[str, str], Table] = {}
        self.modified: set[tuple[str, str]] = set()  # The partitions that the running job has changed.

    def value(self, sql: str) -> Any:
        return self.db.execute(sql).fetchall()[0][0]

    @contextmanager
    def transaction(self) -> Iterator[None]:
        before = dict(self.tables)  # Enough, as a table is replaced and never changed.
        self.db.begin()
        try:
            yield
        except Exception:
            self.db.rollback()
            self.tables = before
            raise
        self.db.commit()

    def dataset(self, name: str, location: str = "") -> Json:
        require(name in self.datasets, f"Not found: Dataset {PROJECT}:{name}", "notFound")
        here = location.lower() in ("", self.datasets[name]["location"].lower())
        require(here, f"Not found: Dataset {PROJECT}:{name} was not found in location {location}", "notFound")
        return self.datasets[name]

    def create_dataset(self, resource: Json) -> Json:
        name, location = resource["datasetReference"]["datasetId"], resource.get("location", "US").lower()
        require(re.fullmatch(r"\w{1,1024}", name, re.ASCII), f'Invalid dataset ID "{name}"')
        require(re.fullmatch(r"us|eu|[a-z]+-[a-z]+\d+", location), f"Invalid location {location}")
        require(name not in self.datasets, f"Already Exists: Dataset {PROJECT}:{name}", "duplicate")
        self.datasets[name] = resource | stamp()
        self.datasets[name] |= {
            "kind": "bigquery#dataset",
            "id": f"{PROJECT}:{name}",
            "datasetReference": {"projectId": PROJECT, "datasetId": name},
            "location": location if "-" in location else location.upper(),
            "creationTime": str(now()),
        }
        return self.datasets[name]

    def table(self, dataset: str, name: str, location: str = "") -> Table:
        self.dataset(dataset, location)
        require((dataset, name) in self.tables, f"Not found: Table {PROJECT}:{dataset}.{name}", "notFound")
        return self.tables[dataset, name]

    def save(self, table: Table) -> Table:
        self.tables[table.dataset, table.name] = saved = replace(table, options=table.options | stamp())
        return saved

    def create(self, dataset: str, name: str, schema: Schema, options: Json) -> Table:
        self.dataset(dataset)
        table = Table(dataset, name, schema, {"creationTime": str(now())} | options)
        table.validate()
        require((dataset, name) not in self.tables, f"Already Exists: Table {table}", "duplicate")
        columns = ", ".join(f"{quote(column.name)} {column.storage}" for column in schema)
        self.db.execute(f"CREATE TABLE {table.stored} ({ROW} BIGINT, {columns})")
        return self.save(table)

    def drop(self, table: Table) -> None:
        self.db.execute(f"DROP TABLE {table.stored}")
        del self.tables[table.dataset, table.name]

    def expire(self) -> None:
        for table in list(self.tables.values()):
            if int(table.options.get("expirationTime", 2**63)) <= now():
                self.drop(table)

    def alter(self, old: Table, new: Table) -> Table:
        new.validate()
        if new.schema != old.schema:
            values = (
                f"{convert(quote(c.name), find(old.schema, c.name), c)}::{c.storage} AS {quote(c.name)}"
                for c in new.schema
            )
            self.db.execute(
                f"CREATE OR REPLACE TABLE {old.stored} AS SELECT {ROW}, {', '.join(values)} FROM {old.stored}"
            )
        return self.save(new)

    def patch(self, table: Table, patch: Json, etag: str | None) -> Table:
        require(etag in (None, table.options["etag"]), "Precondition check failed.", "conditionNotMet")
        schema, spec = table.schema, table.options.get("timePartitioning")
        if "schema" in patch:
            validate(new := schema_of(without_nulls(patch.pop("schema") or {})))
            schema = evolve(schema, new, patch=True)
        require(patch.get("timePartitioning", spec) == spec, "Cannot change the partitioning of a table")
        if patch.get("labels"):
            patch["labels"] = table.options.get("labels", {}) | patch["labels"]
        return self.alter(table, replace(table, schema=schema, options=without_nulls(table.options | patch)))

    def resource(self, table: Table) -> Json:
        return table.options | {
            "kind": "bigquery#table",
            "id": str(table),
            "type": "TABLE",
            "tableReference": {"projectId": PROJECT, "datasetId": table.dataset, "tableId": table.name},
            "schema": {"fields": [column.json() for column in table.schema]},
            "numRows": str(self.value(f"SELECT count(*) FROM {table.stored}")),
            "location": self.datasets[table.dataset]["location"],
        }

    def listing(self, dataset: str, after: str, limit: int) -> Json:
        self.dataset(dataset)
        names = sorted(name for owner, name in self.tables if owner == dataset)
        rest = [name for name in names if name > bytes.fromhex(after).decode()]
        page = rest[: min(limit or PAGE_SIZE, PAGE_SIZE)]
        hidden = ("schema", "numRows", "location", "etag", "lastModifiedTime", "description")
        tables = [self.resource(self.tables[dataset, name]) for name in page]
        reply: Json = {"kind": "bigquery#tableList", "totalItems": len(names)}
        if page:
            reply["tables"] = [{key: value for key, value in t.items() if key not in hidden} for t in tables]
        return reply | ({"nextPageToken": page[-1].encode().hex()} if page != rest else {})

    def write(self, table: Table, removed: str, added: list[str], only: str = "") -> tuple[int, int]:
        """Deletes the rows that meet a condition, adds those of some queries, and counts both."""
        deleted, changed = 0, []
        for sql in [f"DELETE FROM {table.stored} WHERE {removed}"] + [
            f"INSERT INTO {table.stored} SELECT nextval('row_numbers'), * FROM ({query})" for query in added
        ]:
            changed += self.db.execute(f"{sql} RETURNING {table.partition}").fetchall()
            deleted += len(changed) if sql.startswith("DELETE") else 0
        partitions = {partition for (partition,) in changed}
        require(not only or partitions <= {only}, f"Some rows belong to different partitions rather than {only}")
        if "timePartitioning" in table.options:
            self.modified |= {(table.stored, partition) for partition in partitions}
            message = f"Too many partitions modified by one job: {len(self.modified)}, allowed {PARTITIONS_PER_JOB}"
            require(len(self.modified) <= PARTITIONS_PER_JOB, message, "quotaExceeded")
            count = self.value(f"SELECT count(DISTINCT {table.partition}) FROM {table.stored}")
            message = f"Too many partitions in table {table}: {count}, allowed {PARTITIONS_PER_TABLE}"
            require(count <= PARTITIONS_PER_TABLE, message, "quotaExceeded")
        self.save(table)
        return deleted, len(changed) - deleted
