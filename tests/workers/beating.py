"""Sends heartbeats, and makes a new connection to the store for each, until the file `done` exists."""

import os
import socket
import time

import ptlaunch

GREETING_AND_PING = bytes.fromhex("00cef7853c" + "0d01020304")

while not os.path.exists("done"):
    ptlaunch.heartbeat()
    with socket.create_connection((os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))) as s:
        s.sendall(GREETING_AND_PING)
        assert s.recv(4) == GREETING_AND_PING[-4:]
    print("beat", os.environ["MASTER_PORT"], os.environ["PTLAUNCH_SOCKET"], flush=True)
    time.sleep(0.1)
