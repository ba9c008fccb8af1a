"""Calls a port of the test's own job many times, and never finishes a request.

Usage: stranger.py KIND ADDRESS PORT COUNT

It says "holding" once it has made all calls, and ends when its input does. With PORT 0, ADDRESS is
the name of a Unix socket.
"""

import contextlib
import resource
import selectors
import socket
import struct
import sys
import time
import zlib

kind, address, port, count = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
STORE_GREETING = bytes.fromhex("00cef7853c")
DATA, HEADERS, SETTINGS, WINDOW_UPDATE = 0, 1, 4, 8


def frame(kind, stream, data=b"", flags=0):
    return len(data).to_bytes(3, "big") + bytes([kind, flags]) + stream.to_bytes(4, "big") + data


def call(method, size, **more):
    """The start of a gRPC call, up to its message's first byte."""
    fields = {":method": "POST", ":scheme": "http", ":path": method, ":authority": "x"}
    fields |= {"content-type": "application/grpc", "te": "trailers"} | more
    block = b"".join(
        b"\0%c%s%c%s" % (len(k), k.encode(), len(v), v.encode()) for k, v in fields.items()
    )
    opening = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(SETTINGS, 0) + frame(SETTINGS, 0, flags=1)
    prefix = struct.pack(">?I", bool(more), size)
    return opening + frame(HEADERS, 1, block, flags=4) + frame(DATA, 1, prefix)


class Upload:
    """Sends all but the end of a 15 MiB message, as fast as the server's windows allow."""

    def __init__(self, link, method):
        self.link, self.left, self.input = link, 900, b""
        self.windows = {0: 65530, 1: 65530}
        link.sendall(call(method, 15 << 20))
        self.send()

    def send(self):
        while self.left and min(self.windows.values()) >= 16384:
            self.link.sendall(frame(DATA, 1, bytes(16384)))
            self.windows = {stream: size - 16384 for stream, size in self.windows.items()}
            self.left -= 1

    def receive(self):
        if not (data := self.link.recv(65536)):
            raise ConnectionError
        self.input += data
        while len(self.input) >= (end := 9 + int.from_bytes(self.input[:3], "big")):
            head, body, self.input = self.input[:9], self.input[9:end], self.input[end:]
            if head[3] == WINDOW_UPDATE:
                self.windows[head[8]] += int.from_bytes(body, "big")
            for key, value in struct.iter_unpack(">HI", body if head[3] == SETTINGS else b""):
                self.windows[1] += value - 65535 if key == 4 else 0
        self.send()


def serve_uploads(patience):
    while events := uploads.select(patience):
        for key, _ in events:
            try:
                key.data.receive()
            except OSError:
                uploads.unregister(key.fileobj)
        assert time.monotonic() < deadline


def opening():
    if kind == "bomb":  # 60 MiB in one window.
        packed = zlib.compress(bytes(60 << 20), 9)
        start = call(
            "/ptlaunch.v1.Coordinator/Control", len(packed), **{"grpc-encoding": "deflate"}
        )
        parts = [frame(DATA, 1, packed[at : at + 16384]) for at in range(0, len(packed), 16384)]
        return start + b"".join(parts) + frame(DATA, 1, flags=1)
    if kind == "store-request":  # A multi-set that lacks its last pair.
        pair = struct.pack("<Q1sQ", 1, b"k", 8 << 20) + bytes(8 << 20)
        return STORE_GREETING + struct.pack("<BQ", 11, 33) + pair * 32
    return {
        "idle": b"",
        "grpc-greeting": b"PRI",
        "store-greeting": STORE_GREETING,
        "store-opcode": STORE_GREETING + b"\x63",
        "old-store": b"\1" + struct.pack("<Q", 5) + b"init/",
        "http-head": b"GET /healthz HTTP/1.1\r\n" + b"X: %s\r\n" % (b"x" * 4000) * 7,
        "http-unread": b"GET / HTTP/1.1\r\n\r\n",
    }[kind]


resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
deadline = time.monotonic() + 150
first_bytes = None if kind.startswith("/") else opening()
uploads, held = selectors.DefaultSelector(), []
for _ in range(count):
    assert time.monotonic() < deadline
    if port:
        link = socket.create_connection((address, port), 60)
    else:
        link = socket.socket(socket.AF_UNIX)
        link.connect("\0" + address)
    held.append(link)
    with contextlib.suppress(ConnectionError):
        if first_bytes is None:
            uploads.register(link, selectors.EVENT_READ, Upload(link, kind))
        else:
            link.sendall(first_bytes)
    serve_uploads(0)
serve_uploads(0.3)
print("holding", flush=True)
sys.stdin.read()
