"""Starts an object store on loopback, with explicit credentials.

Usage: python stores.py s3|azure|gcs|careless COMMAND...

The command runs with the store's variables set, and with STORE as the URL of an empty bucket. `s3` is
SeaweedFS, `azure` is Azurite, `gcs` is the fake beside this file, and `careless` is that fake behind a
proxy which takes the condition off conditional puts.
"""

import asyncio
import base64
import hmac
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from email.utils import formatdate
from pathlib import Path

HOST = "127.0.0.1"
BUCKET = "bucket"
SECRET = base64.b64encode(b"a key for tests only").decode()
Variables = dict[str, str]


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


def until_ready(attempt: Callable[[], object]) -> None:
    deadline = time.monotonic() + 120
    while True:
        try:
            attempt()
            return
        except OSError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)


def send(method: str, url: str, body: bytes = b"", headers: Variables | None = None) -> None:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    direct.open(urllib.request.Request(url, body or None, headers or {}, method=method), timeout=10).close()


def start_s3(folder: Path, spawn: Callable[[list[str]], None]) -> Variables:
    services = [f"{name}.port{kind}" for name in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(services, free_ports(len(services)), strict=True))
    user = {"name": "test", "credentials": [{"accessKey": "test", "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    options = [f"-{name}={port}" for name, port in ports.items()]
    options += [f"-ip={HOST}", f"-ip.bind={HOST}", "-master.telemetry=false", "-s3.port.iceberg=0", "-volume.max=100"]
    spawn(["weed", "server", "-s3", f"-dir={folder}", f"-s3.config={folder}/s3.json", *options])
    probe = f"http://{HOST}:{ports['filer.port']}/buckets/{BUCKET}/probe"
    until_ready(lambda: send("PUT", probe, b"The first write makes the bucket and its volumes."))
    send("DELETE", probe)
    until_ready(lambda: socket.create_connection((HOST, ports["s3.port"])).close())
    return {
        "STORE": f"s3://{BUCKET}",
        "AWS_ENDPOINT_URL": f"http://{HOST}:{ports['s3.port']}",
        "AWS_ALLOW_HTTP": "true",
        "AWS_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": SECRET,
    }


def start_azure(folder: Path, spawn: Callable[[list[str]], None]) -> Variables:
    (port,) = free_ports(1)
    options = ["--disableTelemetry", "--skipApiVersionCheck", "--silent", "--location", str(folder)]
    spawn(
        ["env", f"AZURITE_ACCOUNTS=test:{SECRET}", "azurite-blob", "--blobHost", HOST, f"--blobPort={port}", *options]
    )
    headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2023-11-03"}
    signed = "PUT" + "\n" * 12 + "".join(f"{name}:{value}\n" for name, value in headers.items())
    signature = hmac.digest(
        base64.b64decode(SECRET), f"{signed}/test/test/{BUCKET}\nrestype:container".encode(), "sha256"
    )
    headers["Authorization"] = f"SharedKey test:{base64.b64encode(signature).decode()}"
    until_ready(lambda: send("PUT", f"http://{HOST}:{port}/test/{BUCKET}?restype=container", headers=headers))
    return {
        "STORE": f"az://{BUCKET}",
        "AZURE_STORAGE_ENDPOINT": f"http://{HOST}:{port}/test",
        "AZURE_ALLOW_HTTP": "true",
        "AZURE_STORAGE_ACCOUNT_NAME": "test",
        "AZURE_STORAGE_ACCOUNT_KEY": SECRET,
    }


def start_gcs(_: Path, spawn: Callable[[list[str]], None], careless: bool = False) -> Variables:
    (port,) = free_ports(1)
    spawn([sys.executable, str(Path(__file__).with_name("gcs.py")), str(port), BUCKET, "test"])
    key = subprocess.check_output(["openssl", "genpkey", "-algorithm", "RSA"], text=True, stderr=subprocess.DEVNULL)
    until_ready(lambda: socket.create_connection((HOST, port)).close())
    url = f"http://{HOST}:{Proxy(port, drops_header='x-goog-if-generation-match').port if careless else port}"
    account = {
        "private_key": key,
        "private_key_id": "test",
        "client_email": "test@example.invalid",
        "gcs_base_url": url,
    }
    return {"STORE": f"gs://{BUCKET}", "GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(account)}


class Proxy:
    """Passes requests on to a port on loopback, counts them, and holds each for `delay` seconds."""

    def __init__(self, target: int, drops_header: str = "") -> None:
        self.target, self.drops_header = target, drops_header.encode()
        self.delay, self.requests = 0.0, 0
        loop = asyncio.new_event_loop()
        server = loop.run_until_complete(asyncio.start_server(self._connect, HOST, 0, backlog=1024))
        self.port: int = server.sockets[0].getsockname()[1]
        threading.Thread(target=loop.run_forever, daemon=True).start()

    async def _connect(self, client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        server, to_server = await asyncio.open_connection(HOST, self.target)

        async def answer() -> None:
            with suppress(OSError):
                while data := await server.read(1 << 16):
                    to_client.write(data)
            to_client.close()

        answering = asyncio.create_task(answer())
        with suppress(OSError, asyncio.IncompleteReadError):
            while True:
                head = await client.readuntil(b"\r\n\r\n")
                length = re.search(rb"\r\ncontent-length: (\d+)", head, re.IGNORECASE)
                body = await client.readexactly(int(length[1]) if length else 0)
                if self.drops_header:
                    head = re.sub(rb"\r\n" + self.drops_header + rb":[^\r]*", b"", head)
                self.requests += 1
                await asyncio.sleep(self.delay)
                to_server.write(head + body)
        to_server.close()
        await answering


STARTERS: dict[str, Callable[[Path, Callable[[list[str]], None]], Variables]] = {
    "s3": start_s3,
    "azure": start_azure,
    "gcs": start_gcs,
    "careless": lambda folder, spawn: start_gcs(folder, spawn, careless=True),
}


@contextmanager
def store(kind: str) -> Iterator[Variables]:
    """Yields an environment that names this store and no other."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))

        def spawn(command: list[str]) -> None:
            quiet = subprocess.DEVNULL
            stack.callback(stack.enter_context(subprocess.Popen(command, cwd=folder, stdout=quiet, stderr=quiet)).kill)

        is_foreign = re.compile(r"(AWS|AZURE|GOOGLE)_|.*_PROXY$", re.IGNORECASE).match
        yield {name: value for name, value in os.environ.items() if not is_foreign(name)} | STARTERS[kind](
            folder, spawn
        )


if __name__ == "__main__":
    with store(sys.argv[1]) as variables:
        status = subprocess.call(sys.argv[2:], env=variables)
    sys.exit(status)
