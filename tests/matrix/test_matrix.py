"""The fault matrix of docs/hangs.md: each fault many times, on two hosts, beside torchrun.

    ./dev pytest tests/matrix --numprocesses 12 -rP | grep '^row'

It needs root, and takes about 25 minutes. $RUNS and $TORCHRUN_RUNS set the runs of each cell.
"""

import datetime
import functools
import itertools
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import faults
from harness import WORKERS, Torch, static, wait_until

CLUSTER = [2]
PORT = 29400
FAULTS = [*faults.VERDICTS, "cut_link", "cut_data_link"]
BACKENDS = {"gloo": None, "nccl-2.11": "oldest", "nccl-2.16": "newest"}


def plan_for(fault, runs):
    """The culprit moves from rank to rank. A link is always cut on the second host."""
    return [(fault, 2 if "link" in fault else run % 4) for run in range(runs)]


def variables(hosts, backend, fault):
    interface = "data0" if fault == "cut_data_link" else "eth0"
    if interface == "data0":
        hosts.add_data_link()
    env = Torch(BACKENDS[backend]).on_stand_ins(4) if BACKENDS[backend] else {}
    return env | {"GLOO_SOCKET_IFNAME": interface, "NCCL_SOCKET_IFNAME": interface}


def is_right(outcome):
    if outcome.fault == "cut_link":
        return outcome.cause["host"] == "node2"
    if outcome.fault == "cut_data_link":
        return outcome.verdict == "all_arrived"
    return outcome.cause["rank"] == outcome.culprit


def guilty(fault, culprit):
    return {"cut_link": {2, 3}, "cut_data_link": set()}.get(fault, {culprit})


def seconds_to_restart(nodes, folder, runs):
    """From PyTorch's first log line about each timeout, until all the next workers are running."""
    stamps = re.findall(
        r"\[E(\d{4} [\d:]{8})\.\d+ .*(?:Watchdog caught collective|Operation timed out after)",
        "".join(node.err for node in nodes),
    )
    year = datetime.date.today().year
    logged = [
        datetime.datetime.strptime(f"{year}{s}", "%Y%m%d %H:%M:%S").timestamp() for s in stamps
    ]
    starts = [max(float(p.read_text()) for p in folder.glob(f"ready-{n}-*")) for n in range(runs)]
    spans = [[t for t in logged if a <= t <= b] for a, b in itertools.pairwise(starts)]
    return [end - min(span) for span, end in zip(spans, starts[1:], strict=True) if span]


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("backend", BACKENDS)
def test_ptlaunch(hosts, tmp_path, backend, fault):
    plan = plan_for(fault, int(os.environ.get("RUNS", 20)))
    flags = ["--rdzv-conf", "keep_alive_interval=3"] if fault == "cut_link" else []
    env = variables(hosts, backend, fault)
    if fault == "before_init" and backend != "gloo":
        # Nothing times out while NCCL makes a communicator. One heartbeat ends the start-up phase.
        flags = ["--hang-timeout", 6, "--startup-timeout", 600]
        env["HEARTBEAT"] = 1
    launchers = [functools.partial(hosts.launch, host) for host in ("node1", "node2")]
    nodes = faults.start(launchers, PORT, backend[:4], plan, *flags, address="node1", env=env)
    for losses in range(len(plan) if fault == "cut_link" else 0):
        nodes[0].wait_for("(node2) was lost", losses + 1)
        hosts.run("node2", "ip link set eth0 up")
    found = faults.outcomes(nodes, tmp_path, plan)
    right = sum(map(is_right, found))
    wrong = [o.cause["summary"] for o in found if o.named - guilty(fault, o.culprit)]
    delays = seconds_to_restart(nodes, tmp_path, len(plan))
    print(
        f"row ptlaunch {backend} {fault}: {right} right and {len(wrong)} wrong of {len(found)};",
        f"verdicts {sorted({str(o.verdict) for o in found})};",
        f"at most {max(delays):.1f} s to a restart" if delays else "",
    )
    assert wrong == []
    assert right >= 0.95 * len(found), [o.cause["summary"] for o in found if not is_right(o)]


@pytest.mark.parametrize("run", range(int(os.environ.get("TORCHRUN_RUNS", 2))))
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("backend", ["gloo", "nccl-2.16"])
def test_torchrun(hosts, tmp_path, backend, fault, run):
    """Each node's torchrun prints a "Root Cause" of its own, and a user may read either."""
    culprit = 2 if "link" in fault else (2, 1, 3, 0)[run % 4]
    env = variables(hosts, backend, fault)
    python = Path(env.get("PYTHON_EXEC", sys.executable))
    nodes = [
        hosts.launch(
            f"node{node + 1}",
            *["-m", "torch.distributed.run", *static(PORT, 2, node, "node1")],
            *["--nproc-per-node", 2, "--shutdown-timeout", 2],
            *[WORKERS / "faulty.py", backend[:4], f"{fault}:{culprit}"],
            program=python,
            env=env | {"CUDA_VISIBLE_DEVICES": f"{2 * node},{2 * node + 1}"},
        )
        for node in range(2)
    ]
    wait_until(lambda: len(list(tmp_path.glob("ready-*"))) == 4, nodes[0].__str__)
    for host, node in zip(("node1", "node2"), nodes, strict=True):
        try:
            node.process.wait(45 if host == "node1" else 10)
        except subprocess.TimeoutExpired:
            hosts.rig("crash", host)
            node.process.wait()
    text = "".join(node.err for node in nodes)
    named = {int(rank) for rank in re.findall(r"Root Cause.*?rank +: (\d+)", text, re.S)}
    result = "wrong" if named - guilty(fault, culprit) else "right" if named else "nobody"
    print(f"row torchrun {backend} {fault}: {result}, named {sorted(named)} for {culprit}")
    assert named <= {0, 1, 2, 3}
