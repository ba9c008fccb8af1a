"""The seconds of training that each launcher loses over one seeded schedule of faults.

It runs on the test hosts of tests/rigs/cluster, so it needs root. Run this file by itself to
measure only some launchers, or to keep their logs.
"""

import argparse
import math
import random
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import NamedTuple

from goodput_job import Job, submitted
from goodput_launchers import Launcher, launchers
from goodput_rules import (
    COMPUTE,
    FAILURES,
    HANG_TIMEOUT,
    LEASE,
    MEBIBYTES,
    RANKED_HOSTS,
    SAVING_SHARE,
    Event,
    Fault,
    Order,
)
from measure import Row

SEED = 1
# The least number of steps that a job runs undisturbed before each fault.
CALM = 20
NOTES = f"""\
Seconds lost, on {RANKED_HOSTS} hosts and a spare, with steps of {COMPUTE} s and {MEBIBYTES} MiB of state on each rank.
Every launcher has a hang timeout of {HANG_TIMEOUT} s, and pauses for {SAVING_SHARE:.0%} of the time to save, as nearly as whole steps allow.
The lost node falls silent, and node 0's connections close. The failing node fails at most {FAILURES} times.
A job that dies is submitted again with no time in a queue. The workers use gloo, so NCCL's start-up is not in these figures.
ft_launcher's asynchronous and local checkpoints need CUDA, so it uses torch.save, as torchrun does.
Its package can also restart a training function inside the worker, which is not measured.
DLRover's full job master needs Kubernetes or Ray, and torchrun restarts again and again beside a waiting spare.
So the benchmark starts those two on the spare when a host is lost, or {LEASE} s after a host falls silent.
ft_launcher and DLRover have their coordinators on a fifth host, which never fails.
All hosts share one machine's CPUs, so on a small machine the workers' imports slow each other down."""


class Blow(NamedTuple):
    fault: Fault
    # Which of the ranked hosts other than node 0 is struck, in the order of their ranks.
    victim: int
    # The part of a checkpoint interval that has passed since the last save.
    phase: float


@dataclass
class Result:
    name: str
    lost: dict[Fault, float] = field(default_factory=lambda: dict.fromkeys(Fault, math.inf))
    # The part of the total that went to steps which had been complete before a fault.
    redone: float = 0
    interval: int = 0
    pause: float = math.nan
    resubmissions: list[str] = field(default_factory=list)

    @property
    def total(self) -> float:
        return sum(self.lost.values())

    @property
    def beyond_timeouts(self) -> float:
        """Every launcher must wait out one hang timeout and one lease."""
        return self.total - HANG_TIMEOUT - LEASE


def schedule(seed: int) -> list[Blow]:
    """The phases are spread evenly, so the mean fault comes half an interval after a save."""
    chance = random.Random(seed)
    phases = [(index + 0.5) / len(Fault) for index in range(len(Fault))]
    chance.shuffle(phases)
    # The hang strikes one rank, and the other faults strike another, whose host is new after the
    # lost node. So no host has earlier failures that would help ptlaunch to evict it.
    hung, other = chance.sample(range(RANKED_HOSTS - 1), 2)
    return [
        Blow(fault, hung if fault == Fault.HANG else other, phase)
        for fault, phase in zip(Fault, phases, strict=True)
    ]


def choose_host(job: Job, blow: Blow) -> str:
    """Node 0 is the host of the coordinator, or of rank 0 if the coordinator is outside the job."""
    by_rank = {event.rank: event.host for event in job.events if event.what == "step"}
    node_0 = by_rank[0] if job.launcher.service else job.first_host
    others = [host for _, host in sorted(by_rank.items()) if host != node_0]
    return node_0 if blow.fault == Fault.NODE_0 else others[blow.victim]


def step_seconds(events: list[Event]) -> float:
    times = [event.time for event in events if event.what == "step" and event.rank == 0]
    return median(later - earlier for earlier, later in pairwise(times))


def timeline(events: list[Event], start: float, end: float) -> str:
    """When the last rank reached each stage of each restart, in seconds since the fault."""
    stages: list[tuple[str, float]] = []
    for event in events:
        if start < event.time <= end and event.what not in ("step", "saved"):
            name = f"restored step {event.step}" if event.what == "restored" else event.what
            if stages and stages[-1][0] == name:
                stages.pop()
            stages.append((name, event.time - start))
    return ", ".join(f"{name} {at:.2f}" for name, at in stages)


def seconds_lost(job: Job, blow: Blow, interval: int) -> tuple[float, float]:
    """From the fault until the step that it struck is complete, less the time of one step.

    Also returns how many of those seconds went to repeating earlier steps.
    """
    job.restore_spare()
    latest = job.await_event(lambda event: event.what == "step", time.monotonic())
    host = choose_host(job, blow)
    saved = math.ceil((latest.step + CALM) / interval) * interval
    times = FAILURES if blow.fault == Fault.FAILING else 1
    Order(blow.fault, saved + int(blow.phase * interval) + 1, times).write(job.folder, host)
    struck = job.await_event(lambda event: event.what == "fault", latest.time)
    start = struck.time
    if blow.fault in (Fault.NODE, Fault.NODE_0):
        start = job.lose(host, silently=blow.fault == Fault.NODE)
    end = job.await_event(lambda event: event.what == "step" and event.step >= struck.step, start)
    Order(blow.fault, 0, 0).write(job.folder, host)
    step = step_seconds(job.events)
    lost = end.time - start - step
    restored = [event.step for event in job.events if event.what == "restored"][-1]
    stages = timeline(job.events, start, end.time)
    where = f"{host}, step {struck.step}"
    print(f"  {blow.fault.value} ({where}): {lost:.2f} s lost; {stages}", file=sys.stderr)
    return lost, (struck.step - 1 - restored) * step


def run(launcher: Launcher, folder: Path, seed: int = SEED) -> Result:
    """A fault that the job does not get over costs an infinite time, as do the faults after it."""
    result = Result(launcher.name)
    print(f"{launcher.name}:", file=sys.stderr)
    if not Path(str(launcher.command[0])).exists():
        print("  is not installed", file=sys.stderr)
        return result
    with submitted(launcher, folder) as job:
        result.resubmissions = job.resubmissions
        try:
            chosen = job.await_event(lambda event: event.what == "interval")
            result.interval, result.pause = chosen.step, chosen.value
            for blow in schedule(seed):
                result.lost[blow.fault], redone = seconds_lost(job, blow, result.interval)
                result.redone += redone
        except TimeoutError as error:
            print(f"  given up, because {error}", file=sys.stderr)
    return result


def table(results: list[Result]) -> str:
    faults = [fault.value for fault in Fault]
    head = ["Launcher", *faults, "Total", "Of that, repeated steps"]
    head += ["Checkpoint interval", "Pause of a save", "Submitted again"]
    rows = [head, ["---"] * len(head)]
    for result in results:
        seconds = [*result.lost.values(), result.total, result.redone]
        cells = [f"{value:.1f}" if math.isfinite(value) else "no result" for value in seconds]
        saves = [f"{result.interval * COMPUTE:.1f} s", f"{1000 * result.pause:.0f} ms"]
        rows.append([result.name, *cells, *saves, ", ".join(result.resubmissions) or "never"])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def goodput(peers: Path) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        results = {key: run(each, Path(folder, key)) for key, each in launchers(peers).items()}
    print(table(list(results.values())), NOTES, "", sep="\n", flush=True)
    ours, unchanged = results.pop("ptlaunch"), results.pop("unchanged")
    torchrun, best = results["torchrun"], min(results.values(), key=lambda peer: peer.total)
    work, best_name = "Time lost over five faults", f"the best peer, {best.name}"
    yield Row(work, "s", ours.total, "torchrun", torchrun.total, 10)
    yield Row(work, "s", ours.total, best_name, best.total, 3)
    defaults = results["defaults"]
    yield Row(work, "s", ours.total, defaults.name, defaults.total)
    beyond = f"{work}, beyond the two timeouts"
    yield Row(beyond, "s", ours.beyond_timeouts, "torchrun", torchrun.beyond_timeouts)
    yield Row(f"{work}, script unchanged", "s", unchanged.total, "torchrun", torchrun.total)
    yield Row(f"{work}, script unchanged", "s", unchanged.total, best_name, best.total)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, required=True, help="as for run.py, which fills it")
    parser.add_argument("--logs", type=Path, help="keep the logs in this new folder")
    parser.add_argument("--seed", type=int, default=SEED)
    parser.add_argument("names", nargs="+", choices=list(launchers(Path())))
    options = parser.parse_args()
    known = launchers(options.peers)
    with tempfile.TemporaryDirectory() as temporary:
        folder = (options.logs or Path(temporary)).absolute()
        print(table([run(known[name], folder / name, options.seed) for name in options.names]))


if __name__ == "__main__":
    main()
