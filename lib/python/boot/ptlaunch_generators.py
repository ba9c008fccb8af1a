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
import time
from collections.abc import Callable, Iterator
from typing import Any

_GLOBAL: random.Random = vars(random)["_inst"]


def global_states() -> dict[str, bytes]:
    """The states of the global generators that exist by now."""
    states: dict[str, object] = {"random": _GLOBAL.getstate()}
    if numpy := sys.modules.get("numpy.random"):
        states["numpy"] = numpy.get_state(legacy=False)
    if hasattr(torch := sys.modules.get("torch"), "get_rng_state"):
        states["torch"] = vars(torch)["get_rng_state"]().tolist()
    return {name: pickle.dumps(state) for name, state in states.items()}


class Generators:
    def __init__(self) -> None:
        self._wrapped: list[tuple[object, str, object, object]] = []
        # What the system's source of entropy gave out. A seed that is one of these was not chosen.
        self._entropy: set[object] = set()
        self._pids: list[int] = []  # The very objects that os.getpid() returned.
        # The generators that have no chosen seed, by id. NumPy's global one appears as its module.
        self._unseeded: dict[int, Any] = {id(_GLOBAL): _GLOBAL}
        # Hashes of states that they had, since a module may seed one briefly and put its state back.
        self._unseeded_states: set[int] = set()
        # The seed that torch started with, and then later ones that were not chosen.
        self._unseeded_torch_seeds: list[int] = []
        # The calls that a worker must make.
        self._refreshers: list[Callable[[], object]] = []
        # The packages whose functions are wrapped at present, and all that have ever been.
        self._watched: set[str] = set()
        self._known: set[str] = set()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """The imports run in this block, which may be entered again for later imports."""
        self._after(os, "urandom", self._saw_entropy)
        self._after(random, "_urandom", self._saw_entropy)  # NumPy and `secrets` draw from this.
        self._after(random.SystemRandom, "getrandbits", self._saw_random_bits)
        self._after(os, "getpid", lambda result: self._pids.append(result))
        self._watch(random.Random, "getstate", "setstate")
        self._watch(random, "getstate", "setstate", _GLOBAL)
        self.watch_numpy_and_torch()
        yield
        self._watched.clear()
        while self._wrapped:
            owner, name, original, installed = self._wrapped.pop()
            if getattr(owner, name) is installed:  # Otherwise a module has put its own there.
                setattr(owner, name, original)
        self._list_refreshers()

    def watch_numpy_and_torch(self) -> None:
        """For after either is imported, and before any module can have seeded it."""
        if numpy := self._take_up("numpy.random"):
            if "numpy.random" not in self._known:
                self._mark(numpy, unseeded=True)
            self._watch(numpy, "get_state", "set_state", numpy)
        torch = self._take_up("torch")
        if torch and hasattr(torch, "initial_seed"):
            if "torch" not in self._known:
                self._unseeded_torch_seeds.append(torch.initial_seed())
            for owner in (torch, torch.random):
                self._after(owner, "seed", lambda result: self._unseeded_torch_seeds.append(result))
                self._after(owner, "manual_seed", self._saw_torch_seed)
        self._known |= self._watched

    def _take_up(self, name: str) -> Any:
        """Returns the module if its import has ended, and it is not watched yet."""
        module = sys.modules.get(name)
        if not module or name in self._watched or getattr(module.__spec__, "_initializing", False):
            return None
        self._watched.add(name)
        return module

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

        # Like a module's original function, a bound method gains no `self` when a class stores it.
        installed = wrapper if isinstance(owner, type) else wrapper.__call__
        self._wrapped.append((owner, name, original, installed))
        setattr(owner, name, installed)

    def _saw_entropy(self, _size: int, *, result: bytes) -> None:
        numbers = (int.from_bytes(result, "big"), int.from_bytes(result, "little"))
        if len(result) >= 4:  # A shorter one could equal a chosen seed by chance.
            self._entropy.update((result, result.hex(), *numbers))

    def _saw_random_bits(self, _generator: object, _bits: int, *, result: int) -> None:
        if result >= 2**16:
            self._entropy.add(result)

    def _varies(self, seed: object) -> bool:
        """Whether a seed came from the system's entropy, the clock or the process id."""
        if isinstance(seed, (int, bytes, str)) and seed in self._entropy:
            return True
        if not isinstance(seed, (int, float)):
            return False
        # A chosen seed can equal the pid, but it is another object, unless Python caches the number.
        if seed > 256 and any(seed is pid for pid in self._pids):
            return True
        now = time.time()
        return any((now - 3600) * unit < seed <= now * unit for unit in (1, 1e3, 1e6, 1e9))

    def _saw_seed(self, generator: object, seed: object = None, *_: object, result: None) -> None:
        self._mark(generator, unseeded=seed is None or self._varies(seed))

    def _saw_torch_seed(self, seed: object, *, result: Any) -> None:
        if self._varies(seed):
            self._unseeded_torch_seeds.append(result.initial_seed())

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
        self._refreshers = []
        for generator in self._unseeded.values():
            # A subclass's own seed() may need arguments.
            is_pythons = isinstance(generator, random.Random)
            self._refreshers.append(
                functools.partial(random.Random.seed, generator) if is_pythons else generator.seed
            )
        if id(_GLOBAL) not in self._unseeded:  # Python itself seeds this one anew at every fork.
            self._refreshers.append(functools.partial(_GLOBAL.setstate, _GLOBAL.getstate()))
        if self._unseeded_torch_seeds:
            torch = sys.modules["torch"]
            if torch.initial_seed() == self._unseeded_torch_seeds[0]:
                self._refreshers.append(torch.default_generator.seed)
            elif torch.initial_seed() in self._unseeded_torch_seeds:
                self._refreshers.append(torch.seed)  # The module has seeded the GPUs as well.
        if numpy := sys.modules.get("numpy.random"):
            self._list_numpy_refreshers(numpy)

    def _list_numpy_refreshers(self, numpy: Any) -> None:
        """NumPy's classes cannot be watched, but each generator keeps the seed that it was made of."""
        kinds = (numpy.BitGenerator, numpy.SeedSequence)
        watched = numpy.mtrand._rand._bit_generator
        for found in gc.get_objects():
            if not issubclass(type(found), kinds) or found is watched:
                continue
            sequence = getattr(found, "_seed_seq", found)
            if not self._varies(getattr(sequence, "entropy", None)):
                continue
            # Copying a generator, or jumping ahead, makes an unseeded one and overwrites its state.
            origins = [sequence, *(seed for seed in self._entropy if _is_numpy_seed(seed))]
            if found is sequence or any(_grew_from(found, origin) for origin in origins):
                self._refreshers.append(found.__init__)


def _is_numpy_seed(seed: object) -> bool:
    """NumPy draws 128 bits for a generator that is given no seed."""
    return isinstance(seed, int) and 2**64 < seed < 2**128


def _grew_from(bit_generator: Any, seed: object) -> bool:
    """Whether drawing numbers leads from the seed to the present state. True if that is unknown."""
    kind = type(bit_generator)
    if not kind.__module__.startswith("numpy."):
        return True
    twin = kind(seed)
    own = bit_generator.state["state"]
    if kind.__name__ == "MT19937":  # Its whole state changes once in 624 numbers.
        for _ in range(1000):
            if (twin.state["state"]["key"] == own["key"]).all():
                return True
            twin.random_raw(624)
        return False
    # The other kinds have a part that drawing never changes, except SFC64.
    return all(str(own.get(part)) == str(twin.state["state"].get(part)) for part in ("inc", "key"))
