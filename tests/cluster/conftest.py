import os
import subprocess

import pytest

from harness import ROOT

RIG = ROOT / "tests/rigs/cluster"


class Hosts:
    """node1 to node3, at 10.77.0.1 to 10.77.0.3, each with its own network and process table."""

    names = ("node1", "node2", "node3")

    def __init__(self, folder, launch):
        self._folder = folder
        self._launch = launch

    def rig(self, *arguments):
        env = os.environ | {"CLUSTER_DIR": str(self._folder)}
        subprocess.run([RIG, *arguments], env=env, check=True)

    def run(self, host, script):
        self.rig("on", host, "sh", "-ec", script)

    def launch(self, host, *arguments, env=None, **options):
        env = {"CLUSTER_DIR": self._folder, "GLOO_SOCKET_IFNAME": None} | (env or {})
        return self._launch(*arguments, through=[RIG, "on", host], env=env, **options)

    def own_hosts_file(self, host, text):
        """Gives the host an /etc/hosts of its own, and returns a path that edits it."""
        path = self._folder / f"hosts.{host}"
        path.write_text("127.0.0.1 localhost\n" + text)
        self.run(host, f"mount --bind {path} /etc/hosts")
        return path


@pytest.fixture
def hosts(tmp_path, launch):
    hosts = Hosts(tmp_path / "cluster", launch)
    hosts.rig("up", "3")
    yield hosts
    left_behind = launch.alive()
    hosts.rig("down")
    assert left_behind == []
