"""Runs every shell example of the README, on a cluster that has the hosts which they name."""

import re
import sys
from pathlib import Path

from harness import DIST, ROOT

CLUSTER = [2, "--slurm", "--ssh"]
# ./dev's own commands are what runs this test, and test_packages.py covers pip.
ELSEWHERE = ("./dev ", "pip install ")


def test_the_shell_examples_run(hosts, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "dist").symlink_to(DIST)
    env = {
        "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin",
        "PYTHON_EXEC": None,
        "PTLAUNCH_PRELOAD": 1,
    }
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
    lines = [
        line
        for line in "".join(blocks).replace("\\\n", "").splitlines()
        if not line.startswith(ELSEWHERE)
    ]
    assert sum("ptlaunch " in line for line in lines) >= 6
    out = hosts.launch("head", "-exc", "\n".join(lines), program="bash", env=env).expect().out
    assert "has weights" in out
    assert "step 200" in out
