"""The encoded Remoting and gRPC requests with which the cases overload a broker."""

import struct

from harness.remoting import GET_CLUSTER, GET_ROUTE, PULL, SEND, Request

_GRPC_SEND = b"/apache.rocketmq.v2.MessagingService/SendMessage"
_H2_FRAME_BYTES = 16_384

CLUSTER = Request(GET_CLUSTER).encode()


def route(topic: str) -> bytes:
    return Request(GET_ROUTE, {"topic": topic}).encode()


def send(topic: str, body: bytes) -> bytes:
    return Request(SEND, {"b": topic, "e": 0}, body).encode()


def pull(topic: str, offset: int) -> bytes:
    place: dict[str, object] = {"topic": topic, "queueId": 0, "queueOffset": offset}
    size = {"maxMsgNums": 1024, "maxMsgBytes": 1 << 20}
    fields = {"consumerGroup": "deaf", "sysFlag": 4, "subscription": "*", **place, **size}
    return Request(PULL, fields).encode()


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
