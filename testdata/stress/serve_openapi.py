"""Holds the replies of `spanwise serve` to the OpenAPI document that it serves."""

import json
import re
from typing import Any

from jsonschema import Draft202012Validator
from serve import Reply, Server


def close(schema: dict[str, Any]) -> dict[str, Any]:
    """Clients should allow for new fields, but here one that the document lacks is a fault."""
    return {"additionalProperties": False} | schema if "properties" in schema else schema


class Contract:
    """Checks each reply of a server from now on."""

    def __init__(self, server: Server) -> None:
        self.document = json.loads(server.send("GET", "/openapi.json").body, object_hook=close)
        self.operations = {
            (method.upper(), path): operation
            for path, item in self.document["paths"].items()
            for method, operation in item.items()
            if method != "parameters"
        }
        # The operations that have not succeeded yet.
        self.untried = set(self.operations)
        for schema in self.document["components"]["schemas"].values():
            Draft202012Validator.check_schema(schema)
        server.on_reply = self.check

    def check(self, method: str, path: str, reply: Reply) -> None:
        patterns = ((key, re.sub(r"{\w+}", "[^/]+", key[1])) for key in self.operations if key[0] == method)
        key = next((key for key, pattern in patterns if re.fullmatch(pattern, path)), None)
        if key is None:
            assert reply.status in (401, 404, 405), f"{method} {path} is not in the document"
            return
        response = self.operations[key]["responses"].get(str(reply.status))
        assert response, f"the document has no status {reply.status} for {method} {path}: {reply.body!r:.500}"
        if "$ref" in response:
            response = self.document["components"]["responses"][response["$ref"].rpartition("/")[2]]
        if schema := response["content"][reply.headers.get_content_type()].get("schema"):
            Draft202012Validator(schema | {"components": self.document["components"]}).validate(reply.json())
        if reply.status < 300:
            self.untried.discard(key)
