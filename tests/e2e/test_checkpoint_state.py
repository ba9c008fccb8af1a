"""ptlaunch.checkpoint with PyTorch's models, optimizers and DTensors."""

import json
import sys

import pytest
import safetensors.torch

from checkpoints import RESUMING
from harness import DIST, ROOT, TORCHRUN, WORKERS, weights

STATE = WORKERS / "saving_state.py"
FOLDER = ["--checkpoint-dir", "saved"]
ONE_THREAD = {"OMP_NUM_THREADS": 1}
NO_LAUNCHER = {"PYTHONPATH": DIST / "python", "PTLAUNCH_CHECKPOINT_DIR": "saved"}


@pytest.mark.parametrize("scenario", ["values", "shared_memory", "mistakes"])
def test_python_values(launch, scenario):
    assert launch(STATE, scenario).expect().out == "passed\n"


def test_the_files_need_no_ptlaunch_to_write_or_to_read(launch, tmp_path):
    launch(STATE, "values", program=sys.executable, env=NO_LAUNCHER).expect()
    manifest = json.loads((tmp_path / "saved/step-2/manifest.json").read_text())
    assert (manifest["version"], manifest["step"], manifest["world_size"]) == (1, 2, 1)
    tensors = safetensors.torch.load_file(tmp_path / "saved/step-2" / manifest["files"][0]["name"])
    assert tensors["model.0.weight"].shape == tensors["optimizer.state.0.exp_avg"].shape == (5, 3)
    assert tensors["model.1.num_batches_tracked"].item() == tensors["optimizer.state.0.step"] == 2


def test_the_example_loses_a_rank_and_ends_as_under_torchrun_without_a_loss(launch):
    example = [ROOT / "examples/train_resumable.py", "--steps", 20]
    run = launch(
        "--nproc-per-node", 3, "--max-restarts", 1, "--preload", *example, "--lose-rank-at", 12
    )
    assert "restored step 11 from memory" in run.expect().err
    torchrun = ["--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", 3, *example]
    undisturbed = launch(*torchrun, program=TORCHRUN, env=NO_LAUNCHER).expect()
    assert len(weights(run)) == 3
    assert weights(run) == weights(undisturbed)


@pytest.mark.parametrize("kind", ["ddp", "fsdp", "tp"])
def test_a_job_saved_on_4_ranks_resumes_on_2(launch, kind):
    def run(ranks, steps):
        return launch(
            "--nproc-per-node", ranks, *FOLDER, *RESUMING, kind, steps, env=ONE_THREAD
        ).expect()

    saved, loaded = run(4, 3), run(2, 3)
    assert "restored step 3 from disk" in loaded.err
    assert weights(loaded)[1] == weights(saved)[0]
    if kind == "fsdp":
        # The optimizer's state serves to train on, and a job can grow too.
        assert weights(run(2, 5))[0] == weights(run(3, 5))[2] != weights(saved)[0]


def test_weights_that_a_script_has_divided_itself_are_not_divided_anew(launch):
    launch("--nproc-per-node", 2, *FOLDER, STATE, "divided_by_hand").expect()
    run = launch(*FOLDER, STATE, "divided_by_hand").expect(1)
    assert "model.weight differs between ranks 0 and 1" in run.err


def test_other_tensors_that_differ_between_ranks_get_a_warning(launch):
    launch("--nproc-per-node", 2, *FOLDER, STATE, "divided_by_hand", "bare").expect()
    run = launch(*FOLDER, STATE, "divided_by_hand", "bare").expect()
    assert run.err.count("warning: weight differs between ranks 0 and 1") == 1
