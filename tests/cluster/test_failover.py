"""The loss of the node that hosts the coordinator, under c10d, SLURM and ssh."""

import json
import re
import shlex
import time

import pytest

from checkpoints import script, status_on, steps_in
from harness import PTLAUNCH, ROOT, SHORT_LEASE, WORKERS, c10d, sh, wait_until, weights

CLUSTER = [4, "--slurm", "--ssh"]
NODES = ["node1", "node2", "node3", "node4"]
PORT = 29400
TRAIN = ["--preload", WORKERS / "checkpointing.py", 20]
SAY = "echo up $(hostname) $RANK $PTLAUNCH_GENERATION"
HOLD = sh(f"{SAY}; until [ -e done ]; do sleep 0.05; done")
ON_PATH = {"PATH": f"{PTLAUNCH.parent}:/usr/bin:/bin", "OMP_NUM_THREADS": 1}
_undisturbed = {}


def read(path):
    return path.read_text() if path.exists() else ""


def await_text(path, text, count=1):
    wait_until(lambda: read(path).count(text) >= count, lambda: read(path))
    return read(path)


def await_spare(hosts):
    """The successors are named by the time that a status shows the spare."""

    def has_spare():
        asked = hosts.launch("node1", "status")
        return asked.process.wait() == 0 and "spare" in asked.out

    wait_until(has_spare)


def submit(hosts, *arguments, script="spares.sbatch", nodes=4):
    options = ["-N", nodes, "--gpus-per-node=1", "--output=out", "--open-mode=append"]
    path = ROOT / "deploy/slurm" / script
    flags = ["--platform", "slurm", *SHORT_LEASE, *arguments]
    hosts.launch("head", *options, path, *flags, program="sbatch", env=ON_PATH).expect()


def slurm_state(hosts):
    return hosts.run("head", "squeue -h -j 1 -t all -o %T").strip()


def await_release(hosts):
    wait_until(lambda: slurm_state(hosts) != "RUNNING")


@pytest.mark.parametrize("fault", ["kill", "cut"])
@pytest.mark.parametrize("way", ["c10d", "ssh", "slurm"])
def test_the_job_outlives_node_0_and_ends_with_the_same_weights(
    hosts, launch, tmp_path, way, fault
):
    allowed = tmp_path / "allowed"
    if not _undisturbed:
        allowed.write_text("." * 20)
        _undisturbed.update(weights(launch("--nproc-per-node", 3, *TRAIN).expect()))
        for name in ("checkpoint", "reached"):
            (tmp_path / name).unlink()
    allowed.write_text("." * 10)
    flags = ["--max-restarts", 1, "--report", "report", *TRAIN]
    if way == "c10d":
        runs = [
            hosts.launch(h, *c10d(PORT, 3, "node1"), *SHORT_LEASE, *flags, env=ON_PATH)
            for h in NODES
        ]
    elif way == "ssh":
        hosts_flags = ["--hosts", "node[1-4]", "--nnodes", 3, "--export", "OMP_NUM_THREADS"]
        runs = [hosts.launch("head", *hosts_flags, *SHORT_LEASE, *flags, env=ON_PATH)]
    else:
        submit(hosts, *flags)
    await_text(tmp_path / "reached", "." * 10)
    if fault == "cut":
        hosts.run("node1", "ip link set eth0 down")
    elif way == "slurm":
        hosts.rig("halt", "node1")
    else:
        hosts.signal("node1", "ptlaunch", "KILL")
    allowed.write_text("." * 20)

    if way == "slurm":
        await_release(hosts)
        named = re.search(r"goes on in (\S+)", read(tmp_path / "out"))[1]
        out = err = read(tmp_path / named)
        assert "cancels SLURM job 1" in out
    else:
        survivors = [run.expect() for run in runs[-3:]]
        out, err = "".join(run.out for run in survivors), survivors[0].err
    found = {
        int(rank): digest for rank, digest in re.findall(r"rank (\d) of 3 has weights (\w+)", out)
    }
    assert found == _undisturbed
    report = json.loads((tmp_path / "report").read_text())
    assert (report["exit_code"], report["restarts_used"]) == (0, 1)
    before, after = (generation["hosts"] for generation in report["generations"])
    assert (before[0], before[1:]) == ("node1", after[1:])
    assert f"{after[0]} replaces node1 as node rank 0" in err or way == "c10d"
    hosts.rig("halt", "node1")
    wait_until(lambda: not launch.alive())


def test_under_slurm_a_checkpoint_outlives_node_0_and_reaches_the_disk_at_scancel(hosts, tmp_path):
    code = "done = restore(); save(done + 1, done + 2); Path(f'saved{generation}-{rank}').touch(); hold()"
    submit(hosts, "--max-restarts", 1, "--checkpoint-dir", "saved", *script(code))
    wait_until(lambda: status_on(hosts, "node1")[1].get("safe_step") == 2)
    await_spare(hosts)
    hosts.rig("halt", "node1")
    wait_until(lambda: len(list(tmp_path.glob("saved2-*"))) == 3)
    hosts.run("head", "scancel 1")
    wait_until(lambda: steps_in(tmp_path / "saved") == [4])
    for host in NODES[1:]:
        wait_until(lambda host=host: not hosts.processes(host))


def test_the_old_coordinator_steps_down_when_the_network_heals(hosts, tmp_path):
    flags = [*c10d(PORT, 3, "node1"), *SHORT_LEASE, "--max-restarts", 3, *HOLD]
    runs = [hosts.launch(host, *flags) for host in NODES]
    await_spare(hosts)
    hosts.run("node1", "ip link set eth0 down")
    for run in runs[1:]:
        run.wait_for_out(" 2\n")
    hosts.run("node1", "ip link set eth0 up")
    runs[0].wait_for("is a spare")
    (tmp_path / "done").touch()
    assert "".join(run.expect().out for run in runs).count("up ") == 6


def test_a_successor_that_is_cut_off_alone_disturbs_nothing(hosts, tmp_path):
    flags = [
        *c10d(PORT, 3, "node1"),
        *SHORT_LEASE,
        "--max-restarts",
        3,
        "--on-event",
        "cat >>events",
        *HOLD,
    ]
    runs = [hosts.launch(host, *flags) for host in NODES[:3]]
    runs[2].wait_for_out("up")
    runs.append(hosts.launch("node4", *flags).wait_for("is a spare"))
    hosts.run("node4", "ip link set eth0 down")
    time.sleep(6)  # Two leases, in which it finds every node ahead of it silent.
    hosts.run("node4", "ip link set eth0 up")
    runs[3].wait_for("is a spare", 2)
    (tmp_path / "done").touch()
    assert "".join(run.expect().out for run in runs).count("up ") == 3
    assert [json.loads(line)["event"] for line in read(tmp_path / "events").splitlines()] == ["end"]


def test_without_a_majority_a_successor_waits_for_proof(hosts, tmp_path):
    flags = [*c10d(PORT, 2, "node1"), *SHORT_LEASE, "--max-restarts", 3, *HOLD]
    runs = [hosts.launch(host, *flags) for host in NODES]
    wait_until(lambda: sum("is a spare" in run.err for run in runs) == 2)
    hosts.run("node1", "ip link set eth0 down")
    for run in runs[1:]:
        run.wait_for("lost contact with the coordinator")
    time.sleep(3)
    assert not any(" 2\n" in run.out for run in runs)
    hosts.signal("node1", "ptlaunch", "KILL")
    hosts.run("node1", "ip link set eth0 up")
    wait_until(lambda: sum(" 2\n" in run.out for run in runs) == 2)
    (tmp_path / "done").touch()
    for run in runs[1:]:
        run.expect()


def fail_over_and_replace_node_0(hosts, flags):
    """Leaves node2 as the successor, node3 as a member, and a new node1 as a spare."""
    hosts.launch("node1", *flags)
    successor = hosts.launch("node2", *flags).wait_for_out("up")
    member = hosts.launch("node3", *flags).wait_for("is a spare")
    hosts.signal("node1", "ptlaunch", "KILL")
    successor.wait_for("has taken over").wait_for_out(" 2\n")
    member.wait_for_out(" 2\n")
    return hosts.launch("node1", *flags).wait_for("is a spare"), successor, member


@pytest.mark.parametrize("signal", ["KILL", "TERM"])
def test_a_new_node_saves_a_job_that_has_lost_its_successor_and_has_no_spare(
    hosts, tmp_path, signal
):
    flags = [*c10d(PORT, 2, "node1"), *SHORT_LEASE, "--max-restarts", 3, *HOLD]
    at_endpoint, _, _ = fail_over_and_replace_node_0(hosts, flags)
    hosts.signal("node3", "ptlaunch", "KILL")
    at_endpoint.wait_for_out(" 3\n")
    hosts.signal("node2", "ptlaunch", signal, youngest_only=signal == "TERM")
    at_endpoint.wait_for(f"node1 has taken over the coordinator, on port {PORT}")
    new = hosts.launch("node4", *flags).wait_for_out("up node4 1 4\n")
    at_endpoint.wait_for_out(" 4\n")
    (tmp_path / "done").touch()
    new.expect()
    at_endpoint.expect()
    assert at_endpoint.out == "up node1 0 3\nup node1 0 4\n"
    assert re.search(r"\(restart 3 of 3\): .*node2", at_endpoint.err)
    assert "node4 replaces node2 as node rank 1" in at_endpoint.err


def test_a_silent_successors_job_is_not_reclaimed(hosts):
    conf = ["--rdzv-conf", "keep_alive_interval=1,coordinator_timeout=6"]
    flags = [*c10d(PORT, 2, "node1"), *conf, "--max-restarts", 3, *HOLD]
    at_endpoint, successor, _ = fail_over_and_replace_node_0(hosts, flags)
    hosts.signal("node3", "ptlaunch", "KILL")
    at_endpoint.wait_for_out(" 3\n")
    hosts.run("node2", "ip link set eth0 down")
    assert "has taken over" not in at_endpoint.expect(74).err
    hosts.signal("node2", "ptlaunch", "TERM", youngest_only=True)
    successor.expect(143)


def test_losing_the_successor_does_not_undo_a_stop(hosts, tmp_path):
    linger = "[ $(hostname) != node3 ] || trap 'touch stopping' TERM"
    worker = sh(f"{linger}; {SAY}; until [ -e done ]; do sleep 0.05; done")
    conf = ["--rdzv-conf", "keep_alive_interval=1,coordinator_timeout=6"]
    flags = [*c10d(PORT, 2, "node1"), *conf, "--max-restarts", 3, *worker]
    at_endpoint, _, member = fail_over_and_replace_node_0(hosts, flags)
    stop = hosts.launch("node3", "stop")
    wait_until((tmp_path / "stopping").exists)
    hosts.signal("node2", "ptlaunch", "KILL")
    (tmp_path / "done").touch()
    assert "has taken over" not in at_endpoint.expect(74).err
    assert at_endpoint.out == ""
    member.expect(143)
    stop.process.wait()


def test_a_frozen_node_0_is_replaced(hosts, tmp_path):
    flags = [*c10d(PORT, 3, "node1"), *SHORT_LEASE, "--max-restarts", 3, *HOLD]
    runs = [hosts.launch(host, *flags) for host in NODES]
    await_spare(hosts)
    hosts.signal("node1", "ptlaunch", "STOP", youngest_only=True)
    for run in runs[1:]:
        run.wait_for_out(" 2\n")
    hosts.signal("node1", "ptlaunch", "CONT")
    runs[0].wait_for("is a spare")
    (tmp_path / "done").touch()
    assert "".join(run.expect().out for run in runs).count("up ") == 6


def test_node_0_is_drained_and_a_further_drain_is_refused(hosts, tmp_path):
    job = hosts.launch("head", "--hosts", "node[1-4]", "--nnodes", 3, *HOLD).wait_for_out("up", 3)
    await_spare(hosts)
    hosts.launch("node2", "drain", "node1").expect()
    job.wait_for_out(" 2\n", 3)
    assert re.search("node. replaces node1 as node rank 0", job.err)
    assert job.err.count("not counted as a restart") == 1
    assert "add --force" in hosts.launch("node2", "drain", "node3").expect(1).err
    hosts.launch("node2", "drain", "--force", "node3").expect()
    assert "node3 was drained; the job needs 3 nodes, and no spare is left" in job.expect(143).err


def test_a_failure_after_a_failover_gives_the_launcher_its_code(hosts, tmp_path):
    worker = sh(f"{SAY}; [ $PTLAUNCH_GENERATION$RANK != 21 ] || exit 42; exec sleep 600")
    job = hosts.launch("head", "--hosts", "node[1-4]", "--nnodes", 3, "--max-restarts", 1, *worker)
    await_spare(hosts)
    hosts.signal("node1", "ptlaunch", "KILL", youngest_only=True)
    assert job.expect(42).err.count("job failed: rank 1") == 1


@pytest.mark.parametrize("line", ["no spare", "own srun"])
def test_a_job_that_cannot_outlive_its_batch_host_is_requeued(hosts, launch, tmp_path, line):
    words = [PTLAUNCH, "--platform", "slurm", "--max-restarts", 2, *SHORT_LEASE]
    words = [*words, *HOLD] if line == "no spare" else ["srun", *words, "--nnodes", 3, *HOLD]
    script = shlex.join(map(str, words))
    options = ["-N4", "--no-kill", "--requeue", "--output=out", "--wrap", script]
    hosts.launch("head", *options, program="sbatch").expect()
    await_text(tmp_path / "out", "up ", 3)
    hosts.rig("crash", "node1")
    await_text(tmp_path / "ptlaunch-1.out", "requeues SLURM job 1")
    wait_until(lambda: "Restarts=1" in hosts.run("head", "scontrol show job 1"))
    wait_until(lambda: not launch.alive())


def test_a_batch_job_with_a_spare_ends_as_usual_if_no_node_is_lost(hosts, tmp_path):
    submit(hosts, *sh("seq 20000"))
    wait_until(lambda: slurm_state(hosts) == "COMPLETED", lambda: read(tmp_path / "out")[-2000:])
    assert len(re.findall(r"^\d+$", read(tmp_path / "out"), re.M)) == 60000


def test_commands_from_the_login_node_still_work_without_node_0(hosts, tmp_path):
    submit(hosts, *HOLD)
    await_text(tmp_path / "out", "is a spare")
    hosts.launch("head", "drain", 1, "node1").expect()
    await_text(tmp_path / "out", "node1 was drained", 2)
    await_text(tmp_path / "out", " 2\n", 3)
    assert "generation 2" in hosts.launch("head", "status", 1).expect().out
    hosts.launch("head", "stop", 1).expect()
    wait_until(lambda: slurm_state(hosts) == "FAILED")
