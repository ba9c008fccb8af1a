"""Takes real NCCL IDs, and plays a rank's part in the bootstrap against each live root, with no GPU."""

import ctypes
import hashlib
import json
import os
import socket
import struct
import sys

RANK = int(os.environ["RANK"])
lib = ctypes.CDLL(sys.argv[1])
lib.ptlaunch_last_error.restype = ctypes.c_char_p


def call(name, *arguments):
    assert getattr(lib, f"ptlaunch_{name}")(*arguments) == 0, lib.ptlaunch_last_error()


def check_in(unique_id, place, size):
    """Returns the ring data of the next member, which here is its global rank."""
    password = unique_id[:8]
    root = (socket.inet_ntoa(unique_id[12:16]), int.from_bytes(unique_id[10:12], "big"))
    with socket.create_connection(root, 60) as caller:
        listener = socket.create_server((caller.getsockname()[0], 0))
        host, port = listener.getsockname()
        address = (
            struct.pack("=H", socket.AF_INET) + port.to_bytes(2, "big") + socket.inet_aton(host)
        )
        # The record of NCCL 2.29 to 2.32.
        record = struct.pack("=5i28s128s", place, size, 0, 1, 0, address, str(RANK).encode())
        caller.sendall(password + struct.pack("=2i", 1, len(record)) + record)
    listener.settimeout(60)
    with listener, listener.accept()[0].makefile("rb") as reply:
        data = reply.read(16 + 128)
    assert data[:8] == password
    return int(data[16:].rstrip(b"\0"))


context = ctypes.c_void_p()
call("init", None, ctypes.byref(context))
found = []
for name in ("tp", "dp", "world", "tp"):
    group = ctypes.c_void_p()
    call("find_group", context, name.encode(), ctypes.byref(group))
    data = ctypes.create_string_buffer(128)
    call("nccl_unique_id", group, data)
    place, size = lib.ptlaunch_group_rank(group), lib.ptlaunch_group_size(group)
    assert check_in(data.raw, place, size) == lib.ptlaunch_group_member(group, place + 1)
    call("barrier", group)
    members = [lib.ptlaunch_group_member(group, i) for i in range(size)]
    found.append([hashlib.sha256(data.raw).hexdigest(), members])
os.write(1, f"{json.dumps({'env': {'RANK': RANK}, 'ids': found})}\n".encode())
call("find_group", context, b"world", ctypes.byref(group))
call("barrier", group)
sys.exit(os.environ["PTLAUNCH_GENERATION"] == "1")
