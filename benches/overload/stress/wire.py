"""Just enough of Remoting and HTTP/2 to behave badly."""

import json
import socket
import struct
from typing import Any

BUSY = 2
PULL_AGAIN = 20
_GRPC_SEND = b"/apache.rocketmq.v2.MessagingService/SendMessage"
_H2_FRAME_BYTES = 16_384


def frame(code: int, fields: dict[str, object], body: bytes = b"", opaque: int = 0) -> bytes:
    texts = {name: str(value) for name, value in fields.items()}
    header = json.dumps({"code": code, "opaque": opaque, "extFields": texts}).encode()
    return struct.pack(">II", 4 + len(header) + len(body), len(header)) + header + body


def send(topic: str, body: bytes, opaque: int = 0) -> bytes:
    return frame(310, {"b": topic, "e": 0}, body, opaque)


def pull(topic: str, offset: int) -> bytes:
    place: dict[str, object] = {"topic": topic, "queueId": 0, "queueOffset": offset}
    size = {"maxMsgNums": 1024, "maxMsgBytes": 1 << 20}
    return frame(11, {"consumerGroup": "deaf", "sysFlag": 4, "subscription": "*", **place, **size})


def dial(address: str, timeout: float = 10) -> socket.socket:
    host, port = address.split(":")
    return socket.create_connection((host, int(port)), timeout)


def _exactly(connection: socket.socket, count: int) -> bytes:
    parts = bytearray()
    while len(parts) < count:
        if not (part := connection.recv(count - len(parts))):
            raise ConnectionResetError("the broker closed the connection")
        parts += part
    return bytes(parts)


def answer(connection: socket.socket) -> dict[str, Any]:
    """The header of the next frame."""
    length, header_length = struct.unpack(">II", _exactly(connection, 8))
    header: dict[str, Any] = json.loads(_exactly(connection, length - 4)[:header_length])
    return header


def call(connection: socket.socket, request: bytes) -> dict[str, Any]:
    connection.sendall(request)
    return answer(connection)


def stored(address: str, topic: str, queues: int = 1) -> int:
    with dial(address) as connection:
        ends = (call(connection, frame(30, {"topic": topic, "queueId": n})) for n in range(queues))
        return sum(int(end["extFields"]["offset"]) for end in ends)


def _h2(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return struct.pack(">I", len(payload))[1:] + struct.pack(">BBI", kind, flags, stream) + payload


H2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + _h2(4, 0, 0, b"")


def unfinished_grpc_send(sent_bytes: int) -> bytes:
    """What follows the preface: the start of a call whose request claims 4 MiB."""
    headers = {
        b":method": b"POST",
        b":scheme": b"http",
        b":path": _GRPC_SEND,
        b":authority": b"localhost",
        b"content-type": b"application/grpc",
    }
    block = b"".join(bytes([0, len(n)]) + n + bytes([len(v)]) + v for n, v in headers.items())
    body = struct.pack(">BI", 0, 4 << 20) + bytes(sent_bytes)
    starts = range(0, len(body), _H2_FRAME_BYTES)
    data = b"".join(_h2(0, 0, 1, body[at : at + _H2_FRAME_BYTES]) for at in starts)
    return _h2(4, 1, 0, b"") + _h2(1, 4, 1, block) + data
