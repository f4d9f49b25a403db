"""Gives a small table the metadata of a huge one: its receipts and its Delta log list files that do not exist.

The formats are those of docs/warehouse.md. The log is left as that of an old table is after its early entries have
expired: a checkpoint, and the entry of the same version.
"""

import json
import random
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import parquet
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

FILE_BYTES = 500_000_000
TEXT, LONG = pa.string(), pa.int64()
MAP = pa.map_(TEXT, TEXT)
ADD = {"path": TEXT, "partitionValues": MAP, "size": LONG, "modificationTime": LONG, "dataChange": pa.bool_()}
CHECKPOINT = pa.schema(
    {
        "add": pa.struct({**ADD, "stats": TEXT}),
        "remove": pa.struct({"path": TEXT, "deletionTimestamp": LONG, "dataChange": pa.bool_()}),
        "txn": pa.struct({"appId": TEXT, "version": LONG}),
        "protocol": pa.struct({"minReaderVersion": pa.int32(), "minWriterVersion": pa.int32()}),
        "metaData": pa.struct(
            {
                "id": TEXT,
                "format": pa.struct({"provider": TEXT, "options": MAP}),
                "schemaString": TEXT,
                "partitionColumns": pa.list_(TEXT),
                "configuration": MAP,
                "createdTime": LONG,
            }
        ),
    }
)


def encode(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def take_receipts(table: Path, number: int) -> Any:
    path = table / "_spanwise" / f"{number}.json"
    value = json.loads(path.read_bytes())
    path.unlink()
    return value


def put_receipts(table: Path, value: Any) -> int:
    """The low 24 bits of a file's id are a checksum, which is seeded with its random high bits."""
    data, high = encode(value), random.getrandbits(39) << 24
    number = high | xxh3_64_intdigest(data, high) & 0xFFFFFF
    (table / "_spanwise" / f"{number}.json").write_bytes(data)
    return int(number)


def inflate(table: Path, files_per_span: int, version: int) -> None:
    """Brings a table of one commit and a file a span to `version`, with this many files in each span."""
    log = table / "_delta_log"
    [first] = log.iterdir()
    actions = [json.loads(line) for line in first.read_text().splitlines()]
    adds = {action["add"]["path"]: action["add"] for action in actions if "add" in action}
    info, txn, *header = (action for action in actions if "add" not in action)
    root = take_receipts(table, txn["txn"]["version"])
    with parquet.ParquetWriter(log / f"{version:020}.checkpoint.parquet", CHECKPOINT) as checkpoint:
        for number, chunk_id in root["chunks"].items():
            chunk, rows = take_receipts(table, chunk_id), []
            for receipt in chunk["receipts"]:
                real = adds[receipt["files"][0]["path"]]
                rows.append({"add": real})
                for _ in range(files_per_span - 1):
                    path = f"{real['partitionValues']['partition_key']}.{random.getrandbits(64):016x}.parquet"
                    size = FILE_BYTES + random.getrandbits(20)
                    stats = real["stats"].replace('"numRecords":1', f'"numRecords":{size // 10}')
                    receipt["files"].append({"path": path, "size": size, "checksum": random.getrandbits(64)})
                    rows.append({"add": real | {"path": path, "size": size, "stats": stats}})
            root["chunks"][number] = put_receipts(table, chunk)
            checkpoint.write_table(pa.Table.from_pylist(rows, CHECKPOINT))
        txn["txn"]["version"] = put_receipts(table, root | {"version": version})
        checkpoint.write_table(pa.Table.from_pylist([txn, *header], CHECKPOINT))
    rest = encode(txn) + b"\n"
    info["commitInfo"]["spanwise"] |= {"spans": 0, "range": None, "added": 0, "checksum": xxh3_64_hexdigest(rest)}
    (log / f"{version:020}.json").write_bytes(encode(info) + b"\n" + rest)
    size = len(adds) * files_per_span + 1 + len(header)
    (log / "_last_checkpoint").write_bytes(encode({"version": version, "size": size}))
    first.unlink()
