"""Bad hosts on a real SLURM, with three nodes and a spare."""

import json
import re
import sys
from pathlib import Path

import pytest

from harness import DIST, PTLAUNCH, ROOT, c10d, sh, stand_in_gpus, wait_until

CLUSTER = [4, "--slurm"]
# Each node has joined before any worker fails, so that the spare is there when it is needed.
START = (
    "until ptlaunch status | grep -q spare || [ $PTLAUNCH_GENERATION != 1 ]; do sleep 0.05; done"
)
# The host that first holds node rank 1 is the bad one.
MARK = "[ $PTLAUNCH_GENERATION$RANK != 11 ] || hostname >bad; until [ -s bad ]; do sleep 0.02; done"
IS_BAD = "[ $(hostname) = $(cat bad) ]"
# Without the bad host, the job succeeds.
WORK = "touch ok.$PTLAUNCH_GENERATION.$RANK; until [ $(ls ok.$PTLAUNCH_GENERATION.* | wc -l) = 3 ]; do sleep 0.02; done"
ON_PATH = {"PATH": f"{PTLAUNCH.parent}:/usr/bin:/bin:{Path(sys.executable).parent}"}
DRAIN = ["--on-event", ROOT / "deploy/hooks/drain_node.py"]


def run(hosts, tmp_path, worker, *flags, code=0, env=None):
    """Returns the job's output and its report."""
    options = [
        "--wait",
        "-N4",
        "--gpus-per-node=1",
        "--output=out",
        ROOT / "deploy/slurm/spares.sbatch",
    ]
    arguments = [*options, "--report", "report", *flags, *sh(f"{START}; {worker}")]
    job = hosts.launch("head", *arguments, program="sbatch", env=ON_PATH | (env or {}))
    job.process.wait()
    out = (tmp_path / "out").read_text()
    assert job.process.returncode == code, out
    return out, json.loads((tmp_path / "report").read_text())


def drained(hosts):
    return hosts.run("head", "sinfo -h -R -o %N").split()


def evicted(report):
    return [record["host"] for record in report["hosts"] if record["evicted"]]


def test_a_node_that_always_fails_is_replaced_after_two_restarts(hosts, tmp_path):
    out, report = run(hosts, tmp_path, f"{MARK}; ! {IS_BAD} || exit 3; {WORK}", *DRAIN)
    first, second, third = (generation["hosts"] for generation in report["generations"])
    bad, spare = first[1], third[1]
    assert (second, third) == (first, [first[0], spare, first[2]])
    assert (report["restarts_used"], evicted(report)) == (2, [bad])
    assert out.count(f"{spare} replaces {bad} as node rank 1") == 1
    assert out.endswith(f"{bad}: 2 (evicted); submit the next job with sbatch --exclude={bad}\n")
    explained = hosts.launch("head", "report", tmp_path / "report").expect().out
    assert f"submit jobs with sbatch --exclude={bad}\n" in explained
    assert drained(hosts) == []


@pytest.mark.parametrize("rank", [0, 1])
def test_a_node_with_a_hardware_xid_is_replaced_after_one_restart(hosts, tmp_path, rank):
    mark = MARK.replace("!= 11", f"!= 1{rank}")
    fault = "echo $(hostname) xid 0 79 >>signals; sleep 0.3; exit 1"
    env = stand_in_gpus(4, STANDIN_HEALTH=tmp_path / "signals")
    out, report = run(
        hosts, tmp_path, f"{mark}; if {IS_BAD}; then {fault}; fi; {WORK}", *DRAIN, env=env
    )
    first, second = (generation["hosts"] for generation in report["generations"])
    bad = first.pop(rank)
    assert second.pop(rank) != bad
    assert (second, evicted(report)) == (first, [bad])
    assert f"evicted {bad}: GPU 0 of {bad} reported XID 79 (fallen off the bus)" in out
    assert drained(hosts) == [bad]


def test_a_bug_on_every_rank_evicts_nobody(hosts, tmp_path):
    # Rank 0 always gets there first, so its host looks guilty.
    worker = "[ $RANK = 0 ] || sleep 0.5; echo ValueError: $(mktemp -u) >&2; exit 1"
    out, report = run(hosts, tmp_path, worker, code=1)
    assert len({tuple(generation["hosts"]) for generation in report["generations"]}) == 1
    assert (report["restarts_used"], report["cause"]["host"], evicted(report)) == (5, None, [])
    assert re.search("job failed: .*all ranks failed alike, so no host is blamed", out)
    assert "--exclude" not in out


def test_a_bug_that_follows_one_rank_clears_the_first_host(hosts, tmp_path):
    out, report = run(hosts, tmp_path, "[ $RANK != 1 ] || exit 3; exec sleep 600", code=3)
    holders = [generation["hosts"][1] for generation in report["generations"]]
    assert holders == [holders[0]] * 2 + [holders[2]] * 4
    assert f"cleared {holders[0]}: the failure followed node rank 1 to {holders[2]}" in out
    assert evicted(report) == []
    assert "--exclude" not in out


@pytest.mark.parametrize("sick", ["node1", "node3"])
def test_a_node_that_fails_its_first_check_gets_no_rank(hosts, tmp_path, sick):
    check = f"[ $(hostname) != {sick} ] || {{ echo /data is not mounted; exit 9; }}"
    options = [
        "--wait",
        "--gpus-per-node=1",
        "--output=out",
        "-N4",
        ROOT / "deploy/slurm/spares.sbatch",
    ]
    flags = ["--health-check", check, *sh("echo on $(hostname)")]
    hosts.launch("head", *options, *flags, program="sbatch", env=ON_PATH).expect()
    out = (tmp_path / "out").read_text()
    assert len(set(re.findall("^on (.*)", out, re.M)) - {sick}) == 3
    hosts.launch("head", *options, "--nnodes", 4, *flags, program="sbatch", env=ON_PATH).expect(74)
    assert (
        f"job failed: the health check of {sick} exited with code 9: /data is not mounted"
        in (tmp_path / "out").read_text()
    )


def start_nodes(hosts, *flags, env=None):
    flags = [*c10d(29400, 3, "node1"), "--report", "report", *flags]
    runs = [hosts.launch(host, *flags, env=env) for host in ("node1", "node2", "node3")]
    runs[0].wait_for_out("up")
    return [*runs, hosts.launch("node4", *flags, env=env).wait_for("is a spare")]


@pytest.mark.parametrize("transport", ["tcp", "nccl"])
def test_the_pairwise_check_finds_the_host_with_a_lossy_link(hosts, tmp_path, transport):
    # Only large packets are lost, so the host keeps its lease, and nothing else points at it.
    lossy = "-p tcp -m length --length 1400:65535 -m statistic --mode random --probability 0.4"
    hosts.run("node2", f"iptables -A INPUT {lossy} -j DROP")
    hang = "echo up; until [ -e go ]; do echo .; sleep 0.1; done; [ $PTLAUNCH_GENERATION -gt 2 ] || exec sleep 600"
    env = stand_in_gpus(1, NCCL_SOCKET_IFNAME=None) if transport == "nccl" else None
    timeouts = ["--hang-timeout", 2, "--startup-timeout", 2]
    runs = start_nodes(hosts, "--max-restarts", 2, *timeouts, *sh(hang), env=env)
    (tmp_path / "go").touch()
    for run in runs:
        run.expect()
    assert "evicted node2: the pairwise check singled out node2" in runs[0].err
    report = json.loads((tmp_path / "report").read_text())
    assert report["generations"][-1]["hosts"] == ["node1", "node4", "node3"]
    assert (report["restarts_used"], evicted(report)) == (2, ["node2"])


def test_a_port_that_goes_down_gives_its_host_to_a_spare_at_the_next_restart(hosts, tmp_path):
    ports = "/sys/class/infiniband/mlx5_0/ports"
    hosts.run(
        "node2",
        f"mount -t tmpfs none /sys/class; mkdir -p {ports}/1 {ports}/2;"
        f"echo '4: ACTIVE' >{ports}/1/state; echo '1: DOWN' >{ports}/2/state",
    )
    worker = "echo up; until [ -e go ]; do sleep 0.02; done; [ $PTLAUNCH_GENERATION$RANK != 10 ]"
    runs = start_nodes(hosts, "--max-restarts", 1, *sh(worker))
    hosts.run("node2", f"echo '1: DOWN' >{ports}/1/state")
    finding = "port 1 of mlx5_0 on node2 was up, and is down"
    runs[1].wait_for(finding)
    (tmp_path / "go").touch()
    assert re.search(f"restart 1 of 1.*; {finding}", runs[0].expect().err)
    assert "node4 replaces node2 as node rank 1" in runs[0].err
    wait_until(lambda: all(run.process.poll() == 0 for run in runs))


@pytest.mark.parametrize("how", ["call", "code"])
def test_a_worker_asks_for_another_node(hosts, tmp_path, how):
    (tmp_path / "ask.py").write_text(
        f"import runpy\nrunpy.run_path('{DIST}/python/ptlaunch/_replace_node.py')['replace_node']('slow disk')"
    )
    ask = f"{sys.executable} ask.py; exec sleep 600" if how == "call" else "exit 16"
    worker = f"echo up; until [ -e go ]; do sleep 0.02; done; if [ $(hostname) = node1 ]; then {ask}; fi; {WORK}"
    runs = start_nodes(hosts, "--evict-codes", 16, "--max-restarts", 1, *sh(worker))
    (tmp_path / "go").touch()
    for run in runs:
        run.expect()
    assert "node4 replaces node1 as node rank 0" in runs[0].err
    report = json.loads((tmp_path / "report").read_text())
    assert (report["restarts_used"], evicted(report)) == (int(how == "code"), ["node1"])
    assert ("slow disk" if how == "call" else "--evict-codes") in report["hosts"][0]["reason"]


@pytest.mark.parametrize("check", ["./mistyped", "test ! -e outage"])
def test_a_check_that_fails_everywhere_blames_no_host(hosts, tmp_path, check):
    flags = ["--health-check", check, *DRAIN]
    code = 74 if "mistyped" in check else 1
    out, report = run(
        hosts, tmp_path, "touch outage; [ $RANK != 0 ] || exit 1; exec sleep 600", *flags, code=code
    )
    assert re.search("job failed: .*the health check of", out)
    assert (evicted(report), drained(hosts)) == ([], [])
