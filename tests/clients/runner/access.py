"""Turns access control on, with a super user `admin` whose secret the tests get as ADMIN_SECRET."""

import json
import secrets
from pathlib import Path

ADMIN_SECRET = secrets.token_hex(16)


def ringmq_flags(directory: Path) -> list[str]:
    path = directory / "admin-secret"
    path.touch(mode=0o600)
    path.write_text(ADMIN_SECRET)
    return ["--access-control", "--admin-secret-file", str(path)]


def rocketmq_properties() -> dict[str, str]:
    properties = {
        "initAuthenticationUser": json.dumps({"username": "admin", "password": ADMIN_SECRET}),
        "innerClientAuthenticationCredentials": json.dumps(
            {"accessKey": "admin", "secretKey": ADMIN_SECRET}
        ),
    }
    for part in ("authentication", "authorization"):
        package = f"org.apache.rocketmq.auth.{part}.provider"
        properties[f"{part}Enabled"] = "true"
        properties[f"{part}MetadataProvider"] = f"{package}.Local{part.title()}MetadataProvider"
    return properties
