"""What is the same for every launcher in the goodput benchmark, and the files that workers use."""

import enum
from pathlib import Path
from typing import NamedTuple

# Each of these hosts runs one worker. One more host is the spare.
RANKED_HOSTS = 3
# Seconds that a step sleeps, in place of its work on a GPU.
COMPUTE = 0.1
# The size of each rank's state.
MEBIBYTES = 32
# The share of training time that the pauses for checkpoints may take.
SAVING_SHARE = 0.02
# A job first saves at this interval for this many steps, to learn how long a pause is.
TRIAL_INTERVAL, TRIAL_STEPS = 5, 55
# Seconds without progress after which a job counts as hung.
HANG_TIMEOUT = 5
# Seconds of silence after which a host counts as lost.
LEASE = 3
# Seconds for which a rendezvous that has enough hosts waits for more.
LAST_CALL = 1
# A failing host recovers after this many failures. Otherwise a launcher that never replaces
# such a host would lose an unlimited time.
FAILURES = 4


class Fault(enum.Enum):
    KILL = "Killed worker"
    HANG = "Hang"
    # A power cut: the other hosts get silence.
    NODE = "Lost node"
    FAILING = "Node that keeps failing"
    # The host's processes die, so the other hosts see their connections close.
    NODE_0 = "Node 0 lost"


class Order(NamedTuple):
    """Tells a host's workers to suffer a fault at the start of a step, a number of times."""

    fault: Fault
    step: int
    times: int

    def write(self, folder: Path, host: str) -> None:
        draft = folder / f"{host}.draft"
        draft.write_text(f"{self.fault.name} {self.step} {self.times}")
        draft.replace(folder / f"{host}.order")

    @staticmethod
    def read(folder: Path, host: str) -> "Order | None":
        path = folder / f"{host}.order"
        if not path.exists():
            return None
        fault, step, times = path.read_text().split()
        return Order(Fault[fault], int(step), int(times))


class Event(NamedTuple):
    """A line of the log that all workers share. All test hosts have the same clock."""

    time: float
    host: str
    rank: int
    what: str
    step: int
    value: float

    def append_to(self, folder: Path) -> None:
        with open(folder / "events", "a") as log:
            log.write(" ".join(map(str, self)) + "\n")

    @staticmethod
    def parse(line: str) -> "Event":
        time, host, rank, what, step, value = line.split()
        return Event(float(time), host, int(rank), what, int(step), float(value))
