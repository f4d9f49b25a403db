"""A throwaway service account and a user's login, and the exchange of either for bearer tokens."""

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
QUOTA_PROJECT = "billing"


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
        self.user_tokens: set[str] = set()
        self.user_file = {
            "client_id": "test.invalid",
            "client_secret": "secret-for-tests",
            "quota_project_id": QUOTA_PROJECT,
            "refresh_token": "refresh-for-tests",
            "token_uri": token_uri,
            "type": "authorized_user",
        }

    def grant(self, body: bytes) -> Json:
        form = dict(parse_qsl(body.decode()))
        token = secrets.token_urlsafe()
        if form["grant_type"] == "refresh_token":
            for name in ("client_id", "client_secret", "refresh_token"):
                require(form[name] == self.user_file[name], f"Bad {form[name]}")
            self.user_tokens.add(f"Bearer {token}")
        else:
            self.check_claims(form)
        self.expiries[f"Bearer {token}"] = time.time() + LIFETIME
        return {"access_token": token, "expires_in": LIFETIME - 1, "token_type": "Bearer"}

    def check_claims(self, form: dict[str, str]) -> None:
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

    def check(self, header: str, quota_project: str | None) -> None:
        require(self.expiries.get(header, 0) > time.time(), "Missing or invalid credentials", "authError")
        expected = QUOTA_PROJECT if header in self.user_tokens else None
        require(quota_project == expected, "The quota project is missing or wrong")
