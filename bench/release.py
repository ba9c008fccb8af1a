"""This build beside the latest release. The two take turns, so that they share the machine's drift."""

import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from typing import TypeVar

from measure import PTLAUNCH, Row
from overhead import EIGHT, pass_lines, seconds
from restarts import in_turns
from servers import AGENTS, run_fleet

RELEASED = Path(os.environ["PTLAUNCH_RELEASE_DIST"], "bin/ptlaunch")
PEER = "the latest release"
T = TypeVar("T")


def sample_both(sample: Callable[[Path], T], rounds: int) -> list[list[T]]:
    """Returns this build's samples and the release's. Each goes first in every other round."""
    found: dict[Path, list[T]] = {PTLAUNCH: [], RELEASED: []}
    for index in range(rounds):
        for program in list(found)[:: -1 if index % 2 else 1]:
            found[program].append(sample(program))
    return list(found.values())


def twenty_restarts(program: Path) -> float:
    """Only the last worker to start fails. Otherwise the time would mostly depend on how many
    workers a launcher happens to stop before they have run."""
    worker = (
        'cd "$0"; : >$PTLAUNCH_GENERATION.$RANK; set -- $PTLAUNCH_GENERATION.*; '
        "[ $# != 8 ] || [ $PTLAUNCH_GENERATION = 21 ]"
    )
    with tempfile.TemporaryDirectory() as folder:
        return seconds([program, "--max-restarts", 20, *EIGHT, "sh", "-c", worker, folder])


def release_logs(_: Path) -> Iterator[Row]:
    samples = sample_both(pass_lines, 30)
    for index, work in [(0, "CPU"), (2, "Time")]:
        ours, theirs = (median(sample[index] for sample in side) for side in samples)
        yield Row(f"{work} for 1.6M prefixed lines", "s", ours, PEER, theirs)


def release(_: Path) -> Iterator[Row]:
    launches = sample_both(lambda program: 1000 * seconds([program, *EIGHT, "true"]), 200)
    yield Row(
        "Launch and reap 8 no-op workers", "ms", median(launches[0]), PEER, median(launches[1])
    )

    restarts = sample_both(lambda program: 1000 * twenty_restarts(program), 60)
    yield Row("The same, with 20 restarts", "ms", median(restarts[0]), PEER, median(restarts[1]))

    ours, theirs = in_turns(([PTLAUNCH, "--preload"], {}), ([RELEASED, "--preload"], {}))
    yield Row("Rank killed to next step, 4 workers, --preload", "s", ours, PEER, theirs)

    fleets = sample_both(lambda program: run_fleet(AGENTS, "0", program), 10)
    for key, work in [
        ("form seconds", "Time to form 16,384 agents"),
        ("form cpu", "Coordinator CPU to form 16,384 agents"),
        ("restart seconds", "Job-wide restart of 16,384 agents"),
    ]:
        ours, theirs = (median(run[key] for run in runs) for runs in fleets)
        yield Row(work, "s", ours, PEER, theirs)
