"""Asks the store for far more than its socket holds before reading any reply."""

import os
import socket
import struct

SET, GET, ADD = b"\x01", b"\x03", b"\x04"
VALUE = os.urandom(1 << 20)


def blob(data):
    return struct.pack("<Q", len(data)) + data


def connect():
    store = socket.create_connection((os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])))
    store.sendall(bytes.fromhex("00cef7853c"))
    return store


def count(store):
    store.sendall(ADD + blob(b"n") + struct.pack("<q", 1))
    return struct.unpack("<q", store.recv(8, socket.MSG_WAITALL))[0]


slow, quitter, prompt = connect(), connect(), connect()
slow.sendall(SET + blob(b"big") + blob(VALUE))
print(count(slow))
for client in (slow, quitter):
    client.sendall((GET + blob(b"big")) * 100)
    client.recv(1, socket.MSG_PEEK)
quitter.close()
print(count(prompt))
print(sum(slow.recv(8 + len(VALUE), socket.MSG_WAITALL) == blob(VALUE) for _ in range(100)))
print(count(slow))
