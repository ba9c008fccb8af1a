import os
from pathlib import Path

import pytest

from harness import ROOT, stand_in_gpus


class Torch:
    """One of PyPI's CUDA builds of PyTorch."""

    def __init__(self, age):
        self.age = age
        self.python = Path(os.environ[f"PTLAUNCH_{age.upper()}_TORCH"], "bin/python")

    def on_stand_ins(self, gpus, compute=False, **settings):
        """The variables for a job. Kernels do nothing, unless `compute` is set."""
        return stand_in_gpus(
            gpus,
            PYTHON_EXEC=self.python,
            LD_PRELOAD="libcuda.so.1 libnccl.so.2",
            PYTHONPATH=ROOT / "tests/standins/compute" if compute else None,
            OMP_NUM_THREADS=1,
            **settings,
        )


@pytest.fixture(params=["newest", "oldest"])
def torch(request):
    return Torch(request.param)


@pytest.fixture
def newest():
    return Torch("newest")


@pytest.fixture
def oldest():
    return Torch("oldest")
