"""Ranks, process groups and seeds for a worker.

ctx = ptlaunch.init()
ctx.group("tp").all_reduce(x)
"""

from . import mics, tensor_parallel
from ._native import Error
from .context import Context, init
from .group import Group

__all__ = ["Context", "Error", "Group", "init", "mics", "tensor_parallel"]
