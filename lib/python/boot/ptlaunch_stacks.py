"""Has faulthandler write the main thread's stack to the launcher on SIGURG."""

import os
import sys

_STACKS_REQUEST = 3  # lib/worker/wire.h has the protocol.
_SIGURG = 23


def register() -> None:
    try:
        import _socket  # The socket module would add milliseconds to each start.
        import faulthandler

        fields = (8, _STACKS_REQUEST, int(os.environ["RANK"]))
        link = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
        try:
            link.settimeout(1)
            link.connect("\0" + os.environ["PTLAUNCH_SOCKET"])
            link.sendall(b"".join(field.to_bytes(4, sys.byteorder) for field in fields))
            link.setblocking(True)
            # Other threads run on meanwhile, so reading their frames could crash the worker.
            faulthandler.register(_SIGURG, link.detach(), all_threads=False)
        finally:
            link.close()
    except (ImportError, KeyError, OSError, ValueError):
        pass  # The job matters more than its stacks.
