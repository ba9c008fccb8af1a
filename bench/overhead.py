"""What the launcher itself costs: starting, sitting idle, and passing output on."""

import collections
import os
import select
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from measure import (
    LOOPBACK,
    PTLAUNCH,
    TORCHRUN,
    Command,
    Row,
    await_value,
    cpu_seconds,
    mebibytes,
    running,
    tree,
)

EIGHT = ["--standalone", *LOOPBACK, "--nproc-per-node", 8, "--no-python"]
LINES = 200_000
# One write for each line, as `python -u` does at best.
CHATTER = f"""
import os
for i in range({LINES}): os.write(1, b"step %7d of a run whose loss is 0.123456\\n" % i)
os.execvp("sleep", ["sleep", "600"])
"""


def seconds(command: Command) -> float:
    start = time.monotonic()
    with running(command, stderr=subprocess.PIPE) as process:
        errors = process.communicate()[1]
        if process.returncode != 0:
            raise RuntimeError(f"{command[0]} failed: {errors[-400:]!r}")
        return time.monotonic() - start


def launch(peers: Path) -> Iterator[Row]:
    mpirun = [
        peers / "bin/mpirun",
        "--allow-run-as-root",
        "--oversubscribe",
        "--bind-to",
        "none",
        "--mca",
        "plm",
        "isolated",
        "--mca",
        "oob_tcp_if_include",
        "lo",
        "-n",
        8,
    ]
    commands: list[Command] = [[PTLAUNCH, *EIGHT], mpirun, [TORCHRUN, *EIGHT]]
    times: list[list[float]] = [[], [], []]
    # The two quick ones are close, and more samples of them cost little.
    for index in ([0, 1] * 9 + [2]) * 11:
        times[index].append(seconds([*commands[index], "true"]))
    ours, mpi, torch = (1000 * median(each) for each in times)
    yield Row("Launch and reap 8 no-op workers", "ms", ours, "torchrun", torch, 40)
    yield Row("Launch and reap 8 no-op workers", "ms", ours, "mpirun", mpi, 1.5)


def launcher_pids(pid: int) -> list[int]:
    """Waits until all 8 workers are asleep."""

    def others() -> list[int] | None:
        pids = tree(pid)
        awake = [each for each in pids if Path(f"/proc/{each}/comm").read_text() != "sleep\n"]
        return awake if len(pids) - len(awake) == 8 else None

    return await_value(others)


def idle(_: Path) -> Iterator[Row]:
    def sample(program: Path) -> tuple[float, float]:
        with running([program, *EIGHT, "sleep", 600]) as process:
            pids = launcher_pids(process.pid)
            time.sleep(0.5)
            before = cpu_seconds(pids)
            time.sleep(5)
            return mebibytes(pids, "smaps_rollup", "Pss"), (cpu_seconds(pids) - before) * 1000 / 5

    ours, theirs = (
        [median(values) for values in zip(*[sample(program) for _ in range(3)], strict=True)]
        for program in (PTLAUNCH, TORCHRUN)
    )
    yield Row("Memory (PSS) of the launcher", "MiB", ours[0], "torchrun", theirs[0], 6)
    yield Row("Idle CPU of the launcher", "ms/s", ours[1], "torchrun", theirs[1], 1)


def pass_lines(program: Path, stall: float = 0) -> tuple[float, float, float]:
    """Returns the launcher's CPU time, its peak memory, and the time until the last line."""
    start = time.monotonic()
    command = [program, "--tee", 1, *EIGHT, sys.executable, "-c", CHATTER]
    with running(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        time.sleep(stall)
        chunks, count = [], 0
        # torchrun keeps its last few kilobytes in a buffer for as long as it runs.
        while count < 8 * LINES - (1000 if program == TORCHRUN else 0):
            if not select.select([process.stdout], [], [], 60)[0]:
                raise RuntimeError(f"{program} passed on only {count} lines")
            chunks.append(os.read(process.stdout.fileno(), 1 << 20))
            count += chunks[-1].count(b"\n") if chunks[-1] else 8 * LINES
        taken = time.monotonic() - start
        pids = launcher_pids(process.pid)
        cost = cpu_seconds(pids), mebibytes(pids, "status", "VmHWM"), taken
    seen: collections.Counter[bytes] = collections.Counter()
    for line in b"".join(chunks).splitlines() if program == PTLAUNCH else []:
        if line[11:] != b"step %7d of a run whose loss is 0.123456" % seen[line[:11]]:
            raise RuntimeError(f"a line is torn or lost at {line!r}")
        seen[line[:11]] += 1
    return cost


def logs(_: Path) -> Iterator[Row]:
    rounds = [(*pass_lines(PTLAUNCH), *pass_lines(TORCHRUN)) for _ in range(5)]
    cpu, peak, taken, their_cpu, _peak, their_time = map(median, zip(*rounds, strict=True))
    yield Row("CPU for 1.6M prefixed lines", "s", cpu, "torchrun", their_cpu, 10)
    yield Row("Time for 1.6M prefixed lines", "s", taken, "torchrun", their_time)
    stalled = pass_lines(PTLAUNCH, 5)[1]
    yield Row(
        "Peak memory behind a reader that stalls for 5 s",
        "MiB",
        stalled,
        "a prompt reader",
        peak,
        1 / 2,
    )
