"""Makes a forked worker's random generators what they would be in a worker that started afresh.

A generator that a module made with no seed has a different state in every fresh process, so each
forked worker must seed it anew. A generator that a module seeded on purpose has the same state in
every fresh process, so it must be left alone. Only watching the imports can tell the two apart.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import os
import pickle
import random
import sys
from collections.abc import Callable, Iterator
from typing import Any

_GLOBAL: random.Random = vars(random)["_inst"]


class Generators:
    def __init__(self) -> None:
        self._wrapped: list[tuple[object, str, object]] = []
        # What the system's source of entropy gave out. A seed that is one of these was not chosen.
        self._entropy: set[object] = set()
        # The generators that have no chosen seed, by id. NumPy's global one appears as its module.
        self._unseeded: dict[int, Any] = {id(_GLOBAL): _GLOBAL}
        # Hashes of states that they had, since a module may seed one briefly and put its state back.
        self._unseeded_states: set[int] = set()
        self._unseeded_torch_seeds: set[int] = set()
        # The calls that a worker must make.
        self._refreshers: list[Callable[[], object]] = []

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """The imports run in this block."""
        self._after(os, "urandom", self._saw_entropy)
        self._after(random, "_urandom", self._saw_entropy)  # NumPy and `secrets` draw from this.
        self._watch(random.Random, "getstate", "setstate")
        self._watch(random, "getstate", "setstate", _GLOBAL)
        yield
        while self._wrapped:
            setattr(*self._wrapped.pop())
        self._list_refreshers()

    def watch_numpy_and_torch(self) -> None:
        """For after those two are imported, and before any module can have seeded them."""
        if numpy := sys.modules.get("numpy.random"):
            self._mark(numpy, unseeded=True)
            self._watch(numpy, "get_state", "set_state", numpy)
        torch = sys.modules.get("torch")
        if torch and hasattr(torch, "initial_seed"):
            self._unseeded_torch_seeds.add(torch.initial_seed())
            for owner in (torch, torch.random):
                self._after(owner, "seed", lambda result: self._unseeded_torch_seeds.add(result))

    def refresh(self) -> None:
        """For a worker, after the fork."""
        for refresh in self._refreshers:
            refresh()

    def _watch(self, owner: object, get_state: str, set_state: str, *generator: object) -> None:
        """`owner` is a class of generators, or a module whose functions serve one `generator`."""
        notes: dict[str, Callable[..., None]] = {
            "seed": self._saw_seed,
            get_state: self._saw_get_state,
            set_state: self._saw_set_state,
        }
        for name, note in notes.items():
            self._after(owner, name, functools.partial(note, *generator))

    def _after(self, owner: object, name: str, note: Callable[..., object]) -> None:
        """Has each call of a function also call `note`, with the arguments and the result."""
        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            if self._wrapped:  # A module may keep this wrapper after the imports.
                note(*args, *kwargs.values(), result=result)
            return result

        self._wrapped.append((owner, name, original))
        if isinstance(owner, type):
            setattr(owner, name, wrapper)
        else:  # Like the original, a bound method gains no `self` when a class stores it.
            setattr(owner, name, wrapper.__call__)

    def _saw_entropy(self, _size: int, *, result: bytes) -> None:
        numbers = (int.from_bytes(result, "big"), int.from_bytes(result, "little"))
        if len(result) >= 4:  # A shorter one could equal a chosen seed by chance.
            self._entropy.update((result, result.hex(), *numbers))

    def _is_entropy(self, seed: object) -> bool:
        return isinstance(seed, (int, bytes, str)) and seed in self._entropy

    def _saw_seed(self, generator: object, seed: object = None, *_: object, result: None) -> None:
        self._mark(generator, unseeded=seed is None or self._is_entropy(seed))

    def _saw_get_state(self, generator: object, *_: object, result: object) -> None:
        if id(generator) in self._unseeded:
            self._unseeded_states.add(hash(pickle.dumps(result)))

    def _saw_set_state(self, generator: object, state: object, *, result: None) -> None:
        self._mark(generator, unseeded=hash(pickle.dumps(state)) in self._unseeded_states)

    def _mark(self, generator: object, *, unseeded: bool) -> None:
        if unseeded:
            self._unseeded[id(generator)] = generator
        else:
            self._unseeded.pop(id(generator), None)

    def _list_refreshers(self) -> None:
        for generator in self._unseeded.values():
            # A subclass's own seed() may need arguments.
            is_pythons = isinstance(generator, random.Random)
            self._refreshers.append(
                functools.partial(random.Random.seed, generator) if is_pythons else generator.seed
            )
        if id(_GLOBAL) not in self._unseeded:  # Python itself seeds this one anew at every fork.
            self._refreshers.append(functools.partial(_GLOBAL.setstate, _GLOBAL.getstate()))
        if self._unseeded_torch_seeds:
            torch_global = sys.modules["torch"].default_generator
            if torch_global.initial_seed() in self._unseeded_torch_seeds:
                self._refreshers.append(torch_global.seed)
        if numpy := sys.modules.get("numpy.random"):
            self._list_numpy_refreshers(numpy)

    def _list_numpy_refreshers(self, numpy: Any) -> None:
        """NumPy's classes cannot be watched, but each generator keeps the seed that it was made of."""
        kinds = (numpy.BitGenerator, numpy.SeedSequence)
        watched = numpy.mtrand._rand._bit_generator
        for found in gc.get_objects():
            if issubclass(type(found), kinds) and found is not watched:
                sequence = getattr(found, "_seed_seq", found)
                if self._is_entropy(getattr(sequence, "entropy", None)):
                    self._refreshers.append(found.__init__)
