"""Loads a tree from describe.py into a script's state.

Loading has two passes. The first compares the checkpoint with the state and changes nothing. It
returns the second pass as a function, which loads a value and returns it.
"""

from __future__ import annotations

import collections
import copy
import functools
import json
from collections.abc import Callable, Mapping
from typing import Any

import torch

from .._native import Error
from .describe import DEFAULTS, MAPPINGS, SEQUENCES, TEXTS, check_root, join
from .load_tensors import IF_IT_CHANGES, Role, TensorLoader
from .stateful import accessors_of

Load = Callable[[], Any]


def _kind_of(node: Any) -> str:
    if isinstance(node, dict):
        return str(next(iter(node)))
    return "list" if isinstance(node, list) else "plain"


def _is_live(value: Any) -> bool:
    """Whether the script holds on to the value or to a part of it, so that it cannot be replaced."""
    if isinstance(value, torch.Tensor) or accessors_of(value):
        return True
    if isinstance(value, Mapping):
        return any(map(_is_live, value.values()))
    return isinstance(value, list | tuple) and any(map(_is_live, value))


def _is_placeholder(tensor: torch.Tensor) -> bool:
    """Whether the tensor gets its shape only as the job runs, as a lazy module's or an observer's does."""
    return torch.nn.parameter.is_lazy(tensor) or tensor.shape == (0,)


def _has_object(node: Any) -> bool:
    if isinstance(node, dict):
        return "object" in node or any(map(_has_object, node.values()))
    return isinstance(node, list) and any(map(_has_object, node))


def _count(groups: list[Any]) -> str:
    return " + ".join(str(len(group)) for group in groups) + " parameters in its groups"


def _list_keys(keys: list[Any], path: str) -> str:
    names = ", ".join(join(path, key) for key in keys[:3])
    return names + (f" and {len(keys) - 3} more" if len(keys) > 3 else "")


class Loader:
    def __init__(self, tensors: TensorLoader) -> None:
        self._tensors = tensors
        self._misfit = tensors.misfit

    def plan(self, target: Any, node: Any, path: str, is_root: bool = False) -> Load:
        """`target` is the script's present value, or None to make a new value."""
        kind = _kind_of(node)
        if is_root:
            check_root(target)
        if kind == "object" and accessors_of(target):
            return self._plan_object(target, node, path)
        if kind == "tensor" and isinstance(target, torch.Tensor):
            if _is_placeholder(target):
                return self._tensors.plan_new(target, node, path)
            return self._tensors.plan_in_place(target, node, path)
        if kind in MAPPINGS and isinstance(target, dict) and (is_root or _is_live(target)):
            return self._plan_dict(target, self._items(node), path, is_root)
        if kind in ("list", "tuple") and isinstance(target, list | tuple) and _is_live(target):
            return self._plan_items(target, node if kind == "list" else node[kind], path)
        if kind == "object" or _is_live(target) or (is_root and kind != "list"):
            saved = (
                node["class"]
                if kind == "object"
                else type(node).__name__
                if kind == "plain"
                else kind
            )
            raise self._misfit(
                f"{path or 'the state'} is of type {type(target).__name__}, and was saved as {saved}"
            )
        load = self._plan_new(None, node, path)
        return lambda: _refill(target, load())

    def _items(self, node: Any) -> dict[Any, Any]:
        return {self._plan_new(None, key, "")(): value for key, value in node[_kind_of(node)]}

    def _plan_dict(
        self, target: dict[Any, Any], saved: dict[Any, Any], path: str, is_root: bool
    ) -> Load:
        if unsaved := [key for key in target if key not in saved and _is_live(target[key])]:
            raise self._misfit(f"the checkpoint lacks {_list_keys(unsaved, path)}")
        holds_weights = not is_root and all(isinstance(v, torch.Tensor) for v in target.values())
        if holds_weights and (unwanted := [key for key in saved if key not in target]):
            raise self._misfit(f"the state lacks {_list_keys(unwanted, path)}")
        # A script may restore some of its objects and not others, such as the model alone.
        loads = {
            key: self.plan(target.get(key), node, join(path, key))
            for key, node in saved.items()
            if key in target or not _has_object(node)
        }

        def load() -> Any:
            for key, load_value in loads.items():
                target[key] = load_value()
            return target

        return load

    def _plan_items(self, target: list[Any] | tuple[Any, ...], saved: list[Any], path: str) -> Load:
        if len(saved) != len(target):
            raise self._misfit(
                f"{path} has {len(target)} items, and {len(saved)} were saved; {IF_IT_CHANGES}"
            )
        loads = [self.plan(target[i], node, join(path, i)) for i, node in enumerate(saved)]
        if isinstance(target, list):
            return lambda: _refill(target, [load() for load in loads])
        return lambda: _refill(target, tuple(load() for load in loads))

    def _plan_object(self, target: Any, node: Any, path: str) -> Load:
        accessors = accessors_of(target)
        assert accessors
        present = accessors.get()
        if isinstance(target, torch.nn.Module) and _kind_of(node["object"]) in MAPPINGS:
            load = self._plan_module(target, present, self._items(node["object"]), path)
        else:
            if isinstance(target, torch.optim.Optimizer):
                self._check_optimizer(target, node, path)
            load = self._plan_new(present, node["object"], path)

        def load_object() -> Any:
            accessors.set(load())
            return target

        return load_object

    def _plan_module(
        self, module: torch.nn.Module, present: Any, saved: dict[Any, Any], path: str
    ) -> Load:
        if unsaved := [key for key in present if key not in saved]:
            raise self._misfit(
                f"the model has changed: the checkpoint lacks {_list_keys(unsaved, path)}"
            )
        if unwanted := [key for key in saved if key not in present]:
            raise self._misfit(f"the model has changed: it lacks {_list_keys(unwanted, path)}")
        weights = {
            weight.data_ptr()
            for weight in module.parameters()
            if type(weight) is torch.nn.Parameter
        }
        loads = {}
        for key, node in saved.items():
            value, name = present[key], join(path, key)
            is_fixed = isinstance(value, torch.Tensor) and not key.endswith("_extra_state")
            if not is_fixed or _is_placeholder(value) or _kind_of(node) != "tensor":
                loads[key] = self._plan_new(None, node, name)
                continue
            is_weight = type(value) is torch.Tensor and value.data_ptr() in weights
            loads[key] = self._tensors.plan_in_place(
                value, node, name, Role.WEIGHT if is_weight else Role.BUFFER
            )

        def load() -> Any:
            # `present` also carries the versions of the model's modules.
            present.update({key: load_value() for key, load_value in loads.items()})
            return present

        return load

    def _check_optimizer(self, optimizer: torch.optim.Optimizer, node: Any, path: str) -> None:
        if node["class"] != type(optimizer).__name__:
            raise self._misfit(
                f"{path} is {type(optimizer).__name__}, and was saved as {node['class']}"
            )
        saved = self._items(node["object"])
        if "param_groups" not in saved:
            return
        indices = [self._items(group)["params"] for group in saved["param_groups"]]
        groups = [group["params"] for group in optimizer.param_groups]
        if list(map(len, indices)) != list(map(len, groups)):
            raise self._misfit(
                f"the model has changed: {path} has {_count(groups)}, and had {_count(indices)}"
            )
        # An optimizer that has not stepped has no tensors to show how its state is divided.
        for numbers, weights in zip(indices, groups, strict=True):
            for number, weight in zip(numbers, weights, strict=True):
                self._tensors.owners[join(join(path, "state"), number)] = weight

    def _plan_new(self, like: Any, node: Any, path: str) -> Load:
        """Makes the value as it was saved. Tensors of `like` that fit are reused, to save memory."""
        kind = _kind_of(node)
        if kind == "plain":
            return lambda: node
        if kind == "tensor":
            return self._tensors.plan_new(like, node, path)
        if kind == "object":
            return self.plan(like, node, path)
        if kind in MAPPINGS:
            known = like if isinstance(like, Mapping) else {}
            loads = {
                k: self._plan_new(known.get(k), v, join(path, k))
                for k, v in self._items(node).items()
            }
            # A defaultdict, or a dict of the script's own class, keeps its class.
            empty = copy.copy(like) if isinstance(like, dict) else MAPPINGS[kind]()
            if "default" in node and not isinstance(like, dict):
                empty = collections.defaultdict(DEFAULTS[node["default"]])
            return lambda: _refill(empty, {key: load() for key, load in loads.items()})
        if kind == "list" or kind in SEQUENCES:
            known = dict(enumerate(like)) if isinstance(like, list | tuple) else {}
            items = node if kind == "list" else node[kind]
            item_loads = [
                self._plan_new(known.get(i), v, join(path, i)) for i, v in enumerate(items)
            ]
            make = SEQUENCES.get(kind, list)
            if kind == "tuple" and hasattr(like, "_make") and len(like) == len(items):
                make = like._make
            elif kind == "deque":
                make = functools.partial(collections.deque, maxlen=node["maxlen"])
            return lambda: make([load() for load in item_loads])
        if kind in TEXTS:
            return lambda: TEXTS[kind][2](node[kind])
        if kind not in ("bytes", "bytearray", "numpy"):
            raise Error(f"the checkpoint holds an unknown kind of value: {json.dumps(kind)}")
        return lambda: _from_bytes(kind, node, self._tensors.own.bytes_of(node[kind]["tensor"]))


def _from_bytes(kind: str, node: Any, data: memoryview) -> Any:
    if kind != "numpy":
        return bytes(data) if kind == "bytes" else bytearray(data)
    import numpy

    values = numpy.frombuffer(data, dtype=node["type"]).copy()
    return values[0] if node["shape"] is None else values.reshape(node["shape"])


def _refill(target: Any, value: Any) -> Any:
    """The script may have another name for a container, so the container itself is kept."""
    if isinstance(target, dict | set) and isinstance(
        value, dict if isinstance(target, dict) else set
    ):
        target.clear()
        target.update(value)
    elif isinstance(target, list) and isinstance(value, list):
        target[:] = value
    elif isinstance(target, collections.deque) and isinstance(value, collections.deque):
        target.clear()
        target.extend(value)
    elif hasattr(target, "_make") and isinstance(value, tuple):  # A named tuple.
        return target._make(value)
    elif type(target).__name__ == "ndarray" and _fits(target, value):
        target[...] = value
    else:
        return value
    return target


def _fits(array: Any, value: Any) -> bool:
    return (
        type(value) is type(array)
        and array.flags.writeable
        and (array.shape, array.dtype) == (value.shape, value.dtype)
    )
