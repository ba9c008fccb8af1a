"""The observer: shows the launcher a worker's steps and PyTorch's records of its collectives.

This file runs at the start of each worker, so it imports nothing and must suit any Python 3. The
other modules are loaded once the script has imported PyTorch. The observer relies on private parts of
PyTorch, and no error in the observer may reach the script. The modules import the clock's functions
by name, so that a script which replaces those of the time module does not see the observer's calls.
"""

import os
import sys

# For each module of PyTorch that the observer needs, the observer's module that attaches to it.
_HOOKS = {"torch.compiler": "steps", "torch.distributed.distributed_c10d": "watcher"}


class _ImportListener:
    """An import finder that finds nothing. It uses each import to see how far PyTorch has loaded."""

    def __init__(self) -> None:
        self._awaited = list(_HOOKS)

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        for awaited in self._awaited:
            if awaited in sys.modules:
                self._attach_if_loaded(awaited)

    def _attach_if_loaded(self, awaited: str) -> None:
        try:
            if getattr(sys.modules[awaited].__spec__, "_initializing", False):
                return
            self._awaited = [name for name in self._awaited if name != awaited]
            __import__(__name__ + "." + _HOOKS[awaited], fromlist=["attach"]).attach()
        except Exception:
            pass


def install() -> None:
    if os.environ.get("PTLAUNCH_OBSERVE") != "off":
        sys.meta_path.insert(0, _ImportListener())
