"""Runs every shell example of the README and the tutorial, on a cluster with the hosts that they name."""

import re
import sys
from pathlib import Path

from harness import DIST, ROOT

CLUSTER = [3, "--slurm", "--ssh"]
# ./dev's own commands are what runs this test, and test_packages.py covers pip.
ELSEWHERE = ("./dev ", "pip install ")


def run_examples(hosts, tmp_path, page, **env):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "dist").symlink_to(DIST)
    env = {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin", "PYTHON_EXEC": None} | env
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(), re.S)
    lines = [
        line
        for line in "".join(blocks).replace("\\\n", "").splitlines()
        if not line.startswith(ELSEWHERE)
    ]
    assert sum("ptlaunch " in line for line in lines) >= 5
    return hosts.launch("head", "-exc", "\n".join(lines), program="bash", env=env).expect()


def test_the_readmes_examples_run(hosts, tmp_path):
    out = run_examples(hosts, tmp_path, "README.md", PTLAUNCH_PRELOAD=1).out
    assert "has weights" in out
    assert "step 200" in out


def test_the_tutorial_runs_and_prints_what_it_shows(hosts, tmp_path):
    path = f"{DIST}/bin:{Path(sys.executable).parent}:/usr/bin:/bin"
    run = run_examples(hosts, tmp_path, "docs/tutorial.md", PATH=path)
    assert "<h2>Timeline</h2>" in (tmp_path / "report.html").read_text()
    assert (tmp_path / "checkpoints/step-200").is_dir()
    page = (ROOT / "docs/tutorial.md").read_text()
    for text in [
        "ptlaunch: restarting the job (restart 1 of 3): rank 1",
        "restored step 119 from memory",
        "ptlaunch: goodput",
        "generation 1 failed after step 119: rank 1",
        "generation 2 succeeded after step 200",
        "Where the time went",
        "a signal killed a worker  once,  at a cost of",
    ]:
        assert text in page
        assert text in run.out + run.err, str(run)
