"""ptlaunch.lightning, against real Lightning."""

import json
import os
import re

import pytest

from harness import WORKERS

FOLDER = ["--checkpoint-dir", "saved"]


@pytest.fixture
def fit(launch):
    def start(ranks, *flags, **options):
        env = {"PYTHON_EXEC": f"{os.environ['PTLAUNCH_FRAMEWORKS_PREFIX']}/bin/python"}
        flags = ["--nproc-per-node", ranks, "--local-addr", "127.0.0.1", *flags]
        return launch(*flags, WORKERS / "resuming_lightning.py", json.dumps(options), env=env)

    return start


def starts(job):
    return [int(step) for step in re.findall(r"rank 0 starts at step (\d+)", job.out)]


def ends(job):
    found = sorted(re.findall(r"rank \d ends at .*", job.out))
    assert found, str(job)
    return found


def test_a_job_with_killed_ranks_ends_as_an_undisturbed_job_does(fit):
    undisturbed = fit(2).expect()
    # A step has two batches. Step 4 ends an epoch, and step 6 is in the middle of the next epoch.
    job = fit(2, "--max-restarts", 2, kill=[9, 15]).expect()
    assert starts(job) == [0, 4, 6]
    assert "restored step 6 from memory" in job.err
    assert ends(job) == ends(undisturbed)


def test_a_new_job_resumes_from_the_folder(fit):
    undisturbed = ends(fit(2).expect())
    fit(2, *FOLDER, "--max-restarts", 0, kill=[5]).expect(137)
    assert starts(fit(2, *FOLDER, max_epochs=2).expect()) == [2]
    longer = fit(2, *FOLDER).expect()
    assert "restored step 8 from disk" in longer.err
    assert (starts(longer), ends(longer)) == ([8], undisturbed)
    finished = fit(2, *FOLDER).expect()
    assert (starts(finished), ends(finished)) == ([], undisturbed)


def test_a_job_on_one_device_stops_at_max_steps(fit):
    limits = {"max_epochs": -1, "max_steps": 11}
    undisturbed = ends(fit(1, **limits).expect())
    job = fit(1, *FOLDER, "--max-restarts", 2, kill=[7, 17], **limits).expect()
    assert (starts(job), ends(job)) == ([0, 2, 8], undisturbed)
    finished = fit(1, *FOLDER, **limits).expect()
    assert (starts(finished), ends(finished)) == ([], undisturbed)


def test_the_scripts_own_checkpoint_applies_until_ptlaunch_has_one(fit):
    assert "rank 0 writes step=4.ckpt" in fit(1, max_epochs=1).expect().out
    job = fit(1, "--max-restarts", 1, ckpt_path="own/step=4.ckpt", kill=[13]).expect()
    assert "rank 0 keeps own/step=4.ckpt" in job.out
    assert starts(job) == [4, 6]
    assert "rank 0 writes step=12.ckpt" in job.out


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"strategy": "ddp_fork"}, "needs ptlaunch to start every rank"),
        ({"strategy": "subclass"}, "and not Sharded"),
        ({"fits": 2}, "could not tell this second fit() from the first"),
    ],
)
def test_what_could_not_be_resumed_is_refused(fit, options, error):
    assert error in fit(1, "--max-restarts", 0, **options).expect(1).err
