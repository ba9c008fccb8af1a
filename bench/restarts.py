"""The time to a DDP step: from a cold start, after a rank is killed, and after a node is lost."""

import contextlib
import math
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

from measure import (
    ENV,
    GIVE_UP,
    LOOPBACK,
    PTLAUNCH,
    ROOT,
    TORCHRUN,
    Command,
    Row,
    await_value,
    free_port,
    kill_tree,
    make_venv,
    running,
)
from overhead import seconds

KILLS = 3
PRELOAD = [PTLAUNCH, "--preload"]
# By default, torchrun's restarts often read the last attempt's keys and fail.
OWN_STORE = {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}


class Steps:
    def __init__(self, folder: str) -> None:
        self.path = Path(folder, "steps")
        self.path.touch()
        self.script = [ROOT / "bench/step.py", self.path]

    def first(
        self, wanted: Callable[[float, int, int], bool], limit: float = 180
    ) -> tuple[float, int]:
        """The time and pid of the first step that is wanted."""

        def find() -> tuple[float, int] | None:
            rows = [line.split() for line in self.path.read_text().split("\n")[:-1]]
            return next(
                ((float(t), int(p)) for t, p, w in rows if wanted(float(t), int(p), int(w))), None
            )

        return await_value(find, limit)

    def kill(self, pid: int) -> tuple[float, int]:
        """Kills the worker that writes the steps. Returns the seconds to the next step, and its pid."""
        start = time.monotonic()
        os.kill(pid, signal.SIGKILL)
        stepped, successor = self.first(lambda at, by, _: at > start and by != pid, GIVE_UP)
        return stepped - start, successor


@contextlib.contextmanager
def steps() -> Iterator[Steps]:
    with tempfile.TemporaryDirectory() as folder:
        yield Steps(folder)


def c10d(nnodes: str, nproc: int, host: str = "127.0.0.1") -> list[object]:
    return [
        "--nnodes",
        nnodes,
        "--nproc-per-node",
        nproc,
        "--max-restarts",
        20,
        "--rdzv-backend",
        "c10d",
        "--rdzv-endpoint",
        f"{host}:{free_port()}",
    ]


def cold_start(_: Path) -> Iterator[Row]:
    def sample(launcher: Command) -> float:
        start = time.monotonic()
        with steps() as log, running([*launcher, *c10d("1", 8), *LOOPBACK, *log.script]):
            return log.first(lambda *_: True)[0] - start

    ours, theirs = zip(*[(sample(PRELOAD), sample([TORCHRUN])) for _ in range(3)], strict=True)
    yield Row(
        "Cold start to first step, 8 workers, --preload",
        "s",
        median(ours),
        "torchrun",
        median(theirs),
        3,
    )


def after_killed_ranks(launcher: Command, env: dict[str, str]) -> list[float]:
    with steps() as log, running([*launcher, *c10d("1", 4), *LOOPBACK, *log.script], env):
        pid = log.first(lambda *_: True)[1]
        samples: list[float] = []
        try:
            while len(samples) < KILLS:
                time.sleep(0.5)
                took, pid = log.kill(pid)
                samples.append(took)
        except TimeoutError:
            if launcher[0] == PTLAUNCH:
                raise
            print(f"{launcher[0]}: no step after kill {len(samples) + 1}", file=sys.stderr)
        return samples or [math.inf]


def in_turns(*launchers: tuple[Command, dict[str, str]]) -> list[float]:
    """Each one's median time from a killed rank to the next step. Turns share out the machine's drift."""
    samples: list[list[float]] = [[] for _ in launchers]
    for _ in range(4):
        for own, launcher in zip(samples, launchers, strict=True):
            own += after_killed_ranks(*launcher)
    return [median(own) for own in samples]


def rank_killed(_: Path) -> Iterator[Row]:
    preloaded, plain, theirs = in_turns((PRELOAD, {}), ([PTLAUNCH], {}), ([TORCHRUN], OWN_STORE))
    yield Row(
        "Rank killed to next step, 4 workers, --preload",
        "s",
        preloaded,
        "torchrun",
        theirs,
        25,
    )
    yield Row(
        "Rank killed to next step, 4 workers",
        "s",
        plain,
        "torchrun",
        theirs,
        1,
    )


def device_checks(_: Path) -> Iterator[Row]:
    gpus = {"LD_LIBRARY_PATH": str(ROOT / "bazel-bin/tests/standins"), "STANDIN_GPUS": "4"}
    off = ["--device-checks", "off"]
    on_time, off_time = in_turns((PRELOAD, gpus), ([*PRELOAD, *off], gpus))
    work = "Rank killed to next step, 4 workers, --preload"
    yield Row(work, "s", on_time, "--device-checks off", off_time, 0.9)

    def restart_often(*flags: object) -> float:
        worker = ["--no-python", "sh", "-c", "[ $PTLAUNCH_GENERATION = 101 ]"]
        start = time.monotonic()
        with running([PTLAUNCH, "--max-restarts", 100, *flags, *worker], gpus) as process:
            assert process.wait() == 0
        return 10 * (time.monotonic() - start)

    pairs = [(restart_often(), restart_often(*off)) for _sample in range(7)]
    on_time, off_time = map(median, zip(*pairs, strict=True))
    yield Row("One restart of a no-op worker", "ms", on_time, "--device-checks off", off_time)


def after_a_lost_node(
    first: Command, second: Command, lose: Callable[[int], object], env: dict[str, str]
) -> float:
    """Infinite if a peer's survivor has taken no step within GIVE_UP."""
    env = env if PTLAUNCH in first else env | OWN_STORE
    with (
        steps() as log,
        running([*first, *log.script], env),
        running([*second, *log.script], env) as victim,
    ):
        log.first(lambda _, __, world: world == 4)
        start = time.monotonic()
        lose(victim.pid)
        try:
            return log.first(lambda at, _, world: at > start and world == 2, GIVE_UP)[0] - start
        except TimeoutError:
            if PTLAUNCH in first:
                raise
            return math.inf


def node_killed(_: Path) -> Iterator[Row]:
    def sample(launcher: Command) -> float:
        command = [*launcher, *c10d("1:2", 2), *LOOPBACK, "--rdzv-conf"]
        return after_a_lost_node([*command, "is_host=1"], [*command, "is_host=0"], kill_tree, {})

    ours, theirs = zip(*[(sample(PRELOAD), sample([TORCHRUN])) for _ in range(3)], strict=True)
    yield Row(
        "Node killed to next step, --preload", "s", median(ours), "torchrun", median(theirs), 8
    )


def link_cut(_: Path) -> Iterator[Row]:
    if os.geteuid() != 0:
        print("link_cut: not run, because network namespaces need root", file=sys.stderr)
        return
    rig = ROOT / "tests/rigs/cluster"

    def sample(launcher: Command) -> float:
        with tempfile.TemporaryDirectory() as folder:
            env = ENV | {"CLUSTER_DIR": f"{folder}/cluster", "GLOO_SOCKET_IFNAME": "eth0"}
            command = [*launcher, *c10d("1:2", 2, "node1")]
            subprocess.run([rig, "up", "2"], env=env, check=True)
            try:
                return after_a_lost_node(
                    [rig, "on", "node1", *command],
                    [rig, "on", "node2", *command],
                    lambda _: subprocess.run([rig, "crash", "node2"], env=env, check=True),
                    env,
                )
            finally:
                subprocess.run([rig, "down"], env=env, check=True)

    yield Row(
        "Link cut to next step, --preload (one run)",
        "s",
        sample(PRELOAD),
        "torchrun",
        sample([TORCHRUN]),
    )


def install_ft_launcher(peers: Path) -> None:
    venv = peers / "ft_launcher"
    if any(venv.glob("lib/*/site-packages/nvidia_resiliency_ext-0.7.0.dist-info")):
        return
    pip = make_venv(venv)
    with tempfile.TemporaryDirectory() as folder:
        # The wheel asks for glibc 2.39, which only its GPU profiler needs. Under a plain tag, pip
        # installs the wheel on an older system too.
        tag = "manylinux_2_39_x86_64"
        only_it = ["--no-deps", "--only-binary", ":all:", "--platform", tag, "--dest", folder]
        subprocess.run([*pip, "download", *only_it, "nvidia-resiliency-ext==0.7.0"], check=False)
        for wheel in list(Path(folder).iterdir()):
            plain = wheel.rename(wheel.with_name(wheel.name.replace(tag, "linux_x86_64")))
            subprocess.run([*pip, "install", plain], check=False)


def ft_launcher(peers: Path) -> Iterator[Row]:
    def launch(program: Path, runs: int) -> float:
        no_op = [*LOOPBACK, "--no-python", "true"]
        return 1000 * median(seconds([program, *c10d("1", 8), *no_op]) for _ in range(runs))

    program = peers / "ft_launcher/bin/ft_launcher"
    try:
        launched, restarted = launch(program, 3), median(after_killed_ranks([program], OWN_STORE))
    except (OSError, RuntimeError) as error:
        print(f"ft_launcher does not run here: {error!r}", file=sys.stderr)
        return
    yield Row(
        "Launch and reap 8 no-op workers", "ms", launch(PTLAUNCH, 11), "ft_launcher", launched
    )
    ours = median(after_killed_ranks(PRELOAD, {}))
    yield Row("Rank killed to next step, 4 workers, --preload", "s", ours, "ft_launcher", restarted)
