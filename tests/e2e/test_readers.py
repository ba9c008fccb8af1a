"""Readers of the launcher's output that are slow or have stalled, and files that would block."""

import contextlib
import json
import os
import pty
import subprocess
import time
import tty

import pytest

from harness import on_term, sh, static, wait_until

UNREAD = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
WRITER = """
import os, sys
rank, size, count = int(os.environ["RANK"]), int(sys.argv[1]), int(sys.argv[2])
open(f"up{rank}", "w")
while not all(os.path.exists(f"up{other}") for other in range(4)):
    pass
for _ in range(count):
    os.write(1, bytes([97 + rank]) * size + b"\\n")
"""


@pytest.mark.parametrize(("size", "count"), [(100, 5000), (100_000, 20)])
@pytest.mark.parametrize("console", ["terminal", "pipe"])
def test_unprefixed_lines_stay_whole(launch, tmp_path, console, size, count):
    (tmp_path / "writer.py").write_text(WRITER)
    reader, writer = pty.openpty() if console == "terminal" else os.pipe()
    if console == "terminal":
        tty.setraw(writer)
    streams = {"stdout": writer, "stderr": writer, "env": {"OMP_NUM_THREADS": 1}}
    job = launch("--nproc-per-node", 4, "writer.py", size, count, **streams)
    os.close(writer)
    chunks = []
    with contextlib.suppress(OSError):  # A terminal ends with an error.
        while data := os.read(reader, 65536):
            chunks.append(data)
    os.close(reader)
    job.expect()
    lines = b"".join(chunks).splitlines()
    assert sum(len(line) != size or len(set(line)) != 1 for line in lines) == 0
    assert len(lines) == 4 * count


def test_a_stalled_reader_is_no_hang_though_another_nodes_heartbeats_stop(launch, port, tmp_path):
    (tmp_path / "beat.py").write_text(
        "import os, time, ptlaunch\n"
        "ptlaunch.heartbeat(); print('waits')\n"
        "while not os.path.exists('written'): time.sleep(0.02)\n"
    )
    flags = ["--hang-timeout", 2, "--startup-timeout", 2]
    slow = launch(*static(port, 2, 0), *flags, *sh("seq 500000; touch written"), **UNREAD)
    other = launch(*static(port, 2, 1), *flags, "beat.py").wait_for_out("waits")
    time.sleep(5)
    assert slow.process.communicate()[0].endswith(b"\n500000\n")
    slow.expect()
    other.expect()


@pytest.mark.parametrize(("ending", "code"), [("stop", 143), ("failure", 3)])
def test_a_stalled_reader_does_not_keep_the_launcher_alive(launch, port, tmp_path, ending, code):
    worker = sh("yes & touch up; until [ -e fail ]; do sleep 0.02; done; exit 3")
    job = launch("--master-port", port, "--shutdown-timeout", 1, "--report", "r", *worker, **UNREAD)
    wait_until((tmp_path / "up").exists)
    if ending == "stop":
        launch("stop", f"127.0.0.1:{port}").expect()
    else:
        (tmp_path / "fail").touch()
    job.expect(code).process.stdout.close()
    assert json.loads((tmp_path / "r").read_text())["exit_code"] == code


def test_a_loud_shutdown_reaches_the_log_and_the_reader_learns_what_it_missed(launch, tmp_path):
    worker = on_term("yes $(seq -s, 300) | head -n 80000; echo END", "touch up")
    job = launch("--tee", 3, "--log-dir", "logs", "--report", "r", *worker, **UNREAD)
    wait_until((tmp_path / "up").exists)
    job.process.terminate()
    wait_until((tmp_path / "r").exists)
    log = next(tmp_path.glob("logs/*/*/0/stdout.log")).read_bytes()
    assert (log.count(b"\n"), log[-4:]) == (80001, b"END\n")
    *shown, warning, last = job.process.communicate()[0].splitlines()
    assert len(set(shown)) == 1
    assert b"bytes of their output are missing here" in warning
    assert b"stopped: " in last
    job.expect(143)


@pytest.mark.parametrize(
    "script",
    [
        'mkfifo "$TORCHELASTIC_ERROR_FILE"',
        'ln -s /dev/ptmx "$TORCHELASTIC_ERROR_FILE"',
        "cd logs/*; mkdir -p attempt_1 attempt_1_generation_2/0; mkfifo attempt_1_generation_2/0/stdout.log",
        "mkfifo report",
    ],
    ids=["error file", "device", "next log", "report"],
)
def test_a_special_file_blocks_nothing(launch, script):
    flags = ["--max-restarts", 1, "--log-dir", "logs", "-r", 1, "--report", "report"]
    launch(*flags, *sh(f"{script}; exit 7")).expect(7)
