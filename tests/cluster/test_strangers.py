"""Callers without the token, from other hosts and from other users of the job's hosts.

A low limit on open files makes the budgets small. tests/long/test_floods.py has them at full size.
"""

import pytest

import floods
from floods import OTHER_USER, PORT, Stranger, expect_undisturbed, two_nodes
from harness import WORKERS, c10d, hold_until, joining, sh


@pytest.mark.parametrize(("host", "uid"), [("node3", 0), ("node1", OTHER_USER)])
def test_every_port_bears_ten_times_its_limits(hosts, tmp_path, host, uid):
    floods.flood_a_job(hosts, tmp_path, host, uid, limit=512)


def test_a_daemon_admits_a_node_in_a_flood(hosts, tmp_path):
    floods.flood_a_daemon(hosts, tmp_path, limit=512)


def test_the_stores_limit_is_for_all_callers_together(hosts, tmp_path):
    floods.flood_the_store(hosts, tmp_path, requests=5, connections=2500)


@pytest.mark.parametrize("host", ["node1", "node2"])
def test_another_user_cannot_pose_as_an_old_pytorch(hosts, tmp_path, host):
    nodes = [node.wait_for_out("up") for node in two_nodes(hosts, *hold_until("done"))]
    with Stranger(hosts, host, OTHER_USER, "old-store", "node1", PORT, 1):
        if host == "node1":
            nodes[0].wait_for(f"the store refused user {OTHER_USER} of this machine")
        assert "running" in hosts.launch("node2", "status").expect().out
    expect_undisturbed(nodes, tmp_path)


def test_a_worker_that_changes_its_user_reaches_the_store(hosts):
    become = hosts.as_user("node1", OTHER_USER)["through"]
    code = (WORKERS / "raw_store_client.py").read_text()
    worker = ["--no-python", *become, "/run/python/bin/python", "-c", code]
    job = hosts.launch("node1", *worker, "00cef7853c0d01020304", 0)
    assert job.expect().out == "reply: 01020304\n"


def test_a_job_of_one_node_admits_no_other(hosts, tmp_path):
    job = hosts.launch("node1", *c10d(PORT, 1), "--rdzv-id", "known", *hold_until("done"))
    job.wait_for_out("up")
    other = hosts.as_user("node1", OTHER_USER)
    refused = hosts.launch("node1", *joining(PORT, 1, "known"), *sh("true"), **other).expect(77)
    assert "was started for one machine alone" in refused.err
    hosts.launch("node1", "stop", f"127.0.0.1:{PORT}", **other).expect(1)
    expect_undisturbed([job], tmp_path)


def test_a_user_of_another_node_cannot_make_the_job_give_up_its_store(hosts, tmp_path):
    worker = "echo $TORCHELASTIC_USE_AGENT_STORE; until [ -e done ]; do sleep 0.02; done; [ $PTLAUNCH_GENERATION = 2 ]"
    nodes = [
        node.wait_for_out("True") for node in two_nodes(hosts, "--max-restarts", 1, *sh(worker))
    ]
    with Stranger(hosts, "node2", OTHER_USER, "store-opcode", "node1", PORT, 1):
        nodes[0].wait_for("opcode 99 is unknown")
    (tmp_path / "done").touch()
    assert [node.expect().out for node in nodes] == ["True\nTrue\n"] * 2
