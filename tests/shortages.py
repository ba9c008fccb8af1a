"""Runs a job with one restart, on a host that is short of one resource."""

import contextlib
import json
import os
import re
import subprocess

from harness import SHORT_LEASE, sh, static, wait_until

PORT = 29500
# The limit on processes counts a user's processes on all test hosts, so each test process has a user.
USER = 4100 + int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
# What the message of a launcher that gives up must name.
ULIMITS = {"nofile": "ulimit -n", "nproc": "ulimit -u", "as": "ulimit -v", "fsize": None}
DISKS = ("blocks", "inodes")

# The workers need as little as a process can, so that only the launcher runs out.
SHELL = sh(
    "printf 'up %9000s\\n' $PTLAUNCH_GENERATION; [ $PTLAUNCH_GENERATION = 2 ] || exec sleep 600"
)
PYTHON = """import os
os.write(1, b"up\\n")
os.environ["PTLAUNCH_GENERATION"] == "2" or os.execvp("sleep", ["sleep", "600"])
"""
TWO_NODES = [*SHORT_LEASE, "--nproc-per-node", 2]
# For each shape: the flags of the node that is short, and those of its peer.
SHAPES = {
    "alone": (["--nproc-per-node", 2, "--http", 0, *SHELL], None),
    "preloaded": (["--nproc-per-node", 2, "--preload", "/run/script/worker.py"], None),
    "hosting": (
        [*static(PORT, 2, 0, "10.77.0.1"), *TWO_NODES, *SHELL],
        [*static(PORT, 2, 1, "10.77.0.1"), *TWO_NODES, *SHELL],
    ),
    "member": (
        [*static(PORT, 2, 1, "10.77.0.2"), *TWO_NODES, *SHELL],
        [*static(PORT, 2, 0, "10.77.0.2"), *TWO_NODES, *SHELL],
    ),
}


def prepare(hosts):
    """The script's folder hides PyTorch, whose import would be the first thing to run out."""
    hosts.run(
        "node1",
        f"mkdir /run/disk /run/script; cd /run/script; cat >worker.py <<'END'\n{PYTHON}END\n"
        "echo 'raise ModuleNotFoundError' | tee torch.py >numpy.py",
    )


def run(hosts, shape, resource, amount, when):
    """Checks how the job ends, and returns the exit code of the node that is short.

    `when` is "before" the launch, or "during" generation 1. A disk is then full but for `amount`.
    """
    limit = [f"--{resource}={amount}"] if resource in ULIMITS else []
    hosts.run("node1", "mount -t tmpfs -o mode=777,size=1m,nr_inodes=100 none /run/disk")
    if when == "before" and resource in DISKS:
        fill_disk(hosts, resource, amount)
    own, peers = SHAPES[shape]
    files = ["--tee", 3, "--log-dir", "/run/disk/logs", "--report", "/run/disk/report"]
    options = hosts.as_user(
        "node1", USER, "prlimit", *limit * (when == "before"), "--", OMP_NUM_THREADS=1
    )
    # Through a pipe, because the limit on a file's size would also cut the test's own files.
    options["through"][:0] = ["bash", "-c", 'set -o pipefail; "$@" 2>&1 | cat', "bash"]
    job = hosts.launch("node1", "--max-restarts", 1, *files, *own, **options)
    peer = peers and hosts.launch("node2", "--max-restarts", 1, *peers)

    def sleepers():
        return [pid for pid, name in hosts.processes("node1").items() if name == "sleep"]

    wait_until(lambda: job.process.poll() is not None or len(sleepers()) == 2, job.__str__)
    with contextlib.suppress(
        subprocess.CalledProcessError, IndexError, ValueError
    ):  # It has ended.
        victim = sleepers()[0]
        if when == "during" and resource in DISKS:
            fill_disk(hosts, resource, amount)
        elif when == "during":
            become = f"setpriv --reuid={USER} --regid={USER} --clear-groups"
            for pid, name in hosts.processes("node1").items():
                if name in ("ptlaunch", "python"):
                    hosts.run("node1", f"{become} prlimit --pid {pid} {limit[0]}")
        hosts.run("node1", f"kill -KILL {victim}")
    code = job.process.wait()
    judge(job, resource, hosts.run("node1", "cat /run/disk/report 2>/dev/null || :"))
    if peer:
        end_peer(hosts, peer, code)
    assert hosts.processes("node1") == {}, str(job)
    hosts.run("node1", "umount /run/disk")
    return code


def fill_disk(hosts, resource, left):
    fill = {
        "blocks": "fallocate -l $((4096 * ($(stat -fc %a .) - LEFT))) filler",
        "inodes": "seq $(($(stat -fc %d .) - LEFT)) | xargs touch",
    }
    hosts.run("node1", "cd /run/disk; " + fill[resource].replace("LEFT", str(left)))


def judge(job, resource, report):
    code = job.process.returncode
    if code == 127:  # The system's loader gave up before any of ptlaunch's code ran.
        assert re.search("while loading shared libraries|cannot allocate|out of memory", job.out), (
            str(job)
        )
        return
    assert code == 0 or (code == 70 and ULIMITS.get(resource)), str(job)
    assert code == 0 or ULIMITS[resource] in job.out, str(job)
    assert not re.search("terminate called|SIGABRT|Traceback|could not start", job.out), str(job)
    assert job.out.count("log files") <= 1, str(job)
    if code == 70 and report:
        cause = json.loads(report)["cause"]
        assert (cause["kind"], cause["rank"]) == ("launcher_failed", None), str(job)


def end_peer(hosts, peer, code):
    """A peer that has not heard from the node waits for the node or for a replacement, for minutes."""
    wait_until(
        lambda: peer.process.poll() is not None or (code != 0 and re.search("waiting", peer.err)),
        peer.__str__,
    )
    if code != 0:
        with contextlib.suppress(AssertionError):  # It has ended.
            hosts.signal("node2", "ptlaunch", "TERM")
    assert peer.process.wait() in ([0, 70, 74, 143] if code else [0]), str(peer)
