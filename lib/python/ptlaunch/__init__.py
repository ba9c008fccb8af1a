"""Ranks, process groups and seeds for a worker, and its reports of progress.

ctx = ptlaunch.init()
ctx.group("tp").all_reduce(x)
ptlaunch.heartbeat(step=step, loss=loss)
"""

from ._heartbeat import heartbeat
from ._native import Error
from ._replace_node import replace_node

try:
    from . import checkpoint, mics, tensor_parallel
    from .context import Context, init
    from .group import Group
except ModuleNotFoundError as missing:
    # A script that only sends heartbeats does not need PyTorch.
    if missing.name != "torch":
        raise

    def __getattr__(name: str) -> object:
        raise AttributeError(
            f"ptlaunch has no {name}; without PyTorch it offers only heartbeat() and replace_node()"
        )


__all__ = [
    "Context",
    "Error",
    "Group",
    "checkpoint",
    "heartbeat",
    "init",
    "mics",
    "replace_node",
    "tensor_parallel",
]
