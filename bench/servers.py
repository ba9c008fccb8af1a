"""The store beside PyTorch's, and the coordinator beside a bare gRPC server."""

import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from measure import BUILT, PTLAUNCH, Row, await_port, free_port, mebibytes, output, running

LIBUV = """
import resource, sys, time, torch.distributed as dist
resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
store = dist.TCPStore("127.0.0.1", int(sys.argv[1]), is_master=True, use_libuv=True, wait_for_workers=False)
time.sleep(600)
"""
AGENTS = 16384


def store(_: Path) -> Iterator[Row]:
    ports = free_port(), free_port()
    with (
        running(
            [
                PTLAUNCH,
                "--master-port",
                ports[0],
                "--no-python",
                "sleep",
                600,
            ]
        ),
        running([sys.executable, "-c", LIBUV, ports[1]]),
    ):
        for port in reversed(ports):
            await_port(port)
        for mode, work, unit, scale, target in [
            ("ops", "Store request, 64 clients", "µs", 1e6, 1),
            ("barrier", "Store barrier, 8,000 clients", "ms", 1e3, 1),
            ("pipelined", "Store request, pipelined 64 deep", "µs", 1e6, 5),
        ]:
            rounds = [
                [float(output(BUILT / "store_load", port, mode)) for port in ports]
                for _ in range(5)
            ]
            ours, theirs = (scale * median(times) for times in zip(*rounds, strict=True))
            yield Row(work, unit, ours, "PyTorch's libuv store", theirs, target)


def run_fleet(agents: int, mode: str, program: Path = PTLAUNCH) -> dict[str, float]:
    port = free_port()
    command = (
        [BUILT / "echo_server", port]
        if mode == "echo"
        else [program, "coordinator", "--listen", port, "--max-connections", 2 * agents]
    )
    with running(command) as server:
        await_port(port)
        time.sleep(
            0 if mode == "echo" else 2
        )  # A new coordinator waits that long before it forms a job.
        phases = [
            json.loads(line)
            for line in output(BUILT / "fleet", port, server.pid, agents, mode).splitlines()
        ]
        found = {
            f"{phase['phase']} {key}": value
            for phase in phases
            for key, value in phase.items()
            if key != "phase"
        }
        return found | {"memory": mebibytes([server.pid], "status", "VmHWM")}


def scale(_: Path) -> Iterator[Row]:
    rounds = [
        [run_fleet(AGENTS, "echo"), run_fleet(AGENTS, quiet), run_fleet(1024, "0")]
        for quiet in ("60", "0", "0", "0", "0", "0", "0")
    ]
    quiet = rounds[0][1]
    echo, large, small = (
        {key: median(run[key] for run in runs) for key in runs[0]}
        for runs in zip(*rounds, strict=True)
    )
    yield Row(
        "Coordinator CPU to form 16,384 agents",
        "s",
        large["form cpu"],
        "bare gRPC echo",
        echo["form cpu"],
        1 / 1.5,
    )
    yield Row(
        "Coordinator CPU to form 16,384 agents",
        "s",
        large["form cpu"],
        "1,024 agents",
        small["form cpu"],
        1 / 24,
    )
    yield Row(
        "Coordinator's peak memory, 16,384 agents",
        "MiB",
        large["memory"],
        "bare gRPC echo",
        echo["memory"],
    )
    yield Row(
        "Coordinator's peak memory, 16,384 agents", "MiB", large["memory"], "1 GB", 1e9 / 2**20, 1
    )
    yield Row(
        "Bytes for each of 16,384 agents to form, pings and their answers aside",
        "B",
        large["form bytes"],
        "1,024 agents",
        small["form bytes"],
        1 / 1.2,
    )
    yield Row(
        "The same, with them",
        "B",
        large["form all bytes"],
        "1,024 agents",
        small["form all bytes"],
    )
    yield Row(
        "Job-wide restart of 16,384 agents",
        "s",
        large["restart seconds"],
        "forming them",
        large["form seconds"],
        2,
    )
    yield Row(
        "Coordinator CPU over 60 quiet s, no lease expired",
        "s",
        quiet["quiet cpu"],
        "one core",
        quiet["quiet seconds"],
    )


def broadcasts(_: Path) -> Iterator[Row]:
    """Things that reach every agent, and whose content grows with the job."""
    runs = {mode: [run_fleet(AGENTS, mode) for _ in range(3)] for mode in ("gather", "hang", "0")}

    def peak(mode: str, phase: str) -> float:
        return median(run[f"{phase} peak"] for run in runs[mode])

    before = "its peak once formed"
    hang = "a hang report and its restart"
    for work, ours, peer, theirs, target in [
        ("a world-wide gather", peak("gather", "gather"), before, peak("gather", "form"), 1 / 1.1),
        (hang, peak("hang", "restart"), before, peak("hang", "form"), 1 / 1.1),
        (hang, peak("hang", "restart"), "a crash and its restart", peak("0", "restart"), 1 / 1.1),
        ("a second hang and the verdict", peak("hang", "hang"), before, peak("hang", "form"), None),
    ]:
        yield Row(f"Coordinator's peak memory after {work}", "MiB", ours, peer, theirs, target)
