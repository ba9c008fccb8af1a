"""A machine that has run out of something. tests/long/test_sweep.py tries every amount."""

import sys

import pytest

import shortages
from harness import SHORT_LEASE, c10d, sh, static, wait_until

CLUSTER = [3]
PORT = shortages.PORT


@pytest.mark.parametrize("when", ["before", "during"])
def test_only_what_the_job_cannot_do_without_ends_it(hosts, when):
    shortages.prepare(hosts)
    expected = {
        ("alone", "nofile", 8): 70,
        ("hosting", "nofile", 24): 70,
        ("member", "nproc", 3): 70,
        ("alone", "blocks", 0): 0,
        ("alone", "inodes", 0): 0,
        ("preloaded", "fsize", 1): 0,
    }
    assert {case: shortages.run(hosts, *case, when) for case in expected} == expected


def test_a_read_only_log_folder_costs_one_warning_and_no_output(hosts):
    hosts.run("node1", "mkdir /run/logs; mount -t tmpfs -o ro none /run/logs")
    job = hosts.launch("node1", "--log-dir", "/run/logs", "-r", 3, *sh("echo shown")).expect()
    assert job.out == "shown\n"
    assert job.err.count("Read-only file system; the job runs without log files") == 1


def test_a_spare_takes_over_from_a_node_that_cannot_start_its_workers(hosts, tmp_path):
    flags = [*c10d(PORT, 2, "node1"), "--max-restarts", 2]
    flags += sh("echo up; until [ -e done ]; do sleep 0.02; done; [ $PTLAUNCH_GENERATION != 1 ]")
    host, short = (hosts.launch(name, *flags) for name in ("node1", "node2"))
    short.wait_for_out("up")
    spare = hosts.launch("node3", *flags).wait_for("spare")
    hosts.run("node2", f"prlimit --nofile=8 --pid {hosts.agent('node2')}")
    (tmp_path / "done").touch()
    assert "(ulimit -n is 8)" in short.expect(70).err
    assert "(restart 2 of 2): ptlaunch on node2 cannot go on" in host.expect().err
    assert spare.expect().out == "up\n"


def test_without_threads_a_member_dials_again_and_status_costs_one_warning(hosts, tmp_path):
    user = shortages.USER
    starve = f"setpriv --reuid={user} --regid={user} --clear-groups prlimit --nproc=1 --pid "
    worker = sh("echo up; exec sleep 600")
    job = hosts.launch("node3", *worker, **hosts.as_user("node3", user)).wait_for_out("up")
    hosts.run("node3", starve + str(hosts.agent("node3")))
    hosts.launch("node3", "status", **hosts.as_user("node3", user)).expect()
    job.wait_for("warning: the coordinator turns callers away: cannot start gRPC")

    host = hosts.launch("node1", *static(PORT, 2, 0, "node1"), *SHORT_LEASE, *worker)
    member = hosts.launch(
        "node2", *static(PORT, 2, 1, "node1"), *SHORT_LEASE, *worker, **hosts.as_user("node2", user)
    )
    member.wait_for_out("up")
    hosts.run("node2", starve + str(hosts.agent("node2")) + "; ip link set eth0 down")
    member.wait_for("lost contact")
    hosts.run("node2", "ip link set eth0 up")
    wait_until(lambda: "unreachable" not in hosts.launch("node1", "status").expect().out)
    hosts.launch("node1", "stop").expect()
    hosts.signal("node3", "ptlaunch", "TERM")
    assert [run.process.wait() for run in (host, member, job)] == [143] * 3


def test_ranks_that_the_store_has_no_descriptors_for_are_not_blamed(hosts):
    script = (
        "import os, socket, time\n"
        "links = [socket.create_connection(('node1', 29500)) for _ in range(2)]\n"
        "for link in links: link.sendall(bytes.fromhex('00cef7853c'))\n"
        "time.sleep(600)\n"
    )
    worker = ["--no-python", sys.executable, "-c", script]
    host = hosts.launch(
        "node1", *static(PORT, 2, 0, "node1"), *worker, through=["prlimit", "--nofile=64"]
    )
    other = hosts.launch("node2", *static(PORT, 2, 1, "node1"), "--nproc-per-node", 16, *worker)
    for node in (host, other):
        assert "ptlaunch on node1 cannot go on" in node.expect(70).err


def test_a_descendant_that_proc_hides_is_killed(hosts):
    hosts.run("node1", "mount -o remount,hidepid=2 /proc")
    script = (
        "import ctypes, os, time\n"
        "ready, told = os.pipe()\n"
        "if os.fork() == 0:\n"
        "    os.setsid(); ctypes.CDLL(None).prctl(4, 0, 0, 0, 0); os.fork()\n"  # Not dumpable.
        "    os.write(told, b'x'); time.sleep(600)\n"
        "os.read(ready, 1); raise SystemExit(3)\n"
    )
    worker = ["--no-python", "/run/python/bin/python", "-c", script]
    hosts.launch("node1", *worker, **hosts.as_user("node1", shortages.USER)).expect(3)
    assert hosts.processes("node1") == {}
