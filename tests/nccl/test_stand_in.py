"""What the other tests rely on: under PyTorch, the stand-in behaves as NCCL does."""

import re
import signal

import pytest

from harness import WORKERS

PLAIN = WORKERS / "plain_nccl.py"


def test_collectives_are_asynchronous_connect_late_and_move_data(launch, torch):
    job = launch("--nproc-per-node", 3, PLAIN, "behaviours", env=torch.on_stand_ins(3))
    assert job.expect().out == "checked\n" * 3


@pytest.mark.parametrize(
    ("peer", "error"), [("leaves", "remote process exited"), ("stalls", "(?i)timed out|timeout")]
)
def test_pytorchs_watchdog_ends_a_deserted_rank(launch, torch, peer, error):
    env = torch.on_stand_ins(2, TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC=100)
    worker = [PLAIN, "deserted", peer]
    # With these flags ptlaunch cannot confirm the error, and so leaves the abort to the watchdog.
    flags = ["--nproc-per-node", 2, "--observe", "off", "--store", "worker"]
    job = launch(*flags, *worker, env=env, through=["prlimit", "--core=0"])
    assert re.search(error, job.expect(128 + signal.SIGABRT).err)
    assert re.search(r"As a result, rank 0 .* was killed by SIGABRT", job.err)
