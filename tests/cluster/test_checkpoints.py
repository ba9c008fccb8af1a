"""Checkpoints on several hosts, and where a machine runs out of memory or of disk."""

import os
import re
import sys
from pathlib import Path

import pytest

from checkpoints import FAULTS, Campaign, restored, script, status_on, steps_in
from harness import SHORT_LEASE, c10d, wait_until

CLUSTER = [4]
FOLDER = ["--checkpoint-dir", "saved"]
# The first generation saves and holds. The second only restores.
ONCE = script("restore() or (save(1, 2, size=1 << 20), hold())")


def start(hosts, count, nnodes, *flags, **options):
    meet = [*c10d(29400, nnodes, "node1"), *SHORT_LEASE]
    return [hosts.launch(f"node{i + 1}", *meet, *flags, **options) for i in range(count)]


def await_safe(hosts, step, nodes):
    def status():
        found, saves = status_on(hosts, "node1")
        return saves.get("safe_step") == step and len(found) == nodes and found

    return [node["host"] for node in wait_until(status)]


@pytest.mark.parametrize(("kind", "faults"), [("ddp", [*FAULTS][::2]), ("fsdp", [*FAULTS][1::2])])
def test_a_job_survives_faults_with_the_same_weights(hosts, launch, tmp_path, kind, faults):
    Campaign(hosts, launch, tmp_path, kind, seed=0).run(faults)


@pytest.mark.parametrize("way", ["lost", "drained"])
def test_a_spare_fetches_its_part_with_a_token_and_tls(hosts, tls, way):
    flags = [*tls("node"), "--max-restarts", 1, *ONCE]
    runs = start(hosts, 3, 2, *flags, env={"PTLAUNCH_TOKEN": "secret"})
    _, victim, spare = await_safe(hosts, 2, nodes=3)
    if way == "lost":
        hosts.signal(victim, "ptlaunch", "KILL")
    else:
        hosts.launch("node1", "drain", victim).expect()
    runs.pop(int(victim[-1]) - 1).process.wait()
    assert restored(*[run.expect() for run in runs]) == [-1, 2, 2]
    assert f"restored step 2 from memory; {spare} used the copy on a peer" in runs[0].err


def test_a_lost_nodes_part_reaches_the_disk_from_its_replica(hosts, tmp_path):
    runs = start(hosts, 3, 3, *FOLDER, *ONCE)
    await_safe(hosts, 2, nodes=3)
    hosts.signal("node1", "ptlaunch", "KILL")
    for run in runs[1:]:
        run.expect(74)
    assert steps_in(tmp_path / "saved")[-1] == 2


def test_without_a_replica_or_a_folder_a_lost_node_is_an_error(hosts):
    runs = start(hosts, 3, 2, "--checkpoint-replicas", 0, "--max-restarts", 1, *ONCE)
    hosts.signal(await_safe(hosts, 2, nodes=3)[1], "ptlaunch", "KILL")
    assert re.search(
        r"step 2 was saved, but every copy .* lost or damaged \(rank 1\)", runs[0].expect(1).err
    )
    for run in runs:
        run.process.wait()


def test_a_job_that_shrinks_takes_its_last_save_through_the_folder(hosts, tmp_path):
    runs = start(hosts, 3, "2:3", *FOLDER, "--max-restarts", 1, *ONCE)
    await_safe(hosts, 2, nodes=3)
    hosts.signal("node3", "ptlaunch", "KILL")
    assert "step 2 was saved by 3 ranks, and plain bytes" in runs[0].expect(1).err
    assert steps_in(tmp_path / "saved") == [2]
    for run in runs:
        run.process.wait()


def test_a_folder_that_the_nodes_do_not_share_is_named(hosts):
    for run in start(hosts, 2, 2, "--checkpoint-dir", "/run/saved", *script("save(1)")):
        assert "must be a folder that all nodes share" in run.expect(70).err


@pytest.mark.parametrize(("rest", "exit_code"), [("wait()", 1), ("generation > 1 or wait()", 70)])
def test_a_restart_does_not_hide_that_the_last_step_is_not_on_disk(hosts, rest, exit_code):
    flags = ["--checkpoint-dir", "/run/saved", "--max-restarts", 3]
    for run in start(hosts, 2, 2, *flags, *script(f"restore() or save(1); {rest}")):
        assert re.search("job failed: .*step 1 did not reach the disk", run.expect(exit_code).err)
        assert "failures by host" not in run.err


def test_strangers_get_no_slot(hosts, tmp_path):
    runs = start(hosts, 2, 2, *ONCE)
    await_safe(hosts, 2, nodes=2)
    ports = re.findall(r"\*:(\d+)", hosts.run("node2", "ss -Hltn"))
    assert ports
    # A well-formed request for step 2 of rank 0, behind a wrong key.
    request = bytes(8) + b"\x0e\0\0\0\x08\x02\x1a\x0a\x0a\x06\x08\x02\x10\x01\x18\x02\x18\x01"
    ask = "import socket, sys\ns = socket.create_connection(('node2', sys.argv[1]))\n"
    ask += f"try: s.send({request}); print(s.recv(99))\nexcept OSError: print(b'')"
    for port in ports:
        assert (
            hosts.launch("node3", "-c", ask, port, program=sys.executable).expect().out == "b''\n"
        )
    slots = f"for f in /proc/{hosts.agent('node2')}/fd/*; do readlink $f | grep -q checkpoint && stat -Lc %a $f; done; :"
    assert hosts.run("node2", slots).split() == ["600"] * 4
    (tmp_path / "go").touch()
    for run in runs:
        run.expect()


def test_a_full_disk_is_named_and_leaves_the_earlier_step(hosts):
    hosts.run("node1", "mkdir /run/small; mount -t tmpfs -o size=3m none /run/small")
    flags = ["--checkpoint-dir", "/run/small"]
    code = "save(1, size=2 << 20); wait(); save(2, size=2 << 20)"
    for rest, exit_code in [("", 70), ("; wait()", 1)]:
        run = hosts.launch("node1", *flags, *script(code + rest)).expect(exit_code)
        assert re.search("step 2 did not reach the disk: on node1: .*No space left", run.err)
        assert restored(hosts.launch("node1", *flags, *script("restore()")).expect()) == [1]
        hosts.run("node1", "rm -r /run/small/step-1")


def test_a_failed_write_leaves_its_room_to_the_next(hosts):
    hosts.run("node1", "mkdir /run/small; mount -t tmpfs -o size=5m none /run/small")
    flags = ["--nproc-per-node", 2, "--checkpoint-dir", "/run/small"]
    hosts.launch("node1", *flags, *script("save(1, size=3 << 20)")).expect(70)
    hosts.launch("node1", *flags, *script("save(2, size=2 << 20)")).expect()
    assert hosts.run("node1", "ls -A /run/small") == "step-2\n"


def test_state_that_does_not_fit_is_named_and_leaves_the_earlier_step(launch):
    groups = dict(
        line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines()
    )
    folder = Path(f"/sys/fs/cgroup/memory{groups['memory']}/ptlaunch-test-{os.getpid()}")
    folder.mkdir()
    try:
        (folder / "memory.limit_in_bytes").write_text(str(300 << 20))
        enter = ["sh", "-c", f'echo $$ >{folder}/cgroup.procs; exec "$@"', "sh"]
        code = "restore() or (save(1), save(2, size=180 << 20))"
        run = launch("--max-restarts", 1, *script(code), through=enter).expect()
    finally:
        folder.rmdir()
    assert re.search(
        "step 2 cannot be saved: .* needs 18\\d MiB .* memory limit of 300 MiB", run.err
    )
    assert restored(run) == [-1, 1]
