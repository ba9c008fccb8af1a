"""Test hosts in network namespaces."""

import os
import subprocess
import sys

from harness import DIST, ROOT

RIG = ROOT / "tests/rigs/cluster"


class Hosts:
    """node1 to node3, at 10.77.0.1 to 10.77.0.3, each with its own network and process table."""

    names = ("node1", "node2", "node3")

    def __init__(self, folder, launch):
        self._folder = folder
        self._launch = launch
        self.home = folder / "home"

    def rig(self, *arguments):
        env = os.environ | {"CLUSTER_DIR": str(self._folder)}
        return subprocess.run(
            [RIG, *arguments], env=env, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    def run(self, host, script):
        return self.rig("on", host, "sh", "-ec", script)

    def launch(self, host, *arguments, env=None, through=(), **options):
        env = {"CLUSTER_DIR": self._folder, "GLOO_SOCKET_IFNAME": None} | (env or {})
        return self._launch(*arguments, through=[RIG, "on", host, *through], env=env, **options)

    def as_user(self, host, uid, *through, **env):
        """Options that run ptlaunch in /run as an ordinary user, who cannot read root's home."""
        self.run(
            host,
            "[ ! -e /run/dist ] || exit 0; mkdir /run/dist /run/python; "
            f"mount --bind {DIST} /run/dist; mount --bind {sys.prefix} /run/python",
        )
        become = ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]
        return {
            "program": "/run/dist/bin/ptlaunch",
            "through": ["env", "-C", "/run", *become, *through],
            "env": {"TMPDIR": "/dev/shm", "PYTHON_EXEC": "/run/python/bin/python"} | env,
        }

    def agent(self, host):
        """The pid there of the host's one agent, which is younger than its keeper."""
        return max(int(pid) for pid, name in self.processes(host).items() if name == "ptlaunch")

    def processes(self, host):
        """The pid there and the name of each process, apart from the host's own."""
        rows = self.run(
            host,
            "cd /proc; for p in [0-9]*; do read -r n <$p/comm && echo $p $n || :; done 2>/dev/null",
        ).splitlines()
        own = ("tini", "sshd", "slurm", "munged")
        found = dict(row.split(" ", 1) for row in rows)
        return {
            pid: name
            for pid, name in list(found.items())
            if not name.startswith(own) and name != "sh" and int(pid) > self._booted[host]
        }

    def up(self, count=3, *options):
        self.rig("up", str(count), *options)
        hosts = ["head", *(f"node{i + 1}" for i in range(count))]
        self._booted = {host: int(self.run(host, "echo $$")) for host in hosts}

    def signal(self, host, name, number, youngest_only=False):
        pids = sorted(
            (pid for pid, found in self.processes(host).items() if found == name), key=int
        )
        assert pids
        targets = " ".join(pids[-1:] if youngest_only else pids)
        # Frozen first, so that none of them lives to report another's death.
        freeze = f"kill -STOP {targets} || :;" if number == "KILL" else ""
        self.run(host, f"{freeze} kill -{number} {targets} || :")

    def add_data_link(self):
        """Joins node1 and node2 by a second network, on an interface that is called data0."""
        pids = [(self._folder / f"node{i}.pid").read_text().split()[0] for i in (1, 2)]
        pair = f"data0 netns {pids[0]} type veth peer name data0 netns {pids[1]}"
        subprocess.run(["ip", "link", "add", *pair.split()], check=True)
        for i in (1, 2):
            self.run(f"node{i}", f"ip addr add 10.78.0.{i}/24 dev data0; ip link set data0 up")

    def own_hosts_file(self, host, text):
        """Gives the host an /etc/hosts of its own, and returns a path that edits it."""
        path = self._folder / f"hosts.{host}"
        path.write_text("127.0.0.1 localhost\n" + text)
        self.run(host, f"mount --bind {path} /etc/hosts")
        return path
