"""Makes PyTorch's CUDA operators compute, in any Python that has this folder on its PYTHONPATH.

The stand-in's kernels do nothing. Here each operator instead waits for its stream, and then runs
PyTorch's CPU code on the same memory. Collectives are untouched.
"""

import functools
import warnings

import torch
from torch.utils._pytree import tree_leaves, tree_map

# These launch no kernel, or copy through the stand-in's streams, so they work as they are.
KEPT = {
    *("empty", "empty_strided", "_efficientzerotensor", "resize_", "set_", "is_set_to"),
    *("_local_scalar_dense", "record_stream", "is_pinned", "_pin_memory"),
}


def on_gpu(value):
    return isinstance(value, torch.Tensor) and value.is_cuda


def alias(tensor):
    """A CPU tensor over the same memory."""
    storage = tensor.untyped_storage()
    same = torch._C._construct_storage_from_data_pointer(
        storage.data_ptr(), torch.device("cpu"), storage.nbytes()
    )
    empty = torch.empty(0, dtype=tensor.dtype, device="cpu")
    return empty.set_(same, tensor.storage_offset(), tensor.shape, tensor.stride())


def run_on_cpu(operator, *args, **kwargs):
    originals = {}

    def down(value):
        if not on_gpu(value):
            return None if isinstance(value, torch.Generator) else value
        # An empty tensor may be an `out=` that the operator has to resize.
        twin = alias(value) if value.numel() else torch.empty_like(value, device="cpu")
        originals[id(twin)] = value, twin
        return twin

    def up(value):
        if not isinstance(value, torch.Tensor) or any(value is given for given in args):
            return value
        if id(value) in originals:
            result = originals[id(value)][0]
            if result.shape == value.shape:
                return result
            result.resize_(value.shape)
        else:
            result = torch.empty_like(value, device=device)
        alias(result).copy_(value)
        return result

    device = next(value.device for value in tree_leaves((args, kwargs)) if on_gpu(value))
    torch.cuda.current_stream(device).synchronize()
    cpu_args, cpu_kwargs = tree_map(down, (args, kwargs))
    return tree_map(up, operator(*cpu_args, **cpu_kwargs))


library = torch.library.Library("aten", "IMPL")
with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # PyTorch warns of each kernel that is replaced.
    for full_name in [
        *torch._C._dispatch_get_registrations_for_dispatch_key("CUDA"),
        "aten::copy_",
    ]:
        namespace, _, name = full_name.partition("::")
        stem, _, overload = name.partition(".")
        if namespace == "aten" and stem not in KEPT:
            operator = getattr(getattr(torch.ops.aten, stem), overload or "default")
            if not operator.is_view:
                library.impl(name, functools.partial(run_on_cpu, operator), "CUDA")
