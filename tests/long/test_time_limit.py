"""SLURM's time limit, which takes over a minute to come."""

import shlex

from harness import PTLAUNCH, sh

CLUSTER = [3, "--slurm"]


def test_the_warning_and_the_limit_each_arrive_once(hosts, tmp_path):
    worker = sh(
        "trap 'echo warned >>log' USR1; trap 'sleep 1; echo saved >>log; exit' TERM; while :; do sleep 1; done"
    )
    options = [
        "--wait",
        "-N3",
        "--time=1",
        "--signal=USR1@30",
        "--wrap",
        shlex.join(map(str, ["exec", PTLAUNCH, "--max-restarts", 3, *worker])),
    ]
    assert hosts.launch("head", *options, program="sbatch").process.wait() != 0
    assert (tmp_path / "log").read_text().split() == ["warned"] * 3 + ["saved"] * 3
