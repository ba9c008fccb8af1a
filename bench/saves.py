"""What a save costs the worker, how fast it reaches a replica, and how much memory it takes."""

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from measure import PTLAUNCH, ROOT, Row, free_port, make_venv, mebibytes, running, tree

WORKER = ROOT / "bench/saving_step.py"
SIZES = {"256 MiB": 256, "2 GiB": 2048}


def install_dlrover(peers: Path) -> None:
    venv = peers / "dlrover"
    if not venv.exists():
        packages = ["dlrover==0.6.1", "grpcio", "protobuf", "kubernetes", "tornado"]
        subprocess.run([*make_venv(venv), "install", *packages], check=False)


@contextlib.contextmanager
def on_two_hosts(scenario: str, size: int) -> Iterator[list["subprocess.Popen[bytes]"]]:
    """Two nodes on loopback, each under a hostname of its own."""
    port = free_port()
    with contextlib.ExitStack() as stack:
        nodes = []
        for rank in range(2):
            rename = ["unshare", "--map-root-user", "--uts", "sh", "-c"]
            rename += [f'hostname host{rank}; exec "$@"', "sh"]
            flags = ["--nnodes", 2, "--node-rank", rank, "--master-port", port]
            command = [*rename, PTLAUNCH, *flags, WORKER, scenario, size]
            nodes.append(stack.enter_context(running(command, stdout=subprocess.PIPE)))
        yield nodes


def figures_of(node: "subprocess.Popen[bytes]") -> dict[str, float]:
    """In milliseconds."""
    lines = [line for line in node.communicate()[0].splitlines() if line.startswith(b"{")]
    return {name: 1000 * value for name, value in json.loads(lines[-1]).items()}


def checkpoint_pause(peers: Path) -> Iterator[Row]:
    python = {"PYTHON_EXEC": str(peers / "dlrover/bin/python")}
    for name, size in SIZES.items():
        with running([PTLAUNCH, WORKER, "pause", size], python, stdout=subprocess.PIPE) as node:
            found = figures_of(node)
        for peer, key, target in [
            ("a plain copy", "plain", 1 / 1.3),
            ("DLRover", "DLRover", 1),
            ("torch.save to tmpfs", "torch.save", 5),
        ]:
            if key not in found:
                print(f"{peer} does not run here", file=sys.stderr)
                continue
            yield Row(f"The pause of a save, {name}", "ms", found["ours"], peer, found[key], target)


def checkpoint_replication(_: Path) -> Iterator[Row]:
    for name, size in SIZES.items():
        with on_two_hosts("replication", size) as nodes:
            found = figures_of(nodes[0])
        plain = "a plain TCP copy"
        yield Row(
            f"From a save until it is safe, {name}", "ms", found["ours"], plain, found["plain"], 0.5
        )
        ours, theirs = found["our barrier"], found["plain barrier"]
        yield Row(f"The slowest round trip meanwhile, {name}", "ms", ours, plain, theirs)


def checkpoint_memory(_: Path) -> Iterator[Row]:
    def taken(agents: list[int]) -> float:
        paths = [path for pid in agents for path in Path(f"/proc/{pid}/fd").iterdir()]
        blocks = 0
        for path in paths:
            with contextlib.suppress(OSError):
                blocks += path.stat().st_blocks if "checkpoint" in os.readlink(path) else 0
        return blocks / 2048 + mebibytes(agents, "status", "RssAnon")

    size, samples = 256, []
    with on_two_hosts("many_saves", size) as nodes:
        assert nodes[0].stdout
        for _sample in range(99):
            assert nodes[0].stdout.readline() == b"\n"
            samples.append(taken([tree(node.pid)[1] for node in nodes]))
        nodes[0].communicate()
    work = "Both agents' memory with a replica, at most over 1,000 saves of 256 MiB"
    yield Row(work, "MiB", max(samples), "4 times the state", 4 * size, 0.95)
    yield Row("The same after 990 saves", "MiB", samples[-1], "after 10 saves", samples[0], 0.99)
