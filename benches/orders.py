"""Seeded orders for the benchmarks."""

from pathlib import Path

import duckdb

DAYS = 3650


def write_shuffled_csv(path: Path, rows: int, days: int = DAYS) -> None:
    """Order lines of about 73 bytes, each on a random one of the days from 2015-01-01."""
    duckdb.sql(f"""COPY (SELECT i AS order_id,
        TIMESTAMP '2015-01-01' + to_microseconds((hash(i, 0) % {days * 86_400_000_000})::BIGINT) AS order_time,
        hash(i, 1) % 1000000 AS customer_id, hash(i, 2) % 5000 AS product_id, 1 + hash(i, 3) % 12 AS quantity,
        ((99 + hash(i, 4) % 20000) / 100)::DECIMAL(10,2) AS price,
        ['placed', 'paid', 'shipped', 'returned'][(1 + hash(i, 5) % 4)::INT] AS status,
        ['US', 'GB', 'DE', 'FR', 'JP', 'BR'][(1 + hash(i, 6) % 6)::INT] AS country,
        CASE WHEN hash(i, 7) % 5 = 0 THEN 'gift, note ' || hex(hash(i, 8)) END AS note
        FROM range({rows}) t(i)) TO '{path}'""")
