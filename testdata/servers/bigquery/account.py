"""A throwaway service account, and the exchange of its signed claims for bearer tokens."""

import base64
import hashlib
import json
import secrets
import subprocess
import time
from urllib.parse import parse_qsl

from .errors import Json, require

PROJECT = "shop"
SCOPES = {f"https://www.googleapis.com/auth/{name}" for name in ("bigquery", "cloud-platform")}
AUDIENCE = "https://oauth2.googleapis.com/token"  # Google's own libraries name this whatever `token_uri` says.
LIFETIME = 3600


def decode(part: str) -> bytes:
    return base64.urlsafe_b64decode(part + "==")


class Account:
    def __init__(self, token_uri: str) -> None:
        key = subprocess.check_output(["openssl", "genpkey", "-algorithm", "RSA"], text=True, stderr=subprocess.DEVNULL)
        modulus = subprocess.check_output(["openssl", "rsa", "-noout", "-modulus"], input=key, text=True)
        self.modulus = int(modulus.partition("=")[2], 16)
        self.expiries: dict[str, float] = {}
        self.file = {
            "type": "service_account",
            "project_id": PROJECT,
            "private_key_id": "test",
            "private_key": key,
            "client_email": "test@example.invalid",
            "token_uri": token_uri,
        }

    def grant(self, body: bytes) -> Json:
        form = dict(parse_qsl(body.decode()))
        require(form["grant_type"] == "urn:ietf:params:oauth:grant-type:jwt-bearer", "Expected the JWT grant")
        head, payload, signature = form["assertion"].split(".")
        # The digest is the tail of a PKCS #1 signature, once opened with the public exponent.
        digest = pow(int.from_bytes(decode(signature)), 65537, self.modulus) % 2**256
        signed = digest.to_bytes(32) == hashlib.sha256(f"{head}.{payload}".encode()).digest()
        require(signed and json.loads(decode(head))["alg"] == "RS256", "Invalid JWT signature")
        claims, now = json.loads(decode(payload)), time.time()
        require(claims["iss"] == self.file["client_email"] and claims.get("sub") in (None, claims["iss"]), "No account")
        require(claims["aud"] in (self.file["token_uri"], AUDIENCE), "Wrong audience")
        require(claims["iat"] - 60 <= now < claims["exp"] <= claims["iat"] + LIFETIME, "Check iat and exp")
        require(SCOPES.intersection(claims["scope"].split()), "No scope covers BigQuery")
        token = secrets.token_urlsafe()
        self.expiries[f"Bearer {token}"] = now + LIFETIME
        return {"access_token": token, "expires_in": LIFETIME - 1, "token_type": "Bearer"}

    def check(self, header: str) -> None:
        require(self.expiries.get(header, 0) > time.time(), "Missing or invalid credentials", "authError")
