"""The step clock: counts optimizer steps and the script's heartbeats."""

from __future__ import annotations

import collections
import json
import math
import sys
from collections.abc import Callable, Mapping
from time import monotonic, time_ns
from typing import Any

from . import board

_MOST_NUMBERS = 32
_LONGEST_NAME = 100


class Clock:
    """Counts one kind of step, and remembers when the latest steps ended."""

    def __init__(self) -> None:
        self.count = 0
        # The count, and the wall-clock time in nanoseconds, which is what PyTorch's records use.
        self.ends: collections.deque[tuple[int, int]] = collections.deque(maxlen=256)

    def tick(self) -> None:
        self.count += 1
        self.ends.append((self.count, time_ns()))


optimizer_clock, heartbeat_clock = Clock(), Clock()
# A script may have several optimizers. A new step begins when one of them steps for a second time.
_stepped: set[int] = set()
# What the heartbeats have said so far. A value stays until a later heartbeat replaces it.
_numbers: dict[str, float | str] = {}
_heartbeat: dict[str, object] = {}

_is_compiling: Callable[[], bool]
_set_compiler: Callable[[Any], Any]


def attach() -> None:
    global _is_compiling, _set_compiler
    _is_compiling = sys.modules["torch.compiler"].is_compiling
    _set_compiler = sys.modules["torch._C"]._dynamo.eval_frame.set_eval_frame
    sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook(_after_step)


def _after_step(optimizer: object, *_arguments: object, **_keywords: object) -> None:
    # torch.compile traces an optimizer's hooks, and reading a clock would split the script's graph.
    if _is_compiling():
        return
    try:
        # If a compiled function is on the stack, each function that is called would be traced too.
        compiler = _set_compiler(None)
        try:
            _count(id(optimizer))
        finally:
            _set_compiler(compiler)
    except Exception:
        pass


def _count(optimizer: int) -> None:
    if optimizer in _stepped or not _stepped or len(_stepped) > 4096:
        _stepped.clear()
        optimizer_clock.tick()
    _stepped.add(optimizer)
    if shared := board.of_this_process():
        text = f'{{"count":{optimizer_clock.count},"time":{monotonic()}}}'
        shared.write(board.OPTIMIZER_STEP, text)


def heartbeat(step: int | None, numbers: Mapping[str, float]) -> bool:
    """For ptlaunch.heartbeat(), whose version may differ. Returns whether the launcher can see it."""
    shared = board.of_this_process()
    if not shared:
        return False
    if step is None or step != _heartbeat.get("step"):
        heartbeat_clock.tick()
    if step is not None:
        _heartbeat["step"] = step
    for name, value in numbers.items():
        if not math.isfinite(value) and "loss" in name.lower():
            when = "" if step is None else f" at step {step}"
            _heartbeat.setdefault("bad_loss", f"{name[:_LONGEST_NAME]} is {value}{when}")
        if len(name) <= _LONGEST_NAME and (name in _numbers or len(_numbers) < _MOST_NUMBERS):
            # JSON has no number for NaN or infinity, so Protocol Buffers reads them from strings.
            _numbers[name] = value if math.isfinite(value) else json.dumps(value)
    _heartbeat.update(
        count=heartbeat_clock.count,
        time=monotonic(),
        numbers=[{"name": name, "value": value} for name, value in _numbers.items()],
    )
    shared.write(board.HEARTBEAT, json.dumps(_heartbeat, ensure_ascii=False))
    return True
