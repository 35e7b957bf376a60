"""Single Remoting requests, with no client library in between."""

import json
import socket
import struct
from collections.abc import Mapping
from typing import NamedTuple

from .waiting import PATIENCE_SECONDS

QUERY_OFFSET, UPDATE_TOPIC, GET_ROUTE, UPDATE_GROUP = 14, 17, 105, 200
# Older clients may not read static topics.
_JAVA_5 = {"language": "JAVA", "version": 479}


class Reply(NamedTuple):
    code: int
    remark: str | None
    fields: dict[str, str]
    body: bytes


def ask(address: str, code: int, fields: Mapping[str, object], body: bytes = b"") -> Reply:
    texts = {name: str(value) for name, value in fields.items()}
    request = {"code": code, **_JAVA_5, "opaque": 1, "flag": 0, "extFields": texts}
    header = json.dumps(request).encode()
    host, port = address.split(":")
    with socket.create_connection((host, int(port)), PATIENCE_SECONDS) as server:
        server.sendall(struct.pack(">II", 4 + len(header) + len(body), len(header)) + header + body)
        with server.makefile("rb") as stream:
            length, header_length = struct.unpack(">II", stream.read(8))
            frame = stream.read(length - 4)
    reply = json.loads(frame[:header_length])
    return Reply(
        reply["code"], reply.get("remark"), reply.get("extFields", {}), frame[header_length:]
    )
