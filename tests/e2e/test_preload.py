"""--preload: a forked worker must look like a fresh one."""

import json
import os
import re
import signal
import subprocess

import pytest

from harness import TRAIN, WORKERS, c10d, children, dumps, stand_in_gpus, wait_until, weights

TWO = ["--nproc-per-node", 2]


@pytest.mark.parametrize(
    ("program", "start"), [([WORKERS / "look_around.py"], "spawn"), (["-m", "look_around"], "fork")]
)
def test_a_forked_worker_looks_like_a_fresh_one(launch, program, start):
    a, b = sorted(os.sched_getaffinity(0))[:2]
    env = {
        "PYTHONPATH": WORKERS,
        "START": start,
        "HWLOC_SYNTHETIC": f"pack:2 [numa] core:1 pu:1(indexes={a},{b})",
    }

    def look(*flags):
        job = launch(
            *TWO,
            "--numa-binding",
            "node",
            *flags,
            *program,
            "a b",
            "",
            "$local_rank",
            env=env,
            stdin=subprocess.PIPE,
        )
        job.process.communicate(b"typed\r\n")
        return dumps(job.expect())

    fresh, forked = look(), look("--preload")
    assert [dump.pop("forked") for dump in fresh + forked] == [False, False, True, True]
    assert len({number for dump in fresh + forked for number in dump.pop("random")}) == 12
    assert forked == fresh
    assert [dump["cpus"] for dump in forked] == [[a], [b]]


def test_training_gives_the_same_weights(launch):
    runs = [
        weights(launch(*TWO, *flags, TRAIN, "--steps", 10).expect())
        for flags in ([], ["--preload"])
    ]
    assert len(runs[0]) == 2
    assert runs[0] == runs[1]


def test_each_generation_reads_the_code_anew_and_ends_like_a_fresh_one(launch, tmp_path):
    steps = [
        "raise ValueError('bad batch')",
        "import subprocess; subprocess.Popen(['setsid', 'sleep', '600']); raise SystemExit(42)",
        "raise KeyboardInterrupt",
        "import os; os.abort()",
        "def broken(:",
    ]
    for number, step in enumerate(steps):
        (tmp_path / f"{number}.py").write_text(
            f"import os\nos.rename('{number + 1}.py', 'job.py')\n{step}\n" if number < 4 else step
        )
    (tmp_path / "0.py").rename(tmp_path / "job.py")
    err = (
        launch("--preload", "--max-restarts", 4, "job.py", through=["prlimit", "--core=0"])
        .expect(1)
        .err
    )
    assert (
        f'Traceback (most recent call last):\n  File "{tmp_path}/job.py", line 3, in <module>'
        in err
    )
    for text in (
        "ValueError: bad batch",
        "exited with code 42",
        "killed by SIGINT",
        "killed by SIGABRT",
        "SyntaxError",
    ):
        assert text in err
    assert "preload" not in err


@pytest.mark.parametrize(
    ("module", "reason"),
    [
        (
            "import threading, time; threading.Thread(target=time.sleep, args=[600], name='pump').start()",
            "started threads: pump",
        ),
        (
            "import ctypes as c; l = c.CDLL(None); l.pthread_create(c.byref(c.c_long()), None, l.pause, None)",
            "started threads",
        ),
        ("import ctypes; ctypes.CDLL('libcuda.so.1').cuInit(0)", "initialised CUDA"),
        ("import os; os._exit(3)", "ended the process"),
        (
            "import io, sys; sys.stdout = io.TextIOWrapper(sys.stdout.detach())",
            "closed or detached",
        ),
        ("raise OSError('no disk')", "raised OSError: no disk"),
    ],
)
def test_a_module_that_makes_forking_wrong_is_named_and_left_out(launch, tmp_path, module, reason):
    for name, text in {"before": "", "heavy": module, "needy": "import heavy", "after": ""}.items():
        (tmp_path / f"{name}.py").write_text(text)
    (tmp_path / "torch.py").write_text("raise ModuleNotFoundError")  # It would only slow this down.
    (tmp_path / "job.py").write_text(
        "import sys; print(sorted({'before', 'heavy', 'needy', 'after'} & set(sys.modules)))"
    )
    job = launch("--preload=before,heavy,needy,after", "job.py", env=stand_in_gpus(1))
    assert job.expect().out == "['after', 'before']\n"
    for name in ("heavy", "needy"):
        assert f"--preload leaves out {name}, because importing it {reason}" in job.err
    assert "without --preload" not in job.err


# Each is a generator that a module makes, and whether fresh workers draw the same numbers from it.
GENERATORS = {
    "random.Random()": False,
    "random.Random(os.urandom(16))": False,
    "random.Random(secrets.randbits(64))": False,
    "type('Own', (random.Random,), {})()": False,
    "copy.deepcopy(random.Random())": False,
    "borrowed(random.Random())": False,
    "np.random.default_rng()": False,
    "np.random.RandomState()": False,
    "np.random.default_rng().spawn(1)[0]": False,
    "Spawning(np.random.default_rng())": False,
    "random.Random(secrets.randbelow(2**62))": False,
    "random.Random(time.time())": False,
    "np.random.default_rng(time.time_ns())": False,
    "used(np.random.RandomState())": False,
    "used(np.random.Generator(np.random.PCG64().jumped()))": False,
    "copy.deepcopy(np.random.default_rng())": False,
    "np.random.Generator(np.random.PCG64(7).jumped())": True,
    "np.random.Generator(np.random.Philox(7).jumped())": True,
    "copy.deepcopy(np.random.default_rng(7))": True,
    "copy.deepcopy(np.random.RandomState(7))": True,
    "random.Random(7)": True,
    "seeded(random.Random())": True,
    "copy.deepcopy(random.Random(7))": True,
    "borrowed(random.Random(7))": True,
    "np.random.default_rng(2**127 + 7)": True,
    "np.random.RandomState(7)": True,
    "seeded(np.random.RandomState())": True,
}
LIBRARY = f"""
import copy, os, random, secrets, time, numpy as np, torch
def used(generator):
    generator.random(5000)
    return generator
def seeded(generator):
    generator.seed(7)
    return generator
def borrowed(generator):
    state = generator.getstate()
    seeded(generator).setstate(state)
    return generator
class Stores:
    urandom = os.urandom
Stores().urandom(1)
os.getpid = patched = lambda original=os.getpid: original()
class Spawning:
    def __init__(self, parent): self.random = lambda: parent.spawn(1)[0].random()
generators = [{", ".join(GENERATORS)}]
"""
SEED_GLOBALS = "random.seed(7); np.random.seed(7); torch.manual_seed(7)\n"


@pytest.mark.parametrize(
    ("to_globals", "globals_agree"),
    [
        ("random.random(); np.random.rand(); torch.rand(1)", False),
        (SEED_GLOBALS, True),
        (SEED_GLOBALS + "random.seed(); np.random.seed(); torch.seed()", False),
        (
            "random.seed(time.time()); np.random.seed(secrets.randbits(32))\n"
            "torch.manual_seed(int.from_bytes(os.urandom(4)))",
            False,
        ),
        (
            "a, b, c = random.getstate(), np.random.get_state(), torch.get_rng_state()\n"
            + SEED_GLOBALS
            + "random.setstate(a); np.random.set_state(b); torch.set_rng_state(c)",
            False,
        ),
    ],
    ids=["used", "seeded", "seeded anew", "varying seeds", "put back"],
)
def test_only_generators_with_a_chosen_seed_agree_between_workers(
    launch, tmp_path, to_globals, globals_agree
):
    (tmp_path / "library.py").write_text(LIBRARY + to_globals)
    (tmp_path / "job.py").write_text("""
import json, os, random, numpy as np, torch
from library import generators, patched
assert os.getpid is patched
numbers = [g.random() for g in (*generators, random, np.random)] + [torch.rand(2).tolist()]
os.write(1, f"{json.dumps(numbers)}\\n".encode())
""")
    fresh = json.loads(launch("job.py").expect().out)
    job = launch(*TWO, "--preload=library", "job.py").expect()
    assert "preload" not in job.err
    draws = zip(fresh, *map(json.loads, job.out.splitlines()), strict=True)
    expected = GENERATORS | dict.fromkeys(["random", "numpy", "torch"], globals_agree)
    distinct = {
        name: len(set(map(str, three))) for name, three in zip(expected, draws, strict=True)
    }
    assert distinct == {name: 1 if agree else 3 for name, agree in expected.items()}


def test_a_seed_from_the_process_id_varies_and_an_equal_chosen_seed_does_not(launch, tmp_path):
    (tmp_path / "torch.py").write_text("raise ModuleNotFoundError")
    (tmp_path / "library.py").write_text("""
import os, random
pair = random.Random(os.getpid()), random.Random(int(str(os.getpid())))
""")
    (tmp_path / "job.py").write_text(
        "import os, library\nos.write(1, b'%r %r\\n' % tuple(g.random() for g in library.pair))"
    )
    first, second = map(
        str.split, launch(*TWO, "--preload=library", "job.py").expect().out.splitlines()
    )
    assert [a == b for a, b in zip(first, second, strict=True)] == [False, True]


@pytest.mark.parametrize("victim", ["keeper", "preloaded process"])
def test_a_kill_leaves_nothing_behind(launch, tmp_path, victim):
    (tmp_path / "torch.py").write_text("raise ModuleNotFoundError")
    (tmp_path / "job.py").write_text("import os, time\nprint(os.getpid(), 'up')\ntime.sleep(600)")
    job = launch("--preload", "--max-restarts", 1, "job.py").wait_for_out("up")
    if victim == "keeper":
        job.process.kill()
    else:
        agent, worker = job.agent_pid(), job.out.split()[0]
        (preloaded,) = children(agent) - {int(worker)}
        os.kill(preloaded, signal.SIGKILL)
        job.wait_for("the preloaded process died")
        os.kill(int(worker), signal.SIGKILL)
        job.wait_for_out("up", 2).stop()
    wait_until(lambda: not launch.alive())


def test_imports_that_hang_cost_one_generation(launch, tmp_path):
    (tmp_path / "torch.py").write_text("import time; time.sleep(600)")
    (tmp_path / "job.py").write_text("print('ran')")
    job = launch(
        "--preload", "--hang-timeout", 2, "--startup-timeout", 2, "--max-restarts", 1, "job.py"
    )
    assert job.expect().out == "ran\n"
    assert "because importing torch does not end" in job.err


def test_the_agent_answers_while_the_preloaded_process_is_slow_to_read(launch, port, tmp_path):
    (tmp_path / "torch.py").write_text("raise ModuleNotFoundError")
    (tmp_path / "job.py").write_text(
        "import os, time\nos.write(1, b'%d up\\n' % os.getpid())\ntime.sleep(600)"
    )
    fills_the_socket = "x" * 100_000
    job_id = ["--rdzv-id", f"job{port}"]
    flags = [*c10d(port, 1), *job_id, "--log-dir", "logs"]
    flags += ["--preload", "--nproc-per-node", 8, "--max-restarts", 1]
    job = launch(*flags, "--tee", 3, "--log-prefix", "", "job.py", fills_the_socket).wait_for_out(
        "up", 8
    )
    workers = {int(pid) for pid in re.findall(r"(\d+) up", job.out)}
    (preloaded,) = children(job.agent_pid()) - workers
    os.kill(preloaded, signal.SIGSTOP)
    os.kill(workers.pop(), signal.SIGKILL)
    wait_until(lambda: list(tmp_path.glob("logs/*/attempt_1/7")))
    assert "generation 2" in launch("status", *job_id).expect().out
    os.kill(preloaded, signal.SIGCONT)
    assert "without --preload" not in job.wait_for_out("up", 16).stop().err


@pytest.mark.parametrize(
    "fault",
    [
        "before=lambda: os.getppid() == me and os.kill(me, 9)",
        "after_in_child=lambda: os.getppid() != me and os._exit(1)",
    ],
    ids=["the preloaded process dies", "a fork handler fails"],
)
def test_a_failure_while_forking_costs_no_rank(launch, tmp_path, fault):
    (tmp_path / "torch.py").write_text("raise ModuleNotFoundError")
    (tmp_path / "victim.py").write_text(
        f"import os\nme = os.getpid()\nos.register_at_fork({fault})"
    )
    (tmp_path / "once.py").write_text("import os; os.write(1, b'ran\\n')")
    job = launch(*TWO, "--preload=victim", "once.py").expect()
    assert job.out == "ran\n" * 2
    assert job.err.count("starting workers without --preload") == 1


def test_imports_that_outlast_the_startup_timeout_are_no_hang(launch, tmp_path):
    (tmp_path / "torch.py").write_text("import time; time.sleep(600)")
    (tmp_path / "once.py").write_text("print('ran')")
    job = launch("--preload", "--hang-timeout", 3, "--startup-timeout", 3, "once.py").expect()
    assert job.out == "ran\n"
    assert "because importing torch does not end" in job.err
