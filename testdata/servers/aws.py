"""A fake of AWS's logins, and of a bucket that only they can read.

Usage: python aws.py COMMAND...

The command runs with ./home as its HOME, with no keys, and with every service's endpoint on loopback: PORT is the
port. The bucket has the keys in the file `keys`, one a line. A key ID's secret is the ID and `-secret`; an ID that starts
with `temporary` also needs the session token `session`. Afterwards it prints who asked for what.
"""

import hashlib
import hmac
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import parse_qsl, quote

from api import Request, serve

ROWS = "v\n1\n"
asked: list[str] = []


def signer(request: Request) -> str:
    """Checks a signature of version 4, and returns its key ID and region."""
    found = re.search(
        r"Credential=([^/]+)/(\S+), ?SignedHeaders=(\S+), ?Signature=(\w+)", request.headers["authorization"]
    )
    assert found
    key_id, scope, names, signature = found.groups()
    query = "&".join(f"{quote(name, '')}={quote(value, '')}" for name, value in sorted(request.query.items()))
    headers = "".join(f"{name}:{request.headers[name]}\n" for name in names.split(";"))
    payload = hashlib.sha256(request.body.encode()).hexdigest()
    canonical = "\n".join(["POST" if request.body else "GET", quote(request.path), query, headers, names, payload])
    signed = ["AWS4-HMAC-SHA256", request.headers["x-amz-date"], scope, hashlib.sha256(canonical.encode()).hexdigest()]
    key = f"AWS4{key_id}-secret".encode()
    for part in [*scope.split("/"), "\n".join(signed)]:
        key = hmac.digest(key, part.encode(), "sha256")
    has_token = request.headers["x-amz-security-token"] == "session"
    if key.hex() != signature or has_token != key_id.startswith("temporary"):
        raise PermissionError
    return f"{key_id} in {scope.split('/')[1]}"


def element(name: str, **members: object) -> str:
    return f"<{name}>{''.join(f'<{key}>{value}</{key}>' for key, value in members.items())}</{name}>"


def bucket(request: Request) -> object:
    asked.append(f"S3: {signer(request)}")
    if "list-type" not in request.query:
        return 200, {"ETag": "1", "Last-Modified": "Wed, 01 Jan 2025 00:00:00 GMT"}, ROWS
    # One key a page, so that some pages have no file.
    keys = [key for key in Path("keys").read_text().split() if key.startswith(request.query.get("prefix", ""))]
    key, *later = keys[int(request.query.get("continuation-token", 0)) :]
    size = 0 if key.endswith("/") else len(ROWS)
    listed = element("Contents", Key=key, Size=size, ETag=1, LastModified="2025-01-01T00:00:00Z")
    token = f"<NextContinuationToken>{len(keys) - len(later)}</NextContinuationToken>" if later else ""
    return f"<ListBucketResult>{listed}{token}</ListBucketResult>"


def assume_role(request: Request) -> object:
    role = dict(parse_qsl(request.body))["RoleArn"].rpartition("/")[2]
    asked.append(f"STS: {signer(request)} assumes {role}")
    expiry = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + 3600))
    key_id = f"temporary-{role}"
    keys = element(
        "Credentials", AccessKeyId=key_id, SecretAccessKey=f"{key_id}-secret", SessionToken="session", Expiration=expiry
    )
    return element("AssumeRoleResponse", AssumeRoleResult=keys)


def sso_role(request: Request) -> object:
    asked.append(f"SSO: {request.headers['x-amz-sso_bearer_token']} token for {request.query['role_name']}")
    key_id = f"temporary-{request.query['role_name']}"
    keys = {"accessKeyId": key_id, "secretAccessKey": f"{key_id}-secret", "sessionToken": "session"}
    return {"roleCredentials": keys | {"expiration": int(time.time() + 3600) * 1000}}


def sso_token(request: Request) -> object:
    asked.append(f"OIDC: {json.loads(request.body)['grantType']}")
    return {"accessToken": "renewed", "expiresIn": 3600, "tokenType": "Bearer"}


def answer(request: Request) -> object:
    routes = {"bucket": bucket, "": assume_role, "federation": sso_role, "token": sso_token}
    try:
        return routes[request.path.split("/")[1]](request)
    except (PermissionError, KeyError):
        asked.append(f"refused: {request.path}")
        return 403, {}, element("Error", Code="AccessDenied")


with serve(answer) as port:
    is_foreign = re.compile(r"AWS_|.*_PROXY$", re.IGNORECASE).match
    variables = {name: value for name, value in os.environ.items() if not is_foreign(name)}
    services = ["ENDPOINT_URL_S3", "ENDPOINT_URL_STS", "ENDPOINT_URL_SSO", "ENDPOINT_URL_SSO_OIDC"]
    services += ["METADATA_ENDPOINT", "EC2_METADATA_SERVICE_ENDPOINT"]
    variables |= {f"AWS_{service}": f"http://127.0.0.1:{port}" for service in services}
    variables["HTTPS_PROXY"] = f"http://127.0.0.1:{port}"  # A client that misses its endpoint still stays here.
    variables |= {"HOME": str(Path("home").resolve()), "PORT": str(port)}
    status = subprocess.call(
        sys.argv[1:], env=variables | {"AWS_EC2_METADATA_DISABLED": "true", "AWS_ALLOW_HTTP": "true"}
    )
for line in dict.fromkeys(asked):
    print(line)
sys.exit(status)
