"""Two random streams: one that all ranks share, and one for each tensor-parallel rank and stage."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ._device import module_of

_Generator = tuple[Callable[[int], object], Callable[[], Any], Callable[[Any], object]]


def _generators(device: torch.device) -> list[_Generator]:
    """How to seed, save and restore each."""
    found: list[_Generator] = [
        (random.seed, random.getstate, random.setstate),
        (torch.default_generator.manual_seed, torch.get_rng_state, torch.set_rng_state),
    ]
    with contextlib.suppress(ImportError):
        from numpy import random as numpy

        found.append((lambda seed: numpy.seed(seed % 2**32), numpy.get_state, numpy.set_state))
    if device.type != "cpu":
        module = module_of(device)
        found.append((module.manual_seed, module.get_rng_state, module.set_rng_state))
    return found


class Streams:
    def __init__(self, device: torch.device, tensor_seed: int) -> None:
        self._generators = _generators(device)
        self._in_tensor_stream = False
        self._resting = self._states()
        self.seed_active(tensor_seed)
        self._swap()

    def seed_active(self, seed: int) -> None:
        for set_seed, _, _ in self._generators:
            set_seed(seed)

    def _states(self) -> list[Any]:
        return [save() for _, save, _ in self._generators]

    def _swap(self) -> None:
        waking, self._resting = self._resting, self._states()
        for (_, _, restore), state in zip(self._generators, waking, strict=True):
            restore(state)

    @contextlib.contextmanager
    def tensor(self) -> Iterator[None]:
        if self._in_tensor_stream:
            yield
            return
        self._swap()
        self._in_tensor_stream = True
        try:
            yield
        finally:
            self._in_tensor_stream = False
            self._swap()
