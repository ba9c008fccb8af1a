"""Compares what workers are given with the real torchrun, mode by mode."""

import re
import sys

import pytest

from harness import (
    PTLAUNCH,
    ROOT,
    TORCHRUN,
    WORKERS,
    assert_takes_flags_of_torchrun,
    c10d,
    dumps,
    free_port,
    sh,
    static,
)

DUMP = WORKERS / "dump.py"
ARGUMENTS = ["--", "--nnodes", "a b", "", "${local_rank}", "$local_rank.$$.$other", "--", "é\n'\""]
UUID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
# Keeps torchrun from giving its workers this machine's outside address.
LOCAL = ["--local-addr", "127.0.0.1"]
TWO = ["--nproc-per-node", 2]

# Each mode gives, for a port, every node's flags and variables.
MODES = {
    "no flags": lambda port: [([*LOCAL, DUMP, *ARGUMENTS], {})],
    "standalone": lambda port: [(["--standalone", *LOCAL, *TWO, "--", DUMP, *ARGUMENTS], {})],
    "static, one node": lambda port: [(["--master_port", port, *TWO, DUMP], {})],
    "static, uneven roles": lambda port: [
        ([*static(port, 3, 0), *TWO, DUMP], {}),
        ([*static(port, 3, 1), "--role", "ps", DUMP], {}),
        ([*static(port, 3, 2), "--nproc_per_node=3", DUMP], {"OMP_NUM_THREADS": 5}),
    ],
    "c10d": lambda port: [([*c10d(port, 2), *LOCAL, "--rdzv-id", "job 7", *TWO, DUMP], {})] * 2,
    "variables": lambda port: [
        (
            ["dump"],
            {
                "PET_NNODES": 2,
                "PET_NODE_RANK": rank,
                "PET_NPROC_PER_NODE": 2,
                "PET_MASTER_PORT": port,
                "PET_MAX_RESTARTS": 4,
                "PET_MODULE": 1,
                "PET_SIGNALS_TO_HANDLE": "SIGTERM,SIGUSR1",
                "PET_LOG_DIR": "/dev/null",
                "PYTHONPATH": WORKERS,
                "TORCH_NCCL_ASYNC_ERROR_HANDLING": 0,
                "RANK": 99,
            },
        )
        for rank in (0, 1)
    ],
    "restarted": lambda port: [([*LOCAL, "--max-restarts", 2, *TWO, DUMP], {"FAIL_UNTIL": 2})],
    "no python": lambda port: [([*LOCAL, "--no-python", sys.executable, DUMP, *ARGUMENTS], {})],
    "run path": lambda port: [([*LOCAL, "--run-path", DUMP, *ARGUMENTS], {})],
    "virtual local rank": lambda port: [
        ([*LOCAL, *TWO, "--virtual-local-rank", DUMP], {"CUDA_VISIBLE_DEVICES": "5, 3,1"})
    ],
    "worker store": lambda port: [([*LOCAL, DUMP], {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": 1})],
}


def documented_differences():
    page = (ROOT / "docs/torchrun.md").read_text()
    section = page.split("## What workers are given")[1].split("\n## ")[0]
    names = "".join(row.split("|")[1] for row in section.splitlines() if row.startswith("|"))
    return re.findall(r"`([A-Z_*]+)`", names)


def run_mode(launch, mode, program):
    port = free_port()
    nodes = [launch(*flags, program=program, env=env) for flags, env in MODES[mode](port)]
    found = dumps(*[node.expect() for node in nodes])
    for dump in found:
        env = dump["env"]
        # What differs between two runs of torchrun, too.
        env["TORCHELASTIC_RUN_ID"] = re.sub(UUID, "UUID", env["TORCHELASTIC_RUN_ID"])
        env["TORCHELASTIC_ERROR_FILE"] = env["TORCHELASTIC_ERROR_FILE"].rpartition("/attempt_")[2]
        env["MASTER_PORT"] = "given" if env["MASTER_PORT"] == str(port) else "any"
        env.pop("PET_MASTER_PORT", None)
    return found


@pytest.mark.parametrize("mode", MODES)
def test_workers_are_given_the_same(launch, mode):
    ours, theirs = run_mode(launch, mode, PTLAUNCH), run_mode(launch, mode, TORCHRUN)
    assert len(ours) == int(theirs[0]["env"]["WORLD_SIZE"])

    allowed = set(documented_differences())
    # The docs allow these three to differ in form, which run_mode has dealt with, or in one mode.
    allowed -= {"MASTER_ADDR", "TORCHELASTIC_ERROR_FILE"}
    if mode != "c10d":
        allowed.remove("MASTER_PORT")
    pattern = re.compile("|".join(name.replace("*", ".*") for name in allowed))
    for dump in ours + theirs:
        dump["env"] = {k: v for k, v in dump["env"].items() if not pattern.fullmatch(k)}
        if mode == "run path":
            del dump["unbuffered"], dump["own_session"]
    assert ours == theirs


def test_every_flag_of_torchrun_is_known(launch):
    assert_takes_flags_of_torchrun(launch, sys.executable)


def test_log_files_are_the_same(launch, tmp_path):
    flags = [*LOCAL, "--nproc-per-node", 3, "--tee", "0:3,1:1", "--redirects", "2:1"]
    flags += ["--local-ranks-filter", "0,2", "--duplicate-stdout-filters", "keep,a,,b"]
    worker = sh("echo keep $RANK; echo a,b; echo other; echo problem $RANK >&2")

    def run(program):
        folder = tmp_path / program.name
        job = launch(*flags, "--log-dir", folder, *worker, program=program).expect()
        (run_folder,) = folder.iterdir()
        # ptlaunch adds a link beside each log, by global rank and host. test_output.py checks those.
        links = [path for path in run_folder.glob("attempt_0/*/rank*") if path.is_symlink()]
        files = [path for path in run_folder.rglob("*") if path.is_file() and path not in links]
        return {
            "mode": run_folder.stat().st_mode,
            "files": {str(path.relative_to(run_folder)): path.read_text() for path in files},
            "stdout": job.out,
            "stderr": sorted(line for line in job.err.splitlines() if "problem" in line),
        }

    ours = run(PTLAUNCH)
    assert ours["files"]["attempt_0/filtered_stdout.log"] == "[default0]:keep 0\n[default0]:a,b\n"
    assert ours == run(TORCHRUN)
