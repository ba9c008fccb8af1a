"""A job on the test hosts of tests/rigs/cluster, and the scheduler that keeps it submitted."""

import contextlib
import math
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from goodput_launchers import Launcher
from goodput_rules import LEASE, RANKED_HOSTS, Event
from measure import ENV, ROOT, Command, cpu_seconds, running, tree

RIG = ROOT / "tests/rigs/cluster"
HOSTS = [f"node{number}" for number in range(1, RANKED_HOSTS + 2)]
# Seconds without a sign from any worker, after which a job is cancelled and submitted again.
STUCK = 45
# Seconds after which the benchmark stops waiting for an event.
LIMIT = 180
MOST_RESUBMISSIONS = 8


class Task(NamedTuple):
    """What a job runs on one host."""

    process: "subprocess.Popen[bytes]"
    slot: int
    kill: Callable[[], None]


class Job:
    def __init__(self, launcher: Launcher, folder: Path) -> None:
        self.launcher, self.folder = launcher, folder
        self.env = {"CLUSTER_DIR": str(folder / "rig"), "GLOO_SOCKET_IFNAME": "eth0"}
        self.events: list[Event] = []
        self.resubmissions: list[str] = []
        self.tasks: dict[str, Task] = {}
        # The hosts that are down, and when the scheduler learns of each.
        self.lost: dict[str, float] = {}
        self.first_host, self.submitted, self.bytes_read = HOSTS[0], 0.0, 0

    @property
    def coordinator(self) -> str:
        """The host on which the job's coordinator was started."""
        return "head" if self.launcher.service else self.first_host

    def rig(self, *words: object) -> None:
        subprocess.run([RIG, *map(str, words)], env={**ENV, **self.env}, check=True, timeout=LIMIT)

    def start(self, host: str, command: Command, slot: int) -> None:
        """Runs the command in a container, so that no process or shared memory outlives it."""
        names = {"first": self.first_host, "slot": slot, "folder": self.folder}
        env = {key: value.format(**names) for key, value in self.launcher.env.items()}
        private = ["/dev/shm", *self.launcher.local_folders]
        mounts = "".join(f"mkdir -p {path} && mount -t tmpfs none {path} && " for path in private)
        container = ["unshare", "--pid", "--fork", "--mount-proc", "tini", "--"]
        container += ["sh", "-c", f'{mounts}exec "$@"', "sh"]
        words = [RIG, "on", host, *container, *(str(word).format(**names) for word in command)]
        stack = contextlib.ExitStack()
        with open(self.folder / f"{host}.log", "a") as log:
            task = running(words, self.env | env, stdout=log, stderr=log, cwd=self.folder)
            self.tasks[host] = Task(stack.enter_context(task), slot, stack.close)

    def start_launcher(self, host: str, slot: int) -> None:
        script = [ROOT / "bench/goodput_step.py", self.folder, self.launcher.library]
        self.start(host, [*self.launcher.command, *script], slot)

    def idle_hosts(self) -> list[str]:
        return [host for host in HOSTS if host not in self.tasks and host not in self.lost]

    def submit(self) -> None:
        """Starts the job at once, with no time in a queue. restore_spare() adds the spare."""
        self.cancel()
        hosts = self.idle_hosts()[:RANKED_HOSTS]
        self.first_host, self.submitted = hosts[0], time.monotonic()
        if self.launcher.service:
            self.start("head", self.launcher.service, 0)
        for slot, host in enumerate(hosts):
            self.start_launcher(host, slot)

    def cancel(self) -> None:
        while self.tasks:
            self.tasks.popitem()[1].kill()

    def lose(self, host: str, silently: bool) -> float:
        """Returns the time of the loss."""
        if silently:
            self.rig("on", host, "ip", "link", "set", "eth0", "down")
        now = time.monotonic()
        self.tasks[host].kill()
        self.lost[host] = now + (LEASE if silently else 0)
        return now

    def restore_spare(self) -> None:
        """Brings back any lost host with empty memory, and waits until the spare is ready."""
        for host in self.lost:
            self.rig("on", host, "ip", "link", "set", "eth0", "up")
        self.lost.clear()
        for host in self.idle_hosts() if self.launcher.has_standby else []:
            self.start_launcher(host, RANKED_HOSTS)
            # The launcher has finished its imports when it no longer uses the CPU.
            used = -math.inf
            for _ in range(30):
                time.sleep(1)
                with contextlib.suppress(OSError):
                    before, used = used, cpu_seconds(tree(self.tasks[host].process.pid))
                    if abs(used - before) < 0.1:
                        break

    def supervise(self) -> None:
        now = time.monotonic()
        for host, task in list(self.tasks.items()):
            if task.process.poll() is not None and now >= self.lost.get(host, 0):
                self.tasks.pop(host).kill()
                if host not in self.lost:
                    print(f"  {host} exited with {task.process.returncode}", file=sys.stderr)
                # No new host can join a job whose coordinator is gone.
                if not self.launcher.has_standby and self.coordinator in self.tasks:
                    self.start_launcher(self.idle_hosts()[0], task.slot)
        has_died = len(self.tasks.keys() - {"head"}) < RANKED_HOSTS
        if self.launcher.service and "head" not in self.tasks:
            has_died = True
        last_sign = max(self.submitted, self.events[-1].time if self.events else 0)
        if has_died or now > last_sign + STUCK:
            if len(self.resubmissions) == MOST_RESUBMISSIONS:
                raise TimeoutError(f"it was submitted again {MOST_RESUBMISSIONS} times")
            self.resubmissions.append("died" if has_died else f"was stuck for {STUCK} s")
            print(f"  submitted again: the job {self.resubmissions[-1]}", file=sys.stderr)
            self.submit()

    def await_event(self, wanted: Callable[[Event], bool], after: float = 0) -> Event:
        """Keeps the job submitted until a worker reports a wanted event later than `after`."""
        deadline, seen = time.monotonic() + LIMIT, 0
        while time.monotonic() < deadline:
            with open(self.folder / "events", "rb") as log:
                log.seek(self.bytes_read)
                lines = log.read().split(b"\n")[:-1]
            self.bytes_read += sum(len(line) + 1 for line in lines)
            self.events += [Event.parse(line.decode()) for line in lines]
            for event in self.events[seen:]:
                if event.time > after and wanted(event):
                    return event
            seen = len(self.events)
            self.supervise()
            time.sleep(0.02)
        raise TimeoutError(f"it did not get on within {LIMIT} s")


@contextlib.contextmanager
def submitted(launcher: Launcher, folder: Path) -> Iterator[Job]:
    (folder / "saved").mkdir(parents=True)
    (folder / "events").touch()
    job = Job(launcher, folder)
    job.rig("up", len(HOSTS))
    try:
        job.submit()
        yield job
    finally:
        job.cancel()
        job.rig("down")
