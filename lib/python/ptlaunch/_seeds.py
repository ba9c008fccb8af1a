"""Two random streams: one that all ranks share, and one for each tensor-parallel rank and stage.

One stream is active, which means that its states are in the global generators. The other rests.
"""

from __future__ import annotations

import contextlib
import inspect
import random
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch

from ._device import module_of
from ._native import Error

STATE_VERSION = 1

_REMEDY = (
    "the recomputation draws other random numbers than the forward pass did, so the gradients are "
    "wrong. Call ctx.checkpoint() in place of checkpoint(), or restore the streams with "
    "ctx.get_rng_state() and ctx.set_rng_state()"
)

# By the generator's name.
_States = dict[str, Any]


class _Generator(NamedTuple):
    seed: Callable[[int], object]
    save: Callable[[], Any]
    restore: Callable[[Any], object]


def _generators(device: torch.device) -> dict[str, _Generator]:
    found = {
        "python": _Generator(random.seed, random.getstate, random.setstate),
        "cpu": _Generator(
            torch.default_generator.manual_seed, torch.get_rng_state, torch.set_rng_state
        ),
    }
    with contextlib.suppress(ImportError):
        from numpy import random as numpy

        found["numpy"] = _Generator(
            lambda seed: numpy.seed(seed % 2**32), numpy.get_state, numpy.set_state
        )
    if device.type != "cpu":
        module = module_of(device)
        found[device.type] = _Generator(
            module.manual_seed, module.get_rng_state, module.set_rng_state
        )
    return found


def _portable(state: Any) -> Any:
    """A copy that `torch.load` accepts by default, and that a generator accepts after any load."""
    if isinstance(state, torch.Tensor):
        return state.to("cpu", copy=True)
    if isinstance(state, Mapping):
        return {key: _portable(value) for key, value in state.items()}
    if isinstance(state, tuple | list):
        return tuple(map(_portable, state))
    return tuple(state.tolist()) if hasattr(state, "shape") else state


def _backward_step() -> tuple[int, int] | None:
    """The backward pass that this thread is running, if any, and the graph's node that it is at."""
    number = torch._C._current_graph_task_id()
    if number == -1:
        return None
    node = torch._C._current_autograd_node()
    return number, -1 if node is None else node._sequence_nr()


def _called_by_torch_checkpoint() -> bool:
    """Whether PyTorch's checkpoint() is recomputing, as opposed to running its own backward pass."""
    frame = inspect.currentframe()
    while frame is not None:
        module = frame.f_globals.get("__name__")
        if module == "torch.utils.checkpoint":
            return True
        if module == "torch.autograd":
            break
        frame = frame.f_back
    return False


class Streams:
    def __init__(self, device: torch.device, tensor_seed: int) -> None:
        """The global generators' present states become the data stream."""
        self._generators = _generators(device)
        self._in_tensor_stream = False
        self._replaying = False
        # Where a backward pass last set the streams itself, and so took care of a recomputation.
        self._set_at: tuple[int, int] | None = None
        self._resting = self._seeded(tensor_seed)

    def seed(self, data_seed: int, tensor_seed: int) -> None:
        self._place(self._seeded(data_seed), self._seeded(tensor_seed))
        self._set_at = _backward_step()

    def state(self) -> dict[str, Any]:
        data, tensor = self._both()
        return {"version": STATE_VERSION, "data": _portable(data), "tensor": _portable(tensor)}

    def restore(self, state: Mapping[str, Any]) -> None:
        if not isinstance(state, Mapping) or not {"version", "data", "tensor"} <= state.keys():
            raise Error("set_rng_state() needs what get_rng_state() returned")
        if state["version"] != STATE_VERSION:
            raise Error(
                f"the random state has version {state['version']}, and this ptlaunch reads version {STATE_VERSION}"
            )
        before = self._both()
        for name in ("data", "tensor"):
            held = state[name].keys() if isinstance(state[name], Mapping) else set()
            if missing := self._generators.keys() - held:
                raise Error(f"the random state has nothing for {', '.join(sorted(missing))}")
        try:
            data, tensor = _portable(state["data"]), _portable(state["tensor"])
            # Only a generator can tell whether a state is sound, so both streams are tried now.
            for states in (data, tensor):
                self._activate(states)
        except (LookupError, RuntimeError, TypeError, ValueError) as error:
            self._place(*before)
            raise Error(f"the random state is damaged: {error}") from None
        self._place(data, tensor)
        self._set_at = _backward_step()

    @contextlib.contextmanager
    def tensor(self) -> Iterator[None]:
        with self._inside_tensor_stream(), self._refusing_recomputation():
            yield

    def replaying(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Wraps `function` so that later calls draw the random numbers of the first call again."""
        first: tuple[bool, _States, _States] | None = None

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            nonlocal first
            now = (self._in_tensor_stream, *self._both())
            if first is None:
                first = now
                return function(*args, **kwargs)
            was_replaying, self._replaying = self._replaying, True
            self._return_to(*first)
            try:
                return function(*args, **kwargs)
            finally:
                self._return_to(*now)
                self._replaying = was_replaying

        return wrapper

    @contextlib.contextmanager
    def _inside_tensor_stream(self) -> Iterator[None]:
        if self._in_tensor_stream:
            yield
            return
        self._return_to(True, *self._both())
        try:
            yield
        finally:
            self._return_to(False, *self._both())

    @contextlib.contextmanager
    def _refusing_recomputation(self) -> Iterator[None]:
        """Activation checkpointing rewinds only the active stream before it recomputes a block."""
        if self._replaying or _backward_step() in (None, self._set_at):
            yield
            return
        before = {name: s for name, s in self._active().items() if isinstance(s, torch.Tensor)}
        try:
            yield
        finally:  # checkpoint() ends a recomputation early by raising an exception.
            if not all(state.equal(self._generators[n].save()) for n, state in before.items()):
                if _called_by_torch_checkpoint():
                    raise Error(f"tensor_rng() is used under PyTorch's checkpoint(): {_REMEDY}")
                if torch.is_grad_enabled():  # Hooks and backward functions usually run without.
                    warnings.warn(
                        f"ptlaunch: tensor_rng() is used in a backward pass. If that is activation checkpointing, {_REMEDY}",
                        stacklevel=5,
                    )

    def _active(self) -> _States:
        return {name: generator.save() for name, generator in self._generators.items()}

    def _activate(self, states: _States) -> None:
        for name, generator in self._generators.items():
            generator.restore(states[name])

    def _seeded(self, seed: int) -> _States:
        before = self._active()
        for generator in self._generators.values():
            generator.seed(seed)
        states = self._active()
        self._activate(before)
        return states

    def _both(self) -> tuple[_States, _States]:
        """The data stream's states, and the tensor stream's."""
        active = self._active()
        return (self._resting, active) if self._in_tensor_stream else (active, self._resting)

    def _place(self, data: _States, tensor: _States) -> None:
        active, self._resting = (tensor, data) if self._in_tensor_stream else (data, tensor)
        self._activate(active)

    def _return_to(self, in_tensor_stream: bool, data: _States, tensor: _States) -> None:
        self._in_tensor_stream = in_tensor_stream
        self._place(data, tensor)
