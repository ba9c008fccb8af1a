"""In its first generation, rank 2 holds the others up in the way that argv[1] names."""

import os
import signal
import sys
import time

import torch
import torch.distributed as dist


def hang_if(way):
    if (os.environ["PTLAUNCH_GENERATION"], os.environ["RANK"], sys.argv[1]) == ("1", "2", way):
        if way == "stop":
            os.kill(os.getpid(), signal.SIGSTOP)
        time.sleep(600)  # the hang


hang_if("late")
dist.init_process_group("gloo")
dist.barrier()
os.write(1, b"started\n")
hang_if("sleep")
hang_if("stop")
dist.all_reduce(torch.ones(1))
dist.barrier()
os.write(1, b"finished\n")
dist.destroy_process_group()
