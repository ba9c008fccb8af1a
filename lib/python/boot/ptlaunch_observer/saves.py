"""Times the pauses in which a script writes checkpoints."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from _thread import get_ident
from collections.abc import Callable, Iterator
from time import monotonic
from typing import Any

from . import board

# For each module, the function through which its saves pass. A script may hold its own reference to
# a public function such as torch.save, but the module looks these up at every call.
_unwrapped = {
    "torch.serialization": "_save",
    "torch.distributed.checkpoint.state_dict_saver": "_save_state_dict",
    "safetensors.torch": "serialize_file",
}

seconds = 0.0
_count = 0
# The fields of the board's message that only ptlaunch.checkpoint.save() knows.
_step: int | None = None
_first = ""
_has_stepped = True
_is_saving = False
# The process and the thread that make the steps. A save in any other thread does not pause them.
_trainer = (0, 0)


def note_step() -> None:
    """Call this at each step, because a script may import a module only when it first saves."""
    global _trainer, _has_stepped
    _trainer, _has_stepped = (os.getpid(), get_ident()), True
    for name in [name for name in _unwrapped if name in sys.modules]:
        module, function = vars(sys.modules[name]), _unwrapped.pop(name)
        if function in module:
            module[function] = _timed(module[function])


def _timed(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def save(*arguments: Any, **keywords: Any) -> Any:
        if _trainer != (os.getpid(), get_ident()):
            return function(*arguments, **keywords)
        with timing():
            return function(*arguments, **keywords)

    return save


@contextlib.contextmanager
def timing(step: int | None = None) -> Iterator[None]:
    """`step` is the script's own number for the save."""
    global _is_saving
    if _is_saving:
        yield
        return
    _is_saving, began = True, monotonic()
    try:
        yield
    finally:
        _is_saving = False
    with contextlib.suppress(Exception):
        _note_save(began, step)


def _note_save(began: float, step: int | None) -> None:
    global seconds, _count, _first, _has_stepped, _step
    now = monotonic()
    seconds += now - began
    # A checkpoint often has several files, and all that are written between two steps count as one.
    _count += _has_stepped or step not in (None, _step)
    _has_stepped = False
    if step is not None and _step is None:
        _first = f',"first_step":{step},"first_time":{now},"first_saved":{seconds}'
    _step = _step if step is None else step
    number = "" if _step is None else f',"step":{_step}'
    if shared := board.of_this_process():
        shared.write(
            board.SAVE, f'{{"count":{_count},"time":{now},"saved":{seconds}{number}{_first}}}'
        )
