"""A Lightning callback that saves to ptlaunch.checkpoint, and resumes from there by itself.

trainer = lightning.Trainer(callbacks=[ptlaunch.lightning.Checkpoints(every_n_steps=10)])
trainer.fit(model, data)
"""

from __future__ import annotations

import collections
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer, callbacks, strategies

from . import checkpoint
from ._checkpoint import stateful
from ._native import Error

__all__ = ["Checkpoints"]


class Checkpoints(Callback):
    """Saves every `every_n_steps` optimizer steps and at the end of fit(), and resumes in fit().

    fit()'s `ckpt_path` applies only if ptlaunch has no checkpoint. Hyperparameters are not saved,
    since the script builds the model itself. A process can use the callback for one fit() only.

    A resumed job matches an undisturbed job bit for bit on two conditions. The data must be a
    function of the step, or come from a loader that has a length and state_dict(), because Lightning
    starts any other loader from its first batch. DDP needs find_unused_parameters=True, because it
    otherwise sums the gradients in another order in a process's first step than in later steps.
    """

    _has_trained = False  # Shared by the instances, as the job's checkpoints are.

    def __init__(self, every_n_steps: int) -> None:
        if every_n_steps < 1:
            raise Error(f"every_n_steps must be at least 1, and not {every_n_steps}")
        self._every_n_steps = every_n_steps
        self._saved_step = 0
        self._ckpt_path: Any = None
        # What was restored, until training reaches the place at which it was saved.
        self._random_state: dict[str, Any] | None = None

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage != "fit" or trainer.fast_dev_run:
            return
        _check(trainer)
        if Checkpoints._has_trained:
            raise Error(
                "a job has one series of checkpoints, so a restart could not tell this second fit() "
                "from the first; give Checkpoints to one fit() only, or run each as its own job"
            )
        Checkpoints._has_trained = True
        connector: Any = trainer._checkpoint_connector

        def resume_start(path: Any, **options: Any) -> None:
            del connector.resume_start
            self._ckpt_path = path
            if saved := self._restore(trainer):
                connector._loaded_checkpoint = saved
            else:
                connector.resume_start(path, **options)

        connector.resume_start = resume_start

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.fast_dev_run:
            return
        if any(hasattr(optimizer, "consolidate_state_dict") for optimizer in trainer.optimizers):
            raise Error("Checkpoints cannot save a ZeroRedundancyOptimizer; use a plain optimizer")
        self._saved_step = trainer.global_step
        # ModelCheckpoint never deletes this file. Set earlier, it would be logged as restored.
        trainer._checkpoint_connector._ckpt_path = self._ckpt_path
        loop: Any = trainer.fit_loop.epoch_loop
        if loop.batch_progress.is_last_batch:  # A finished job has been given more epochs.
            self._finish_resuming(trainer, is_mid_epoch=False)
        train_one_batch = loop.advance

        # No hook runs between two batches. At on_train_batch_end, the module's own hook, validation
        # and the epoch's end are still to come. At on_train_batch_start, the loader has moved on.
        def advance(*arguments: Any) -> None:
            self._finish_resuming(trainer, is_mid_epoch=True)
            # This holds only just after an optimizer step, so no gradients are half accumulated.
            if trainer.global_step // self._every_n_steps > self._saved_step // self._every_n_steps:
                self._save(trainer)
            train_one_batch(*arguments)

        loop.advance = advance

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.fast_dev_run:
            return
        del trainer.fit_loop.epoch_loop.advance
        if trainer.global_step > self._saved_step:
            self._save(trainer)
        checkpoint.wait()

    def _save(self, trainer: Trainer) -> None:
        # Trainer.save_checkpoint() would reach a CheckpointIO on rank 0 only.
        saved = trainer._checkpoint_connector.dump_checkpoint(weights_only=False)
        for owner in _hparams_owners(trainer):
            saved.pop(owner.CHECKPOINT_HYPER_PARAMS_KEY, None)
            saved.pop(owner.CHECKPOINT_HYPER_PARAMS_TYPE, None)
        state = {
            "lightning": saved,
            "module_versions": getattr(saved["state_dict"], "_metadata", None),
            "should_stop": trainer.should_stop,
            "random": stateful.global_states(),
        }
        checkpoint.save(trainer.global_step, state)
        self._saved_step = trainer.global_step

    def _restore(self, trainer: Trainer) -> Any:
        """Returns the newest checkpoint in Lightning's form, or None."""
        state: dict[str, Any] = {"lightning": None}
        step = checkpoint.restore(state, random_state=False, to_cpu=True)
        if step is None:
            return None
        if (saved := state["lightning"]) is None:
            raise Error(f"step {step} was not saved by Checkpoints; use another --checkpoint-dir")
        saved["state_dict"] = collections.OrderedDict(saved["state_dict"])
        saved["state_dict"]._metadata = state["module_versions"]
        for owner in _hparams_owners(trainer):
            saved[owner.CHECKPOINT_HYPER_PARAMS_KEY] = dict(owner.hparams)
        trainer.should_stop = state["should_stop"]
        self._random_state = state["random"]
        return saved

    def _finish_resuming(self, trainer: Trainer, is_mid_epoch: bool) -> None:
        if self._random_state is None:
            return
        # Lightning expects a checkpoint from the middle of a hook. While it counts as restarting, it
        # steps some schedulers twice and others not at all. Our checkpoints leave nothing to redo.
        trainer.fit_loop.on_iteration_done()
        trainer.fit_loop.epoch_loop.restarting = False
        # This callback has no saved state, and Lightning does not start a resumed epoch again.
        for callback in trainer.callbacks:
            if is_mid_epoch and isinstance(callback, callbacks.GradientAccumulationScheduler):
                callback.on_train_epoch_start(trainer)
        # This comes last, since the hooks and the loader draw random numbers as they start.
        stateful.set_global_states(self._random_state)
        self._random_state = None


def _hparams_owners(trainer: Trainer) -> list[Any]:
    return [owner for owner in (trainer.lightning_module, trainer.datamodule) if owner is not None]


def _check(trainer: Trainer) -> None:
    # Subclasses are refused too: DeepSpeed's strategy is one, and each rank holds only a shard.
    kind = type(trainer.strategy)
    if kind not in (strategies.DDPStrategy, strategies.SingleDeviceStrategy):
        raise Error(
            f"Checkpoints supports DDPStrategy and SingleDeviceStrategy, and not {kind.__name__}; "
            "use Lightning's ModelCheckpoint with this strategy"
        )
    if getattr(trainer.strategy, "_start_method", "popen") != "popen":
        raise Error('Checkpoints needs ptlaunch to start every rank; use strategy="ddp"')
    tuners = callbacks.BatchSizeFinder, callbacks.LearningRateFinder
    if any(isinstance(callback, tuners) for callback in trainer.callbacks):
        raise Error(
            "tuning would discard what Checkpoints restores; tune with a Trainer of its own"
        )
