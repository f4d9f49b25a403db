"""Checks requests against the discovery document that google-api-python-client ships."""

import json
import re
from importlib.resources import files
from typing import Any
from urllib.parse import unquote

from .errors import ApiError, Json, require, unmodelled

DOCUMENT = json.loads((files("googleapiclient") / "discovery_cache/documents/bigquery.v2.json").read_bytes())
METHODS = [method for resource in DOCUMENT["resources"].values() for method in resource["methods"].values()]
RANGES = {
    "int32": range(-(2**31), 2**31),
    "uint32": range(2**32),
    "int64": range(-(2**63), 2**63),
    "uint64": range(2**64),
}
TYPES: dict[str, list[type]] = {
    "string": [str],
    "boolean": [bool],
    "integer": [int],
    "number": [int, float],
    "array": [list],
    "object": [dict],
}
PARAMETERS = (
    "prettyPrint alt fields uploadType location maxResults pageToken startIndex timeoutMs view datasetView "
    "formatOptions.useInt64Timestamp"
)
MODELLED = {
    "Dataset": "kind datasetReference location labels description friendlyName",
    "Table": "kind tableReference schema timePartitioning clustering expirationTime labels description friendlyName",
    "TableSchema": "fields",
    "TableFieldSchema": "name type mode fields description precision scale",
    "TimePartitioning": "type field",
    "Job": "jobReference configuration",
    "JobConfiguration": "query load labels jobTimeoutMs",
    "JobConfigurationQuery": "query useLegacySql defaultDataset priority useQueryCache",
    "JobConfigurationLoad": "destinationTable sourceFormat schema createDisposition writeDisposition timePartitioning "
    "clustering schemaUpdateOptions decimalTargetTypes parquetOptions columnNameCharacterMap ignoreUnknownValues",
}
# The document gives these enums only in prose.
ENUMS = {
    "createDisposition": ["CREATE_IF_NEEDED", "CREATE_NEVER"],
    "writeDisposition": ["WRITE_APPEND", "WRITE_TRUNCATE", "WRITE_TRUNCATE_DATA", "WRITE_EMPTY"],
    "schemaUpdateOptions": ["ALLOW_FIELD_ADDITION", "ALLOW_FIELD_RELAXATION"],
    "priority": ["INTERACTIVE", "BATCH"],
}


def check(value: Any, schema: Json, path: str) -> None:
    schema = DOCUMENT["schemas"].get(schema.get("$ref"), schema)
    if schema["type"] == "any":
        return
    require(type(value) in TYPES[schema["type"]], f"Invalid value at '{path}': expected {schema['type']}")
    if isinstance(value, list):
        for item in value:
            check(item, schema["items"], path)
    elif isinstance(value, dict):
        for name, item in value.items():
            inner = schema.get("properties", {}).get(name, schema.get("additionalProperties"))
            require(inner, f"Invalid JSON payload received. Unknown name \"{name}\" at '{path}'")
            if schema.get("id") in MODELLED and name not in MODELLED[schema["id"]].split():
                raise unmodelled(f"{path}.{name}")
            if item is not None:
                check(item, inner, f"{path}.{name}")
        if path.endswith(".labels"):
            for name, item in value.items():
                label = f"{name}={item or ''}"
                valid = re.fullmatch(r"[^\W\d_][\w-]{0,62}=[\w-]{0,63}", label) and label == label.lower()
                require(valid and len(value) <= 64, f"Invalid label {label}")
    else:
        allowed = schema.get("enum") or ([] if ".labels." in path else ENUMS.get(path.rpartition(".")[2], []))
        require(not allowed or value in allowed, f"Invalid value at '{path}': {value!r}")
        if limits := RANGES.get(schema.get("format", "")):
            require(re.fullmatch(r"-?[0-9]+", str(value)) and int(value) in limits, f"Invalid integer at '{path}'")


def without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: without_nulls(item) for name, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value


def parse(verb: str, path: str, query: dict[str, str], body: bytes) -> tuple[str, dict[str, str], Json]:
    """Returns the method's name, its path and query parameters, and its body."""
    for method in METHODS:
        pattern = re.sub(r"\{\+?(\w+)\}", r"(?P<\1>[^/]+)", f"/{DOCUMENT['servicePath']}{method['path']}")
        upload = "/upload" if "mediaUpload" in method and "uploadType" in query else ""
        if method["httpMethod"] == verb and (found := re.fullmatch(upload + pattern, path)):
            break
    else:
        raise ApiError(f"No such method: {verb} {path}")
    for name, text in query.items():
        schema = (DOCUMENT["parameters"] | method["parameters"]).get(name, {})
        require(schema.get("location") == "query", f'Unknown query parameter "{name}"')
        if name not in PARAMETERS.split() or (name == "alt" and text != "json"):
            raise unmodelled(f"the parameter {name}")
        is_text = schema["type"] == "string" or not re.fullmatch(r"true|false|-?[1-9][0-9]*|0", text.lower())
        check(text if is_text else json.loads(text.lower()), schema, name)
    if "fields" in query:
        known = DOCUMENT["schemas"].get(method.get("response", {}).get("$ref"), {}).get("properties", {})
        require(
            known.keys() >= set(query["fields"].split(",")), "Invalid field selection; the fake takes top-level names"
        )
    require(bool(body) == ("request" in method), "Unexpected body" if body else "The body is missing")
    resource = json.loads(body or "{}")
    if body:
        check(resource, method["request"], method["request"]["$ref"].lower())
    arguments = query | {name: unquote(text, errors="strict") for name, text in found.groupdict().items()}
    # Only in a patch does a null mean something: it clears the field.
    return method["id"].removeprefix("bigquery."), arguments, resource if verb == "PATCH" else without_nulls(resource)
