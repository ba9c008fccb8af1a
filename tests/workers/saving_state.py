"""Checks what ptlaunch.checkpoint does with Python's values. The first argument names the scenario."""

import collections
import copy
import math
import pathlib
import random
import sys

import numpy
import pytest
import torch
from torch import nn

import ptlaunch
from ptlaunch.checkpoint import restore, save, wait

Point = collections.namedtuple("Point", "x y")
DTYPES = [
    torch.bool,
    torch.uint8,
    torch.bfloat16,
    torch.float64,
    torch.float8_e4m3fn,
    torch.complex128,
]


def make(seed):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(3, 5), nn.BatchNorm1d(5), nn.Linear(5, 5), nn.Linear(5, 5))
    model[3].weight = model[2].weight
    optimizer = torch.optim.Adam(model.parameters())
    return {
        "model": model,
        "optimizer": optimizer,
        "scheduler": torch.optim.lr_scheduler.MultiStepLR(optimizer, [1, 3]),
        "typed": [(torch.rand(3) * 9).to(dtype) for dtype in DTYPES],
        "odd": {"a.b": torch.rand(()), "a": {"b": torch.rand(0, 2)}, 7: torch.rand(4, 3).t()[::2]},
        "point": Point(torch.rand(1), seed),
        "generators": [
            torch.Generator().manual_seed(seed),
            random.Random(seed),
            numpy.random.default_rng(seed),
        ],
        "plain": None,
    }


def train(state):
    state["optimizer"].zero_grad()
    state["model"](torch.randn(4, 3)).square().sum().backward()
    state["optimizer"].step()
    state["scheduler"].step()


def outlook(state):
    """Everything that a state's future depends on, as text."""
    train(state)
    of_torch, of_python, of_numpy = state["generators"]
    drawn = [torch.rand(1, generator=of_torch), of_python.random(), of_numpy.random()]
    drawn += [torch.rand(1), random.random(), numpy.random.rand()]
    torch.set_printoptions(precision=17)
    return repr(
        [
            drawn,
            *(
                v.state_dict() if hasattr(v, "state_dict") else v
                for k, v in state.items()
                if k != "generators"
            ),
        ]
    )


def values():
    plain = [None, True, 2**80, math.inf, -0.0, "é\0\udc80", b"", b"\xff", (1, [2]), {3}, 1j]
    plain += [{1: "a", "1": "b", (1, 2): {"tensor": "c"}}, collections.deque([1], maxlen=2)]
    plain += [
        numpy.float32(0.1),
        numpy.eye(2).T[:1],
        torch.half,
        torch.Size([2]),
        pathlib.Path("a"),
    ]
    assert restore(make(0)) is None
    for step in (0, 2):  # At step 0 the optimizer has not stepped.
        saved = make(1) | {"plain": plain}
        for _ in range(step):
            train(saved)
        save(step, saved)
        expected = outlook(saved)
        loaded = make(2)
        if step == 0:
            train(loaded)
        weight = loaded["model"][0].weight
        assert restore(loaded) == step
        assert weight is loaded["model"][0].weight
        assert outlook(loaded) == expected
    only_model = {"model": make(3)["model"]}
    assert restore(only_model) == 2
    assert "optimizer" not in only_model
    wait()


class Counts:
    def __init__(self):
        self.seen, self.last = collections.defaultdict(list), Point(0, 0)

    def state_dict(self):
        return vars(self)

    def load_state_dict(self, state):
        vars(self).update(state)


def shared_memory():
    def start():
        model = nn.Linear(2, 2)
        return {
            "best": model.state_dict(),
            "model": model,
            "same": model.bias.data,
            "history": torch.empty(0),
            "wide": torch.zeros(1).expand(2),
            "nested": None,
            "counts": Counts(),
        }

    saved = start()
    saved["best"] = {name: tensor + 1 for name, tensor in saved["best"].items()}
    saved["counts"].seen["a"].append(1)
    saved |= {
        "history": torch.ones(3),
        "wide": torch.arange(2.0),
        "nested": collections.defaultdict(int),
    }
    save(1, saved)
    loaded = start()
    restore(loaded)
    assert loaded["model"].weight.equal(saved["model"].weight)
    assert loaded["best"]["weight"].equal(saved["best"]["weight"])
    assert (loaded["history"].tolist(), loaded["wide"].tolist(), loaded["nested"][5]) == (
        [1] * 3,
        [0, 1],
        0,
    )
    assert loaded["same"].data_ptr() == loaded["model"].bias.data_ptr()
    assert (loaded["counts"].seen["a"], loaded["counts"].seen["b"], loaded["counts"].last.x) == (
        [1],
        [],
        0,
    )


def mistakes():
    save(5, make(1))
    for change, message in [
        (
            lambda s: s["model"].append(nn.Linear(5, 5)),
            "checkpoint lacks model.4.weight, model.4.bias",
        ),
        (lambda s: s["model"].pop(3), "has changed: it lacks model.3.weight"),
        (
            lambda s: s["model"].double(),
            r"model.0.weight is float64 \[5, 3\], and was saved as float32",
        ),
        (lambda s: s.update(point=Point(torch.rand(2), 0)), r"point.0 is float32 \[2\], and was"),
        (
            lambda s: s.update(optimizer=torch.optim.SGD(s["model"].parameters())),
            "is SGD, and was saved as Adam",
        ),
        (
            lambda s: s.update(optimizer=torch.optim.Adam(s["model"][0].parameters())),
            r"has 2 parameters in its groups, and had 7",
        ),
        (lambda s: s.update(ema=nn.Linear(1, 1)), "the checkpoint lacks ema"),
        (
            lambda s: s.update(plain=torch.rand(1)),
            "plain is of type Tensor, and was saved as NoneType",
        ),
    ]:
        state = make(2)
        change(state)
        before = copy.deepcopy(state["model"].state_dict())
        with pytest.raises(ptlaunch.Error, match=message):
            restore(state)
        torch.testing.assert_close(state["model"].state_dict(), before, rtol=0, atol=0)
    for step, state, message in [
        (6, {"a": [print]}, "cannot save a.0, whose type is builtin_function_or_method"),
        (6, {"a": torch.eye(2).to_sparse()}, "cannot save a, which is a sparse"),
        (6, torch.eye(2), "must be a dict"),
        ({}, 6, "takes a whole number and then the state"),
        (-1, {}, "from 0 on"),
        (4, {}, "step 4 comes after step 5"),
    ]:
        with pytest.raises(ptlaunch.Error, match=message):
            save(step, state)
    assert restore(make(2)) == 5


def divided_by_hand():
    state = {"model": nn.Linear(2, 2)}  # Each rank has weights of its own.
    if len(sys.argv) > 2:
        state = state["model"].state_dict()
    restore(state)
    save(1, state)


globals()[sys.argv[1]]()
print("passed")
