"""Whom a job on two hosts blames, with no flag, when a gloo collective fails."""

import functools

import faults

CLUSTER = [2]
PORT = 29400


def start(hosts, plan, *flags, **options):
    launchers = [functools.partial(hosts.launch, host) for host in ("node1", "node2")]
    return faults.start(launchers, PORT, "gloo", plan, *flags, address="node1", **options)


def test_each_kind_of_fault_is_laid_at_its_rank(hosts, tmp_path):
    plan = [(fault, (index + 2) % 4) for index, fault in enumerate(faults.VERDICTS)]
    nodes = start(hosts, plan)
    found = {outcome.fault: outcome for outcome in faults.outcomes(nodes, tmp_path, plan)}
    faults.expect_culprits(found.values())
    assert [o.cause["host"] for o in found.values()] == [f"node{1 + r // 2}" for _, r in plan]
    line = 1 + faults.WORKERS.joinpath("faulty.py").read_text().split("sleep(600)")[0].count("\n")
    for node in nodes:
        assert (
            "rank 2 (node2) never reached all_reduce #7 of group world, where 3 ranks wait; "
            f"it is at faulty.py:{line} in load" in node.err
        )
    assert found["three_groups"].cause["hang"]["collective"] == "all_reduce #3 of group first"
    assert "its peers failed before it had exited" in found["raise"].cause["summary"]
    assert found["raise"].cause["error"] == "ValueError: bad batch"
    assert "bad batch" in found["raise"].cause["stderr_tail"]
    assert nodes[0].process.returncode == 1


def test_a_dead_data_link_is_laid_at_no_rank(hosts, tmp_path):
    hosts.add_data_link()
    plan = [("cut_data_link", 2)]
    nodes = start(hosts, plan, env={"GLOO_SOCKET_IFNAME": "data0"})
    (found,) = faults.outcomes(nodes, tmp_path, plan)
    assert (found.verdict, found.named, found.cause["host"]) == ("all_arrived", set(), None)
    assert found.cause["hang"]["hosts"] == ["node1", "node2"]


def test_a_node_that_is_cut_off_is_blamed_and_not_the_ranks_that_time_out(hosts, tmp_path):
    plan = [("cut_link", 2)]
    nodes = start(hosts, plan, "--rdzv-conf", "keep_alive_interval=3")
    (found,) = faults.outcomes(nodes, tmp_path, plan)
    assert (found.cause["kind"], found.cause["host"], found.named) == ("node_lost", "node2", set())
