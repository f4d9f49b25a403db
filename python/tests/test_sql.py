from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest
import spanwise
from shop import DAYS, Shop
from spanwise import Project, QueryError, UsageError

ENDLESS = "SELECT range AS value FROM range(1000000000000)"
FAILS_LATE = "SELECT 1 // (range - 500000) FROM range(1000000)"


def test_values_keep_their_types(project: Project) -> None:
    project.run()
    table = project.sql("SELECT order_time, 1.50 AS price, 'é🍩' AS name, NULL AS nil FROM orders ORDER BY 1 LIMIT 1;")
    assert isinstance(table, pa.Table)
    assert table.to_pylist() == [
        {"order_time": datetime(2025, 2, 1, 1, 30, tzinfo=UTC), "price": Decimal("1.50"), "name": "é🍩", "nil": None}
    ]


def test_no_rows_still_have_columns(project: Project) -> None:
    table = project.sql("SELECT 1 AS a WHERE false")
    assert (table.num_rows, table.column_names) == (0, ["a"])


def test_as_of(shop: Shop, project: Project) -> None:
    project = Project(shop.dir)
    project.run(through=DAYS[0])
    then = datetime.now(UTC)
    project.run(through=DAYS[1])
    assert project.sql("SELECT * FROM orders", as_of=then).num_rows == 2


def test_a_result_of_many_batches(project: Project) -> None:
    table = project.sql("SELECT range AS value FROM range(1000000) ORDER BY 1")
    assert table["value"].equals(pa.chunked_array([range(1_000_000)]))


def test_a_query_may_be_long_and_start_with_a_dash(project: Project) -> None:
    text = "x" * 3_000_000
    assert project.sql(f"--help\nSELECT '{text}' AS text")["text"].to_pylist() == [text]


@pytest.mark.parametrize(("query", "message"), [("SELECT nope", "nope"), (FAILS_LATE, "(?i)division by zero")])
def test_a_failed_query_raises(project: Project, query: str, message: str) -> None:
    with pytest.raises(QueryError, match=message):
        project.sql(query)


def test_a_stream_raises_after_its_last_good_batch(project: Project) -> None:
    with Project(project.dir, jobs=1).stream(FAILS_LATE) as batches:
        assert batches.read_next_batch().num_rows > 0
        with pytest.raises(QueryError):
            batches.read_all()


def test_a_stream_never_ends_quietly_after_an_error(project: Project) -> None:
    with Project(project.dir, jobs=1).stream(FAILS_LATE) as batches:
        for _ in range(2):
            with pytest.raises(QueryError):
                batches.read_all()


@pytest.mark.parametrize("length", [0, 6, 100, 100_000])
def test_a_stream_that_is_cut_anywhere_raises(project: Project, tmp_path: Path, length: int) -> None:
    dying = tmp_path / "dying"
    dying.write_text(f'#!/bin/sh\n"{spanwise.find_binary()}" "$@" | head -c {length}\nkill -KILL $$\n')
    dying.chmod(0o755)
    with pytest.raises(QueryError, match="signal 9"):
        Project(project.dir, binary=dying).sql(ENDLESS)


def test_one_statement(project: Project) -> None:
    with pytest.raises(UsageError, match="several"):
        project.sql(f"SELECT 1; {ENDLESS}")
    with pytest.raises(QueryError, match="nope"):
        project.sql("SELECT 1; SELECT nope")
    with pytest.raises(spanwise.SpanwiseError):
        project.sql("")


def test_leaving_a_stream_ends_the_query(shop: Shop, project: Project) -> None:
    with project.stream(ENDLESS) as batches:
        assert batches.schema.names == ["value"]
        first = batches.read_next_batch()
        assert shop.is_in_use()
    assert not shop.is_in_use()
    first.validate(full=True)
    with pytest.raises(ValueError, match="closed"):
        batches.read_all()
