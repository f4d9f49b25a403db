"""Jobs, their quotas, and the faults that a test can ask for."""

import random
import re
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import duckdb
import pyarrow as pa
from sqlglot import exp
from sqlglot.errors import SqlglotError

from .account import PROJECT
from .catalog import Catalog, now
from .columns import cell
from .dialect import Node, parse
from .errors import ApiError, Json, require
from .load import load
from .query import Result, Script

PAGE_SIZE = 1000  # Google's pages end at 10 MB; small ones make tests follow tokens.
QUERY_LENGTH = 1024 * 1024
UNWATCHED_SECONDS = 1  # A job that nobody polls still runs.


@dataclass
class Faults:
    seed: int = 0
    rate_limit: float = 0  # The share of requests that are refused with 403, 429 or 503.
    failed_job: float = 0  # The share of jobs that fail without effect.
    lost_reply: float = 0  # The share of requests that take effect and get no reply.
    short_chunk: float = 0  # The share of upload chunks of which only a part is kept.
    delay: float = 0  # Seconds before each request is served.
    job_time: float = 0  # Seconds before a job takes effect.
    load_quota: int = 1500  # Load jobs a table a day.

    def __post_init__(self) -> None:
        require(all(type(value) in (int, float) and value >= 0 for value in vars(self).values()), "Expected numbers")
        self.random = random.Random(self.seed)


@dataclass
class Job:
    resource: Json
    data: bytes
    ready: float
    lagging: bool
    statements: list[Node] = field(default_factory=list)
    result: Result = field(default_factory=Result)
    error: ApiError | None = None

    @property
    def done(self) -> bool:
        return bool(self.resource["status"]["state"] == "DONE")


@contextmanager
def failing_as(reason: str) -> Iterator[None]:
    try:
        yield
    except (ApiError, duckdb.Error, pa.ArrowException, SqlglotError, OSError, ValueError) as error:
        if isinstance(error, ApiError) and error.reason != "invalid":
            raise
        raise ApiError(re.sub(r"\x1b\[\d+m", "", str(error))[:1000], reason) from error


class Jobs:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog, self.faults = catalog, Faults()
        self.jobs: dict[tuple[str, str], Job] = {}
        self.running: list[Job] = []
        self.loads: Counter[tuple[str, str, int]] = Counter()
        names = "requests jobs loads queries failed_jobs duplicate_jobs bytes_uploaded faults"
        self.counts = dict.fromkeys(names.split(), 0)

    def strikes(self, share: float) -> bool:
        struck = share > 0 and self.faults.random.random() < share
        self.counts["faults"] += struck
        return struck

    def insert(self, resource: Json, data: bytes | None = None) -> Json:
        config, reference = resource["configuration"], resource.get("jobReference", {})
        kind = "query" if data is None else "load"
        require(config.keys() & {"query", "load"} == {kind}, "Expected a query, or a load with an upload")
        name = reference.get("jobId", f"job_{uuid.uuid4().hex}")
        require(re.fullmatch(r"[\w-]{1,1024}", name, re.ASCII), f'Invalid job ID "{name}"')
        require(reference.get("projectId", PROJECT) == PROJECT, "The job's project differs from the path's")
        # Every fourth job is still running at its first poll, so that a client must loop.
        job = Job({}, data or b"", time.monotonic() + self.faults.job_time, lagging=len(self.jobs) % 4 == 1)
        if kind == "load":
            table = config["load"]["destinationTable"]
            require(table["projectId"] == PROJECT, f"Not found: Project {table['projectId']}", "notFound")
            require(table["tableId"], "The table ID is empty")
            datasets = [self.catalog.dataset(table["datasetId"])["datasetReference"]["datasetId"]]
        else:
            query = config["query"]
            require(query.get("useLegacySql") is False, "useLegacySql must be false, and is true by default")
            require(len(query["query"].encode()) <= QUERY_LENGTH, "The query is too large. The maximum is 1024.00K")
            with suppress(ApiError), failing_as("invalidQuery"):  # Reported when the job runs.
                job.statements = parse(query["query"])
            datasets = [node.db for statement in job.statements for node in statement.find_all(exp.Table)]
            datasets.append(query.get("defaultDataset", {}).get("datasetId"))
        locations = (self.catalog.datasets[name]["location"] for name in datasets if name in self.catalog.datasets)
        location = reference.get("location") or next(locations, "US")
        if (location.lower(), name) in self.jobs:
            self.counts["duplicate_jobs"] += 1
            raise ApiError(f"Already Exists: Job {PROJECT}:{location}.{name}", "duplicate")
        job.resource = {
            "kind": "bigquery#job",
            "id": f"{PROJECT}:{location}.{name}",
            "jobReference": {"projectId": PROJECT, "jobId": name, "location": location},
            "configuration": config | {"jobType": kind.upper()},
            "status": {"state": "RUNNING"},
            "statistics": {"creationTime": str(now()), "startTime": str(now())},
        }
        if self.strikes(self.faults.failed_job):
            job.error = ApiError(
                "The job failed; try again", self.faults.random.choice(["backendError", "rateLimitExceeded"])
            )
        self.jobs[location.lower(), name] = job
        self.running.append(job)
        self.counts["jobs"] += 1
        self.counts["loads" if kind == "load" else "queries"] += 1
        return job.resource

    def execute(self, job: Job) -> Json:
        config, location = job.resource["configuration"], job.resource["jobReference"]["location"]
        self.catalog.modified.clear()
        if "load" in config:
            table = config["load"]["destinationTable"]
            key = table["datasetId"], table["tableId"].partition("$")[0], now() // 86_400_000
            self.loads[key] += 1  # Failed loads count too.
            within = self.loads[key] <= self.faults.load_quota
            require(within, "Quota exceeded: Your table exceeded quota for imports per table", "quotaExceeded")
        if job.error:
            raise job.error
        if "load" in config:
            with failing_as("invalid"), self.catalog.transaction():
                return {"load": load(self.catalog, config["load"], job.data, location)}
        with failing_as("invalidQuery"):
            script = Script(self.catalog, location, config["query"].get("defaultDataset", {}).get("datasetId", ""))
            job.result = script.run(job.statements or parse(config["query"]["query"]))
        return {"query": job.result.statistics}

    def finish(self, job: Job) -> None:
        self.running = [other for other in self.running if other is not job]
        try:
            job.resource["statistics"] |= self.execute(job)
        except Exception as error:  # noqa: BLE001 (a job must end, even if the fake is at fault)
            job.error = error if isinstance(error, ApiError) else ApiError(f"The fake broke: {error!r}")
            job.resource["status"] |= {"errorResult": job.error.proto, "errors": [job.error.proto]}
            self.counts["failed_jobs"] += 1
        job.resource["status"]["state"] = "DONE"
        job.resource["statistics"]["endTime"] = str(now())
        job.data, job.statements = b"", []

    def advance(self, grace: float = UNWATCHED_SECONDS) -> None:
        self.catalog.expire()
        for job in self.running:
            if time.monotonic() >= job.ready + grace:
                self.finish(job)

    def poll(self, arguments: dict[str, str]) -> Job:
        name = arguments["jobId"]
        places = [arguments["location"].lower()] if arguments.get("location") else ["us", "eu"]
        job = next((self.jobs[place, name] for place in places if (place, name) in self.jobs), None)
        if job is None:
            raise ApiError(f"Not found: Job {PROJECT}:{name}", "notFound")
        if not job.done and not job.lagging and time.monotonic() >= job.ready:
            self.finish(job)
        job.lagging = False
        return job

    def results(self, arguments: dict[str, str]) -> Json:
        job = self.poll(arguments)
        require("query" in job.resource["configuration"], "The job is not a query")
        reference = job.resource["jobReference"]
        reply = {"kind": "bigquery#getQueryResultsResponse", "jobReference": reference, "jobComplete": job.done}
        if not job.done:
            return reply
        if job.error:
            # These tell a client to run a new job, where the plain reasons would tell it to ask again.
            renamed = {"backendError": "jobBackendError", "rateLimitExceeded": "jobRateLimitExceeded"}
            raise ApiError(str(job.error), renamed.get(job.error.reason, job.error.reason))
        schema, rows = job.result.schema, job.result.rows
        reply |= {key: value for key, value in job.result.statistics.items() if key == "numDmlAffectedRows"}
        if schema:
            reply |= {"schema": {"fields": [column.json() for column in schema]}, "totalRows": str(len(rows))}
        start = int(arguments.get("pageToken") or arguments.get("startIndex", "0"))
        end = start + min(int(arguments.get("maxResults", PAGE_SIZE)), PAGE_SIZE)
        micros = arguments.get("formatOptions.useInt64Timestamp", "").lower() == "true"
        if page := rows[start:end]:
            reply["rows"] = [{"f": [cell(*pair, micros) for pair in zip(row, schema, strict=True)]} for row in page]
        return reply | ({"pageToken": str(end)} if end < len(rows) else {})
