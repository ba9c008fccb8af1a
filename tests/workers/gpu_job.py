"""The GPU suite's Python worker. The first argument names the scenario."""

import ctypes
import os
import runpy
import signal
import sys
import time

FORKED = "torch._dynamo" in sys.modules

import torch  # noqa: E402

import ptlaunch  # noqa: E402


def say(text):
    os.write(1, f"{text}\n".encode())


def add_ranks(ctx):
    return int(ctx.group("world").all_reduce(torch.ones(4, device=ctx.device) + ctx.rank)[0])


def fail_after_one_sum(fault):
    """Rank 1 has the fault in the first generation, while its peers wait in an all-reduce."""
    with ptlaunch.init(backend="nccl") as ctx:
        total = add_ranks(ctx)
        say(f"generation {ctx.generation} has the sum {total}, {'forked' if FORKED else 'fresh'}")
        ctx.heartbeat()
        ctx.group("world").barrier()
        if (ctx.rank, ctx.generation) == (1, 1):
            fault()
        add_ranks(ctx)


def killed():
    fail_after_one_sum(lambda: os.kill(os.getpid(), signal.SIGKILL))


def stuck():
    fail_after_one_sum(lambda: time.sleep(600))


def dropout():
    def block(x):
        with ctx.tensor_rng():
            return torch.nn.functional.dropout(x, 0.5)

    with ptlaunch.init(backend="nccl", seed=1) as ctx:
        x = torch.ones(256, device=ctx.device, requires_grad=True)
        y = ctx.checkpoint(block, x)
        y.sum().backward()
        assert x.grad.equal(y)
        assert 0 < y.count_nonzero() < 256
        say("same mask")


def saving():
    """Trains for four steps. In generation $KILL_IN, rank 1 is killed after step 2."""
    with ptlaunch.init(backend="nccl", seed=1) as ctx:
        model = torch.nn.Linear(256, 256).to(ctx.device)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
        state = {
            "model": model,
            "optimizer": optimizer,
            "big": torch.zeros(1 << 22, device=ctx.device),
        }
        done = ptlaunch.checkpoint.restore(state) or 0
        for step in range(done + 1, 5):
            optimizer.zero_grad()
            model(torch.ones(8, 256, device=ctx.device)).square().mean().backward()
            optimizer.step()
            state["big"] += add_ranks(ctx)
            ptlaunch.checkpoint.save(step, state)
            if (step, ctx.generation) == (2, int(os.environ.get("KILL_IN", 0))):
                ptlaunch.checkpoint.wait()
                if ctx.rank == 1:
                    os.kill(os.getpid(), signal.SIGKILL)
        ptlaunch.checkpoint.wait()
        with open("/proc/self/maps") as maps:
            slots = [int(line.split("-")[0], 16) for line in maps if "ptlaunch-checkpoint" in line]
        views = [
            torch.frombuffer((ctypes.c_char * 8).from_address(at), dtype=torch.uint8)
            for at in slots
        ]
        pinned = sum(view.is_pinned() for view in views)
        weights = model.weight.double().sum().item(), state["big"].double().sum().item()
        say(f"from step {done}, with {pinned} pinned slots: {weights}")


def example():
    """Runs the script that the next argument names, and says which backend it chose."""
    contexts, init = [], ptlaunch.init
    ptlaunch.init = lambda **options: contexts.append(init(**options)) or contexts[0]
    del sys.argv[:2]
    sys.path[0] = os.path.dirname(sys.argv[0])
    runpy.run_path(sys.argv[0], run_name="__main__")
    say(f"it ran on {contexts[0].backend}")


if os.environ.get("POSE_AS_HOSTS"):
    os.environ.update(NCCL_HOSTID=f"host{os.environ['RANK']}", LOCAL_WORLD_SIZE="1")
globals()[sys.argv[1]]()
