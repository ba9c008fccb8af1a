"""The time from a killed rank to the next step under the Hugging Face Trainer."""

import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from measure import LOOPBACK, PTLAUNCH, ROOT, Command, Row, make_venv, running
from restarts import OWN_STORE, c10d, steps

HAND_PICKED = "--preload=transformers.trainer,datasets"
KILLS = 3
# Seconds of training before a job's first kill. --preload=auto learns its imports meanwhile.
WARM_UP = 10


def install_trainer(peers: Path) -> None:
    venv = peers / "trainer"
    if not venv.exists():
        packages = ["transformers==5.27.1", "accelerate==1.16.0", "datasets==5.2.0"]
        subprocess.run([*make_venv(venv), "install", *packages], check=True)


def restarts_under(launcher: Command, env: dict[str, str]) -> list[float]:
    samples = []
    with steps() as log:
        script = [ROOT / "bench/trainer_step.py", log.path]
        with running([*launcher, *c10d("1", 2), *LOOPBACK, *script], env):
            pid = log.first(lambda *_: True)[1]
            for pause in [WARM_UP, *[2] * (KILLS - 1)]:
                time.sleep(pause)
                took, pid = log.kill(pid)
                samples.append(took)
    print(launcher[-1], *(f"{sample:.2f}" for sample in samples), file=sys.stderr)
    return samples


def trainer(peers: Path) -> Iterator[Row]:
    python = peers / "trainer/bin/python"
    env = {"PYTHON_EXEC": str(python), "HF_HUB_OFFLINE": "1"}
    launchers: list[tuple[Command, dict[str, str]]] = [
        ([PTLAUNCH, "--preload=auto"], env),
        ([PTLAUNCH, HAND_PICKED], env),
        ([python, "-m", "torch.distributed.run"], env | OWN_STORE),
    ]
    rounds = [[restarts_under(*launcher) for launcher in launchers] for _ in range(2)]
    auto, picked, theirs = (median(first + second) for first, second in zip(*rounds, strict=True))
    work = "Rank killed to next step, Trainer, --preload=auto"
    yield Row(work, "s", auto, "torchrun", theirs, 3.5)
    yield Row(work, "s", auto, HAND_PICKED, picked, 1 / 1.1)
