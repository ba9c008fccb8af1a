"""Faults that cross a network, or that only root can stage."""

import json
import os
import re
import shutil
import sys
import time
from pathlib import Path

import pytest

from harness import SHORT_LEASE, WORKERS, c10d, hold_until, joining, sh, static, wait_until

PORT = 29400
IDLE_ONCE = sh("echo up $WORLD_SIZE; [ $PTLAUNCH_GENERATION != 1 ] || exec sleep 600")


def test_a_rank_killed_10_ms_before_its_peers_fail_is_blamed_20_times_of_20(hosts, tmp_path):
    # The kernel frees the lock as rank 1 dies, just as it would close its sockets.
    worker = sh(
        "G=$PTLAUNCH_GENERATION; exec 9>lock$G;"
        "if [ $RANK = 1 ]; then flock 9; touch held$G; until [ -e ready0.$G -a -e ready2.$G ]; do :; done; kill -KILL $$; fi;"
        "trap '' TERM; until [ -e held$G ]; do sleep 0.01; done; touch ready$RANK.$G; flock 9; flock -u 9; sleep 0.01; exit 1"
    )
    flags = ["--max-restarts", 19, "--report", "report", *worker]
    for node in [
        hosts.launch(h, *static(PORT, 3, i, "node1"), *flags) for i, h in enumerate(hosts.names)
    ]:
        assert "job failed: rank 1 (node2" in node.expect(137).err
    history = json.loads((tmp_path / "report").read_text())["generations"]
    assert [(g["cause"]["rank"], g["cause"]["signal"]) for g in history] == [(1, 9)] * 20


@pytest.mark.parametrize("lost", ["node1", "node3"])
@pytest.mark.parametrize(
    ("fault", "how"),
    [
        ("kill", "its connection closed"),
        ("freeze", "silent for"),
        ("cut", "silent for"),
        ("crash", "silent for"),
    ],
)
def test_any_idle_node_can_be_lost_under_a_daemon(hosts, fault, how, lost):
    server = hosts.launch("head", "coordinator", "--listen", f":{PORT}", "--insecure")
    flags = [*joining(PORT, "2:3", host="head"), *SHORT_LEASE, "--max-restarts", 1, *IDLE_ONCE]
    nodes = {host: hosts.launch(host, *flags) for host in hosts.names}
    for node in nodes.values():
        node.wait_for_out("up 3")
    victim = nodes.pop(lost)
    if fault == "cut":
        hosts.run(lost, "ip link set eth0 down")
    elif fault == "crash":
        hosts.rig("crash", lost)
    else:
        hosts.signal(lost, "ptlaunch", "KILL" if fault == "kill" else "STOP", fault == "freeze")
    for node in nodes.values():
        assert node.expect().out == "up 3\nup 2\n"
        assert f"({lost}) was lost: {how}" in node.err

    if fault in ("cut", "freeze"):  # It comes back, learns the verdict, and runs nothing again.
        if fault == "cut":
            hosts.run(lost, "ip link set eth0 up")
        else:
            hosts.signal(lost, "ptlaunch", "CONT")
        assert victim.expect().out == "up 3\n"
    victim.process.wait()
    hosts.signal("head", "ptlaunch", "TERM")
    server.expect()


def test_a_cut_link_that_heals_costs_nothing(hosts, tmp_path):
    nodes = [
        hosts.launch(h, *c10d(PORT, 3, "node1"), *SHORT_LEASE, *hold_until("done"))
        for h in hosts.names
    ]
    nodes[2].wait_for_out("up")
    hosts.run("node3", "ip link set eth0 down")
    nodes[0].wait_for("lost contact with node rank 2 (node3)")
    hosts.run("node3", "ip link set eth0 up")
    (tmp_path / "done").touch()
    assert [node.expect().out for node in nodes] == ["up\n"] * 3


def test_an_embedded_coordinators_host_vanishes_in_silence(hosts):
    flags = [
        *c10d(PORT, 2, "node1"),
        "--rdzv-conf",
        "keep_alive_interval=1,coordinator_timeout=3",
        *IDLE_ONCE,
    ]
    host, other = [hosts.launch(name, *flags) for name in ("node1", "node2")]
    other.wait_for_out("up")
    hosts.rig("crash", "node1")
    host.process.wait()
    assert "did not come back within 3 s" in other.expect(74).err


@pytest.mark.parametrize("way", ["sleep", "stop"])
def test_a_hung_rank_is_named_and_a_restart_finishes_the_job(hosts, way):
    flags = [
        "--nproc-per-node",
        2,
        "--max-restarts",
        1,
        "--hang-timeout",
        5,
        "--startup-timeout",
        20,
        "--preload",
    ]
    nodes = [
        hosts.launch(h, *c10d(PORT, 2, "node1"), *flags, WORKERS / "hang.py", way)
        for h in ("node1", "node2")
    ]
    line = 1 + (WORKERS / "hang.py").read_text().split("# the hang")[0].count("\n")
    found = {
        "sleep": f"never reached all_reduce #2 of group world, where 3 ranks wait; it is at hang.py:{line}",
        "stop": "did not answer, while 3 ranks wait in all_reduce #2 of group world; it is stopped",
    }
    for node in nodes:
        assert node.expect().out.count("finished") == 2
        assert re.search(
            r"\(restart 1 of 1\): no \w+ for 5 s; rank 2 \(node2\) " + found[way], node.err
        )


def test_out_of_memory_is_named(launch):
    groups = dict(
        line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines()
    )
    folder = Path(f"/sys/fs/cgroup/memory{groups['memory']}/ptlaunch-test-{os.getpid()}")
    folder.mkdir()
    try:
        (folder / "memory.limit_in_bytes").write_text(str(200 << 20))
        (folder / "memory.swappiness").write_text("0")
        enter = ["sh", "-c", f'echo $$ >{folder}/cgroup.procs; exec "$@"', "sh"]
        job = launch("--no-python", sys.executable, "-c", "b'x' * (1 << 30)", through=enter).expect(
            137
        )
    finally:
        folder.rmdir()
    assert (
        "Out of memory: the kernel killed 1 process in this node's cgroup, whose limit is 200 MiB"
        in job.err
    )


def test_an_ordinary_user_gets_stacks_and_others_need_the_token(hosts):
    hosts.run("node1", "printf 'import time\\nprint(\"up\")\\ntime.sleep(600)' >/run/idle.py")
    owner, other = hosts.as_user("node1", 4001), hosts.as_user("node1", 4002)
    token = {"PTLAUNCH_TOKEN": "secret"}
    flags = [*c10d(PORT, "1:2", "node1"), "--rdzv-conf", "last_call_timeout=0"]
    job = hosts.launch(
        "node1", *flags, "idle.py", **owner | {"env": owner["env"] | token}
    ).wait_for_out("up")
    assert 'idle.py", line 3' in hosts.launch("node1", "stacks", **owner).expect().out

    assert hosts.launch("node1", "status", **other).expect().out == "no jobs\n"
    for host, options in [
        ("node1", other),
        ("node2", {}),
        ("node2", {"env": {"PTLAUNCH_TOKEN": "guess"}}),
    ]:
        assert (
            "needs its token"
            in hosts.launch(host, "stop", f"node1:{PORT}", **options).expect(1).err
        )
    hosts.launch("node2", "stop", f"node1:{PORT}", env=token).expect()
    job.expect(143)


def test_a_node_with_an_unkillable_process_says_so_and_stays_out(hosts):
    # To an ordinary user, a process of another user is one that SIGKILL does not end.
    hosts.run("node2", f"cp {shutil.which('setpriv')} /run/become; chmod u+s /run/become")
    flags = [*c10d(PORT, "1:2", "node1"), "--max-restarts", 1, "--shutdown-timeout", 0]
    stuck = "/run/become --reuid=4002 sleep 600 & until grep -q 'Uid:.4002' /proc/$!/status; do sleep 0.02; done; exit 1"
    host = hosts.launch("node1", *flags, *IDLE_ONCE)
    node = hosts.launch("node2", *flags, *sh(stuck), **hosts.as_user("node2", 4001))
    assert "node2 leaves the job, because SIGKILL does not end 1 process" in node.expect(74).err
    assert host.expect().out == "up 2\nup 1\n"
    hosts.signal("node2", "sleep", "KILL")
    wait_until(lambda: not hosts.processes("node2"))


def test_a_link_cut_at_the_end_leaves_a_success_a_success(hosts, tmp_path):
    worker = sh("echo up; [ $RANK = 1 ] || until [ -e done ]; do sleep 0.02; done")
    flags = ["--rdzv-conf", "keep_alive_interval=10", *worker]
    nodes = [hosts.launch(f"node{i + 1}", *static(PORT, 2, i, "node1"), *flags) for i in range(2)]
    for node in nodes:
        node.wait_for_out("up")
    wait_until(lambda: set(hosts.processes("node2").values()) == {"ptlaunch"})
    time.sleep(1)  # For node2's report that its worker has succeeded.
    hosts.run("node2", "ip link set eth0 down")
    (tmp_path / "done").touch()
    time.sleep(8)  # Longer than a node waits for its release, and well within the lease of 30 s.
    hosts.run("node2", "ip link set eth0 up")
    for node in nodes:
        node.expect()
