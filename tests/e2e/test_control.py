"""status, stacks, drain, stop, the HTTP port, and hangs."""

import json
import os
import signal
import urllib.error

import pytest
from prometheus_client.parser import text_string_to_metric_families

from harness import WORKERS, c10d, fetch, free_port, hold_until, sh, static, wait_until

HOLD = hold_until("done")
NASTY = "<script>x</script>\x1b[2J\"\\\n'"


def status(launch, *arguments):
    return json.loads(launch("status", "--json", *arguments).expect().out)["jobs"]


def test_status_drain_and_stop(launch, port):
    job_id = ["--rdzv-id", f"job{port}"]
    flags = [*c10d(port, 2), *job_id, "--nproc-per-node", 2]
    host = launch(*flags, "--node-rank", 0, *HOLD).wait_for("waiting for")
    assert status(launch, *job_id)[0]["waiting_for"].startswith("1 of 2 nodes: joined so far")
    member = launch(*flags, "--node-rank", 1, *HOLD).wait_for_out("up", 2)
    spare = launch(*flags, "--node-rank", 2, *HOLD).wait_for("is a spare")
    assert (
        "running, generation 1, 4 ranks on 2 nodes, 1 spare"
        in launch("status", *job_id).expect().out
    )
    watch = launch("status", "--watch", *job_id).wait_for("generation 1")

    assert "no node of the job" in launch("drain", "nosuch", *job_id).expect(1).err
    launch("drain", f"127.0.0.1:{port}", 1).expect()
    member.expect(143)
    spare.wait_for_out("up", 2)
    watch.wait_for("was drained").stop(-15)
    (job,) = status(launch, f"localhost:{port}")
    assert (job["generation"], job["restarts_used"]) == (2, 0)
    assert [(node["node_rank"], node["first_rank"]) for node in job["nodes"]] == [(0, 0), (1, 2)]

    launch("stop", *job_id).expect()
    for node in (host, spare):
        assert "stopped: a user ran ptlaunch stop" in node.expect(143).err
    assert launch("status", *job_id).expect().out == "no jobs\n"


def test_static_node_rank_0_cannot_be_drained(launch, port):
    nodes = [launch(*static(port, 2, rank), *HOLD) for rank in (0, 1)]
    nodes[1].wait_for_out("up")
    assert "with static node ranks" in launch("drain", f"127.0.0.1:{port}", 0).expect(1).err
    launch("stop", f"127.0.0.1:{port}").expect()
    for node in nodes:
        node.expect(143)


def test_http_is_read_only_and_keeps_text_as_text(launch, port, tmp_path):
    http = free_port()
    flags = [
        *c10d(port, 1),
        "--rdzv-id",
        NASTY,
        "--http",
        http,
        "--nproc-per-node",
        2,
        "--max-restarts",
        1,
    ]
    job = launch(
        *flags, *sh("[ $PTLAUNCH_GENERATION = 1 ] && exit 3; echo up; exec sleep 600")
    ).wait_for_out("up", 2)
    assert fetch(http, "/healthz") == "ok\n"
    samples = {
        s.name: s
        for family in text_string_to_metric_families(fetch(http, "/metrics"))
        for s in family.samples
    }
    assert [
        samples[f"ptlaunch_{name}"].value for name in ("generation", "world_size", "restarts_used")
    ] == [2, 2, 1]
    assert samples["ptlaunch_generation"].labels["job_id"].startswith('<script>x</script>\\x1b[2J"')
    assert samples["ptlaunch_recent_failures"].labels["cause"] == "worker_exited"
    assert json.loads(fetch(http, "/status.json"))["jobs"][0]["job_id"] == NASTY
    assert "<script" not in fetch(http, "/")
    assert "\x1b" not in launch("status", f"127.0.0.1:{port}").expect().out
    with pytest.raises(urllib.error.HTTPError, match="404"):
        fetch(http, "/stop")
    job.stop()


@pytest.mark.parametrize("flags", [[], ["--preload"]])
def test_stacks_name_a_rank_that_never_reaches_init_process_group(launch, port, flags):
    job = launch(*c10d(port, 1), *flags, "--nproc-per-node", 3, WORKERS / "hang.py", "late")

    def diagnosed():
        asked = launch("stacks", f"127.0.0.1:{port}")
        asked.process.wait()
        return "with 2 ranks waiting there" in asked.out and "in hang_if" in asked.out and asked.out

    lines = wait_until(diagnosed, job.__str__).splitlines()
    assert "suspect rank 2 " in lines[0]
    assert "has not reached init_process_group" in lines[0]
    assert lines[1].startswith("  rank 2 ")
    assert "preload" not in "".join(lines)
    job.stop()


def test_stacks_merge_disturb_nothing_and_spare_the_users_sitecustomize(launch, port, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("MARK = 'own'\n")
    script = (
        "import os, sitecustomize\n"
        "gate = os.open('gate', os.O_RDWR)\n"
        "print(sitecustomize.MARK + ' %d\\n' % os.getpid(), end='')\n"
        "os.read(gate, 1)\n"
    )
    os.mkfifo(tmp_path / "gate")
    (tmp_path / "idle.py").write_text(script)
    job = launch(
        *c10d(port, 1), "--nproc-per-node", 3, "idle.py", env={"PYTHONPATH": tmp_path}
    ).wait_for_out("own", 3)
    found = json.loads(launch("stacks", "--json", f"127.0.0.1:{port}").expect().out)
    assert found["conclusion"] == "the evidence does not single out a rank"
    assert [(stack["ranks"], stack["frames"]) for stack in found["stacks"]] == [
        ([0, 1, 2], [f'File "{tmp_path}/idle.py", line 4 in <module>'])
    ]
    pid = int(job.out.split()[1])
    os.kill(pid, signal.SIGSTOP)
    assert (
        "stopped by a signal" in launch("stacks", f"127.0.0.1:{port}").expect().out.splitlines()[0]
    )
    os.kill(pid, signal.SIGCONT)
    (tmp_path / "gate").write_text("123")
    job.expect()


def test_a_job_that_keeps_printing_is_never_touched(launch):
    worker = sh(
        "trap 'echo touched' URG; for i in $(seq 40); do [ $RANK = 0 ] && echo $i; sleep 0.2; done"
    )
    job = launch("--nproc-per-node", 2, "--hang-timeout", 3, "--startup-timeout", 0, *worker)
    assert job.expect().out.split() == [str(i) for i in range(1, 41)]


def test_once_a_worker_sends_heartbeats_its_output_no_longer_counts(launch, tmp_path):
    script = "import time, ptlaunch\nptlaunch.init(device='cpu').heartbeat()\nwhile True:\n    print('retrying')\n    time.sleep(0.1)\n"
    (tmp_path / "spin.py").write_text(script)
    job = launch("--hang-timeout", 2, "--startup-timeout", 600, "--report", "r", "spin.py").expect(
        76
    )
    assert "job failed: no heartbeat for 2 s; the evidence does not single out a rank" in job.err
    assert (
        "spin.py"
        in json.loads((tmp_path / "r").read_text())["cause"]["hang"]["stacks"][0]["frames"][0]
    )
