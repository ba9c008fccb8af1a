"""Every port under ten times its limits, with enough descriptors for the largest budgets."""

import pytest

import floods


@pytest.mark.parametrize(("host", "uid"), [("node3", 0), ("node1", floods.OTHER_USER)])
def test_a_job(hosts, tmp_path, host, uid):
    floods.flood_a_job(hosts, tmp_path, host, uid, limit=16384)


def test_a_daemon(hosts, tmp_path):
    floods.flood_a_daemon(hosts, tmp_path, limit=16384)


def test_the_store(hosts, tmp_path):
    floods.flood_the_store(hosts, tmp_path, requests=45, connections=16000)
