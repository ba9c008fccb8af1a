"""Training with known delays. Generation 1 hangs after step 30, and generation 2 resumes from 20.

With heartbeats, the launcher must end the hang. Otherwise rank 1 dies after a while.
Rank 0 writes what its own clock has measured to measured.jsonl.
"""

import argparse
import json
import os
import signal
import time
from pathlib import Path

import torch
import torch.distributed as dist

parser = argparse.ArgumentParser()
parser.add_argument("kind", choices=["adam", "sgd", "heartbeat", "checkpoint"])
parser.add_argument("--start", type=float, default=0.5)
parser.add_argument("--step", type=float, default=0.03)
parser.add_argument("--repeated-step", type=float, default=0.1)
parser.add_argument("--save", type=float, default=0.4)
parser.add_argument("--stall", type=float, default=3)
parser.add_argument("--stop", type=float, default=0.4)
options = parser.parse_args()
if options.kind in ("heartbeat", "checkpoint"):
    import ptlaunch
is_first = os.environ["PTLAUNCH_GENERATION"] == "1"


def note(part, since):
    now = time.time()
    if os.environ["RANK"] == "0":
        with open("measured.jsonl", "a") as file:
            print(json.dumps({"part": part, "from": since, "to": now}), file=file)
    return now


def spawn_time():
    ticks = int(Path("/proc/self/stat").read_text().rsplit(")")[-1].split()[19])
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + ticks / os.sysconf("SC_CLK_TCK")


def stop(*_):
    note("stalled", last)
    time.sleep(options.stop)
    os._exit(1)


class SlowToSave:
    def __reduce__(self):
        time.sleep(options.save)
        return dict, ()

    def state_dict(self):
        time.sleep(options.save)
        return {}

    def load_state_dict(self, _):
        pass


time.sleep(options.start)
dist.init_process_group("gloo")
weight = torch.nn.Parameter(torch.ones(2))
optimizer = (torch.optim.Adam if options.kind == "adam" else torch.optim.SGD)([weight], lr=0.1)
state = {"optimizer": optimizer, "slow": SlowToSave()}
done = 0
if options.kind == "checkpoint":
    done = ptlaunch.checkpoint.restore(state) or 0
elif Path("saved.pt").exists():
    done, saved, _ = torch.load("saved.pt", weights_only=False)
    optimizer.load_state_dict(saved)
signal.signal(signal.SIGTERM, stop)

last = spawn_time()
for step in range(done + 1, 51):
    if is_first and step == 31:
        if options.kind != "heartbeat" and dist.get_rank() == 1:
            time.sleep(options.stall)
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(600)
    is_repeated = not is_first and step <= 30
    time.sleep(options.repeated_step if is_repeated else options.step)
    weight.grad = torch.ones(2)
    dist.all_reduce(weight.grad)
    optimizer.step()
    if options.kind == "heartbeat":
        ptlaunch.heartbeat(step=step)
    last = note("starting" if step == done + 1 else "redoing" if is_repeated else "training", last)
    if step in (10, 20, 40, 50):
        if options.kind == "checkpoint":
            ptlaunch.checkpoint.save(step, state)
        elif dist.get_rank() == 0:
            torch.save((step, optimizer.state_dict(), SlowToSave()), "saved.pt")
        last = note("saving", last)
dist.barrier()
os._exit(0)
