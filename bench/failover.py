"""The time to the next DDP step after node 0 is killed, beside the same for another node.

It runs on the test hosts of tests/rigs/cluster, so it needs root, SLURM and sshd.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from measure import ENV, PTLAUNCH, ROOT, Command, Row, running
from restarts import steps

RIG = ROOT / "tests/rigs/cluster"
NODES = ["node1", "node2", "node3", "node4"]
SAMPLES = 3


def starts(way: str, job: Command) -> list[Command]:
    if way == "c10d":
        meet = ["--rdzv-backend", "c10d", "--rdzv-endpoint", "node1"]
        return [[RIG, "on", node, PTLAUNCH, *meet, *job] for node in NODES]
    if way == "ssh":
        hosts = ["--hosts", ",".join(NODES), "--export", "GLOO_SOCKET_IFNAME,OMP_NUM_THREADS"]
        return [[RIG, "on", "head", PTLAUNCH, *hosts, *job]]
    script = ROOT / "deploy/slurm/spares.sbatch"
    return [[RIG, "on", "head", "sbatch", "-N4", "--gpus-per-node=1", script, *job]]


def after_a_kill(way: str, node_rank: int) -> float:
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        os.chmod(folder, 0o755)  # munge refuses a folder that others cannot enter.
        env = {
            "CLUSTER_DIR": f"{folder}/rig",
            "GLOO_SOCKET_IFNAME": "eth0",
            "PATH": f"{PTLAUNCH.parent}:{ENV['PATH']}",
        }

        def rig(*words: object) -> bytes:
            return subprocess.check_output([RIG, *map(str, words)], env={**ENV, **env}, cwd=folder)

        log = stack.enter_context(steps())
        rig("up", len(NODES), "--slurm", "--ssh")
        stack.callback(rig, "down")
        for start in starts(way, ["--nnodes", 3, "--max-restarts", 5, "--preload", *log.script]):
            stack.enter_context(running(start, env, cwd=folder))
        log.first(lambda *_: True)
        time.sleep(3)  # For the spare to finish its imports.
        (status,) = json.loads(rig("on", "node1", PTLAUNCH, "status", "--json"))["jobs"]
        killed = time.monotonic()
        rig("halt", status["nodes"][node_rank]["host"])
        dead = time.monotonic()
        seconds = log.first(lambda at, *_: at > dead + 0.05)[0] - killed
        print(f"{way}, node rank {node_rank}: {seconds:.2f} s", file=sys.stderr)
        return seconds


def failover(_: Path) -> Iterator[Row]:
    for way in ("c10d", "SLURM", "ssh"):
        pairs = [(after_a_kill(way, 0), after_a_kill(way, 1)) for _sample in range(SAMPLES)]
        first, other = map(median, zip(*pairs, strict=True))
        yield Row(f"Node 0 killed to next step, {way}", "s", first, "another node", other, 0.5)
