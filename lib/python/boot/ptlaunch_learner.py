"""Runs in one forked worker of each node, and reports what the worker imports up to its first step.

The report names the slowest packages. Under --preload=auto it also has a lesson, which lists the
imports that the preloaded process can make for later generations.
"""

from __future__ import annotations

import atexit
import collections
import contextlib
import functools
import json
import math
import os
import sys
from collections.abc import Callable
from time import monotonic
from types import FrameType
from typing import NamedTuple

from ptlaunch_assignments import MODULE_SCOPE, assignments_in
from ptlaunch_imports import WORKER_VARIABLES, Origin, Origins, file_of, follow_imports
from ptlaunch_observer import board, steps
from ptlaunch_opening import Import


class Finished(NamedTuple):
    """An import of an installed package that no other such import has made, or a part of torch."""

    what: Import
    seconds: float
    is_learnt: bool


class Pending(NamedTuple):
    what: Import
    began: float
    own_modules_before: int
    inner: list[Finished]


def stamp_of(path: str) -> list[int]:
    """Changes when the file is edited."""
    try:
        status = os.stat(path)
    except OSError:
        return []
    return [status.st_mtime_ns, status.st_size, status.st_ino]


def _package_of(module: str) -> str:
    return module.partition(".")[0]


class Learner:
    def __init__(self, origins: Origins, fixed: dict[str, str | None] | None) -> None:
        """`fixed` are the variables that the script's opening sets, or None to learn nothing."""
        self._pid = os.getpid()
        self._folder = os.stat(".").st_ino
        self._origins = origins
        self._fixed = fixed
        self._variables: dict[str, str | None] = {}
        self._unsteady: set[str] = set()
        self._obstacle = ""
        self._own: dict[str, tuple[str, list[int]]] = {}  # By module: its file and the stamp.
        self._finished: list[Finished] = []
        self._pending: list[Pending] = []
        self._undo: list[Callable[[], None]] = []
        self._assignments_in = functools.cache(assignments_in)

    def start(self) -> None:
        self._undo.append(follow_imports(self._begin, self._end))
        if self._fixed is not None:
            self._follow_changes("putenv")
            self._follow_changes("unsetenv")
        steps.on_first_step.append(self._report)
        atexit.register(self._report)  # The script may show no steps.

    def _follow_changes(self, name: str) -> None:
        """os.environ calls these functions of the os module for every change."""
        original = getattr(os, name)

        def change(key: str | bytes, *value: str | bytes) -> None:
            original(key, *value)
            with contextlib.suppress(Exception):
                text = os.fsdecode(value[0]) if value else None
                self._note_change(os.fsdecode(key), text, sys._getframe(1))

        def undo() -> None:
            if getattr(os, name) is change:
                setattr(os, name, original)

        setattr(os, name, change)
        self._undo.append(undo)

    def _note_change(self, name: str, value: str | None, frame: FrameType | None) -> None:
        self._variables = {**self._variables, name: value}
        by_package = False
        while frame and (origin := self._origins.of_file(frame.f_code.co_filename)) != Origin.OWN:
            by_package |= origin == Origin.INSTALLED
            if origin == Origin.INSTALLED and frame.f_code.co_name == "<module>":
                return  # The same import makes the same change in the preloaded process.
            frame = frame.f_back
        if by_package or WORKER_VARIABLES.fullmatch(name):
            self._unsteady.add(name)
        elif (name, value) not in (self._fixed or {}).items():
            # The value may depend on the rank, and compiled code could read it unnoticed.
            self._obstacle = self._obstacle or f"the script sets {name}"

    def _is_learning(self) -> bool:
        return self._fixed is not None and not self._obstacle

    def _note_passed_lines(self, path: str, scope: str, until: float) -> None:
        """This worker has passed the lines of `scope` before `until`, perhaps without running them."""
        if not self._is_learning():
            return
        for each in self._assignments_in(path):
            if each.is_optional and each.scope == scope and each.line < until:
                place = f"{os.path.basename(path)}:{each.line}"
                self._obstacle = f"{place} may set {each.name}"
                return

    def _note_callers(self, frame: FrameType | None) -> None:
        while frame and self._is_learning():
            code = frame.f_code
            if self._origins.of_file(code.co_filename) == Origin.OWN:
                self._note_passed_lines(code.co_filename, code.co_name, frame.f_lineno)
            frame = frame.f_back

    def _begin(self, name: str) -> None:
        what = Import(name, [], self._variables, sorted(self._unsteady))
        # Under -m, the main module has no file until the packages above it have been imported.
        if "__main__" not in self._own and (main := file_of("__main__")):
            self._own["__main__"] = main, stamp_of(main)
        importer = file_of(self._pending[-1].what.name) if self._pending else None
        self._pending.append(Pending(what, monotonic(), len(self._own), []))
        # While a package imports its own parts, the user's frames stay where they are.
        if self._origins.of_file(importer) != Origin.INSTALLED:
            self._note_callers(sys._getframe())

    def _end(self, name: str) -> None:
        what, began, own_modules_before, finished = self._pending.pop()
        if os.stat(".").st_ino != self._folder:
            self._obstacle = self._obstacle or "the script changes its working folder"
        path = file_of(name)
        origin = self._origins.of_file(path)
        if path and origin == Origin.OWN:
            self._own[name] = path, stamp_of(path)
            self._note_passed_lines(path, MODULE_SCOPE, math.inf)
        elif origin == Origin.INSTALLED and len(self._own) == own_modules_before:
            # If this package must be left out, torch is still worth having.
            parts_of_torch = [
                each._replace(seconds=0)
                for each in finished
                if _package_of(each.what.name) == "torch" != _package_of(name)
            ]
            whole = Finished(what._replace(file=path), monotonic() - began, not self._obstacle)
            finished = [whole, *parts_of_torch]
        (self._pending[-1].inner if self._pending else self._finished).extend(finished)

    def _report(self) -> None:
        if self._pid != os.getpid() or not self._undo:
            return
        with contextlib.suppress(Exception):
            while self._undo:
                self._undo.pop()()
            if shared := board.of_this_process():
                shared.write(board.IMPORTS, json.dumps(self._summary()))

    def _summary(self) -> dict[str, object]:
        # A script may train inside the import of one of its own modules.
        finished = [*self._finished, *(each for outer in self._pending for each in outer.inner)]
        for outer in self._pending:
            path = file_of(outer.what.name)
            if path and self._origins.of_file(path) == Origin.OWN:
                self._own[outer.what.name] = path, stamp_of(path)
        seconds: dict[str, float] = collections.defaultdict(float)
        for each in finished:
            seconds[_package_of(each.what.name)] += each.seconds
        slowest = sorted(seconds, key=seconds.__getitem__, reverse=True)[:4]
        summary: dict[str, object] = {
            "packages": [{"name": n, "value": seconds[n]} for n in slowest if seconds[n] >= 0.05],
        }
        # A package that was imported before the obstacle is slow for another reason.
        if any(
            not each.is_learnt and _package_of(each.what.name) in slowest[:1] for each in finished
        ):
            summary["obstacle"] = self._obstacle
        learnt = [each.what for each in finished if each.is_learnt]
        if learnt and self._fixed is not None:
            summary["lesson"] = json.dumps({"imports": learnt, "own": self._own})
        return summary
