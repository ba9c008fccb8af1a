"""What the benchmarks share: starting jobs, reading /proc, and a row of results."""

import contextlib
import fcntl
import itertools
import os
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

ROOT = Path(__file__).resolve().parent.parent
BUILT = ROOT / "bazel-bin/bench"
PTLAUNCH = ROOT / "dist/bin/ptlaunch"
TORCHRUN = Path(sys.executable).with_name("torchrun")
LOOPBACK = ["--local-addr", "127.0.0.1"]
ENV = {
    "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
    "HOME": str(Path.home()),
    "PYTHON_EXEC": sys.executable,
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
}

Command = Sequence[object]
# Seconds after which a restart counts as not coming.
GIVE_UP = 90

T = TypeVar("T")
_ports = itertools.count(24000)


@dataclass
class Row:
    work: str
    unit: str
    ours: float
    peer: str
    theirs: float
    # The least ratio of the peer's cost to ours that is aimed for.
    target: float | None = None

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours


def free_port() -> int:
    while True:
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port := next(_ports)))
            return port


def leave_the_network() -> None:
    """Keeps only loopback. PyTorch's store asks DNS for each client's name, and must not be timed on that."""
    uid, gid = os.getuid(), os.getgid()
    os.unshare(os.CLONE_NEWNET | (os.CLONE_NEWUSER if uid else 0))
    if uid:
        for name, text in [
            ("setgroups", "deny"),
            ("uid_map", f"{uid} {uid} 1"),
            ("gid_map", f"{gid} {gid} 1"),
        ]:
            Path("/proc/self", name).write_text(text)
    set_interface_flags, up = 0x8914, 1
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, set_interface_flags, struct.pack("16sH22x", b"lo", up))


def await_port(port: int) -> None:
    def is_open() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    await_value(is_open)


def await_value(read: Callable[[], T | None], limit: float = 180) -> T:
    deadline = time.monotonic() + limit
    while not (value := read()):
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.05)
    return value


def tree(pid: int) -> list[int]:
    found = [pid]
    for path in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            for child in path.read_text().split():
                found += tree(int(child))
    return found


def kill_tree(pid: int) -> None:
    """All at once, so that none of them gets to tell its peers."""
    pids = tree(pid)
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for each in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(each, number)


@contextlib.contextmanager
def running(
    command: Command, env: dict[str, str] | None = None, **options: Any
) -> Iterator["subprocess.Popen[bytes]"]:
    options = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL) | options
    with tempfile.TemporaryDirectory() as temp:
        words = [str(word) for word in command]
        with subprocess.Popen(
            words, env={**ENV, "TMPDIR": temp, **(env or {})}, **options
        ) as process:
            try:
                yield process
            finally:
                if process.poll() is None:
                    kill_tree(process.pid)


def make_venv(folder: Path) -> list[str]:
    """Makes an empty environment for a peer on top of this one, and returns its pip command."""
    options = ["--system-site-packages", "--without-pip", "--clear"]
    subprocess.run([sys.executable, "-m", "venv", *options, folder], check=True)
    return [str(folder / "bin/python"), "-m", "pip", "-q"]


def output(*command: object) -> str:
    return subprocess.check_output([str(word) for word in command], text=True)


def cpu_seconds(pids: Sequence[int]) -> float:
    # The kernel's id for the CPU clock of a whole process, as clock_getcpuclockid gives it.
    return sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)


def mebibytes(pids: Sequence[int], file: str, field: str) -> float:
    texts = [Path(f"/proc/{pid}/{file}").read_text() for pid in pids]
    return sum(int(text.split(f"\n{field}:")[1].split()[0]) for text in texts) / 1024
