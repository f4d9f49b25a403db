import json
import os
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))  # A folder that is run is not yet a package.

import bigquery


def control(command: str, argument: str = "") -> None:
    endpoint = os.environ.get("BIGQUERY_ENDPOINT", "")
    if not endpoint.startswith("http://127.0.0.1:"):
        sys.exit("BIGQUERY_ENDPOINT must name a running fake")
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        reply = json.load(direct.open(f"{endpoint}/control/{command}", argument.encode()))
    except urllib.error.HTTPError as error:
        sys.exit(json.load(error)["error"]["message"])
    if command == "sql":
        sys.stdout.writelines("\t".join(row) + "\n" for row in reply["rows"])
    elif command == "stats":
        print(json.dumps(reply))


match sys.argv[1:]:
    case ["sql" | "faults", _] | ["stats"]:
        control(*sys.argv[1:])
    case [] | ["sql" | "faults" | "stats", *_]:
        sys.exit(bigquery.__doc__)
    case _:
        with bigquery.bigquery() as variables:
            status = subprocess.call(sys.argv[1:], env=variables)
        sys.exit(status)
