"""Answers queries with DuckDB, for `oracle.rs`.

A request is a line of JSON with `zone`, `sql` and the names of `tables`, and then an Arrow stream for each table.
The answer is a line with DuckDB's error, or an empty line and an Arrow stream.
"""

import json
import sys

import duckdb
import pyarrow as pa


def answer(connection: duckdb.DuckDBPyConnection, zone: str, sql: str, tables: dict[str, pa.Table]) -> pa.Table:
    connection.execute(f"SET TimeZone = '{zone}'")
    for name, table in tables.items():
        connection.register(name, table)
    return connection.sql(sql).to_arrow_table()


def main() -> None:
    connection = duckdb.connect(config={"threads": 1})
    requests = sys.stdin.buffer
    answers = sys.stdout.buffer
    while line := requests.readline():
        request = json.loads(line)
        tables = {name: pa.ipc.open_stream(requests).read_all() for name in request["tables"]}
        try:
            rows = answer(connection, request["zone"], request["sql"], tables)
        except duckdb.Error as error:
            answers.write(f"{error!r}\n".encode())
        else:
            answers.write(b"\n")
            with pa.ipc.new_stream(answers, rows.schema) as stream:
                stream.write_table(rows)
        answers.flush()


if __name__ == "__main__":
    main()
