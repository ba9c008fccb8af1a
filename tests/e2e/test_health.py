"""Health checks, crash loops and --on-event, on one machine."""

import http.server
import json
import os
import re
import signal
import socket
import sys
import threading
from pathlib import Path

import pytest

from harness import (
    DIST,
    ROOT,
    SHORT_LEASE,
    c10d,
    daemon,
    hold_until,
    joining,
    sh,
    stand_in_gpus,
    wait_until,
)

HOST = socket.gethostname()
FAIL_ON_CUE = sh("echo up $$; until [ -e go ]; do sleep 0.02; done; exit 1")


def signal_gpu(tmp_path, *words):
    with (tmp_path / "signals").open("a") as file:
        print(HOST, *words, file=file)


def gpus(tmp_path, count=2):
    return stand_in_gpus(count, STANDIN_HEALTH=tmp_path / "signals")


def events(tmp_path):
    return [json.loads(line) for line in (tmp_path / "events").read_text().splitlines()]


@pytest.mark.parametrize(
    ("signals", "finding"),
    [
        ("xid 1 79", "reported XID 79 (fallen off the bus)"),
        ("field230 1 2", "needs a reboot, says its driver"),
        ("field145 1 1", "has a bad memory row"),
        ("lost 1 1", "is lost to its driver"),
    ],
)
def test_a_gpu_fault_goes_into_the_message_and_ends_the_restarts(
    launch, tmp_path, signals, finding
):
    job = launch("--nproc-per-node", 2, "--max-restarts", 5, *FAIL_ON_CUE, env=gpus(tmp_path))
    job.wait_for_out("up", 2)
    signal_gpu(tmp_path, signals)
    job.wait_for(f"warning: GPU 1 of {HOST} {finding}")
    (tmp_path / "go").touch()
    assert re.search(f"job failed: rank.*; GPU 1 of {HOST} {re.escape(finding)}", job.expect(1).err)
    assert job.out.count("up") == 2
    assert job.err.endswith(f"--exclude {HOST}\n")


def test_only_new_ecc_errors_count(launch, tmp_path):
    signal_gpu(tmp_path, "field4 0 7")
    signal_gpu(tmp_path, "field230 0 3")
    job = launch(*hold_until("done"), env=gpus(tmp_path)).wait_for("must stop its traffic")
    signal_gpu(tmp_path, "field4 0 8")
    job.wait_for("an ECC error that could not be corrected")
    (tmp_path / "done").touch()
    job.expect()


@pytest.mark.parametrize(
    ("signals", "flags"),
    [("xid 0 31", []), ("xid 1 79", []), ("xid 0 79", ["--device-checks", "off"])],
)
def test_a_programs_xid_and_an_unused_gpu_are_no_findings(launch, tmp_path, signals, flags):
    signal_gpu(tmp_path, signals)
    job = launch("--max-restarts", 1, *flags, *sh("echo up; sleep 0.3; exit 1"), env=gpus(tmp_path))
    assert "XID" not in job.expect(1).err
    assert job.out == "up\nup\n"


def test_memory_that_a_dead_worker_holds_is_found(launch, tmp_path):
    hold = f"echo {HOST} process 0 $$ >>signals; sleep 3; exit 1"
    worker = sh(f"[ -e signals ] || {{ {hold}; }}; until [ -e done ]; do sleep 0.05; done")
    job = launch("--max-restarts", 1, *worker, env=gpus(tmp_path))
    job.wait_for("still holds the memory of a dead worker")
    (tmp_path / "done").touch()
    job.expect()


def test_a_driver_that_hangs_marks_the_node_and_stalls_nothing(launch, tmp_path):
    flags = ["--health-timeout", 0.1, "--max-restarts", 1]
    worker = sh("until [ -e go ]; do sleep 0.02; done; [ $PTLAUNCH_GENERATION = 2 ]")
    job = launch(*flags, *worker, env=stand_in_gpus(1, STANDIN_FAULT="hang"))
    job.wait_for(f"the device driver of {HOST} has not answered")
    (tmp_path / "go").touch()
    assert "NVML did not answer" not in job.expect().err


def test_the_health_check_runs_before_the_start_and_after_each_failure(launch, tmp_path):
    check = "echo check >>log; [ $(grep -c work log) != 2 ] || { echo too hot; exit 4; }"
    job = launch("--max-restarts", 5, "--health-check", check, *sh("echo work >>log; exit 7"))
    assert f"code 7; the health check of {HOST} exited with code 4: too hot" in job.expect(7).err
    assert (tmp_path / "log").read_text().split() == ["check", "work"] * 2 + ["check"]


def test_a_health_check_that_hangs_marks_the_node(launch):
    job = launch(
        "--health-check", "sleep 600 & sleep 600", "--health-timeout", 0.3, *sh("echo ran")
    )
    assert "did not end within 0.3 s" in job.expect(74).err
    assert job.out == ""


@pytest.mark.parametrize("coordinator", ["c10d", "daemon"])
def test_a_sick_node_leaves_and_a_spare_takes_its_ranks(launch, port, tmp_path, coordinator):
    server = daemon(launch, port) if coordinator == "daemon" else None
    meet = joining(port, 2) if server else c10d(port, 2)
    flags = [
        *meet,
        "--max-restarts",
        1,
        "--health-check",
        "[ ! -e sick.$NAME ]",
        "--on-event",
        "cat >>events",
    ]
    worker = sh("echo up $RANK; until [ -e go ]; do sleep 0.02; done; [ $NAME != a ]")
    first = launch(*flags, *worker, env={"NAME": "a"}).wait_for("waiting for 1 of 2")
    second = launch(*flags, *worker, env={"NAME": "b"}).wait_for_out("up")
    spare = launch(*flags, *worker, env={"NAME": "c"}).wait_for("is a spare")
    for name in ("sick.a", "go"):
        (tmp_path / name).touch()
    assert "leaves the job: the health check" in first.expect(74).err
    assert (second.expect().out, spare.expect().out) == ("up 1\nup 1\n", "up 0\n")
    assert sorted(event["event"] for event in events(tmp_path)) == ["end", "eviction", "restart"]
    if server:
        server.stop(0)


def test_a_replacement_at_the_endpoint_joins_the_successor(launch, port, tmp_path):
    def node(is_host):
        conf = ["--rdzv-conf", f"is_host={is_host}"]
        return launch(*c10d(port, 2), "--max-restarts", 2, *conf, *hold_until("done"))

    host, member = node(1), node(0).wait_for_out("up")
    spare = node(0).wait_for("is a spare")
    os.kill(host.agent_pid(), signal.SIGKILL)
    spare.wait_for_out("up")
    late = [node(is_host).wait_for("is a spare") for is_host in (1, 0)]
    (tmp_path / "done").touch()
    assert [run.expect().out for run in (member, spare, *late)] == ["up\nup\n", "up\n", "", ""]


def test_a_script_that_fails_on_every_rank_blames_no_host(launch):
    worker = sh("sleep 0.$RANK; echo KeyError: $(mktemp -u) >&2; exit 1")
    job = launch("--nproc-per-node", 4, "--max-restarts", 2, *worker).expect(1)
    assert job.err.count("restarting the job") == 2
    assert re.search("job failed: .*; all ranks failed alike, so no host is blamed", job.err)


@pytest.mark.parametrize(
    ("step", "error", "generations"),
    [
        ("None", "KeyError", 3),
        ("5", "KeyError", 4),
        ("generation", "KeyError", 7),
        ("None", "[KeyError, OSError][generation % 2]", 7),
    ],
)
def test_a_crash_loop_ends_only_if_it_fails_alike_without_progress(
    launch, tmp_path, step, error, generations
):
    (tmp_path / "loop.py").write_text(
        "import os, runpy\n"
        "generation = int(os.environ['PTLAUNCH_GENERATION'])\n"
        f"heartbeat = runpy.run_path('{DIST}/python/ptlaunch/_heartbeat.py')['heartbeat']\n"
        f"if {step}: heartbeat(step={step})\n"
        "print('up')\n"
        f"raise {error}(generation)\n"
    )
    job = launch("--max-restarts", 6, "--crash-loop", 3, "loop.py").expect(1)
    assert job.out.count("up") == generations
    assert ("this is a crash loop" in job.err) == (generations < 7)


def test_events_reach_the_hook_as_data(launch, tmp_path):
    text = "$(touch hacked) `touch hacked` \"'; \\"
    (tmp_path / "text").write_text(text)
    worker = sh("cat text >&2; [ $PTLAUNCH_GENERATION = 2 ]")
    launch("--max-restarts", 1, "--on-event", "cat >>events", *worker).expect()
    restart, end = events(tmp_path)
    assert (restart["event"], restart["cause"]["stderr_tail"]) == ("restart", text)
    assert (end["event"], end["exit_code"], end["restarts_used"]) == ("end", 0, 1)
    assert not (tmp_path / "hacked").exists()


@pytest.mark.parametrize(
    ("hook", "warning"),
    [
        ("exec sleep 600", "was stopped"),
        ("sleep 600 & echo no route; exit 6", "exited with code 6: no route"),
        ("yes", "was stopped"),
    ],
)
def test_a_hook_that_fails_or_hangs_costs_the_job_nothing(launch, hook, warning):
    job = launch("--max-restarts", 2, "--on-event", hook, *sh("[ $PTLAUNCH_GENERATION = 3 ]"))
    assert f"warning: --on-event {warning}" in job.expect().err
    assert "the workers have exited" not in job.err


def test_the_end_is_told_once_even_if_the_coordinator_is_lost(launch, port, tmp_path):
    flags = [*c10d(port, 3), *SHORT_LEASE, "--on-event", "cat >>events", *hold_until("never")]
    host = launch(*flags).wait_for("waiting for 2 of 3")
    others = [launch(*flags) for _ in range(2)]
    for run in others:
        run.wait_for_out("up")
    os.kill(host.agent_pid(), signal.SIGKILL)
    for run in others:
        run.expect(74)
    host.process.wait()
    assert [(event["event"], event["exit_code"]) for event in events(tmp_path)] == [("end", 74)]


def test_the_chat_hook_posts_the_summary(launch, port):
    posts = []

    class Chat(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", port), Chat) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        env = {
            "CHAT_WEBHOOK": f"http://127.0.0.1:{port}",
            "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin",
        }
        launch(
            "--on-event",
            ROOT / "deploy/hooks/post_to_chat.py",
            *sh("echo no data >&2; exit 3"),
            env=env,
        ).expect(3)
        wait_until(lambda: posts)
    assert re.search("job failed: rank 0 .* code 3: no data$", posts[0]["text"])


@pytest.mark.parametrize(
    "flag",
    [
        ["--evict-after", -1],
        ["--crash-loop", "x"],
        ["--evict-codes", 0],
        ["--health-timeout", 0],
        ["--device-checks", "x"],
    ],
)
def test_bad_values_are_refused(launch, flag):
    assert f"{flag[0]} {flag[1]}: expected" in launch(*flag, *sh("true")).expect(2).err
