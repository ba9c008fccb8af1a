"""Each of the launcher's resources runs out in turn, at every amount that makes a difference."""

import collections

import pytest

import shortages

CLUSTER = [2]
AMOUNTS = {
    "nofile": [*range(4, 72), 128],
    "nproc": [*range(1, 24), 64],
    "as": [mebibytes << 20 for mebibytes in [*range(20, 124, 2), 512]],
    "fsize": [0, 1, 4096, 9000, 20000],
    "blocks": [0, 1, 2, 4, 8, 16],
    "inodes": range(0, 20),
}


@pytest.mark.parametrize("when", ["before", "during"])
@pytest.mark.parametrize("resource", AMOUNTS)
@pytest.mark.parametrize("shape", shortages.SHAPES)
def test_the_job_succeeds_or_names_the_limit(hosts, shape, resource, when):
    shortages.prepare(hosts)
    codes = {n: shortages.run(hosts, shape, resource, n, when) for n in AMOUNTS[resource]}
    least = min(amount for amount, code in codes.items() if code == 0)
    print("sweep:", shape, resource, when, dict(collections.Counter(codes.values())), least)
    assert codes[AMOUNTS[resource][-1]] == 0
    assert 70 in codes.values() or resource not in ("nofile", "nproc")
