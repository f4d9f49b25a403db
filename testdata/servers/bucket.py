"""Another client of the bucket at STORE.

Usage: python bucket.py put FILE... | cat PATH | rm PATH | ls PREFIX
"""

import os
import sys
from pathlib import Path

import obstore

bucket = obstore.store.from_url(os.environ["STORE"], client_options={"allow_http": True})
action, *paths = sys.argv[1:]
for path in paths:
    if action == "put":
        obstore.put(bucket, path, Path(path).read_bytes())
    elif action == "cat":
        sys.stdout.buffer.write(bytes(obstore.get(bucket, path).bytes()))
    elif action == "rm":
        obstore.delete(bucket, path)
    else:
        print(*sorted(file["path"] for file in obstore.list(bucket, path).collect()), sep="\n")
