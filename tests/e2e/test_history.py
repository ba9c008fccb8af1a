"""--history, and ptlaunch report."""

import json
import os
import signal
import socket

import pytest

from harness import c10d, children, daemon, joining, on_term, sh, wait_until

HISTORY = ["--history", "history.jsonl"]
# It resumes after the step in the file "saved", and then stays at the step in its argument.
STEPPING = """import pathlib, sys, time, ptlaunch
saved = pathlib.Path("saved")
for step in range(int(saved.read_text()) + 1 if saved.exists() else 1, int(sys.argv[1]) + 1):
    ptlaunch.heartbeat(step=step)
    time.sleep(0.02)
while not pathlib.Path("done").exists():
    time.sleep(0.02)
"""


def lines(tmp_path):
    path = tmp_path / "history.jsonl"
    whole = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in whole if line.endswith("}")]


def events(tmp_path):
    return [line["event"] for line in lines(tmp_path) if line["event"] != "progress"]


def await_step(tmp_path, step):
    def has_step():
        known = [line["generation"] for line in lines(tmp_path) if line["event"] == "progress"]
        return known and known[-1]["last_step"]["step"] == step

    wait_until(has_step, lambda: lines(tmp_path))


def explain(launch, name="history.jsonl"):
    return json.loads(launch("report", name, "--json").expect().out)


@pytest.mark.parametrize("with_daemon", [False, True])
def test_each_event_is_written_once_as_it_happens(launch, port, tmp_path, with_daemon):
    server = with_daemon and daemon(launch, port)
    worker = sh(
        "[ $PTLAUNCH_GENERATION$RANK != 11 ] || exit 3; until [ -e done ]; do sleep 0.02; done"
    )
    flags = [*(joining if with_daemon else c10d)(port, 2), "--max-restarts", 1, *HISTORY, *worker]
    nodes = [launch(*flags)]
    wait_until(lambda: events(tmp_path) == ["launch"])
    nodes.append(launch(*flags))
    so_far = ["launch", "generation_start", "generation_end", "generation_start"]
    wait_until(lambda: events(tmp_path) == so_far, lambda: events(tmp_path))
    assert explain(launch)["outcome"] == "unfinished"
    (tmp_path / "done").touch()
    for node in nodes:
        node.expect()
    assert events(tmp_path) == [*so_far, "generation_end", "end"]
    assert {line["version"] for line in lines(tmp_path)} == {1}
    story = explain(launch)
    assert (story["outcome"], len(story["runs"])) == ("succeeded", 1)
    assert [g["outcome"] for g in story["generations"]] == ["failed", "succeeded"]
    assert story["generations"][0]["cause"]["rank"] == 1
    assert [(loss["kind"], loss["count"]) for loss in story["losses"]] == [("worker_exited", 1)]
    if server:
        server.stop(0)


@pytest.mark.parametrize("how", ["signal", "signal with restarts and a spare", "stop"])
def test_a_cancelled_generation_is_no_success(launch, port, tmp_path, how):
    flags = [*c10d(port, 2), "--rdzv-id", f"job{port}", *HISTORY, "--report", "report.json"]
    flags += ["--max-restarts", 3 * ("spare" in how), *on_term("exit 0")]
    nodes = [launch(*flags) for _ in range(2)]
    for node in nodes:
        node.wait_for_out("up")
    if "spare" in how:
        # The spare leaves first, and knows least.
        launch(*flags).wait_for("is a spare").stop()
    if how == "stop":
        launch("stop", "--rdzv-id", f"job{port}").expect()
    else:
        for number in (signal.SIGSTOP, signal.SIGTERM, signal.SIGCONT):
            for node in nodes:
                node.process.send_signal(number)
    for node in nodes:
        node.expect(143)
    report = json.loads((tmp_path / "report.json").read_text())
    recorded = [line["generation"] for line in lines(tmp_path) if line["event"] == "generation_end"]
    for generation in (report["generations"][-1], recorded[-1]):
        assert generation["outcome"] == "cancelled"
        assert generation["cause"]["exit_code"] == 143
        assert generation["ended"]
    for name in ("report.json", "history.jsonl"):
        assert explain(launch, name)["outcome"] == "cancelled"


def test_a_run_that_was_killed_in_mid_line_is_carried_on_by_the_next(launch, tmp_path):
    (tmp_path / "job.py").write_text(STEPPING)
    launch(*HISTORY, "job.py", 40)
    await_step(tmp_path, 40)
    wait_until(lambda: not launch.kill_all())
    with (tmp_path / "history.jsonl").open("a") as file:
        file.write('{"version":1,"event":"end","exit_code":0,"ru')
    story = explain(launch)
    assert (story["outcome"], story["skipped_lines"]) == ("unfinished", 1)
    assert story["time"]["training"] >= 39 * 0.02

    (tmp_path / "saved").write_text("10")
    (tmp_path / "done").touch()
    launch(*HISTORY, "job.py", 50).expect()
    story = explain(launch)
    assert [run["outcome"] for run in story["runs"]] == ["unfinished", "succeeded"]
    assert story["skipped_lines"] == 1
    second = story["generations"][1]["time"]
    assert second["redoing"] == pytest.approx(
        (second["redoing"] + second["training"]) * 29 / 39, abs=0.01
    )
    assert "run 1 has no recorded end" in launch("report", "history.jsonl").expect().out


def test_the_history_and_the_totals_outlive_node_0(launch, port, tmp_path):
    (tmp_path / "job.py").write_text(STEPPING)
    flags = [*c10d(port, 2), "--max-restarts", 1, *HISTORY, "--report", "report.json", "job.py", 30]
    host = launch(*flags)
    wait_until(lambda: events(tmp_path))
    member = launch(*flags)
    await_step(tmp_path, 30)
    spare = launch(*flags).wait_for("is a spare")
    (tmp_path / "saved").write_text("10")
    kill_node(host)
    wait_until(lambda: events(tmp_path).count("generation_start") == 2, lambda: str(member))
    (tmp_path / "done").touch()
    member.expect()
    spare.expect()
    for name in ("report.json", "history.jsonl"):
        story = explain(launch, name)
        assert [g["outcome"] for g in story["generations"]] == ["failed", "succeeded"]
        assert story["generations"][0]["cause"]["kind"] == "node_lost"
        assert story["time"]["training"] >= 29 * 0.02
        assert story["time"]["redoing"] >= 19 * 0.02
        assert len(story["runs"]) == 1


@pytest.mark.parametrize("successor_reports", [True, False])
def test_a_handover_keeps_all_that_is_known_of_the_generation_before(
    launch, port, tmp_path, successor_reports
):
    flags = [*c10d(port, 2), "--max-restarts", 1]
    report = ["--report", "report.json"]
    worker = sh("echo up $PTLAUNCH_GENERATION; until [ -e done ]; do sleep 0.02; done")
    host = launch(*flags, *worker).wait_for("waiting for")
    successor = launch(*flags, *(report if successor_reports else []), *worker)
    successor.wait_for_out("up 1")
    spare = launch(*flags, *report, *worker).wait_for("is a spare")
    launch("drain", f"127.0.0.1:{port}", 0).expect()
    host.expect(128 + signal.SIGTERM)
    successor.wait_for("has taken over").wait_for_out("up 2")
    (tmp_path / "done").touch()
    successor.expect()
    spare.expect()
    first, _ = json.loads((tmp_path / "report.json").read_text())["generations"]
    assert first["cause"]["kind"] == "node_drained"
    assert first["hosts"] == [socket.gethostname()] * 2


# Rank 1 fails in the first generation, once the file "fail" exists.
FAILS_ONCE = sh(
    "echo up $PTLAUNCH_GENERATION; until [ -e done ]; do sleep 0.02; "
    "[ $PTLAUNCH_GENERATION$RANK != 11 ] || [ ! -e fail ] || exit 3; done"
)


def start_pair(launch, tmp_path, *flags, patience=600):
    """Returns the node that hosts the coordinator, and a member that never takes the endpoint."""
    host = launch(*flags)
    wait_until(lambda: events(tmp_path))
    conf = ["--rdzv-conf", f"is_host=0,coordinator_timeout={patience}"]
    return host, launch(*conf, "--report", "report.json", *flags).wait_for_out("up 1")


def causes(story):
    return [(generation["cause"] or {}).get("kind") for generation in story["generations"]]


def test_the_history_keeps_a_loss_of_node_0_that_its_replacement_has_recorded(
    launch, port, tmp_path
):
    flags = [*c10d(port, 2), "--max-restarts", 1, *HISTORY, *FAILS_ONCE]
    host, member = start_pair(launch, tmp_path, *flags)
    wait_until(lambda: "generation_start" in events(tmp_path))
    kill_node(host)
    member.wait_for("lost contact")
    replacement = launch(*flags).wait_for_out("up 2")
    (tmp_path / "done").touch()
    member.expect()
    replacement.expect()
    story = explain(launch)
    assert (causes(story), len(story["runs"])) == (["node_lost", None], 1)


@pytest.mark.parametrize("with_spare", [True, False])
def test_a_loss_of_node_0_between_generations_does_not_change_the_cause(
    launch, port, tmp_path, with_spare
):
    flags = [*c10d(port, 2), "--max-restarts", 2, "--restart-backoff", 600, *HISTORY, *FAILS_ONCE]
    flags = ["--rdzv-id", f"job{port}", *flags]
    host, member = start_pair(launch, tmp_path, *flags)
    other = with_spare and launch(*flags).wait_for("is a spare")
    (tmp_path / "fail").touch()
    member.wait_for("restart back-off")
    wait_until(lambda: "generation_end" in events(tmp_path))
    kill_node(host)
    if not with_spare:
        member.wait_for("lost contact")
        other = launch(*flags)
    member.wait_for("restart back-off", 2)
    wait_until(lambda: launch("stop", "--rdzv-id", f"job{port}").process.wait() == 0)
    member.expect(143)
    other.expect(143)
    for name in ("report.json", "history.jsonl"):
        assert causes(explain(launch, name)) == ["worker_exited"]


@pytest.mark.parametrize("how", ["signal", "timeout"])
def test_a_node_that_outlives_a_signalled_node_0_records_the_end(launch, port, tmp_path, how):
    flags = [*c10d(port, 2), "--max-restarts", 1, *HISTORY, *FAILS_ONCE]
    host, member = start_pair(launch, tmp_path, *flags, patience=3 if how == "timeout" else 600)
    host.stop()
    if how == "signal":
        member.wait_for("lost contact").process.terminate()
    code = wait_until(member.process.poll, member.__str__)
    assert events(tmp_path).count("end") == 1
    story = explain(launch)
    assert (story["exit_code"], causes(story)) == (code, ["node_signalled"])


def test_a_run_that_goes_on_after_a_recorded_end_is_unfinished(launch, tmp_path):
    launch(*HISTORY, *sh("exit 3")).expect(3)
    (start,) = (line for line in lines(tmp_path) if line["event"] == "generation_start")
    start["generation"]["generation"] = 2
    with (tmp_path / "history.jsonl").open("a") as file:
        print(json.dumps(start), file=file)
    assert explain(launch)["outcome"] == "unfinished"


def test_the_report_of_a_node_that_left_early_says_so(launch, port, tmp_path):
    flags = [*c10d(port, 2), "--max-restarts", 1, *HISTORY, *FAILS_ONCE]
    host, member = start_pair(launch, tmp_path, *flags)
    spare = launch("--report", "report.json", *flags).wait_for("is a spare")
    member.stop()
    assert "other nodes may have carried on" in launch("report", "report.json").expect().out
    assert explain(launch, "report.json")["job_may_go_on"]
    (tmp_path / "done").touch()
    host.expect()
    spare.expect()
    assert not explain(launch, "report.json")["job_may_go_on"]


def kill_node(run):
    agent = run.agent_pid()
    os.kill(agent, signal.SIGSTOP)
    workers = children(agent)
    run.process.kill()
    for pid in (agent, *workers):
        os.kill(pid, signal.SIGKILL)


def test_a_bad_history_path_is_refused_and_loses_nothing(launch, tmp_path):
    (tmp_path / "train.py").write_text("print('mine')\n")
    (tmp_path / "config.json").write_text('{\n  "version": 1,\n  "nnodes": 2\n}\n')
    for flags, message in [
        (["--history", "config.json"], "is not a history"),
        (["--history", "train.py"], "is not a history"),
        (["--history", "."], "it is a folder"),
        (["--history", "no/such/file"], "cannot write there"),
        (["--history", "same", "--report", "./same"], "name the same file"),
    ]:
        assert message in launch(*flags, *sh("touch ran")).expect(2).err
    assert (tmp_path / "train.py").read_text() == "print('mine')\n"
    assert not (tmp_path / "ran").exists()


def test_a_history_that_cannot_be_written_does_not_end_the_job(launch):
    err = launch("--history", "/dev/full", *sh("true")).expect().err
    assert err.count("warning: --history /dev/full: cannot write") == 1


def test_report_names_what_is_wrong_with_its_input(launch, tmp_path):
    launch("--report", "whole", *sh("true")).expect()
    whole = (tmp_path / "whole").read_text()
    for text, message in [
        ("", "is empty"),
        (whole[:100], "neither a whole report"),
        ("[" * 100_000, "neither a whole report"),
        (whole.replace('"version": 1', '"version": 2'), "needs a newer ptlaunch"),
    ]:
        (tmp_path / "file").write_text(text)
        assert message in launch("report", "file").expect(2).err
    assert "missing" in launch("report", "missing").expect(2).err
    assert "takes one file" in launch("report").expect(2).err
    (tmp_path / "file").write_text(whole, encoding="utf-8-sig", newline="\r\n")
    assert explain(launch, "file") == explain(launch, "whole")


def test_the_page_replaces_only_another_page(launch, tmp_path):
    launch("--report", "json", "--history", "history", *sh("true")).expect()
    for name in ("json", "history"):
        before = (tmp_path / name).read_text()
        assert "not a web page" in launch("report", "history", "--html", name).expect(2).err
        assert (tmp_path / name).read_text() == before
    (tmp_path / "page").touch()
    for _ in range(2):
        launch("report", "history", "--html", "page").expect()
    assert "Timeline" in (tmp_path / "page").read_text()


def test_a_script_named_report_still_runs_and_other_files_of_that_name_hide_nothing(
    launch, tmp_path
):
    (tmp_path / "report").mkdir()
    assert "takes one file" in launch("report").expect(2).err
    (tmp_path / "report").rmdir()
    launch("--report", "report", *sh("true")).expect()
    assert "succeeded" in launch("report", "report").expect().out
    (tmp_path / "report").write_text("import sys; print('mine', sys.argv[1:])")
    assert launch("report", "--json").expect().out == "mine ['--json']\n"
