"""This build beside the latest release, which ./dev builds from its commit."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from checkpoints import script
from harness import (
    CUDA_HEADERS,
    DIST,
    NATIVE,
    PTLAUNCH,
    TOOLCHAIN,
    TRIPLE,
    c10d,
    daemon,
    hold_until,
    joining,
    on_term,
    sh,
    stand_in_gpus,
    wait_until,
)

RELEASE = Path(os.environ["PTLAUNCH_RELEASE_DIST"])
PROGRAMS = {"old": RELEASE / "bin/ptlaunch", "new": PTLAUNCH}
TWO = ["--nproc-per-node", 2]
# Each generation runs barriers, gathers and broadcasts. The first one then fails.
RESTARTS_ONCE = sh(
    f"{NATIVE[1]} host || exit 9; [ $PTLAUNCH_GENERATION != 1 ] && echo done $TORCHELASTIC_RESTART_COUNT && exit;"
    "touch met$RANK; [ $RANK != 1 ] && exec sleep 600;"
    "until [ $(ls met* | wc -l) = $WORLD_SIZE ]; do sleep 0.02; done; exit 3"
)


def expect_one_restart(nodes):
    for node in nodes:
        assert node.expect().out.count("done 1") == 2
        assert "exited with code 3" in node.err


@pytest.mark.parametrize(
    ("coordinator", "agents"),
    [("new", "old old"), ("old", "new new"), ("new", "old new"), ("old", "old new")],
)
def test_a_job_restarts_under_a_daemon(launch, port, coordinator, agents):
    server = daemon(launch, port, program=PROGRAMS[coordinator])
    flags = [*joining(port, 2), *TWO, "--max-restarts", 1, *RESTARTS_ONCE]
    expect_one_restart([launch(*flags, program=PROGRAMS[age]) for age in agents.split()])
    server.stop(0)


@pytest.mark.parametrize(
    ("coordinator", "second", "message"),
    [("old", "new", "coordinator is too old"), ("new", "old", "is too old to keep checkpoints")],
)
def test_checkpoints_name_the_part_that_is_too_old(launch, port, coordinator, second, message):
    server = daemon(launch, port, program=PROGRAMS[coordinator])
    first = launch(*joining(port, 2), *script("restore()"))
    launch(*joining(port, 2), *sh("sleep 600"), program=PROGRAMS[second]).expect(1)
    assert message in first.expect(1).err
    server.stop(0)


@pytest.mark.parametrize("agents", ["old new", "new old"])
def test_a_mixed_job_restarts_on_its_first_nodes_coordinator(launch, port, agents):
    flags = [*c10d(port, 2), *TWO, "--max-restarts", 1, "--rdzv-conf"]
    expect_one_restart(
        [
            launch(*flags, f"is_host={index == 0}", *RESTARTS_ONCE, program=PROGRAMS[age])
            for index, age in enumerate(agents.split())
        ]
    )


@pytest.mark.parametrize(("before", "after"), [("old", "new"), ("new", "old")])
def test_the_daemon_can_be_swapped_under_a_mixed_job(launch, port, tmp_path, before, after):
    server = daemon(launch, port, program=PROGRAMS[before])
    nodes = [launch(*joining(port, 2), *hold_until("done"), program=p) for p in PROGRAMS.values()]
    for node in nodes:
        node.wait_for_out("up")
    server.stop(0)
    server = daemon(launch, port, program=PROGRAMS[after])

    def nodes_seen():
        status = launch("status", "--json", f"127.0.0.1:{port}", program=PROGRAMS[before]).expect()
        return [len(job["nodes"]) for job in json.loads(status.out)["jobs"]]

    wait_until(lambda: nodes_seen() == [2])
    (tmp_path / "done").touch()
    assert [node.expect().out for node in nodes] == ["up\n"] * 2
    server.stop(0)


@pytest.mark.parametrize("coordinator", PROGRAMS)
def test_both_agents_write_the_same_hang_report(launch, port, tmp_path, coordinator):
    server = daemon(launch, port, program=PROGRAMS[coordinator])
    flags = [*joining(port, 2), *TWO, "--hang-timeout", 2, "--startup-timeout", 2]
    worker = sh("[ $RANK = 2 ] && kill -STOP $$; exec sleep 600")
    nodes = [launch(*flags, "--report", age, *worker, program=p) for age, p in PROGRAMS.items()]
    for node in nodes:
        node.expect(76)
    old, new = (json.loads((tmp_path / age).read_text())["cause"] for age in PROGRAMS)
    # The new agent's report has further keys.
    assert old == {key: new[key] for key in old} | {
        "hang": {k: new["hang"][k] for k in old["hang"]}
    }
    assert new["hang"]["suspects"] == [2]
    server.stop(0)


def test_old_agents_get_a_barrier_in_the_grace_period_from_a_new_daemon(launch, port):
    server = daemon(launch, port)
    worker = on_term(f"{NATIVE[1]} host")
    nodes = [launch(*joining(port, 2), *worker, program=PROGRAMS["old"]) for _ in range(2)]
    for node in nodes:
        node.wait_for_out("up")
    launch("stop", f"127.0.0.1:{port}").expect()
    for node in nodes:
        assert "passed" in node.expect(143).out
    server.stop(0)


def test_a_program_built_against_the_releases_headers_runs_on_this_library(launch, tmp_path):
    subprocess.run(
        [
            TOOLCHAIN / f"bin/{TRIPLE}-g++",
            *["-std=c++23", "-static-libstdc++", "-static-libgcc", "-pthread"],
            *[f"-I{RELEASE}/include", f"-I{TOOLCHAIN}/include"],
            f"-I{CUDA_HEADERS}",
            RELEASE.parent / "tests/workers/native.cc",
            *[f"-L{RELEASE}/lib", "-lptlaunch", "-o", tmp_path / "old"],
        ],
        check=True,
    )
    env = stand_in_gpus(4)
    env |= {"LD_LIBRARY_PATH": f"{DIST}/lib:{env['LD_LIBRARY_PATH']}", "LD_BIND_NOW": 1}
    assert f"{DIST}/lib/libptlaunch.so" in launch("./old", program="ldd", env=env).expect().out
    flags = ["--nproc-per-node", 4, "--mics-shard-size", 2, "--no-python", "./old"]
    for scenario in ("host", "collectives"):
        assert launch(*flags, scenario, env=env).expect().out.count("passed") == 4


def test_report_explains_the_reports_of_the_release(launch, tmp_path):
    flags = ["--max-restarts", 1, "--report", "report.json"]
    worker = sh(
        "[ $PTLAUNCH_GENERATION != 1 ] || { echo oops >&2; exit 3; }; echo up; exec sleep 600"
    )
    launch(*flags, *worker, program=PROGRAMS["old"]).wait_for_out("up").stop()
    story = json.loads(launch("report", "report.json", "--json").expect().out)
    assert [g["outcome"] for g in story["generations"]] == ["failed", "cancelled"]
    assert (story["outcome"], story["goodput"], story["advice"]) == ("cancelled", None, [])
    assert [host["failures"] for host in story["hosts"]] == [1]
    text = launch("report", "report.json", "--html", "page.html").expect().out
    assert "exited with code 3; its last output: oops" in text
    assert "<h2>Timeline</h2>" in (tmp_path / "page.html").read_text()
