"""Coordinators that are replaced, runs that share a job id, and the end of a job."""

import contextlib
import os
import signal
import time

import pytest

from harness import (
    NATIVE,
    SHORT_LEASE,
    c10d,
    children,
    daemon,
    hold_until,
    joining,
    on_term,
    sh,
    static,
    wait_until,
)

NUMBERED = sh(
    "echo up $PTLAUNCH_GENERATION $TORCHELASTIC_RESTART_COUNT; until [ -e done ]; do sleep 0.02; done"
)


def crash(*nodes):
    """Freezes the launchers first, so that none of them lives to say goodbye."""
    pids = [pid for node in nodes for pid in (node.process.pid, node.agent_pid())]
    workers = [worker for pid in pids[1::2] for worker in children(pid)]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in pids:
            os.kill(pid, number)
    for worker in workers:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(worker, signal.SIGKILL)


def test_a_new_host_and_a_spare_wait_for_a_surviving_member(launch, port, tmp_path):
    def node(is_host):
        flags = ["--max-restarts", 3, "--rdzv-conf", f"is_host={is_host}"]
        return launch(*c10d(port, 2), *flags, *NUMBERED)

    host, member = node(1), node(0)
    member.wait_for_out("up")
    spare = node(0).wait_for("is a spare")
    os.kill(member.agent_pid(), signal.SIGSTOP)
    crash(host)
    host.expect(-9)
    replacement = node(1)
    wait_until(lambda: replacement.out or "waiting for" in replacement.err)
    assert replacement.out + spare.out == ""
    os.kill(member.agent_pid(), signal.SIGCONT)
    replacement.wait_for_out("up")
    (tmp_path / "done").touch()
    outs = "".join(node.expect().out for node in (member, spare, replacement))
    assert sorted(outs.splitlines()) == ["up 1 0", "up 2 1", "up 2 1"]


@pytest.mark.parametrize(
    ("flags", "env"), [([], {}), (["--max-restarts", 2], {}), ([], {"PTLAUNCH_TOKEN": "other"})]
)
def test_a_job_that_is_killed_and_resubmitted_at_once_runs(launch, port, flags, env):
    server = daemon(launch, port)
    dead = [launch(*joining(port, 2), *NUMBERED) for _ in range(2)]
    for node in dead:
        node.wait_for_out("up")
    crash(*dead)
    for node in [launch(*joining(port, 2), *flags, *sh("echo ran"), env=env) for _ in range(2)]:
        assert node.expect().out == "ran\n"
    server.stop(0)


def test_a_node_of_an_earlier_run_cannot_take_over_after_a_daemon_restart(launch, port, tmp_path):
    server = daemon(launch, port)
    flags = [*joining(port, 2), "--max-restarts", 1, *SHORT_LEASE]
    worker = sh("[ $PTLAUNCH_GENERATION = 1 ] && exit 1; echo up; exec sleep 600")
    first, left_over = [launch(*flags, *worker) for _ in range(2)]
    for node in (first, left_over):
        node.wait_for_out("up")
    os.kill(left_over.agent_pid(), signal.SIGSTOP)
    first.stop(74)  # The frozen node is lost, which ends the first run.
    live = [launch(*flags, *NUMBERED) for _ in range(2)]
    for node in live:
        node.wait_for_out("up")
    server.stop(0)
    server = daemon(launch, port).wait_for("adopting generation 1")
    os.kill(left_over.agent_pid(), signal.SIGCONT)
    assert "its job has ended" in left_over.expect(74).err
    (tmp_path / "done").touch()
    assert [node.expect().out for node in live] == ["up 1 0\n"] * 2
    server.stop(0)


def test_a_spare_does_not_outlast_a_job_that_lost_its_coordinator(launch, port):
    def node(is_host):
        return launch(*c10d(port, 2), "--rdzv-conf", f"is_host={is_host}", *hold_until("never"))

    host, member = node(1), node(0)
    member.wait_for_out("up")
    spare = node(0).wait_for("is a spare")
    crash(host)
    member.expect(74)
    spare.expect(74)


def test_a_one_node_job_survives_a_pause_longer_than_its_lease(launch, tmp_path):
    conf = "keep_alive_interval=0.3,coordinator_timeout=2"
    job = launch("--standalone", "--rdzv-conf", conf, *hold_until("done")).wait_for_out("up")
    for _ in range(3):
        os.kill(job.agent_pid(), signal.SIGSTOP)
        time.sleep(1.5)
        os.kill(job.agent_pid(), signal.SIGCONT)
        time.sleep(0.3)
    (tmp_path / "done").touch()
    assert job.expect().err == ""


@pytest.mark.parametrize("stopped", [[0], [1], [0, 1]])
def test_workers_can_synchronise_in_the_grace_period(launch, port, stopped):
    worker = on_term(f"{NATIVE[1]} host")
    nodes = [launch(*static(port, 2, rank), *worker) for rank in (0, 1)]
    for node in nodes:
        node.wait_for_out("up")
    for rank in stopped:
        nodes[rank].process.terminate()
    for node in nodes:
        assert "passed" in node.expect(143).out


def test_a_barrier_in_the_grace_period_fails_at_once_if_a_member_has_exited(launch):
    worker = on_term(f"[ $RANK = 1 ] || {NATIVE[1]} host || echo saved")
    job = launch("--nproc-per-node", 2, "--shutdown-timeout", 600, *worker).wait_for_out("up", 2)
    assert "saved" in job.stop().out
    assert "rank 1 ended without taking part" in job.err


@pytest.mark.parametrize("ending", ["stop", "failure", "signal"])
@pytest.mark.parametrize("coordinator", ["daemon", "c10d", "static"])
def test_a_job_that_is_resubmitted_in_the_grace_period_runs(
    launch, port, tmp_path, coordinator, ending
):
    server = daemon(launch, port) if coordinator == "daemon" else None

    def submit(worker):
        flags = {"daemon": joining(port, 2), "c10d": c10d(port, 2)}
        return [
            launch(*(flags.get(coordinator) or static(port, 2, rank)), *worker) for rank in (0, 1)
        ]

    save = "echo saving; until [ -e saved ]; do sleep 0.02; done; exit"
    fail = "until [ -e fail -a $RANK = 1 ]; do sleep 0.02; done; exit 7"
    old = submit(sh(f"trap '{save}' TERM; echo up; {fail}"))
    for node in old:
        node.wait_for_out("up")
    if ending == "stop":
        launch("stop", f"127.0.0.1:{port}").expect()
    elif ending == "failure":
        (tmp_path / "fail").touch()
    else:
        for node in old:
            node.process.terminate()
    wait_until(lambda: sum("saving" in node.out for node in old) == 2 - (ending == "failure"))

    new = submit(sh("echo ran"))
    for node in new:
        node.wait_for("an earlier job")
    (tmp_path / "saved").touch()
    for node in old:
        node.expect(7 if ending == "failure" else 143)
    assert [node.expect().out for node in new] == ["ran\n"] * 2
    if server:
        server.stop(0)
