"""Checkpoints in the launcher's memory, which outlives the workers. No call needs init().

state = {"model": model, "optimizer": optimizer}
done = ptlaunch.checkpoint.restore(state) or 0
for step in range(done + 1, total + 1):
    train_one_step()
    ptlaunch.checkpoint.save(step, state)
ptlaunch.checkpoint.wait()
"""

from __future__ import annotations

import operator
from typing import Any

import torch

from ._checkpoint import clock, link, stateful
from ._checkpoint.describe import Description
from ._checkpoint.load import Loader
from ._checkpoint.load_tensors import TensorLoader
from ._checkpoint.part import Layout
from ._native import Error

__all__ = ["restore", "save", "wait"]


def save(step: int, state: Any) -> None:
    """Saves this rank's `state` and its random state, and returns as soon as they are copied.

    `state` is a dict of tensors, DTensors, plain values, and objects that have `state_dict()`.
    Every rank must save the same steps. The call first waits until the save before it is safe.
    """
    if not hasattr(step, "__index__"):
        raise Error(
            f"save() takes a whole number and then the state, and got a {type(step).__name__} first"
        )
    step = operator.index(step)
    if not 0 <= step < 2**63:
        raise Error(f"the step must be a number from 0 on, and not {step}")
    with clock.saving(step), link.connection() as launcher, torch.no_grad():
        description = Description()
        tree = {
            "state": description.add(state, "", is_root=True),
            "random": description.add(stateful.global_states(description.gpu), "ptlaunch.random"),
            "optimizer_steps": clock.optimizer_steps(),
        }
        layout = Layout(tree, description.tensors, launcher.header_size)
        launcher.header_size = layout.header_size
        layout.fill(launcher.begin(step, layout.size, layout.gpu))
        launcher.end()


def restore(state: Any, *, random_state: bool = True, to_cpu: bool = False) -> int | None:
    """Loads the newest checkpoint into `state`, and returns its step, or None if there is none.

    Tensors and objects are loaded in place, and plain values are replaced in their dict or list.
    If the checkpoint does not fit `state`, the error comes before anything is changed. Checkpoints
    that exist but cannot be used are an error too, so a job never starts from scratch in silence.

    A saved tensor that `state` has no place for is made on its GPU, or with `to_cpu` on the CPU.
    """
    with link.connection() as launcher, torch.no_grad(), launcher.open() as opened:
        if opened is None:
            clock.set_optimizer_steps(0)
            return None
        tensors = TensorLoader(opened, launcher, to_cpu)
        loader, tree = Loader(tensors), tensors.own.tree
        load_state = loader.plan(state, tree["state"], "", is_root=True)
        load_random = loader.plan(None, tree["random"], "ptlaunch.random")
        load_state()
        if random_state:
            stateful.set_global_states(load_random(), tensors.gpu)
        clock.set_optimizer_steps(tree.get("optimizer_steps"))
        return opened.step


def wait() -> None:
    """Returns when the last save is on its replicas, and on disk if the job has a folder."""
    with clock.saving(None), link.connection() as launcher:
        launcher.wait()
