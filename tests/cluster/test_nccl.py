"""The real libnccl's IDs across hosts, and ptlaunch check."""

import collections
import re

import pytest

from harness import DIST, REAL_NCCL, WORKERS, c10d, dumps, stand_in_gpus

PORT = 29400
NO_GPU = REAL_NCCL | {"CUDA_VISIBLE_DEVICES": ""}


def test_members_alone_share_each_id_and_bootstrap_against_its_root(hosts):
    flags = [*c10d(PORT, 2, "node1"), "--nproc-per-node", 2, "--tp", 2, "--max-restarts", 1]
    worker = [WORKERS / "bootstrap.py", DIST / "lib/libptlaunch.so"]
    env = NO_GPU | {"NCCL_COMM_ID": "node1:23456"}
    nodes = [hosts.launch(host, *flags, *worker, env=env) for host in ("node1", "node2")]
    holders = collections.defaultdict(list)
    for dump in dumps(*[node.expect() for node in nodes]):
        for digest, members in dump["ids"]:
            holders[digest].append((dump["env"]["RANK"], members))
    assert len(holders) == 2 * (2 + 2 + 1 + 2), "one for each generation, group and use"
    for held in holders.values():
        assert [rank for rank, _ in held] == held[0][1]
    assert "ignoring NCCL_COMM_ID" in nodes[0].err


def check(hosts, env, on_node2, code):
    flags = [*c10d(PORT, 3, "node1"), "--nproc-per-node", 2]
    nodes = [
        hosts.launch(host, "check", *flags, env=env | (on_node2 if host == "node2" else {}))
        for host in hosts.names
    ]
    return "".join(node.expect(code).out for node in nodes)


def test_check_names_a_host_with_a_bad_name_or_interface(hosts):
    hosts.own_hosts_file("node3", "127.0.1.1 node3\n10.77.0.1 node1\n")
    out = check(hosts, NO_GPU, {"NCCL_SOCKET_IFNAME": "lo"}, 1)
    assert re.search(r"warning +names +the hostname resolves to 127.0.1.1.*\[node3\]", out)
    assert re.search("ok +gloo's interface", out)
    assert re.search("FAILED +NCCL's interface +cannot reach node2 at 127.0.0.1", out)


@pytest.mark.parametrize(
    ("fault", "code", "line"),
    [
        ({}, 0, r"ok +group world +1 x 6 ranks: IDs shared, sums right, [\d.]+ GB/s"),
        (
            {"STANDIN_FAULT": "sums"},
            1,
            r"FAILED +each host +an all-reduce gave a wrong sum \[node2\]",
        ),
        ({"STANDIN_NCCL_DELAY_MS": 700}, 0, r"warning +each host +slow: .*\[node2\]"),
        ({"STANDIN_NCCL_VERSION": 22809}, 1, r"FAILED +NCCL +version 2.28.9 \[node2\]"),
        (
            {"CUDA_MEMORY_FRACTION": 0.0001},
            1,
            r"FAILED +group world +\d+ bytes do not fit.*\[node2\]",
        ),
        ({"STANDIN_GPUS": 0}, 1, r"FAILED +GPUs +CUDA shows no GPU.*\[node2\]"),
    ],
)
def test_check_names_a_bad_or_slow_host(hosts, fault, code, line):
    assert re.search(line, check(hosts, stand_in_gpus(2, NCCL_SOCKET_IFNAME=None), fault, code))
