"""Cutting weights for tensor parallelism, and summing the partial results."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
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
    # Several projections in one weight, which no single cut divides rightly. These are an error.
    fused: Sequence[str] = ()
    # A part must start the name or follow a dot, so that "o_proj" does not match "audio_proj".
    anchored: bool = False

    def kind_of(self, name: str) -> str | None:
        """The name of the first list that matches."""
        dot = "." if self.anchored else ""
        for kind in ("whole", "fused", "row", "column"):
            if any(dot + part in dot + name for part in getattr(self, kind)):
                return kind
        return None


# As upstream, this also cuts output_norm, the router ffn_gate_inp, and experts by their first axis.
KTRANSFORMERS = Rules(
    row=("ffn_down", "attn_output"), column=("ffn_gate", "ffn_up", "attn_q_b", "output")
)


def _parameters_of(*layers: str) -> tuple[str, ...]:
    return tuple(f"{layer}.{parameter}" for layer in layers for parameter in ("weight", "bias"))


# Hugging Face's names, and then Meta's. The embeddings, the output layer and the norms stay whole.
LLAMA = Rules(
    row=_parameters_of("o_proj", "down_proj", "attention.wo", "feed_forward.w2"),
    column=_parameters_of(
        *("q_proj", "k_proj", "v_proj", "gate_proj", "up_proj"),
        *("attention.wq", "attention.wk", "attention.wv", "feed_forward.w1", "feed_forward.w3"),
    ),
    fused=("qkv_proj.", "kv_proj.", "gate_up_proj"),
    anchored=True,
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
    kind = rules.kind_of(name)
    if place.size == 1 or weight.shape == (1,) or kind == "whole":
        return weight
    if kind is None:
        if (rules.row, rules.column) == (KTRANSFORMERS.row, KTRANSFORMERS.column) and LLAMA.kind_of(
            name
        ):
            warnings.warn(
                "ptlaunch: the default rules do not match this model's Llama-style names, so its weights stay whole; pass rules=LLAMA",
                stacklevel=2,
            )
        return weight
    if kind == "fused":
        raise Error(f"{name} holds several projections; split it, and slice each part")
    if weight.dim() == 0:
        raise Error(f"{name}: a scalar cannot be cut")
    if kind == "row" and weight.dim() == 1:
        return weight
    return _cut(weight, -1 if kind == "row" else 0, place, name)


def slice_weights(
    weights: Mapping[str, torch.Tensor] | Iterable[tuple[str, torch.Tensor]],
    place: Place,
    rules: Rules = KTRANSFORMERS,
) -> dict[str, torch.Tensor]:
    """`slice_weight` for a model's `state_dict()` or `named_parameters()`.

    It warns if the rules match nothing, since every rank would then keep the whole model.
    """
    named = dict(weights)
    if named and not any(rules.kind_of(name) in ("row", "column", "fused") for name in named):
        warnings.warn(
            f"ptlaunch: the rules match none of this model's {len(named)} weights, so all stay whole. Its names include {', '.join(list(named)[:3])}",
            stacklevel=2,
        )
    return {name: slice_weight(name, weight, place, rules) for name, weight in named.items()}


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
