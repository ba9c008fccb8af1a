"""What the observer costs a Python worker, beside the same worker with --observe off."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from measure import PTLAUNCH, ROOT, Row, running

# Prints the ms that the observer's code takes, from Python's start to the first optimizer step.
START = """
import os, sys, time
def timed(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start
import torch, torch.distributed as dist
torch.optim.SGD([torch.ones(1)]).step()
dist.init_process_group("gloo")
del sys.modules["ptlaunch_observer"]
os.environ["PTLAUNCH_OBSERVE"] = "on"
sys.path.append(sys.modules["ptlaunch_path"].FOLDER)
def observe():
    import ptlaunch_observer
    ptlaunch_observer.install()
    for _ in range(len(sys.modules)):  # The listener is called for each module that is imported.
        sys.meta_path[0].find_spec("any")
    dist.distributed_c10d._update_default_pg(dist.group.WORLD)
seconds = timed(observe)
assert sys.modules["ptlaunch_observer.watcher"]._watcher
print(1000 * seconds, 1000 * time.process_time())
"""


def figures(observe: str, *worker: object, env: dict[str, str] | None = None) -> list[float]:
    with running([PTLAUNCH, "--observe", observe, *worker], env, stdout=subprocess.PIPE) as process:
        return [float(word) for word in process.communicate()[0].split()]


def loops_for(seconds: float) -> int:
    script = "import time\nt = time.perf_counter()\nfor _ in range(20_000_000): pass\nprint(time.perf_counter() - t)"
    return int(
        20_000_000 * seconds / float(subprocess.check_output([sys.executable, "-c", script]))
    )


def observer(_: Path) -> Iterator[Row]:
    env = {"LOOPS": str(loops_for(0.01))}
    rounds = [
        [figures(observe, ROOT / "bench/observed_step.py", env=env) for observe in ("on", "off")]
        for _round in range(3)
    ]
    cost, on, off = (median(r[run][i] for r in rounds) for run, i in [(0, 0), (0, 1), (1, 1)])
    yield Row("The observer's CPU time in a step", "ms", cost, "the step", off, 100)
    yield Row("A step with the observer", "ms", on, "--observe off", off, 1 / 1.01)
    starts = [figures("off", "--no-python", sys.executable, "-c", START) for _run in range(7)]
    added, whole = map(median, zip(*starts, strict=True))
    yield Row(
        "The observer's part in a worker's start", "ms", added, "that start", whole, whole / 5
    )
