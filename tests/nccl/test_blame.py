"""Whom a job blames on PyTorch's NCCL backend."""

import json
import re

import pytest

import faults
from harness import WORKERS, c10d, wait_until

FOUR = ["--nproc-per-node", 4, "--preload"]


def test_a_timeout_names_the_culprit_before_pytorch_aborts(launch, torch, port, tmp_path):
    kinds = {"newest": ["backward", "swapped", "gil"], "oldest": ["three_groups", "skipped"]}
    plan = [(fault, index + 1) for index, fault in enumerate(kinds[torch.age])]
    nodes = faults.start([launch, launch], port, "nccl", plan, env=torch.on_stand_ins(4))
    found = faults.outcomes(nodes, tmp_path, plan)
    faults.expect_culprits(found)
    assert {(o.cause["kind"], o.generation["failed_ranks"]) for o in found} == {("hang", 0)}
    assert [node.process.returncode for node in nodes] == [76, 76]


def test_stacks_show_the_autograd_thread_and_each_groups_position(launch, oldest, port):
    env = oldest.on_stand_ins(4, TIMEOUT=600)
    job = launch(*c10d(port, 1), *FOUR, WORKERS / "faulty.py", "nccl", "backward:2", env=env)

    def diagnosed():
        asked = launch("stacks", f"127.0.0.1:{port}")
        asked.process.wait()
        # Stacks are taken a moment before the records, so both must show the hang.
        stuck = r"#7 of group world, where 3 ranks wait; it is at faulty.py:\d+ in backward"
        return re.search(stuck, asked.out) and asked.out

    lines = wait_until(diagnosed, job.__str__).splitlines()
    assert "in backward (verdict: never_arrived)" in lines[0]
    assert lines[1].startswith("  rank 2 ")
    assert lines[2].endswith(" in backward")
    assert lines[lines.index("Collectives:") + 1 :][:3] == [
        "  group world",
        "    rank 2: last queued barrier #6",
        "    ranks 0-1, 3: waiting in all_reduce #7",
    ]
    found = json.loads(launch("stacks", "--json", f"127.0.0.1:{port}").expect().out)
    assert (found["verdict"], found["suspects"]) == ("never_arrived", [2])
    job.stop()


def test_a_script_that_handles_nccl_errors_gets_the_verdict_and_goes_on(launch, oldest):
    env = oldest.on_stand_ins(4, TORCH_NCCL_ASYNC_ERROR_HANDLING=0)
    job = launch(*FOUR, WORKERS / "faulty.py", "nccl", "loader:2", env=env)
    job.wait_for("so the job is left running")
    assert "warning: an NCCL collective timed out; rank 2 (" in job.err
    assert "4 ranks were stopped" in job.stop().err


def test_a_rank_that_is_30_ms_late_is_named(launch, torch, tmp_path):
    worker = [WORKERS / "paced.py", "late", "nccl", 100]
    launch(*FOUR, "--report", "report", *worker, env=torch.on_stand_ins(4)).expect()
    (found,) = json.loads((tmp_path / "report").read_text())["stragglers"]
    print(found)
    assert (found["rank"], found["lag"]) == (3, pytest.approx(0.03, rel=0.2))
