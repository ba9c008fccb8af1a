"""Choosing the device, and the backend that goes with it."""

from __future__ import annotations

import importlib.util
import warnings
from typing import Any

import torch
import torch.distributed as dist

from ._native import Error

_BACKENDS = {"cpu": "gloo", "cuda": "nccl", "npu": "hccl", "xpu": "xccl"}


def module_of(device: torch.device) -> Any:
    """torch.cuda, torch.npu, and so on."""
    return getattr(torch, device.type)


def _installed_kind() -> str:
    if torch.cuda.is_available():
        return "cuda"
    if not hasattr(torch, "npu") and importlib.util.find_spec("torch_npu"):
        importlib.import_module("torch_npu")  # It adds torch.npu.
    for kind in ("npu", "xpu", "hpu", "mlu", "musa"):
        if hasattr(torch, kind) and getattr(torch, kind).is_available():
            return kind
    return "cpu"


def select(
    wanted: torch.device | str | int | None, local_rank: int, fraction: float
) -> torch.device:
    if isinstance(wanted, int):
        wanted = torch.device(_installed_kind(), wanted)
    if str(wanted).startswith("npu") and not hasattr(torch, "npu"):
        raise Error("an NPU needs the torch_npu package")
    device = torch.device(_installed_kind() if wanted is None else wanted)
    if device.type == "cpu":
        return torch.device("cpu")
    module = module_of(device)
    count = module.device_count()
    if (device.index or 0) >= count:
        raise Error(f"cannot use {device}: PyTorch finds {count} such devices")
    device = torch.device(device.type, local_rank % count if device.index is None else device.index)
    module.set_device(device)
    if fraction < 1 and hasattr(module, "set_per_process_memory_fraction"):
        module.set_per_process_memory_fraction(fraction, device.index)
    elif fraction < 1:
        warnings.warn(f"ptlaunch: {device.type} cannot apply a memory fraction", stacklevel=3)
    return device


def backend_for(device: torch.device) -> str:
    known = {**dist.Backend.default_device_backend_map, **_BACKENDS}
    if device.type not in known:
        raise Error(f"no backend is known for {device.type}; pass backend= to init()")
    return known[device.type]
