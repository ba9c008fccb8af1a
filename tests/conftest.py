import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import pytest

pytest.register_assert_rewrite("checkpoints", "faults", "floods", "harness", "shortages")

from harness import PTLAUNCH, Run, free_port  # noqa: E402
from hosts import Hosts  # noqa: E402


class Launcher:
    """Starts processes, and marks their environment so that all that they spawn can be found."""

    def __init__(self, folder, temp):
        self._folder = folder
        self._runs = []
        self._mark = uuid.uuid4().hex
        self.temp = temp

    def __call__(self, *arguments, program=PTLAUNCH, through=(), env=None, **options):
        environment = {
            "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
            "HOME": self._folder,
            "PWD": self._folder,
            "LANG": "C.UTF-8",
            "TMPDIR": self.temp,
            "PYTHON_EXEC": sys.executable,
            "GLOO_SOCKET_IFNAME": "lo",
            "STARTED_BY_TEST": self._mark,
            "TSAN_OPTIONS": os.environ.get("TSAN_OPTIONS"),
        } | (env or {})
        run = Run(
            [*through, program, *arguments],
            self._folder / f"run{len(self._runs)}",
            env={name: str(value) for name, value in environment.items() if value is not None},
            cwd=self._folder,
            **options,
        )
        self._runs.append(run)
        return run

    def alive(self):
        """The pids of the processes that this test started, directly or not, and that still run."""
        pids = []
        for path in Path("/proc").glob("[0-9]*/environ"):
            with contextlib.suppress(OSError):
                if self._mark.encode() in path.read_bytes():
                    pids.append(int(path.parent.name))
        return pids

    def kill_all(self):
        pids = self.alive()
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for run in self._runs:
            run.process.wait()
        return pids

    def sanitizer_reports(self):
        """An exit code does not show these where a test expects a failure, or kills the launcher."""
        report = re.compile(r"(ERROR|WARNING): \w+Sanitizer|:\d+: runtime error: ")
        return [run.err for run in self._runs if report.search(run.err)]


@pytest.fixture
def launch(tmp_path):
    """Every test that uses this also checks that no process is left behind."""
    # Not under tmp_path, which is too long for the sockets that multiprocessing puts there.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as temp:
        launcher = Launcher(tmp_path, Path(temp))
        yield launcher
        assert launcher.kill_all() == [], "processes were left behind"
        assert launcher.sanitizer_reports() == []


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def hosts(request, launch):
    """A test module's CLUSTER gives the rig's size and options."""
    # Short, since it holds sockets, and open to all, as munge demands.
    folder = Path("/tmp") / f"ptlaunch-cluster-{uuid.uuid4().hex[:12]}"
    hosts = Hosts(folder, launch)
    hosts.up(*getattr(request.module, "CLUSTER", [3]))
    yield hosts
    left_behind = launch.alive()
    hosts.rig("down")
    assert left_behind == []


@pytest.fixture
def tls(tmp_path):
    def request(name, *more):
        command = [
            Path(sys.executable).with_name("openssl"),
            "req",
            "-x509",
            "-newkey",
            "ec",
            "-noenc",
            "-subj",
            f"/CN={name}",
        ]
        command += [
            "-pkeyopt",
            "ec_paramgen_curve:P-256",
            "-keyout",
            f"{name}.key",
            "-out",
            f"{name}.pem",
        ]
        subprocess.run([*command, *more], cwd=tmp_path, check=True, capture_output=True)

    request("ca")
    request("node", "-CA", "ca.pem", "-CAkey", "ca.key")
    request("stranger")
    return lambda name, ca="ca": [
        "--tls-cert",
        f"{name}.pem",
        "--tls-key",
        f"{name}.key",
        "--tls-ca",
        f"{ca}.pem",
    ]
