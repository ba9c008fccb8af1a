"""Turns a script's state into a tree of JSON and the tensors that the tree names.

None, booleans, numbers, strings and lists stand for themselves. Every other value is a JSON object
whose first key says what the value is. Nothing is pickled, so loading runs no code from the file.
"""

from __future__ import annotations

import collections
import pathlib
import sys
from collections.abc import Callable, Mapping
from typing import Any

import torch

from .._native import Error
from . import shards
from .part import METADATA, dtype_named, name_of
from .stateful import accessors_of

_PLAIN = (type(None), bool, int, float, str)

# Each is saved as its items, under its name here. A subclass comes before its base.
SEQUENCES: dict[str, Any] = {
    "size": torch.Size,
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "deque": collections.deque,
}
MAPPINGS: dict[str, Any] = {
    "counter": collections.Counter,
    "ordered_dict": collections.OrderedDict,
    "dict": dict,
}
# What a defaultdict may be rebuilt with. Any other function would have to be named by the file.
DEFAULTS: dict[str, type] = {kind.__name__: kind for kind in (int, float, str, list, set, dict)}
# Each is saved as text: its type, what writes the text, and what reads it.
TEXTS: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "torch_dtype": (torch.dtype, name_of, dtype_named),
    "torch_device": (torch.device, str, torch.device),
    "path": (pathlib.PurePath, str, pathlib.Path),
    "complex": (complex, repr, complex),
}


def join(path: str, key: object) -> str:
    return f"{path}.{key}" if path else str(key)


class Description:
    def __init__(self) -> None:
        self.tensors: dict[str, torch.Tensor] = {}

    @property
    def gpu(self) -> torch.device | None:
        return next((tensor.device for tensor in self.tensors.values() if tensor.is_cuda), None)

    def add(self, value: Any, path: str, is_root: bool = False) -> Any:
        """Returns the tree for `value`. `path` names the value's tensors, as in model.0.weight."""
        if is_root:
            check_root(value)
        if type(value) in _PLAIN:
            return value
        if isinstance(value, torch.Tensor):
            return self._add_tensor(value, path)
        if accessors := accessors_of(value):
            return {"object": self.add(accessors.get(), path), "class": type(value).__name__}
        if isinstance(value, list):
            return self._add_items(value, path)
        if isinstance(value, Mapping):
            kind = next((k for k, base in MAPPINGS.items() if isinstance(value, base)), "dict")
            node: dict[str, Any] = {
                kind: [[self.add(k, path), self.add(v, join(path, k))] for k, v in value.items()]
            }
            factory = (
                getattr(value, "default_factory", None)
                if type(value) is collections.defaultdict
                else None
            )
            return (
                node | {"default": factory.__name__}
                if factory and factory in DEFAULTS.values()
                else node
            )
        for kind, base in SEQUENCES.items():
            if isinstance(value, base):
                node = {kind: self._add_items(value, path)}
                return node | {"maxlen": value.maxlen} if kind == "deque" else node
        return self._add_other(value, path)

    def _add_items(self, items: Any, path: str) -> list[Any]:
        return [
            item if type(item) in _PLAIN else self.add(item, join(path, index))
            for index, item in enumerate(items)
        ]

    def _add_other(self, value: Any, path: str) -> Any:
        numpy = sys.modules.get("numpy")
        if (
            numpy
            and isinstance(value, numpy.ndarray | numpy.generic)
            and value.dtype.kind not in "OV"
        ):
            data = numpy.require(value, requirements="CW").reshape(-1).view(numpy.uint8)
            return {
                "numpy": self._add_tensor(torch.from_numpy(data), path),
                "type": value.dtype.str,
                "shape": value.shape if isinstance(value, numpy.ndarray) else None,
            }
        if isinstance(value, bytes | bytearray):
            data = torch.frombuffer(bytearray(value) or bytearray(1), dtype=torch.uint8)
            kind = "bytes" if isinstance(value, bytes) else "bytearray"
            return {kind: self._add_tensor(data[: len(value)], path)}
        for kind, (base, write, _) in TEXTS.items():
            if isinstance(value, base):
                return {kind: write(value)}
        raise Error(
            f"cannot save {path}, whose type is {type(value).__qualname__}; use tensors and plain "
            "values, or give the object state_dict() and load_state_dict()"
        )

    def _add_tensor(self, tensor: Any, path: str) -> dict[str, Any]:
        local = tensor.to_local() if shards.is_dtensor(tensor) else tensor
        if type(local).__name__ == "AsyncCollectiveTensor":
            local = local.wait()
        if oddity := _oddity_of(local):
            raise Error(f"cannot save {path}, which is {oddity}")
        name = path.encode(errors="replace").decode()
        while name in self.tensors or name == METADATA:
            name += "'"
        self.tensors[name] = local
        node = {
            "tensor": name,
            "dtype": name_of(local.dtype),
            "shape": local.shape,
            "device": local.device.type,
        }
        if shards.is_dtensor(tensor):
            node["place"] = shards.place_of(tensor)
        return node


def check_root(state: Any) -> None:
    if not isinstance(state, dict | list) and not accessors_of(state):
        raise Error(
            'the state must be a dict, such as {"model": model}, and not a ' + type(state).__name__
        )


def _oddity_of(tensor: torch.Tensor) -> str | None:
    """What keeps a tensor from being the plain bytes of its elements."""
    if hasattr(tensor, "__tensor_flatten__") or hasattr(tensor, "local_shards"):
        return f"a {type(tensor).__name__}; of the wrapped tensors, only DTensors can be saved"
    if torch.nn.parameter.is_lazy(tensor) or tensor.is_meta:
        return "a tensor that has no values yet"
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
        return "a sparse, quantized or nested tensor"
    return None
