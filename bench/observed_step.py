"""Steps of 10 ms of Python work, each with an all-reduce and an optimizer step.

Prints the CPU time that the observer takes and the time of the whole run, both in ms for each step.
The ring of records is full, which is when reading it costs most.
"""

import os
import sys
import threading
import time

import torch
import torch.distributed as dist
from torch.optim.optimizer import _global_optimizer_post_hooks

STEPS = 3400  # Two of the observer's sampling periods.


def python_threads_seconds() -> float:
    """The CPU time of the other threads that run Python code. Only the observer has such a thread."""
    others = set(sys._current_frames()) - {threading.get_ident()}
    return sum(time.clock_gettime(time.pthread_getcpuclockid(thread)) for thread in others)


dist.init_process_group("gloo")
weights = torch.ones(4, requires_grad=True)
weights.grad = torch.ones(4)
optimizer = torch.optim.SGD([weights], lr=0.001)
for _ in range(2000):
    dist.all_reduce(weights.grad)
optimizer.step()
time.sleep(2)

start, observing = time.perf_counter(), -python_threads_seconds()
for _ in range(STEPS):
    # A loop that counts, rather than one that watches the clock, lasts longer if it loses the GIL.
    for _ in range(int(os.environ["LOOPS"])):
        pass
    dist.all_reduce(weights.grad)
    optimizer.step()
taken, observing = time.perf_counter() - start, observing + python_threads_seconds()

start = time.perf_counter()
for _ in range(STEPS):
    for hook in _global_optimizer_post_hooks.values():
        hook(optimizer, (), {})
observing += time.perf_counter() - start
print(1000 * observing / STEPS, 1000 * taken / STEPS)
