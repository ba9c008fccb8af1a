"""The real libnccl's IDs across hosts, and ptlaunch check."""

import collections
import re

import pytest

from harness import DIST, REAL_NCCL, WORKERS, c10d, dumps, stand_in_gpus

PORT = 29400
# The fraction keeps the buffer at 16 MiB, which spares this machine's memory.
GPUS = stand_in_gpus(2, NCCL_SOCKET_IFNAME=None, CUDA_MEMORY_FRACTION=0.002)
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


def check(hosts, env, on_node2, code, nproc=2):
    flags = [*c10d(PORT, 3, "node1"), "--nproc-per-node", nproc]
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
        (
            {"STANDIN_FAULT": "sums"},
            1,
            r"FAILED +each host +an all-reduce gave a wrong sum \[node2\]",
        ),
        ({"STANDIN_NCCL_DELAY_MS": 250}, 0, r"warning +each host +slow: .*\[node2\]"),
        (
            {"STANDIN_NCCL_VERSION": 22809},
            1,
            r"FAILED +NCCL +version 2.28.9 at /\S+libnccl.so.2 \[node2\]",
        ),
        (
            {"CUDA_MEMORY_FRACTION": 0.001},
            1,
            r"FAILED +group world +\d+ bytes do not fit.*\[node2\]",
        ),
        ({"STANDIN_GPUS": 0}, 1, r"FAILED +GPUs +CUDA shows no GPU.*\[node2\]"),
    ],
)
def test_check_names_a_bad_or_slow_host(hosts, fault, code, line):
    assert re.search(line, check(hosts, GPUS, fault, code))


def test_check_reports_the_transports_and_a_host_with_fewer_gpus(hosts):
    out = check(hosts, GPUS, {"STANDIN_GPUS": 1}, 0, nproc="gpu")
    assert re.search(r"ok +group world +1 x 5 ranks: IDs shared, sums right, [\d.]+ GB/s", out)
    assert re.search(r"ok +within hosts +NCCL uses P2P \[node1, node3\]", out)
    assert re.search(r"ok +between hosts +NCCL uses IB \[node1, node2, node3\]", out)
    assert re.search(
        r"warning +ranks +only 1 on this host, where other hosts have 2.*\[node2\]", out
    )


def test_check_fails_a_host_that_fell_back_to_tcp_and_warns_of_one_with_no_better(hosts):
    for host, state in [("node2", "4: ACTIVE"), ("node3", "1: DOWN")]:
        port = "/sys/class/infiniband/mlx5_0/ports/1"
        hosts.run(host, f"mount -t tmpfs x /sys/class; mkdir -p {port}; echo {state} >{port}/state")
    out = check(hosts, GPUS | {"STANDIN_NCCL_NETWORK": "Socket"}, {}, 1, nproc=1)
    assert re.search(r"FAILED +between hosts +NCCL fell back to TCP.*\[node2\]", out)
    assert re.search(r"warning +between hosts +NCCL uses TCP sockets; no .*\[node1, node3\]", out)
