"""A strict fake of the parts of BigQuery's REST API that an export uses, with its tables in DuckDB.

Usage: python bigquery COMMAND...     runs the command against a new, empty fake of the project `shop`
       python bigquery sql GOOGLESQL  prints rows from the fake that BIGQUERY_ENDPOINT names
       python bigquery faults JSON    replaces its faults (see `Faults` in jobs.py)
       python bigquery stats          prints its counters

What it does not model it refuses, since ignoring an option would hide a client's mistake.
"""

import json
import os
import re
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def bigquery() -> Iterator[dict[str, str]]:
    """Yields an environment that names this fake and no other account."""
    from .server import Server  # Slow to import, and the control commands do without it.

    with tempfile.TemporaryDirectory() as folder, Server() as server:
        account = Path(folder, "account.json")
        account.write_text(json.dumps(server.account.file))
        user = Path(folder, "user.json")
        user.write_text(json.dumps(server.account.user_file, indent=2))
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        is_foreign = re.compile(r"(GOOGLE|GCLOUD|CLOUDSDK|BIGQUERY)_|.*_PROXY$", re.IGNORECASE).match
        ours = {"BIGQUERY_ENDPOINT": server.url, "GOOGLE_APPLICATION_CREDENTIALS": str(account)}
        ours["BIGQUERY_USER_LOGIN"] = str(user)
        try:
            yield {name: value for name, value in os.environ.items() if not is_foreign(name)} | ours
        finally:
            server.shutdown()
