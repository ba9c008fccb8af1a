"""Stragglers and --hang-timeout auto, on two hosts."""

import json

import pytest

from harness import WORKERS, static, wait_until

CLUSTER = [2]
PORT = 29400
# The second host's monotonic clock is far ahead of the first's.
OTHER_CLOCK = {"node1": [], "node2": ["unshare", "--time", "--monotonic", 12345]}


def start(hosts, scenario, steps, *flags, **options):
    flags = ["--nproc-per-node", 2, "--preload", "--report", "report", *flags]
    worker = [WORKERS / "paced.py", scenario, "gloo", steps]
    return [
        hosts.launch(host, *static(PORT, 2, i, "node1"), *flags, *worker, through=clock, **options)
        for i, (host, clock) in enumerate(OTHER_CLOCK.items())
    ]


def report(nodes, tmp_path, code=0):
    for node in nodes:
        node.expect(code)
    return json.loads((tmp_path / "report").read_text())


def test_a_rank_that_is_30_ms_late_is_named_and_its_partner_is_not(hosts, tmp_path):
    (tmp_path / "hold").touch()
    nodes = start(hosts, "late", 100)
    nodes[0].wait_for("ptlaunch: ")
    wait_until(lambda: "straggler: rank 3 (node2)" in hosts.launch("node1", "status").expect().out)
    (tmp_path / "hold").unlink()
    found = report(nodes, tmp_path)
    print(found["stragglers"])
    assert found["stragglers"] == [
        {"rank": 3, "host": "node2", "lag": pytest.approx(0.03, rel=0.2)}
    ]
    assert (found["step"], found["numbers"]) == (100, {"loss": 0.01})


def test_auto_lets_a_healthy_job_pause_and_finds_no_straggler_in_it(hosts, tmp_path):
    flags = ["--hang-timeout", "auto:4", "--startup-timeout", 120]
    found = report(start(hosts, "pauses", 60, *flags, env={"PAUSE": 6}), tmp_path)
    assert (found["step"], found["stragglers"]) == (60, [])


def test_auto_ends_a_job_that_is_stuck(hosts, tmp_path):
    flags = ["--hang-timeout", "auto:3", "--startup-timeout", 600]
    cause = report(start(hosts, "stuck", 60, *flags), tmp_path, 76)["cause"]
    assert (cause["kind"], cause["rank"], cause["host"]) == ("hang", 3, "node2")
    assert "never reached all_reduce #20 of group 4 (ranks 1, 3)" in cause["summary"]
