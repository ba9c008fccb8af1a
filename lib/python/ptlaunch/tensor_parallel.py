"""Cutting weights for tensor parallelism, and summing the partial results."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ParamSpec, Protocol, TypeVar, cast

import torch

from ._native import Error
from .group import Group

_P = ParamSpec("_P")
_R = TypeVar("_R")


class Place(Protocol):
    """A Group, or anything else that has a rank and a size."""

    @property
    def rank(self) -> int: ...

    @property
    def size(self) -> int: ...


@dataclass(frozen=True)
class Rules:
    """Which weights to cut, by case-sensitive parts of their names. The first list to match wins."""

    whole: Sequence[str] = ()
    # The last axis is cut. A bias stays whole, so add it once, after the sum.
    row: Sequence[str] = ()
    # The first axis is cut, a bias's too.
    column: Sequence[str] = ()


# As upstream, this also cuts output_norm, the router ffn_gate_inp, and experts by their first axis.
KTRANSFORMERS = Rules(
    row=("ffn_down", "attn_output"), column=("ffn_gate", "ffn_up", "attn_q_b", "output")
)


def _cut(tensor: torch.Tensor, axis: int, place: Place, what: str) -> torch.Tensor:
    length = tensor.shape[axis]
    if length % place.size:
        raise Error(f"{what}: {length} does not divide among {place.size} ranks")
    return tensor.narrow(axis, place.rank * (length // place.size), length // place.size)


def slice_weight(
    name: str, weight: torch.Tensor, place: Place, rules: Rules = KTRANSFORMERS
) -> torch.Tensor:
    """This rank's part of a weight, as a view."""
    whole, row, column = (
        any(part in name for part in parts) for parts in (rules.whole, rules.row, rules.column)
    )
    if place.size == 1 or weight.shape == (1,) or whole or not (row or column):
        return weight
    if weight.dim() == 0:
        raise Error(f"{name}: a scalar cannot be cut")
    if row and weight.dim() == 1:
        return weight
    return _cut(weight, -1 if row else 0, place, name)


def absorb_weights(
    kv_b_proj: torch.Tensor, place: Place, *, heads: int, qk_nope_head_dim: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """q_absorb (h, nope, lora) and out_absorb (h, lora, v) for this rank's h heads of latent attention.

    Both are contiguous copies, so `kv_b_proj` can be freed.
    """
    if (
        kv_b_proj.dim() != 2
        or heads < 1
        or len(kv_b_proj) % heads
        or len(kv_b_proj) // heads <= qk_nope_head_dim
    ):
        raise Error(
            f"kv_b_proj has shape {tuple(kv_b_proj.shape)}, not ({heads} x ({qk_nope_head_dim} + v), lora)"
        )
    own = _cut(kv_b_proj.detach().unflatten(0, (heads, -1)), 0, place, "heads")
    parts = own[:, :qk_nope_head_dim], own[:, qk_nope_head_dim:].transpose(1, 2)
    q_absorb, out_absorb = (part.clone(memory_format=torch.contiguous_format) for part in parts)
    return q_absorb, out_absorb


class _SumForward(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, partial: torch.Tensor, group: Group) -> torch.Tensor:
        # Summing in float32 rounds once, and works on backends that lack bfloat16.
        wide = torch.float32 if partial.dtype == torch.bfloat16 else partial.dtype
        return group.all_reduce(partial.to(wide, copy=True)).to(partial.dtype)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return gradient, None


class _SumBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, shared: torch.Tensor, group: Group) -> torch.Tensor:
        ctx.group = group
        return shared.view_as(shared)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return sum_partial(gradient, ctx.group), None


_Sum = Callable[[torch.Tensor, Group], torch.Tensor]
_sum_forward: _Sum = _SumForward.apply
_sum_backward: _Sum = _SumBackward.apply


def sum_partial(partial: torch.Tensor, group: Group) -> torch.Tensor:
    """The sum of a row-parallel layer's outputs. Gradients pass through it."""
    return partial if group.size == 1 else _sum_forward(partial, group)


def share_input(shared: torch.Tensor, group: Group) -> torch.Tensor:
    """Marks a column-parallel layer's input, whose gradient is summed over the group."""
    return shared if group.size == 1 else _sum_backward(shared, group)


def all_reduced(
    group: Group | Callable[[], Group],
) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]:
    """Sums a function's result, or the first item of a tuple, over the group.

    To decorate before `init()` has run, pass a function that returns the group.
    """

    def decorate(function: Callable[_P, _R]) -> Callable[_P, _R]:
        @functools.wraps(function)
        def wrapper(*args: _P.args, **kwargs: _P.kwargs) -> _R:
            members = group() if callable(group) else group
            result: Any = function(*args, **kwargs)
            if not isinstance(result, tuple):
                return cast(_R, sum_partial(result, members))
            rebuild = getattr(result, "_make", type(result))
            return cast(_R, rebuild((sum_partial(result[0], members), *result[1:])))

        return wrapper

    return decorate


def scale_tensors(tensors: Iterable[torch.Tensor], divisor: float) -> None:
    """Divides each tensor in place, as DeepSpeed's function of this name does."""
    tensors = list(tensors)
    if divisor == 0 or not all(t.is_floating_point() or t.is_complex() for t in tensors):
        raise Error("scale_tensors needs floating-point tensors and a divisor other than 0")
    with torch.no_grad():
        for tensor in tensors:
            tensor.div_(divisor)
