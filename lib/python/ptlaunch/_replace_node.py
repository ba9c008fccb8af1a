"""ptlaunch.replace_node(), which needs neither init() nor PyTorch."""

import contextlib
import os
import socket
import struct

_REPLACEMENT_REQUEST = 5  # lib/worker/wire.h has the protocol.


def replace_node(reason: object = "") -> None:
    """Asks that a spare take over the ranks of this worker's node.

    If the job has a spare, it restarts at once, which does not count towards `--max-restarts`.
    Otherwise the job goes on, and the node is replaced at the first restart that has a spare.
    `reason` goes into the job's messages and its report.

    The call raises no error, and does nothing in a program that ptlaunch did not start.
    """
    if not os.environ.get("PTLAUNCH_SOCKET"):
        return
    with contextlib.suppress(Exception), socket.socket(socket.AF_UNIX) as link:
        text = str(reason).encode(errors="replace")[:1000]
        rank = int(os.environ.get("RANK", "0"))
        link.settimeout(15)
        link.connect("\0" + os.environ["PTLAUNCH_SOCKET"])
        header = struct.pack("4i", 12 + len(text), _REPLACEMENT_REQUEST, rank, len(text))
        link.sendall(header + text, socket.MSG_NOSIGNAL)
        # The agent hangs up once it has the request, so the script may exit right after this.
        link.recv(1)
