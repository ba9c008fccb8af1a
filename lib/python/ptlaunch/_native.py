"""libptlaunch.so, which defines the groups and talks to the launcher."""

from __future__ import annotations

import ctypes
import functools
import os
import weakref
from collections.abc import Mapping
from ctypes import c_char_p, c_double, c_int, c_int64, c_void_p
from pathlib import Path
from typing import Any

UNIQUE_ID_BYTES = 128

# Those that do not return an int.
_RESULTS = {
    "last_error": c_char_p,
    "group_name": c_char_p,
    "group_at": c_void_p,
    "timeout": c_double,
    "memory_fraction": c_double,
    "data_seed": c_int64,
    "tensor_seed": c_int64,
}


class Error(RuntimeError):
    """A bad setting, or a failed exchange with the other ranks."""


@functools.cache
def _library() -> ctypes.CDLL:
    # In dist/ it is two folders up. Once installed, site-packages is inside the lib/ that has it.
    above = Path(__file__).resolve().parents[1:5]
    paths = [folder / "lib/libptlaunch.so" for folder in above]
    try:
        library = ctypes.CDLL(
            next((str(path) for path in paths if path.exists()), "libptlaunch.so")
        )
    except OSError as error:
        raise Error(f"the ptlaunch package cannot find its library: {error}") from None
    for name, result in _RESULTS.items():
        getattr(library, f"ptlaunch_{name}").restype = result
    return library


def call(name: str, *arguments: object) -> Any:
    return getattr(_library(), f"ptlaunch_{name}")(*arguments)


def check(name: str, *arguments: object) -> None:
    if call(name, *arguments) != 0:
        raise last_error()


def last_error() -> Error:
    return Error(call("last_error").decode(errors="replace"))


class Handle:
    """A ptlaunch_context. It is freed with its last reference, so no thread can outlive it."""

    def __init__(self, options: Mapping[str, object]) -> None:
        words = [
            os.fsencode(f"{key}={int(value) if isinstance(value, bool) else value}")
            for key, value in options.items()
            if value is not None
        ]
        self._pointer = c_void_p()
        self._closed = False
        check("init", (c_char_p * (len(words) + 1))(*words), ctypes.byref(self._pointer))
        weakref.finalize(self, call, "destroy", self._pointer)

    @property
    def pointer(self) -> c_void_p:
        if self._closed:
            raise Error("this context was destroyed; call ptlaunch.init() for a new one")
        return self._pointer

    def number(self, name: str, *arguments: object) -> int:
        return int(call(name, self.pointer, *arguments))

    def real(self, name: str) -> float:
        return float(call(name, self.pointer))

    def group(self, index: int) -> c_void_p:
        return c_void_p(call("group_at", self.pointer, c_int(index)))

    def close(self) -> None:
        self._closed = True
