"""Reports, restart policy and elasticity."""

import json
import os
import signal
import subprocess
from pathlib import Path

from harness import ROOT, c10d, hold_until, sh, static, wait_until

WORLD = sh("echo world $WORLD_SIZE; until [ -e done ]; do sleep 0.02; done")


def test_the_report_has_the_cause_and_every_generation(launch, port, tmp_path):
    worker = sh(
        r"[ $RANK = 1 ] || exec sleep 600; printf 'bad \377 \"x\"\n' >&2; exit $((PTLAUNCH_GENERATION + 6))"
    )
    flags = ["--max-restarts", 5, "--no-restart-codes", "3,8", "--report", "report.json"]
    env = {"CUDA_VISIBLE_DEVICES": "5"}
    for node in [launch(*static(port, 2, rank), *flags, *worker, env=env) for rank in (0, 1)]:
        assert ", GPU 5, " in node.expect(8).err
        assert "which --no-restart-codes lists" in node.err
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["version"], report["exit_code"], report["restarts_used"]) == (1, 8, 1)
    cause = report["cause"]
    assert (cause["kind"], cause["rank"], cause["device"]) == ("worker_exited", 1, "GPU 5")
    assert cause["stderr_tail"].startswith("bad \ufffd")
    history = [
        (g["cause"]["exit_code"], g["cost_a_restart"], g["stopped_ranks"])
        for g in report["generations"]
    ]
    assert history == [(7, True, 1), (8, False, 1)]
    page = (ROOT / "docs/goodput.md").read_text()
    assert [
        key for key in [*report, *cause, *report["generations"][0]] if f"`{key}`" not in page
    ] == []


def test_a_report_is_written_on_success_and_its_path_is_checked_first(launch, tmp_path):
    launch("--report", "ok.json", *sh("true")).expect()
    report = json.loads((tmp_path / "ok.json").read_text())
    assert (report["cause"], len(report["generations"])) == (None, 1)
    job = launch("--report", "absent/r.json", *sh("echo ran")).expect(2)
    assert (job.out, "cannot write there" in job.err) == ("", True)


def test_a_traceback_needs_no_record(launch, tmp_path):
    (tmp_path / "fail.py").write_text("def main():\n    raise ValueError('bad batch')\nmain()\n")
    report = launch("fail.py").expect(1).err.split("job failed")[1]
    assert 'fail.py", line 2, in main' in report
    assert report.endswith("| ValueError: bad batch\n")


def test_a_victim_that_is_reported_first_is_counted_and_not_blamed(launch, port):
    # Node 1's agent is frozen while its worker fails, so the victim's report comes first.
    worker = sh(
        "echo up $$; until [ -e go$RANK ]; do sleep 0.02; done;"
        "[ $RANK = 1 ] && echo S3: Connection reset by peer >&2 && exit 42; echo gloo: Connection closed by peer >&2; exit 1"
    )
    nodes = [launch(*static(port, 2, rank), *worker, env={"LOGLEVEL": "INFO"}) for rank in (0, 1)]
    pids = [int(node.wait_for_out("up ").out.split()[1]) for node in nodes]
    os.kill(nodes[1].agent_pid(), signal.SIGSTOP)
    for rank in (1, 0):
        launch("go" + str(rank), program="touch").expect()
        stat = Path(f"/proc/{pids[rank]}/stat")
        wait_until(lambda: " Z " in stat.read_text() if rank else "stops" in nodes[0].err)  # noqa: B023
    os.kill(nodes[1].agent_pid(), signal.SIGCONT)
    for node in nodes:
        assert "exited with code 42; 1 rank failed after it" in node.expect(42).err


def test_a_restart_backs_off(launch):
    job = launch("--max-restarts", 2, "--restart-backoff", 0.25, *sh("exit 1")).expect(1)
    assert [line for line in job.err.splitlines() if "back-off" in line] == [
        f"ptlaunch: waiting for the restart back-off: {delay} s" for delay in (0.25, 0.5)
    ]


def test_a_second_term_leaves_the_grace_period_for_a_checkpoint(launch, tmp_path):
    save = "echo saving; until [ -e go ]; do sleep 0.02; done; echo saved; exit"
    job = launch(*sh(f"trap '{save}' TERM; echo up; while :; do sleep 0.02; done")).wait_for_out(
        "up"
    )
    job.process.terminate()
    job.wait_for("saving").process.terminate()
    (tmp_path / "go").touch()
    assert job.expect(143).out == "up\nsaving\nsaved\n"


def test_a_term_to_a_worker_alone_is_its_failure(launch):
    job = launch("--nproc-per-node", 2, *sh("[ $RANK = 1 ] && kill $$; exec sleep 600")).expect(143)
    assert "job failed: rank 1 " in job.err
    assert "was killed by SIGTERM; 1 other rank was stopped" in job.err


def test_a_closed_output_pipe_does_not_end_the_launcher(launch, tmp_path):
    job = launch(
        "--tee",
        3,
        *sh("seq 100000; seq 100000 >&2; exit 3"),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    job.process.stdout.close()
    job.expect(3)


def test_nodes_join_and_leave_a_running_job_for_free(launch, port, tmp_path):
    flags = [*c10d(port, "1:4"), "--rdzv-conf", "last_call_timeout=0", "--tp", 2, "--report", "r"]
    first = launch(*flags, "--nproc-per-node", 2, *WORLD).wait_for("world 2", 2)
    odd = launch(*flags, *WORLD).wait_for("this one is a spare")  # Three ranks do not fit.
    last = launch(*flags, *WORLD)
    first.wait_for("world 4", 2)
    last.wait_for("world 4").stop()
    first.wait_for("world 2", 4)
    (tmp_path / "done").touch()
    first.expect()
    odd.expect()
    report = json.loads((tmp_path / "r").read_text())
    assert [g["world_size"] for g in report["generations"]] == [2, 4, 2]
    assert report["restarts_used"] == 0


def test_survivors_wait_for_an_embedded_coordinators_host_and_then_say_so(launch, port):
    flags = ["--max-restarts", 1, "--rdzv-conf", "coordinator_timeout=4", *hold_until("never")]
    host, other = [launch(*static(port, 2, rank), *flags) for rank in (0, 1)]
    other.wait_for_out("up")
    os.kill(host.agent_pid(), signal.SIGKILL)
    host.expect(137)
    assert "waiting up to 4 s for it" in other.expect(74).err
    assert "was lost and did not come back within 4 s" in other.err


def test_a_closed_stdout_costs_at_most_one_restart(launch):
    job = launch("--max-restarts", 1, *sh("seq 100000"), stdout=subprocess.PIPE)
    job.process.stdout.close()
    job.expect()


def test_a_killed_agent_leaves_a_true_report(launch, tmp_path):
    (tmp_path / "r").write_text('{"exit_code": 0}')
    job = launch("--report", "r", *hold_until("never")).wait_for_out("up")
    assert not (tmp_path / "r").exists()
    os.kill(job.agent_pid(), signal.SIGKILL)
    job.expect(137)
    assert json.loads((tmp_path / "r").read_text())["exit_code"] == 137
