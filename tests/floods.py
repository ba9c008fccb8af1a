"""Floods each port of a job with ten times the callers that the port has seats for."""

import re
import subprocess
import sys

from harness import DIST, WORKERS, joining, sh, static

PORT, HTTP = 29500, 8000
TOKEN = {"PTLAUNCH_TOKEN": "secret", "PYTHONPATH": DIST / "python"}
BEATING = ["--hang-timeout", 10, WORKERS / "beating.py"]
# docs/security.md states these.
MOST_MIB, STORE_MIB = 256, 1024 + 8 * 16
OTHER_USER = 4002
CONTROL, IDENTIFY, ATTEND = (
    f"/ptlaunch.v1.Coordinator/{m}" for m in ("Control", "Identify", "Attend")
)
GRPC_KINDS = ["grpc-greeting", CONTROL, IDENTIFY, ATTEND, "bomb"]


class Stranger:
    def __init__(self, hosts, host, uid, *arguments):
        options = hosts.as_user(host, uid) | {"program": "/run/python/bin/python"}
        code = (WORKERS / "stranger.py").read_text()
        self.run = hosts.launch(host, "-c", code, *arguments, stdin=subprocess.PIPE, **options)

    def __enter__(self):
        self.run.wait_for_out("holding")

    def __exit__(self, *_):
        self.run.process.stdin.close()
        self.run.expect()


def peak_mebibytes(hosts):
    status = hosts.run("node1", f"cat /proc/{hosts.agent('node1')}/status")
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) >> 10


def expect_more_beats(nodes):
    for node in nodes:
        node.wait_for_out("beat", node.out.count("beat") + 2)


def expect_undisturbed(nodes, folder):
    (folder / "done").touch()
    for node in nodes:
        assert not re.search("lost|restarting|failed", node.expect().err)


def two_nodes(hosts, *flags, through=()):
    return [
        hosts.launch(
            f"node{i + 1}", *static(PORT, 2, i, "node1"), *flags, env=TOKEN, through=through
        )
        for i in (0, 1)
    ]


def seats(limit):
    """For a limit on open files: the seats for silent callers, for gRPC callers and for HTTP callers."""
    return min(512 + 16, limit // 3), min(512, limit // 32), min(256, limit // 16)


def flood_a_job(hosts, folder, host, uid, limit):
    nodes = two_nodes(
        hosts, "--http", f":{HTTP}", *BEATING, through=["prlimit", f"--nofile={limit}"]
    )
    expect_more_beats(nodes)
    silent, grpc, http = (10 * count for count in seats(limit))
    floods = [(kind, "node1", PORT, silent) for kind in ("idle", "store-greeting")]
    floods += [(kind, "node1", PORT, grpc) for kind in GRPC_KINDS]
    floods += [(kind, "node1", HTTP, http) for kind in ("idle", "http-head", "http-unread")]
    if host == "node1":
        floods.append(("idle", nodes[0].out.split()[2], 0, silent))
    healthz = f"import urllib.request as u; u.urlopen('http://node1:{HTTP}/healthz', timeout=20)"
    for flood in floods:
        with Stranger(hosts, host, uid, *flood):
            expect_more_beats(nodes)
            assert "running" in hosts.launch("node2", "status").expect().out
            hosts.launch("node2", "-c", healthz, program=sys.executable).expect()
        print(flood, peak_mebibytes(hosts), "MiB")
        assert peak_mebibytes(hosts) < MOST_MIB, flood
    expect_undisturbed(nodes, folder)


def flood_a_daemon(hosts, folder, limit):
    through = ["prlimit", f"--nofile={limit}"]
    server = hosts.launch(
        "node1", "coordinator", "--listen", f":{PORT}", env=TOKEN, through=through
    )
    server.wait_for("listening")
    nodes = [hosts.launch("node2", *joining(PORT, 1, host="node1"), *BEATING, env=TOKEN)]
    for number, kind in enumerate(["idle", "/grpc.health.v1.Health/Check"]):
        with Stranger(hosts, "node3", 0, kind, "node1", PORT, 10 * seats(limit)[1]):
            expect_more_beats(nodes)
            flags = joining(PORT, 1, f"newcomer{number}", "node1")
            hosts.launch("node2", *flags, *sh("true"), env=TOKEN).expect()
        print(kind, peak_mebibytes(hosts), "MiB")
        assert peak_mebibytes(hosts) < MOST_MIB
    expect_undisturbed(nodes, folder)
    hosts.signal("node1", "ptlaunch", "TERM")
    server.expect()


def flood_the_store(hosts, folder, requests, connections):
    """After a restart the store has a port of its own. It must serve any user of a member's host.

    Each unfinished request holds 256 MiB.
    """
    worker = sh(f"[ $PTLAUNCH_GENERATION = 2 ] && exec {sys.executable} {BEATING[-1]}")
    flags = ["--nnodes", 2, "--rdzv-backend", "c10d", "--rdzv-endpoint", "node1"]
    flags += ["--max-restarts", 1, "--hang-timeout", 10, *worker]
    through = ["prlimit", "--nofile=2048"]
    nodes = [hosts.launch(h, *flags, env=TOKEN, through=through) for h in ("node1", "node2")]
    expect_more_beats(nodes)
    port = nodes[0].out.split()[1]
    for kind, count in [
        ("store-request", requests),
        ("idle", 5280),
        ("store-greeting", connections),
    ]:
        with Stranger(hosts, "node2", OTHER_USER, kind, "node1", port, count):
            expect_more_beats(nodes)
    print("store-request", peak_mebibytes(hosts), "MiB")
    assert peak_mebibytes(hosts) < MOST_MIB + 2 * STORE_MIB
    assert f"over the limit of {STORE_MIB} MiB" in nodes[0].err
    (folder / "done").touch()
    assert [node.expect().err.count("restarting") for node in nodes] == [1, 1]
