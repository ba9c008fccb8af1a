"""The Python package and --preload, on PyTorch's NCCL backend."""

import re

import pytest

from harness import ROOT, WORKERS

FOUR = ["--nproc-per-node", 4]


def run_scenarios(launch, torch, *names):
    job = launch(*FOUR, WORKERS / "on_nccl.py", *names, env=torch.on_stand_ins(4))
    assert job.expect().out == "checked\n" * 4


@pytest.mark.parametrize(
    "scenario",
    [
        "cpu_groups_connect_on_first_use",
        "our_world_can_be_split",
        "part_of_a_bound_world_can_be_divided",
    ],
)
def test_process_groups(launch, torch, scenario):
    run_scenarios(launch, torch, scenario)


def test_binding_and_late_connections_take_nothing_away(launch, oldest):
    """The newest PyTorch binds every world itself, which rules out the first two in any script."""
    run_scenarios(
        launch,
        oldest,
        "some_ranks_alone_can_make_a_group_after_init",
        "ranks_may_share_gpus_across_groups",
        "a_send_need_not_wait_if_gloo_connects_at_once",
    )


@pytest.mark.parametrize(
    ("example", "flag"), [("train_tp_dp.py", "--tp"), ("train_mics.py", "--mics-shard-size")]
)
def test_the_examples_finish_on_asynchronous_streams(launch, newest, example, flag):
    """The GPU suite checks their losses, but there each operator waits for its stream."""
    script = [WORKERS / "gpu_job.py", "example", ROOT / "examples" / example, "--steps", 20]
    job = launch(*FOUR, flag, 2, "--preload", *script, env=newest.on_stand_ins(4))
    assert job.expect().out.count("it ran on nccl") == 4


def test_with_datasets_preloaded_each_rank_gets_its_own_data(launch, newest, tmp_path):
    # datasets names the cache file of a transform that it cannot hash by a random number. The
    # second rank waits, so that it would find the first rank's file.
    (tmp_path / "job.py").write_text("""
import os, pathlib, sys, time
assert "datasets" in sys.modules
import datasets
rank = int(os.environ["RANK"])
if rank == 0:
    datasets.Dataset.from_dict({"x": [1, 2]}).save_to_disk("data")
while rank and not os.path.exists("mapped"):
    time.sleep(0.01)
class Shift:
    def __call__(self, row): return {"x": row["x"] + 100 * rank}
    def __reduce__(self): raise TypeError("it holds a connection")
print(f"rank {rank} has {list(datasets.load_from_disk('data').map(Shift())['x'])}\\n", end="")
pathlib.Path("mapped").touch()
""")
    env = newest.on_stand_ins(2, HF_HUB_OFFLINE=1)
    job = launch("--nproc-per-node", 2, "--preload=datasets", "job.py", env=env).expect()
    assert re.findall("rank .*", job.out) == ["rank 0 has [1, 2]", "rank 1 has [101, 102]"]
