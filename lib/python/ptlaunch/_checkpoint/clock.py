"""Tells the launcher's step clock of saves, and carries its count of steps through checkpoints.

The launcher needs that count to see which steps a restart repeats. The step clock comes from the
launcher, whose version may differ from this package's, so any part of the clock may be missing.
"""

from __future__ import annotations

import contextlib
from typing import Any

from .._heartbeat import step_clock


def _clock() -> Any:
    clock = step_clock()
    return clock if hasattr(clock, "set_optimizer_steps") else None


def saving(step: int | None) -> contextlib.AbstractContextManager[None]:
    if not (clock := _clock()):
        return contextlib.nullcontext()
    clock.note_training()
    timing: contextlib.AbstractContextManager[None] = clock.saves.timing(step)
    return timing


def optimizer_steps() -> int | None:
    steps: int | None = clock.optimizer_steps() if (clock := _clock()) else None
    return steps


def set_optimizer_steps(steps: object) -> None:
    if clock := _clock():
        clock.set_optimizer_steps(steps if type(steps) is int else None)
