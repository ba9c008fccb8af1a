"""What ptlaunch report concludes from a long job, whose history is made up."""

import json

import pytest

from stories import Story


def explain(launch, tmp_path, story):
    story.write(tmp_path / "history.jsonl")
    return json.loads(launch("report", "history.jsonl", "--json").expect().out)


def test_the_checkpoint_interval_follows_from_the_fault_rate(launch, tmp_path):
    story = Story(4, preload="auto")
    for _ in range(4):
        story.generation("worker_signalled", "gpu-1", training=7200, saving=4, saves=2)
    (advice,) = explain(launch, tmp_path, story)["advice"]
    # The square root of 2 x 2 s x 7,200 s.
    assert "the best interval is about 170 steps (2 min 50 s of training)" in advice
    assert advice.startswith("Save more often: the interval between saves was 2400 to 3600 steps")


def test_the_steps_after_the_last_save_do_not_lengthen_the_scripts_interval(launch, tmp_path):
    # The script saves every 100 steps, which is the best interval, and fails just before a save.
    story = Story(4, preload="auto")
    story.generation("worker_signalled", "gpu-1", training=199, saving=25, saves=1)
    (advice,) = explain(launch, tmp_path, story)["advice"]
    assert advice.startswith("Keep saving as often: the interval between saves was 100 to 199")


@pytest.mark.parametrize(("stalled", "change"), [(5, "fewer seconds"), (30, "--startup-timeout")])
def test_the_advice_on_hangs_names_the_timeout_that_ended_them(launch, tmp_path, stalled, change):
    story = Story(4, preload="auto", hang_timeout=4)
    for _ in range(3):
        story.generation("hang", "gpu-1", training=10, stalled=stalled)
    (advice,) = explain(launch, tmp_path, story)["advice"]
    assert [c for c in ("fewer seconds", "--startup-timeout") if c in advice] == [change]


def test_a_restarts_start_and_repeated_steps_are_charged_to_the_failure_before(launch, tmp_path):
    story = Story(4)
    story.generation("hang", "gpu-1", starting=50, training=1000, stalled=900, stopping=60)
    story.generation("node_lost", "gpu-2", starting=60, redoing=200, training=1000, stalled=15)
    story.generation(None, waiting=400, starting=70, redoing=100, training=1000, stopping=5)
    found = explain(launch, tmp_path, story)
    assert [(loss["kind"], loss["time"]["wall"]) for loss in found["losses"]] == [
        ("hang", 900 + 60 + 60 + 200),
        ("node_lost", 15 + 400 + 70 + 100),
    ]
    assert [(host["host"], host["should_be_reported"]) for host in found["hosts"]] == [
        ("gpu-2", True),
        ("gpu-1", False),
    ]
    changes = [
        "ptlaunch.checkpoint",
        "--hang-timeout auto",
        "--preload=auto",
        "a spare",
        "--shutdown",
    ]
    assert len(found["advice"]) == len(changes)
    for change, advice in zip(changes, found["advice"], strict=True):
        assert change in advice


@pytest.mark.parametrize(
    ("slurm_nodes", "option"),
    [(["n1", "n2"], "sbatch --exclude=n1,n2"), ([None, None], "--exclude gpu-1@gpu-2")],
)
def test_evicted_hosts_are_excluded_by_the_names_that_the_scheduler_knows(
    launch, tmp_path, slurm_nodes, option
):
    story = Story(4)
    for host, slurm_node in zip(["gpu-1", "gpu-2"], slurm_nodes, strict=True):
        story.evict(host, slurm_node)
    story.generation(None, training=1000)
    (advice,) = explain(launch, tmp_path, story)["advice"]
    assert advice.endswith(f"submit jobs with {option}")


def test_a_job_that_lost_little_gets_no_advice(launch, tmp_path):
    story = Story(4)
    story.generation(None, starting=50, training=50000, saving=100, saves=50)
    assert explain(launch, tmp_path, story)["advice"] == []
