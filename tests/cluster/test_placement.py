"""Layouts on several hosts."""

import json

import pytest

from harness import WORKERS, c10d, dumps, sh, stand_in_gpus

PORT = 29400
WHERE = sh("echo $GROUP_RANK")


def test_a_gloo_job_sees_the_groups_that_plan_printed(hosts, launch):
    flags = [*c10d(PORT, 2, "node2"), "--nproc-per-node", 4, "--tp", 2, "--mics-shard-size", 2]
    planned = json.loads(launch("plan", *flags, "--json").expect().out)["groups"]
    assert planned["mics_shard"] == [[0, 2], [1, 3], [4, 6], [5, 7]]
    worker = [WORKERS / "groups_from_variables.py", json.dumps(planned)]
    nodes = [hosts.launch(host, *flags, *worker) for host in ("node1", "node2")]
    workers = dumps(*[node.expect() for node in nodes])
    assert len(workers) == 8
    for rank, dump in enumerate(workers):
        own = {name: next(g for g in table if rank in g) for name, table in planned.items()}
        assert dump["groups"] == own


@pytest.mark.parametrize(
    ("variable", "values", "ranks"),
    [
        ("PET_NODE_RANK", "201", "201"),
        ("JOB_COMPLETION_INDEX", "210", "210"),
        ("PTLAUNCH_SWITCH_LABEL", "bab", "102"),
        ("STANDIN_CLIQUE", "121", "021"),
    ],
)
def test_what_orders_the_nodes(hosts, variable, values, ranks):
    env = stand_in_gpus(1)
    nodes = [
        hosts.launch(host, *c10d(PORT, 3, "node2"), *WHERE, env=env | {variable: value})
        for host, value in zip(hosts.names, values, strict=True)
    ]
    assert "".join(node.expect().out.strip() for node in nodes) == ranks


@pytest.mark.parametrize(("cliques", "warned"), [("00", True), ("12", True), ("11", False)])
def test_tp_that_leaves_nvlink_gets_a_warning(hosts, cliques, warned):
    env = stand_in_gpus(1)
    flags = [*c10d(PORT, 2, "node1"), "--tp", 2, *WHERE]
    nodes = [
        hosts.launch(host, *flags, env=env | {"STANDIN_CLIQUE": clique})
        for host, clique in zip(hosts.names, cliques, strict=False)
    ]
    for node in nodes:
        assert ("warning: --tp 2" in node.expect().err) == warned
