"""Follows a process's imports, and tells installed packages from the user's own modules."""

from __future__ import annotations

import contextlib
import enum
import importlib
import os
import re
import sys
from _thread import get_ident
from collections.abc import Callable
from typing import Any

import ptlaunch_path

# The launcher sets these for each worker, so the preloaded process does not have their values.
WORKER_VARIABLES = re.compile(
    r"((LOCAL|GROUP|ROLE|CROSS)_)?(RANK|WORLD_SIZE)|(LOCAL|CROSS)_SIZE|ROLE_NAME|NDEV_PER_NODE"
    r"|MASTER_(ADDR|PORT)|(TORCHELASTIC|PTLAUNCH)_.*"
)
_PACKAGE_FOLDER = re.compile(r"/(site|dist)-packages/")
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + "/"
_OUR_PACKAGE = os.path.normpath(ptlaunch_path.FOLDER + "/../../../python/ptlaunch") + "/"


class Origin(enum.Enum):
    # The standard library, ptlaunch's observer, and modules that have no file.
    PYTHON = enum.auto()
    INSTALLED = enum.auto()
    # The user may edit these between generations. An editable install counts as the user's own.
    OWN = enum.auto()


class Origins:
    def __init__(self, arguments: list[str]) -> None:
        """`arguments` are Python's: a script, or -m and a module."""
        is_module = arguments[0] == "-m"
        self._own_package = f"-packages/{arguments[1].partition('.')[0]}/" if is_module else None
        self._own_folder = (
            None if is_module else os.path.dirname(os.path.realpath(arguments[0])) + "/"
        )

    def of_file(self, path: str | None) -> Origin:
        if not path or not os.path.isabs(path) or path.startswith(ptlaunch_path.FOLDER):
            return Origin.PYTHON
        if path.startswith(_OUR_PACKAGE):
            return Origin.INSTALLED
        if self._own_package and self._own_package in path:
            return Origin.OWN
        # A project may keep its virtual environment in the script's folder.
        is_beside = self._own_folder and path.startswith(self._own_folder)
        if _PACKAGE_FOLDER.search(path, len(self._own_folder or "") - 1 if is_beside else 0):
            return Origin.INSTALLED
        return Origin.PYTHON if path.startswith(_STANDARD_LIBRARY) else Origin.OWN


def file_of(name: str) -> str | None:
    """Reads no attribute, since that could make a lazy module import more."""
    try:
        path = object.__getattribute__(sys.modules[name], "__dict__").get("__file__")
    except (KeyError, AttributeError):
        return None
    return os.path.abspath(path) if isinstance(path, str) else None


def follow_imports(begin: Callable[[str], None], end: Callable[[str], None]) -> Callable[[], None]:
    """Reports each import that this thread makes, until the returned function is called.

    Python holds a lock for a module while it imports the module, and this function hooks that lock.
    A wrapper around the import itself would show in tracebacks, and would shift warnings.
    """
    bootstrap = vars(importlib)["_bootstrap"]
    original: Any = getattr(bootstrap, "_ModuleLockManager", None)
    if original is None:
        return lambda: None
    follower = get_ident()

    class Lock(original):  # type: ignore[misc]
        def __enter__(self) -> None:
            super().__enter__()
            if get_ident() == follower:
                with contextlib.suppress(Exception):
                    begin(self._name)

        def __exit__(self, *error: object) -> None:
            super().__exit__(*error)
            if get_ident() == follower:
                with contextlib.suppress(Exception):
                    end(self._name)

    bootstrap._ModuleLockManager = Lock
    return lambda: setattr(bootstrap, "_ModuleLockManager", original)
