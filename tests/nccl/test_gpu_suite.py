"""The GPU suite, from its archive, on the stand-ins."""

import shutil

import pytest

from harness import DIST

ARCHIVE = DIST / "tests/ptlaunch-gpu-suite.tar.gz"


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    folder = tmp_path_factory.mktemp("suite")
    shutil.unpack_archive(ARCHIVE, folder, filter="data")
    yield folder / "ptlaunch-gpu-suite/tests/gpu/suite.py"
    shutil.rmtree(folder)


def test_it_passes(launch, suite, torch):
    # With one GPU, the suite's ranks share it and pose as hosts.
    env = torch.on_stand_ins(4 if torch.age == "newest" else 1, compute=True)
    run = launch(suite, program=torch.python, env=env)
    run.process.wait(900)
    assert "Ran 11 tests" in run.expect().err
    assert run.err.endswith("\nOK\n")


@pytest.mark.parametrize(
    ("gpus", "settings"),
    [(0, {}), (1, {"STANDIN_FAULT": "cuda"}), (1, {})],
    ids=["no GPU", "a broken driver", "kernels that do nothing"],
)
def test_it_fails_where_cuda_is_broken(launch, suite, newest, gpus, settings):
    run = launch(suite, program=newest.python, env=newest.on_stand_ins(gpus, **settings))
    assert "CUDA does not work here" in run.expect(1).err


def test_its_archive_is_small_enough_to_carry():
    assert ARCHIVE.stat().st_size < 60_000_000
