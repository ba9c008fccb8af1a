"""Starts launchers as a user would, and waits on what they do."""

import contextlib
import itertools
import json
import os
import platform
import re
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
DIST = ROOT / os.environ.get("PTLAUNCH_TEST_DIST", "dist")
PTLAUNCH = DIST / "bin/ptlaunch"
TORCHRUN = Path(sys.executable).with_name("torchrun")
WORKERS = ROOT / "tests/workers"
STANDINS = ROOT / "bazel-bin/tests/standins"
NATIVE = ["--no-python", ROOT / "bazel-bin/tests/workers/native"]
TOOLCHAIN = Path(os.environ["PTLAUNCH_TOOLCHAIN"])
TRIPLE = f"{platform.machine()}-conda-linux-gnu"
(CUDA_HEADERS,) = TOOLCHAIN.glob("targets/*/include")
REAL_NCCL = {"PTLAUNCH_NCCL_LIBRARY": TOOLCHAIN / "lib/libnccl.so.2"}
TRAIN = ROOT / "examples/train_ddp.py"

# Only a bound on a test that has already failed: nothing waits this long when it passes.
PATIENCE = int(os.environ.get("PTLAUNCH_TEST_PATIENCE", 180))

# A node counts as lost after 3 s.
SHORT_LEASE = ["--rdzv-conf", "keep_alive_interval=1"]

# Below the kernel's range for outgoing connections, and apart for each test process.
_lane = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
_ports = itertools.count(20000 + 1000 * _lane)


def free_port():
    for port in _ports:
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port


def wait_until(condition, describe=lambda: ""):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out\n{describe()}"
        time.sleep(0.01)
    return result


def children(pid):
    found = set()
    for path in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):  # The thread has ended.
            found.update(map(int, path.read_text().split()))
    return found


def sh(script):
    """The arguments that run a shell script as the worker. The launcher turns $$ into $."""
    return ["--no-python", "sh", "-c", script.replace("$$", "$$$$")]


def hold_until(path):
    """A worker that says "up", and then waits for the file."""
    return sh(f"echo up; until [ -e {path} ]; do sleep 0.02; done")


def on_term(action, announce="echo up"):
    """A worker that sleeps, and at SIGTERM runs `action` and exits.

    The sleeper itself announces the worker. A child that the shell has forked but not yet replaced
    would swallow the signal, and would outlive the worker.
    """
    return sh(f"trap '{action}; exit' TERM; sh -c '{announce}; exec sleep 600' & wait")


def static(port, nnodes, node_rank, address="127.0.0.1"):
    size = ["--nnodes", nnodes, "--node-rank", node_rank]
    return [*size, "--master-addr", address, "--master-port", port]


def c10d(port, nnodes, host="127.0.0.1"):
    return ["--nnodes", nnodes, "--rdzv-backend", "c10d", "--rdzv-endpoint", f"{host}:{port}"]


def stand_in_gpus(count, **settings):
    """The variables that give a job the stand-in NVML, CUDA and NCCL."""
    return {
        "LD_LIBRARY_PATH": STANDINS,
        "PTLAUNCH_NCCL_LIBRARY": STANDINS / "libnccl.so.2",
        "NCCL_SOCKET_IFNAME": "lo",
        "STANDIN_GPUS": count,
    } | settings


class Torch:
    """One of PyPI's CUDA builds of PyTorch."""

    def __init__(self, age):
        self.age = age
        self.python = Path(os.environ[f"PTLAUNCH_{age.upper()}_TORCH"], "bin/python")

    def on_stand_ins(self, gpus, compute=False, **settings):
        """The variables for a job. Kernels do nothing, unless `compute` is set."""
        return stand_in_gpus(
            gpus,
            PYTHON_EXEC=self.python,
            LD_PRELOAD="libcuda.so.1 libnccl.so.2",
            PYTHONPATH=ROOT / "tests/standins/compute" if compute else None,
            OMP_NUM_THREADS=1,
            **settings,
        )


def daemon(launch, port, *flags, **options):
    return launch("coordinator", "--listen", port, *flags, **options).wait_for("listening on")


def joining(port, nnodes, job_id="job", host="127.0.0.1"):
    return ["--coordinator", f"{host}:{port}", "--rdzv-id", job_id, "--nnodes", nnodes]


def fetch(port, path):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{port}{path}", timeout=PATIENCE) as response:
        return response.read().decode()


def add_glibc(root):
    """Copies the oldest glibc that ptlaunch supports into an image's root."""
    sysroot = TOOLCHAIN / TRIPLE / "sysroot/lib64"
    (root / "lib64").mkdir(parents=True)
    if platform.machine() == "aarch64":
        (root / "lib").symlink_to("lib64")  # Where programs look for the loader.
    for name in (
        "ld-linux-*",
        "libc",
        "libm",
        "libdl",
        "librt",
        "libpthread",
        "libresolv",
        "libutil",
        "libnss_dns",
        "libnss_files",
    ):
        for path in sysroot.glob(f"{name}.so.[0-9]"):
            shutil.copy(path, root / "lib64")


def assert_takes_flags_of_torchrun(launch, python):
    """Returns the spellings that the torchrun of that Python has."""
    code = "import torch.distributed.run as r; print(*r.get_args_parser()._option_string_actions)"
    spellings = launch("-c", code, program=python).expect().out.split()
    assert len(spellings) > 50
    for spelling in spellings:
        run = launch(spelling)
        run.process.wait()
        assert re.search("needs a value|no script to run|Examples:", run.out + run.err), spelling
    return spellings


def weights(*runs):
    """What examples/train_ddp.py printed, by rank."""
    found = re.findall(r"rank (\d+) of \d+ has weights (\w+)", "".join(run.out for run in runs))
    return {int(rank): digest for rank, digest in found}


def dumps(*runs):
    """What tests/workers/dump.py printed, in order of rank."""
    lines = "".join(run.out for run in runs).splitlines()
    found = [json.loads(line) for line in lines if line.startswith("{")]
    return sorted(found, key=lambda dump: int(dump["env"].get("RANK", 0)))


class Process(subprocess.Popen):
    def wait(self, timeout=None):
        return super().wait(PATIENCE if timeout is None else timeout)


class Run:
    """One launcher, with its output in files."""

    def __init__(self, command, stem, **options):
        self._out = stem.with_suffix(".out")
        self._err = stem.with_suffix(".err")
        with self._out.open("wb") as out, self._err.open("wb") as err:
            streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err}
            self.process = Process([str(word) for word in command], **streams | options)

    @property
    def out(self):
        return self._out.read_text(errors="replace")

    @property
    def err(self):
        return self._err.read_text(errors="replace")

    def __str__(self):
        return (
            f"{self.process.args}\n--- stdout\n{self.out[-3000:]}\n--- stderr\n{self.err[-6000:]}"
        )

    def wait_for(self, text, count=1):
        return self._wait_for(lambda: self.out + self.err, text, count)

    def wait_for_out(self, text, count=1):
        """For a worker's short word, which the launcher may use too: "up" is in "giving up at"."""
        return self._wait_for(lambda: self.out, text, count)

    def _wait_for(self, read, text, count):
        def seen():
            running = self.process.poll() is None
            found = read().count(text) >= count
            assert found or running, f"it exited without saying {text!r}\n{self}"
            return found

        wait_until(seen, self.__str__)
        return self

    def expect(self, code=0):
        wait_until(lambda: self.process.poll() is not None, self.__str__)
        assert self.process.returncode == code, str(self)
        return self

    def stop(self, code=143):
        self.process.terminate()
        return self.expect(code)

    def agent_pid(self):
        pid = self.process.pid
        return int(Path(f"/proc/{pid}/task/{pid}/children").read_text())
