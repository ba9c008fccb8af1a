"""Objects whose state is saved and loaded through two methods, and the global random state."""

from __future__ import annotations

import array
import functools
import random
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch


class Accessors(NamedTuple):
    get: Callable[[], Any]
    set: Callable[[Any], object]


# The first pair that an object has is used. The others are those of random generators.
_METHODS = (
    ("state_dict", "load_state_dict"),
    ("get_state", "set_state"),
    ("getstate", "setstate"),
    ("get_rng_state", "set_rng_state"),
)


def accessors_of(value: Any) -> Accessors | None:
    for names in _METHODS:
        get, set_ = (getattr(value, name, None) for name in names)
        if callable(get) and callable(set_):
            return Accessors(get, set_)
    if bits := getattr(value, "bit_generator", None):  # NumPy's Generator.
        return Accessors(lambda: bits.state, functools.partial(setattr, bits, "state"))
    return None


def global_states(gpu: torch.device | None = None) -> dict[str, Any]:
    """`gpu` is the one that holds the script's tensors. By default it is the current GPU."""
    version, words, gauss = random.getstate()
    states = {
        "python": (version, array.array("I", words).tobytes(), gauss),
        "torch": torch.get_rng_state(),
    }
    if numpy := sys.modules.get("numpy.random"):
        states["numpy"] = numpy.get_state(legacy=False)
    if torch.cuda.is_initialized():
        states["cuda"] = torch.cuda.get_rng_state(gpu or "cuda")
    return states


def set_global_states(states: Mapping[str, Any], gpu: torch.device | None = None) -> None:
    version, words, gauss = states["python"]
    random.setstate((version, tuple(array.array("I", words)), gauss))
    torch.set_rng_state(states["torch"])
    if "numpy" in states:
        import numpy

        numpy.random.set_state(states["numpy"])
    if "cuda" in states and torch.cuda.is_available():
        torch.cuda.set_rng_state(states["cuda"], gpu or "cuda")
