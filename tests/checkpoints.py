"""Finds and damages checkpoints, and takes a job on several hosts through a list of faults."""

import contextlib
import json
import os
import random
import re
import sys
import time
from pathlib import Path

from harness import DIST, SHORT_LEASE, WORKERS, c10d, wait_until, weights

RESUMING = ["--preload=torch.distributed.fsdp", WORKERS / "resuming.py"]
NODES = ["node1", "node2", "node3", "node4"]

# Each fault, and the most saved steps that it may cost.
FAULTS = {
    "worker": 1,
    "worker_in_mid_save": 1,
    "node": 2,
    "node_0": 2,
    "bit_in_slot": 1,
    "bit_in_replica": 2,
    "bit_in_file": None,
    "whole_job": None,
}


def script(code):
    """The arguments that run `code` in tests/workers/saving_bytes.py."""
    library = f"LIBPTLAUNCH={DIST}/lib/libptlaunch.so"
    return ["--no-python", "env", library, sys.executable, WORKERS / "saving_bytes.py", code]


def restored(*runs):
    """The steps that the ranks of those workers have restored, in order. -1 stands for none."""
    return sorted(map(int, re.findall(r"has step (\S+)", "".join(run.out for run in runs))))


def slots(pid):
    """The paths of a process's slots."""
    found = []
    for path in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            if "ptlaunch-checkpoint" in os.readlink(path):
                found.append(path)
    return found


def slot_with(pid, text):
    (slot,) = (path for path in slots(pid) if text.encode() in path.read_bytes())
    return slot


def flip_bit(path, chance=random):
    with path.open("r+b") as file:
        place = chance.randrange(path.stat().st_size)
        (byte,) = os.pread(file.fileno(), 1, place)
        os.pwrite(file.fileno(), bytes([byte ^ (1 << chance.randrange(8))]), place)


def steps_in(folder):
    return sorted(int(path.name[5:]) for path in folder.glob("step-*"))


def status_on(hosts, host):
    """The job's nodes and its checkpoints. Both are empty while the host knows of no job."""
    asked = hosts.launch(host, "status", "--json")
    jobs = json.loads(asked.out)["jobs"] if asked.process.wait() == 0 else []
    return (jobs[0]["nodes"], jobs[0]["checkpoints"] or {}) if jobs else ([], {})


class Campaign:
    """A job on three hosts and a spare, which saves every step."""

    def __init__(self, hosts, launch, folder, kind, seed):
        self._hosts, self._launch, self._folder, self._kind = hosts, launch, folder, kind
        self._chance = random.Random(seed)
        self._step = 0
        self._runs = {}
        self.losses = {fault: [] for fault in FAULTS}

    def run(self, faults):
        """Asserts that no fault costs too much, and that the final weights are right."""
        self._allow(5)
        self._start(NODES)
        for fault in faults:
            self._settle(self._step + self._chance.randint(3, 8))
            restores = len(self._journal("restored"))
            expected = getattr(self, f"_{fault}")()
            self._wait(lambda n=restores: len(self._journal("restored")) >= n + 3)
            lines = (self._folder / "journal").read_text().splitlines()
            first = [i for i, line in enumerate(lines) if line.startswith("restored")][restores]
            saved = max(int(line.split()[2]) for line in lines[first - 6 : first])
            (got,) = {step for _, step in self._journal("restored")[restores:]}
            self.losses[fault].append(saved - got)
            assert FAULTS[fault] is None or saved - got <= FAULTS[fault], fault
            assert expected is None or expected(got), f"{fault}\n{self}"
            self._start([host for host, run in self._runs.items() if run is None])
        self._settle(self._step + 3)
        (self._folder / "enough").touch()
        final = weights(*[run.expect() for run in self._runs.values()])
        alone = self._launch("--nproc-per-node", 3, *RESUMING, self._kind, self._step)
        assert len(final) == 3
        assert final == weights(alone.expect())

    def __str__(self):
        return "\n".join(map(str, self._runs.values()))

    # The faults. Each may return a condition on the step that is restored.

    def _worker(self):
        self._train()
        self._kill_worker(self._chance.choice(self._members))

    def _worker_in_mid_save(self):
        (self._folder / "fuse").write_text(str(self._chance.randrange(3)))
        step = self._step
        self._allow(step + 2)
        return lambda got: got == step

    def _node(self):
        self._train()
        self._lose(self._chance.choice(self._members[1:]))

    def _node_0(self):
        self._train()
        self._lose(self._members[0])

    def _bit_in_slot(self):
        rank = self._chance.randrange(3)
        host, step = self._members[rank], self._step
        flip_bit(slot_with(self._agent(host), f"<step {step} of rank {rank}>"), self._chance)
        self._kill_worker(self._chance.choice(self._members))
        told = f"step {step} for rank {rank} in the memory of {host} is damaged"
        return lambda got: got == step and self._runs[host].wait_for(told)

    def _bit_in_replica(self):
        rank = self._chance.randrange(3)
        holder, step = self._members[(rank + 1) % 3], self._step
        flip_bit(slot_with(self._agent(holder), f"<step {step} of rank {rank}>"), self._chance)
        (spare,) = set(NODES) - set(self._members)
        self._lose(self._members[rank])
        told = f"cannot fetch step {step} for rank {rank} from {holder}"
        # The step is on disk too, so only the source of the restore shows that the damage was seen.
        return lambda got: got == step and self._runs[spare].wait_for(told)

    def _bit_in_file(self):
        *_, older, newest = steps_in(self._folder / "saved")
        files = sorted((self._folder / f"saved/step-{newest}").glob("*.safetensors"))
        flip_bit(self._chance.choice(files), self._chance)
        self._lose(*NODES)
        self._start(NODES)
        return lambda got: got == older and "is damaged" in str(self)

    def _whole_job(self):
        self._train()
        self._lose(*NODES)
        newest = steps_in(self._folder / "saved")[-1]
        self._start(NODES)
        return lambda got: got == newest

    def _start(self, hosts):
        flags = [*c10d(29400, 3, "node1"), *SHORT_LEASE, "--max-restarts", 1000, "--evict-after", 0]
        flags += ["--checkpoint-dir", "saved", "--checkpoint-interval", 0, *RESUMING, self._kind]
        for host in hosts:
            env = {"OMP_NUM_THREADS": 1, "TEST_HOST": host}
            self._runs[host] = self._hosts.launch(host, *flags, env=env)

    def _allow(self, step):
        self._step = step
        (self._folder / "allowed.new").write_text(str(step))
        (self._folder / "allowed.new").rename(self._folder / "allowed")

    def _train(self):
        """Returns while the job is training at full speed."""
        step = self._step
        self._allow(step + 40)
        self._wait(lambda: self._journal("saved")[-1][1] > step)
        time.sleep(self._chance.uniform(0, 0.1))

    def _settle(self, step):
        """Trains up to the step, and waits until that step is safe and the job has its spare."""
        self._allow(step)

        def is_settled():
            nodes, saves = status_on(self._hosts, "node2")
            self._members = [node["host"] for node in nodes if node["state"] == "running"]
            has_spare = [node["state"] for node in nodes] == ["running"] * 3 + ["spare"]
            return has_spare and saves.get("safe_step") == saves.get("disk_step") == step

        self._wait(is_settled)

    def _wait(self, condition):
        wait_until(condition, self.__str__)

    def _journal(self, word):
        lines = map(str.split, (self._folder / "journal").read_text().splitlines())
        return [(int(line[1]), int(line[2])) for line in lines if line[0] == word]

    def _agent(self, host):
        """The agent's pid as this process sees it."""
        for pid in self._launch.alive():
            with contextlib.suppress(OSError):
                is_there = f"TEST_HOST={host}".encode() in Path(f"/proc/{pid}/environ").read_bytes()
                if is_there and slots(pid):
                    return pid
        raise AssertionError(f"{host} has no slots")

    def _kill_worker(self, host):
        pids = [int(pid) for pid, name in self._hosts.processes(host).items() if name != "ptlaunch"]
        self._hosts.run(host, f"kill -KILL {max(pids)}")  # The youngest is not the preloader.

    def _lose(self, *hosts):
        # All are frozen first, so that none of them lives to act on another's death.
        for signal in ("STOP", "KILL"):
            for host in hosts:
                self._hosts.run(
                    host, f"kill -{signal} {' '.join(self._hosts.processes(host))} || :"
                )
        for host in hosts:
            self._runs[host].process.wait()
            self._runs[host] = None
