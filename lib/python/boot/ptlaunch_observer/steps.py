"""The step clock: counts optimizer steps and the script's heartbeats."""

from __future__ import annotations

import collections
import contextlib
import itertools
import json
import math
import sys
import weakref
from collections.abc import Callable, Mapping
from time import monotonic, time_ns
from typing import Any

from . import board, saves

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
# How many optimizer steps the job had made before this process's first, if that is known.
_earlier_steps: int | None = None
_is_count_restored = False
_optimizers: weakref.WeakSet[object] = weakref.WeakSet()
# The fields of the board's message that describe the first optimizer step.
_first = ""
# Each of these is called once, when the start-up is over.
on_first_step: list[Callable[[], None]] = []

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
            _count(optimizer)
        finally:
            _set_compiler(compiler)
    except Exception:
        pass


def note_training() -> None:
    while on_first_step:
        on_first_step.pop()()


def _count(optimizer: object) -> None:
    global _first
    if id(optimizer) in _stepped or not _stepped or len(_stepped) > 4096:
        _stepped.clear()
        optimizer_clock.tick()
        saves.note_step()
        note_training()
    _stepped.add(id(optimizer))
    with contextlib.suppress(Exception):
        if not _is_count_restored and optimizer not in _optimizers:
            _optimizers.add(optimizer)
            _take_count_of(optimizer)
    if not _first:
        _first = f'"first_time":{monotonic()},"first_saved":{saves.seconds}'
    text = f'"count":{optimizer_clock.count},"time":{monotonic()},"saved":{saves.seconds},{_first}'
    if _earlier_steps is not None:
        text += f',"step":{optimizer_steps()},"first_step":{_earlier_steps + 1}'
    if shared := board.of_this_process():
        shared.write(board.OPTIMIZER_STEP, f"{{{text}}}")


def _take_count_of(optimizer: object) -> None:
    global _earlier_steps
    if not _first:
        steps = _steps_in_state(optimizer)
        _earlier_steps = None if steps is None else steps - 1
    elif optimizer_clock.count > 2:
        # An optimizer that comes late counts anew, and the next generation may start with it.
        _earlier_steps = None


def _steps_in_state(optimizer: Any) -> int | None:
    """Most optimizers count their steps, and a checkpoint restores that count. SGD has none."""
    torch = sys.modules["torch"]
    places = (*itertools.islice(optimizer.state.values(), 1), optimizer.param_groups[0])
    value: Any = next((place["step"] for place in places if "step" in place), None)
    # Reading a tensor waits for its GPU, which would spoil the capture of a CUDA graph.
    if type(value) is torch.Tensor and (
        value.device.type == "cpu"
        or (value.is_cuda and not torch.cuda.is_current_stream_capturing())
    ):
        value = value.item()
    return int(value) if isinstance(value, (int, float)) and 1 <= value < 2**53 else None


def optimizer_steps() -> int | None:
    """How many optimizer steps the job has made in all its generations, if that is known."""
    return None if _earlier_steps is None else _earlier_steps + optimizer_clock.count


def set_optimizer_steps(steps: int | None) -> None:
    """For ptlaunch.checkpoint.restore()."""
    global _earlier_steps, _is_count_restored
    _is_count_restored = steps is not None
    _earlier_steps = None if steps is None else steps - optimizer_clock.count


def heartbeat(step: int | None, numbers: Mapping[str, float]) -> bool:
    """For ptlaunch.heartbeat(), whose version may differ. Returns whether the launcher can see it."""
    shared = board.of_this_process()
    if not shared:
        return False
    if step is None or step != _heartbeat.get("step"):
        heartbeat_clock.tick()
        if optimizer_clock.count == 0:  # Otherwise this may be a thread that does not train.
            saves.note_step()
    if not _heartbeat or (step is not None and "step" not in _heartbeat):
        _heartbeat.update(first_time=monotonic(), first_saved=saves.seconds, first_step=step)
    if step is not None:
        _heartbeat["step"] = step
    # A script may send heartbeats without a number while it is still importing.
    if step or heartbeat_clock.count > 100:
        note_training()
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
        saved=saves.seconds,
        numbers=[{"name": name, "value": value} for name, value in _numbers.items()],
    )
    shared.write(board.HEARTBEAT, json.dumps(_heartbeat, ensure_ascii=False))
    return True
