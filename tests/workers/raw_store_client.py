"""Sends the bytes given in hex to the store, prints the reply, and exits with the given code."""

import os
import socket
import sys

if os.environ["TORCHELASTIC_USE_AGENT_STORE"] == "False":
    print("the store is rank 0's, restarts", os.environ["TORCHELASTIC_RESTART_COUNT"])
    sys.exit()

with socket.create_connection((os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))) as store:
    store.sendall(bytes.fromhex(sys.argv[1]))
    print("reply:", store.recv(100).hex())
sys.exit(int(sys.argv[2]))
