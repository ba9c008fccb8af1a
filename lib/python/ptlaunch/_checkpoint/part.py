"""One rank's part of a checkpoint, which is a safetensors file.

The file's metadata holds a tree, in JSON, that says where each tensor and plain value belongs.
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from .._native import Error

VERSION = 1
METADATA = "__metadata__"

# The names that safetensors has for PyTorch's types. Tensors of other types are stored as bytes.
_CODES = {
    getattr(torch, name): code
    for name, code in {
        "bool": "BOOL",
        "uint8": "U8",
        "uint16": "U16",
        "uint32": "U32",
        "uint64": "U64",
        "int8": "I8",
        "int16": "I16",
        "int32": "I32",
        "int64": "I64",
        "float8_e4m3fn": "F8_E4M3",
        "float8_e5m2": "F8_E5M2",
        "float16": "F16",
        "bfloat16": "BF16",
        "float32": "F32",
        "float64": "F64",
    }.items()
    if hasattr(torch, name)
}


def _tensor_at(
    file: memoryview, offset: int, dtype: torch.dtype, shape: Sequence[int]
) -> torch.Tensor:
    count = math.prod(shape)
    if count == 0:
        return torch.empty(shape, dtype=dtype, device="cpu")
    return torch.frombuffer(file, dtype=dtype, count=count, offset=offset).view(tuple(shape))


class Layout:
    """Where the header and each tensor lie in the file."""

    def __init__(self, tree: Any, tensors: Mapping[str, torch.Tensor], header_size: int) -> None:
        header: dict[str, Any] = {
            METADATA: {"format": "pt", "ptlaunch_version": str(VERSION), "tree": json.dumps(tree)}
        }
        self._places: list[tuple[torch.Tensor, int]] = []
        end = 0
        # The format allows no gaps, so the widest types go first to keep every tensor aligned.
        for name, tensor in sorted(tensors.items(), key=lambda item: -item[1].element_size()):
            start, end = end, end + tensor.numel() * tensor.element_size()
            code = _CODES.get(tensor.dtype)
            shape = tensor.shape if code else [end - start]
            header[name] = {"dtype": code or "U8", "shape": shape, "data_offsets": [start, end]}
            self._places.append((tensor, start))
        self._header = json.dumps(header).encode()
        # A slot that changes its size must be mapped and pinned anew. So the header gets room to
        # grow, and never shrinks below `header_size`.
        needed = 8 + len(self._header)
        self.header_size = header_size if needed <= header_size else (needed // 3072 + 1) * 4096
        self.size = self.header_size + end
        self._gpus = {tensor.device for tensor in tensors.values() if tensor.is_cuda}
        self.gpu = next(iter(self._gpus), None)

    def fill(self, file: memoryview) -> None:
        length = self.header_size - 8
        file[: self.header_size] = length.to_bytes(8, "little") + self._header.ljust(length)
        try:
            for tensor, start in self._places:
                place = _tensor_at(file, self.header_size + start, tensor.dtype, tensor.shape)
                place.copy_(tensor, non_blocking=tensor.is_cuda)
        finally:
            for gpu in self._gpus:
                torch.cuda.current_stream(gpu).synchronize()


class Part:
    """Reads a file that Layout has filled. Its tensors are views of the file."""

    def __init__(self, file: memoryview, verify: Callable[[], None]) -> None:
        """`verify` reads the whole file, so it is called only if a tensor's values are needed."""
        self._file = file
        self._verify = verify
        self._start = 8 + int.from_bytes(file[:8], "little")
        self._header = json.loads(bytes(file[8 : self._start]))
        metadata = self._header.get(METADATA, {})
        if "tree" not in metadata:
            raise Error("the checkpoint was not saved by ptlaunch.checkpoint.save()")
        if metadata["ptlaunch_version"] != str(VERSION):
            raise Error(
                f"the checkpoint has version {metadata['ptlaunch_version']}, and this ptlaunch "
                f"reads version {VERSION}"
            )
        self.nodes: dict[str, Mapping[str, Any]] = {}
        self.tree = json.loads(metadata["tree"], object_hook=self._note)

    def _note(self, node: dict[str, Any]) -> dict[str, Any]:
        if "tensor" in node:
            self.nodes[node["tensor"]] = node
        return node

    def bytes_of(self, name: str) -> memoryview:
        self._verify()
        start, end = self._header[name]["data_offsets"]
        return self._file[self._start + start : self._start + end]

    def tensor(self, name: str) -> torch.Tensor:
        node = self.nodes[name]
        return _tensor_at(self.bytes_of(name), 0, dtype_named(node["dtype"]), node["shape"])


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def dtype_named(name: str) -> torch.dtype:
    dtype = vars(torch).get(name)
    if not isinstance(dtype, torch.dtype):
        raise Error(f"the checkpoint has a tensor of type {name}, which this PyTorch lacks")
    return dtype
