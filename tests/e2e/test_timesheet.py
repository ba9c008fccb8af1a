"""Where the time went: the report, the status, the metrics, and the job's last message."""

import collections
import json
import re
from datetime import datetime

import pytest

from harness import WORKERS, c10d, fetch, free_port, sh, wait_until
from stories import PARTS

TIME = r"\[\d{4}-\d\d-\d\d \d\d:\d\d:\d\d UTC\]"
# Its steps need no PyTorch. It trains until the file "done" exists.
BEATING = """import itertools, os, time, ptlaunch
for step in itertools.count(1):
    ptlaunch.heartbeat(step=step)
    if os.path.exists("done"): break
    time.sleep(0.02)
"""


def read_report(tmp_path):
    report = json.loads((tmp_path / "report.json").read_text())
    assert list(report["time"]) == ["wall", *PARTS]
    assert sum(report["time"][part] for part in PARTS) == pytest.approx(report["time"]["wall"])
    return report


def delayed(launch, port, tmp_path, kind):
    flags = [*c10d(port, 2), "--max-restarts", 1, "--hang-timeout", 3, "--startup-timeout", 300]
    flags += ["--report", "report.json", "--preload", WORKERS / "delayed.py", kind]
    nodes = [launch(*flags) for _ in range(2)]
    err, _ = (node.expect().err for node in nodes)
    measured = collections.Counter()
    for line in (tmp_path / "measured.jsonl").read_text().splitlines():
        row = json.loads(line)
        measured[row["part"]] += row["to"] - row["from"]
    return read_report(tmp_path), measured, err


@pytest.mark.parametrize("kind", ["adam", "heartbeat", "checkpoint"])
def test_the_parts_match_the_workers_own_clock(launch, port, tmp_path, kind):
    report, measured, err = delayed(launch, port, tmp_path, kind)
    time = report["time"]
    assert measured["redoing"] >= 0.9
    for part in ("training", "redoing", "saving"):
        assert time[part] == pytest.approx(measured[part], rel=0.05, abs=0.2), part
    # The upper bounds of these depend on the machine's load, so ./dev bench timesheet checks them.
    assert time["starting"] >= 2 * 0.5
    assert time["stalled"] >= 2.8
    assert time["stopping"] >= 0.4
    assert time["unknown"] == 0
    assert report["goodput"] == pytest.approx(time["training"] / time["wall"])
    assert report["redoing_is_known"]

    first, second = report["generations"]
    assert [(g["first_step"]["step"], g["last_step"]["step"]) for g in (first, second)] == [
        (1, 30),
        (21, 50),
    ]
    moments = [first["started"], first["first_step"]["time"], first["last_step"]["time"]]
    moments += [first["stopped"], first["ended"], second["started"]]
    assert sorted(moments, key=datetime.fromisoformat) == moments
    assert [(g["outcome"], g["saves"]) for g in (first, second)] == [
        ("failed", 2),
        ("succeeded", 2),
    ]
    largest = max(PARTS[1:], key=time.get)
    last_line = err.splitlines()[-1]
    assert last_line.startswith(f"ptlaunch: goodput {100 * report['goodput']:.1f}% of ")
    assert re.search(rf"most time was lost to {largest}: [\d.]+ s \(", last_line)


def test_steps_without_numbers_are_not_taken_to_be_repeated(launch, port, tmp_path):
    report, _, err = delayed(launch, port, tmp_path, "sgd")
    assert (report["time"]["redoing"], report["redoing_is_known"]) == (0, False)
    assert "which may include repeated steps" in err
    assert "ptlaunch.heartbeat(step=step)" in launch("report", "report.json").expect().out


def test_without_steps_the_time_is_unknown_and_messages_have_times(launch, tmp_path):
    job = launch("--report", "report.json", "--max-restarts", 1, *sh("sleep 0.3; exit 3")).expect(3)
    report = read_report(tmp_path)
    assert report["goodput"] is None
    assert report["time"]["unknown"] >= 0.6
    assert report["time"]["training"] == report["time"]["starting"] == 0
    assert [g["first_step"] for g in report["generations"]] == [None, None]
    restart, failure = job.err.splitlines()
    assert re.fullmatch(rf"ptlaunch: restarting the job .* exited with code 3 {TIME}", restart)
    assert re.fullmatch(rf"ptlaunch: job failed: .* exited with code 3 {TIME}", failure)


def test_a_running_job_shows_its_time_and_an_undisturbed_job_ends_in_silence(launch, tmp_path):
    (tmp_path / "job.py").write_text(BEATING)
    http = free_port()
    job = launch("--http", http, "job.py").wait_for("http://")

    def trained():
        jobs = json.loads(fetch(http, "/status.json"))["jobs"]
        return jobs and jobs[0]["goodput"] and jobs[0]["time"]["training"] > 0.5 and jobs[0]

    status = wait_until(trained)
    assert status["generations"][0]["first_step"]["step"] == 1
    assert status["generations"][0]["outcome"] == "unfinished"
    table = launch("status", "--rdzv-id", status["job_id"]).expect().out
    assert re.search(r"goodput \d.*\n  time: training \d", table)
    metrics = fetch(http, "/metrics")
    assert re.findall(r'ptlaunch_time_seconds{.*part="(\w+)"} [\d.]+', metrics) == PARTS
    assert re.search(r"ptlaunch_goodput{.*} 0\.\d", metrics)
    assert "class='part training'" in fetch(http, "/")
    (tmp_path / "done").touch()
    assert "goodput" not in job.expect().err


def test_a_new_optimizer_and_a_heartbeat_thread_mislead_nothing(launch, tmp_path):
    (tmp_path / "job.py").write_text("""import threading, time, torch, ptlaunch
class Slow:
    def __reduce__(self):
        time.sleep(0.3)
        return dict, ()
for stage in range(2):
    optimizer = torch.optim.Adam([torch.nn.Parameter(torch.ones(1))])
    optimizer.param_groups[0]["params"][0].grad = torch.ones(1)
    for step in range(5):
        optimizer.step()
    beat = threading.Thread(target=ptlaunch.heartbeat)
    beat.start(), beat.join()
    torch.save(Slow(), "saved")
""")
    launch("--report", "report.json", "job.py").expect()
    report = read_report(tmp_path)
    assert report["generations"][0]["steps_numbered"] is None
    assert report["time"]["saving"] >= 0.59
