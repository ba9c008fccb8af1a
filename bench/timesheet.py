"""How far each part of a job's time is from what the workers' own clocks have measured."""

import collections
import json
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from measure import LOOPBACK, PTLAUNCH, ROOT, Row, running
from restarts import c10d

# The seconds that are injected.
DELAYS = {"start": 2, "step": 0.1, "repeated-step": 0.3, "save": 1, "stall": 4, "stop": 1}
BACK_OFF = 2


def errors_of(kind: str) -> dict[str, float]:
    """Each part's error, as a share of what is allowed: 5% or 0.2 s, whichever is more."""
    with tempfile.TemporaryDirectory() as folder:
        flags = [*c10d("1", 2), *LOOPBACK, "--restart-backoff", BACK_OFF, "--report", "report.json"]
        flags += ["--hang-timeout", DELAYS["stall"], "--startup-timeout", 60]
        delays = [f"--{name}={seconds}" for name, seconds in DELAYS.items()]
        began = time.monotonic()
        worker = [ROOT / "tests/workers/delayed.py", kind, *delays]
        with running([PTLAUNCH, *flags, *worker], cwd=folder) as job:
            assert job.wait() == 0
        true: dict[str, float] = collections.defaultdict(float)
        true.update(wall=time.monotonic() - began, waiting=BACK_OFF, unknown=0)
        for line in Path(folder, "measured.jsonl").read_text().splitlines():
            row = json.loads(line)
            true[row["part"]] += row["to"] - row["from"]
        reported = json.loads(Path(folder, "report.json").read_text())["time"]
    true["stopping"] = DELAYS["stop"]
    pairs = (f"{part} {reported[part]:.2f}/{true[part]:.2f}" for part in reported)
    print(f"{kind}, reported/true:", ", ".join(pairs), file=sys.stderr)
    return {p: abs(reported[p] - true[p]) / max(0.2, true[p] / 20) for p in reported}


def timesheet(_: Path) -> Iterator[Row]:
    for kind in ("adam", "heartbeat", "checkpoint"):
        worst = 100 * max(errors_of(kind).values())
        yield Row(f"The worst part's error, {kind}", "%", worst, "5% or 0.2 s", 100, 1)
