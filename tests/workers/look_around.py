"""Prints all that could tell a forked worker from a fresh one, and ends as argv[1] says."""

import atexit
import gc
import json
import os
import random
import signal
import sys

import numpy as np
import torch

if __name__ == "__main__":
    loader = torch.utils.data.DataLoader(
        range(4), num_workers=1, multiprocessing_context=os.environ["START"]
    )
    varying = (
        "PTLAUNCH_SOCKET",
        "MASTER_PORT",
        "TORCHELASTIC_RUN_ID",
        "TORCHELASTIC_ERROR_FILE",
        "TORCHINDUCTOR_CACHE_DIR",
    )
    seen = {
        "env": {k: v for k, v in os.environ.items() if k not in varying and "KMP_" not in k},
        "argv": [sys.argv, sys.orig_argv],
        "path": sys.path,
        "main": [
            __file__,
            __package__,
            __spec__ and __spec__.name,
            sorted(vars(sys.modules["__main__"])),
        ],
        "stdin": sys.stdin.read(),
        "streams": [
            (s.name, s.seekable(), s.reconfigure(errors="replace"))
            for s in (sys.stdout, sys.stderr)
        ],
        "unbuffered": sys.stdout.write_through,
        "handlers": [str(signal.getsignal(number)) for number in (1, 2, 10, 13, 15, 17)],
        "blocked": list(signal.pthread_sigmask(signal.SIG_BLOCK, [])),
        "own_session": os.getsid(0) == os.getpid(),
        "cpus": sorted(os.sched_getaffinity(0)),
        "collecting": gc.isenabled(),
        "batches": [batch.item() for batch in loader],
        "random": [random.random(), np.random.rand(), torch.rand(1, dtype=torch.float64).item()],
        "forked": "torch._dynamo" in sys.modules,
    }
    atexit.register(os.write, 1, f"{json.dumps(seen)}\n".encode())
