"""--preload=auto: later generations skip imports, and behave as they would without preloading."""

import json
import os
import re

import pytest

from harness import TRAIN, weights

# The package remembers who has imported it.
PACKAGE = """import os
IMPORTER = os.getpid()
POLICY = os.sched_getscheduler(0)
"""
# Generations 1 and 2 fail once both workers have shown their values.
ENDING = """
import glob, json, os, sys, time
generation = os.environ["PTLAUNCH_GENERATION"]
sys.stdout.write(json.dumps([int(generation), int(os.environ["RANK"]), shown]) + "\\n")
open(f"shown{generation}.{os.environ['RANK']}", "w").close()
while len(glob.glob(f"shown{generation}.*")) < 2:
    time.sleep(0.01)
if os.environ["RANK"] != "0" and generation != "3":
    time.sleep(600)
sys.exit(generation != "3")
"""


@pytest.fixture
def job(launch, tmp_path):
    """Runs three generations of two workers, and returns each worker's `shown` by generation."""
    site = tmp_path / "venv/site-packages"
    site.mkdir(parents=True)

    def run(script, packages, flag="--preload=auto", own=None, program=("job.py",)):
        for name, text in packages.items():
            (site / f"{name}.py").write_text(PACKAGE + text)
        for name, text in {"job": script + ENDING, **(own or {})}.items():
            (tmp_path / f"{name}.py").write_text(text)
        for path in tmp_path.glob("shown*"):
            path.unlink()
        flags = ["--nproc-per-node", 2, "--max-restarts", 2, flag, *program]
        env = {"PYTHONPATH": site, "PYTHONDONTWRITEBYTECODE": 1, "OMP_NUM_THREADS": 1}
        done = launch(*flags, env=env).expect()
        run.err = done.err
        rows = sorted(json.loads(line) for line in done.out.splitlines())
        return [[shown for number, _, shown in rows if number == wanted] for wanted in (1, 2, 3)]

    return run


def test_installed_packages_are_learnt_and_the_users_modules_are_not(job):
    script = """import os, early
def main():
    import mine, late
    return [module.IMPORTER != os.getpid() for module in (early, mine, mine.inner, late)]
shown = main()
"""
    packages = dict.fromkeys(["early", "inner", "late"], "")
    shown = job(script, packages, "--preload=Auto", own={"mine": PACKAGE + "import inner"})
    assert shown == [[[True, False, False, False]] * 2, *[[[True, False, True, True]] * 2] * 2]


def test_learnt_imports_give_way_to_training_and_workers_do_not(job):
    script = "import os\nos.getpid()\nimport late\nshown = [late.POLICY, os.sched_getscheduler(0), os.nice(0)]"
    first, second, _ = job(script, {"late": ""})
    normal = first[0]
    assert second == [[os.SCHED_BATCH, *normal[1:]]] * 2


READS_COLOUR = "COLOUR = os.environ.get('COLOUR')\n"
# As compiled code would, it reads the variable where Python cannot see it.
READS_IN_C = """import ctypes
getenv = ctypes.CDLL(None).getenv
getenv.restype = ctypes.c_char_p
COLOUR = (getenv(b'COLOUR') or b'').decode()
"""
RESUMES = "os.environ['PTLAUNCH_GENERATION'] != '1'"
ON_RESUMING = f"if {RESUMES}: os.environ['COLOUR'] = 'red'"


@pytest.mark.parametrize(
    ("opening", "package", "is_preloaded"),
    [
        ("os.environ['COLOUR'] = 'red'", READS_IN_C, True),
        ("os.environ.setdefault('COLOUR', 'red')", READS_COLOUR, True),
        (
            "os.environ['COLOUR'] = os.environ['RANK'] + os.environ['PTLAUNCH_GENERATION']",
            READS_IN_C,
            False,
        ),
        ("import settings", READS_IN_C, False),
        ("import setter\nsetter.set_colour()", READS_COLOUR, False),
        ("import setter\nsetter.set_colour()", "COLOUR = 'any'", True),
        ("", "COLOUR = os.environ.get('RANK')", False),
        ("", "COLOUR = len(os.environ.copy()) > 0", True),
        ("if os.environ['RANK'] != '0': os.environ['COLOUR'] = 'red'", READS_COLOUR, False),
        ("import pinner", READS_COLOUR, False),
        ("os.environ['COLOUR'] = 'red'", "os.environ['COLOUR'] += 'dish'\nCOLOUR = 0", False),
        ("import random\nrandom.seed(1)", "import random\nCOLOUR = random.random()", False),
        ("os.chdir('venv')\nimport paint\nos.chdir('..')", "COLOUR = os.getcwd()", False),
        ("", "import settings\nCOLOUR = settings.RANK", False),
        (ON_RESUMING, READS_IN_C, False),
        ("import resumer", READS_IN_C, False),
        (f"def main():\n    {ON_RESUMING}\n    import paint\nmain()", READS_IN_C, False),
        (f"os.environ.update({{'COLOUR': 'red'}} if {RESUMES} else {{}})", READS_COLOUR, False),
        (f"os.getpid()\nimport paint\n{ON_RESUMING}", READS_IN_C, True),
        (f"def unused():\n    {ON_RESUMING}", READS_IN_C, True),
    ],
    ids=range(20),
)
def test_an_import_sees_the_variables_that_it_would_see_without_preloading(
    job, opening, package, is_preloaded
):
    script = (
        f"import os\n{opening}\nimport paint\nshown = [paint.COLOUR, paint.IMPORTER != os.getpid()]"
    )
    packages = {
        "paint": package,
        "pinner": "os.environ['COLOUR'] = os.environ['RANK']",
        "setter": "def set_colour(): os.environ['COLOUR'] = os.environ['RANK']",
    }
    own = {
        "settings": "import os\nRANK = os.environ['COLOUR'] = os.environ.get('RANK', '')",
        "resumer": f"import os\n{ON_RESUMING}",
    }
    fresh, forked = (job(script, packages, flag, own) for flag in ("--preload=0", "--preload=auto"))
    assert [[c for c, _ in each] for each in forked] == [[c for c, _ in each] for each in fresh]
    assert [preloaded for _, preloaded in forked[2]] == [is_preloaded] * 2


def test_edits_between_generations_take_effect(job):
    script = """import os, mine, paint
shown = [mine.VALUE, paint.COLOUR, paint.IMPORTER != os.getpid()]
edits = {"1": "VALUE = 22", "2": "import os; os.environ.update(COLOUR='red'); VALUE = 333"}
import atexit
if os.environ["RANK"] == "0":
    atexit.register(lambda: open("mine.py", "w").write(edits.get(generation, "")))
"""
    shown = job(script, {"paint": READS_COLOUR}, own={"mine": "VALUE = 1"})
    assert shown == [[[1, None, False]] * 2, [[22, None, True]] * 2, [[333, "red", False]] * 2]


@pytest.mark.parametrize("program", [["job.py"], ["-m", "job"]])
def test_an_edit_that_imports_a_new_module_takes_effect(job, program):
    script = """import os
os.getpid()
import paint
shown = paint.COLOUR
import atexit
text = open("job.py").read().replace("os.getpid()", "import settings")
if os.environ["RANK"] == "0":
    atexit.register(lambda: open("job.py", "w").write(text))
"""
    own = {"settings": "import os; os.environ['COLOUR'] = 'red'"}
    assert job(script, {"paint": READS_IN_C}, own=own, program=program)[1] == ["red"] * 2


def test_a_new_file_beside_the_script_hides_a_preloaded_package(job):
    script = """import atexit, os, paint
shown = paint.COLOUR
if os.environ["RANK"] == "0":
    atexit.register(lambda: open("paint.py", "w").write("COLOUR = 'mine'"))
"""
    assert job(script, {"paint": "COLOUR = 'theirs'"})[:2] == [["theirs"] * 2, ["mine"] * 2]


def test_the_rest_of_torch_sees_a_variable_that_a_module_of_the_users_sets(job):
    script = "import torch, settings, torch._dynamo\nshown = torch._dynamo.config.disable"
    own = {"settings": "import os; os.environ['TORCH_COMPILE_DISABLE'] = '1'"}
    assert job(script, {}, own=own) == [[True] * 2] * 3


def test_an_unsafe_package_is_left_out_and_the_others_are_kept(job):
    script = """import os
os.getpid()
import threaded, plain
shown = [module.IMPORTER != os.getpid() for module in (threaded, plain)]
"""
    starts = "import threading, time\nthreading.Thread(target=time.sleep, args=[600], daemon=True).start()"
    assert job(script, {"threaded": starts, "plain": ""})[2] == [[False, True]] * 2
    assert job.err.count("leaves out threaded, because importing it started threads") == 1


def test_a_learnt_packages_generators_differ_among_workers_unless_seeded(job):
    dice = "import random, numpy.random as r\nFREE = [random.Random(), r.default_rng(), r]\nSET = random.Random(1)"
    script = "len('')\nimport dice\nshown = [[g.random() for g in dice.FREE], dice.SET.random()]"
    shown = [worker for generation in job(script, {"dice": dice}) for worker in generation]
    assert len({number for free, _ in shown for number in free}) == 18
    assert len({seeded for _, seeded in shown}) == 1


@pytest.mark.parametrize(
    ("flag", "opening", "hint"),
    [
        ("--preload=0", "", r"the workers took .* with --preload=auto, a restart skips"),
        ("--preload", "", r"each worker still imported slow \(2\.\d s\); try --preload=auto"),
        (
            "--preload=auto",
            "os.environ['SEED'] = str(1)",
            r"still imported .*slow \(2\.\d s\).* stops learning where the script sets SEED",
        ),
        (
            "--preload=auto",
            "if not os.name: os.environ['SEED'] = '1'",
            r"still imported .*slow \(2\.\d s\).* stops learning where job.py:2 may set SEED",
        ),
        (
            "--preload=auto",
            "import ranked\nos.environ['SEED'] = str(1)",
            r"still imported ranked \(3\.\d s\)(?!.*stops learning)",
        ),
    ],
    ids=range(5),
)
def test_a_slow_restart_gets_one_hint(job, flag, opening, hint):
    script = f"import os\n{opening}\nimport slow, ptlaunch\nptlaunch.heartbeat(step=1)\nshown = 0"
    # The stand-in for torch makes `import ptlaunch` quick.
    no_torch = "raise ModuleNotFoundError(name='torch')"
    ranked = "import time; os.environ.get('RANK'); time.sleep(3)"
    job(script, {"slow": "import time; time.sleep(2)", "ranked": ranked, "torch": no_torch}, flag)
    assert len(re.findall(hint, job.err)) == 1, job.err


def test_training_gives_the_same_weights(launch):
    runs = [
        weights(launch("--nproc-per-node", 2, flag, TRAIN, "--steps", 10).expect())
        for flag in ("--preload", "--preload=auto")
    ]
    assert len(runs[0]) == 2
    assert runs[0] == runs[1]
