"""The data and tensor streams: under activation checkpointing, and saved and restored."""

import contextlib
import io
import random

import numpy as np
import pytest
import torch
from torch.nn.functional import dropout
from torch.utils.checkpoint import checkpoint

import ptlaunch

BOTH_KINDS = pytest.mark.parametrize("reentrant", [False, True])


@pytest.fixture
def ctx(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    with ptlaunch.init(device="cpu", seed=1) as context:
        yield context


def draw(ctx):
    def numbers():
        return [random.gauss(0, 1), np.random.randn(), torch.rand(1).item()]

    with ctx.tensor_rng():
        own = numbers()
    return own + numbers()


def block(ctx, x):
    with ctx.tensor_rng():
        x = dropout(x * random.random(), 0.3)
    return dropout(x.sin(), 0.3)


def train(ctx, run, around=contextlib.nullcontext):
    """Two micro-batches of two layers, whose backward passes come late, as in a pipeline."""
    ctx.seed()
    inputs = [torch.ones(64, requires_grad=True) for _ in range(2)]
    with around():
        outputs = [run(block, ctx, run(block, ctx, x)) for x in inputs]
    for y in outputs:
        y.sum().backward()
    return [x.grad.tolist() for x in inputs], draw(ctx)


def directly(function, *args):
    return function(*args)


@BOTH_KINDS
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("inside", [False, True])
def test_checkpoint_changes_neither_the_gradients_nor_later_numbers(ctx, reentrant, inside):
    def once(function, *args):
        return ctx.checkpoint(function, *args, use_reentrant=reentrant)

    def nested(function, *args):
        return once(once, function, *args)

    around = ctx.tensor_rng if inside else contextlib.nullcontext
    assert train(ctx, once, around) == train(ctx, nested, around) == train(ctx, directly, around)


@BOTH_KINDS
def test_pytorchs_checkpoint_is_refused_with_the_remedy(ctx, reentrant):
    def dropping(x):
        with ctx.tensor_rng():
            return dropout(x, 0.5)

    y = checkpoint(dropping, torch.ones(64, requires_grad=True), use_reentrant=reentrant)
    with pytest.raises(ptlaunch.Error, match=r"Call ctx.checkpoint\(\)"):
        y.sum().backward()


@BOTH_KINDS
def test_a_block_that_sets_the_streams_itself_excuses_no_other_block(ctx, reentrant):
    def dropping(x, prepare):
        prepare()
        with ctx.tensor_rng():
            return dropout(x, 0.5)

    state = ctx.get_rng_state()
    for prepare in (lambda: ctx.seed(5), lambda: ctx.set_rng_state(state)):
        x = torch.ones(64, requires_grad=True)
        y = checkpoint(dropping, x, prepare, use_reentrant=reentrant)
        y.sum().backward()
        assert x.grad.equal(y)
        careless = checkpoint(dropping, x, lambda: None, use_reentrant=reentrant)
        with pytest.raises(ptlaunch.Error):
            checkpoint(dropping, careless, prepare, use_reentrant=reentrant).sum().backward()


@BOTH_KINDS
@pytest.mark.filterwarnings("error")
def test_what_recomputes_no_draw_is_not_refused(ctx, reentrant):
    def noisy(gradient):
        with ctx.tensor_rng():
            torch.rand(1)
        return gradient

    def no_dropout(x):
        with ctx.tensor_rng():
            y = dropout(x, 0.0).sin()
        if y.requires_grad:
            y.register_hook(noisy)
        return y

    x = torch.zeros(4, requires_grad=True)
    checkpoint(no_dropout, x, use_reentrant=reentrant).sum().backward()
    assert x.grad.tolist() == [1] * 4


@pytest.mark.parametrize("restores", [False, True])
def test_another_librarys_checkpoint_gets_a_warning_unless_it_restores(ctx, recwarn, restores):
    class Recompute(torch.autograd.Function):
        @staticmethod
        def forward(node, x):
            node.state = ctx.get_rng_state()
            return block(ctx, x)

        @staticmethod
        def backward(node, gradient):
            if restores:
                ctx.set_rng_state(node.state)
            with torch.enable_grad():
                return block(ctx, gradient)

    x = torch.ones(64, requires_grad=True)
    y = Recompute.apply(x)
    y.sum().backward()
    assert x.grad.equal(y) == restores
    assert ["ctx.checkpoint()" in str(w.message) for w in recwarn] == [True] * (not restores)


def test_both_streams_survive_torch_save(ctx):
    draw(ctx)
    file = io.BytesIO()
    with ctx.tensor_rng():
        torch.save(ctx.get_rng_state(), file)
    expected = draw(ctx)
    ctx.seed(99)
    ctx.set_rng_state(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert draw(ctx) == expected


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda state: torch.get_rng_state(), "needs what get_rng_state"),
        (lambda state: state | {"version": 2}, "has version 2"),
        (lambda state: state | {"tensor": None}, "nothing for cpu, numpy, python"),
        (lambda state: state | {"tensor": state["data"] | {"cpu": torch.ones(1)}}, "damaged"),
    ],
)
def test_a_bad_state_is_refused_and_changes_nothing(ctx, spoil, message):
    bad = spoil(ctx.get_rng_state())
    draw(ctx)
    expected = draw(ctx)
    ctx.seed()
    draw(ctx)
    with pytest.raises(ptlaunch.Error, match=message):
        ctx.set_rng_state(bad)
    assert draw(ctx) == expected
