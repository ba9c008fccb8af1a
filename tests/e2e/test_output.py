import contextlib
import fcntl
import glob
import os
import pty
import re
import socket
import struct
import subprocess
import termios
import time
from datetime import datetime

import pytest

from harness import on_term, sh, static, wait_until

CHATTER = r"""
import os, sys
rank = os.environ["RANK"]
for i in range(3000):
    stream = 1 + i % 2
    for piece in (f"{rank} {i} ", rank * (100_000 if i == 7 else i % 300), "\n"):
        data = piece.encode()
        while data:
            data = data[os.write(stream, data):]
os.write(1, b"no newline")
"""


class Terminal:
    def __init__(self):
        self.master, self.slave = pty.openpty()
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
        os.set_blocking(self.master, False)
        self.streams = dict.fromkeys(["stdin", "stdout", "stderr"], self.slave)
        self.text = ""

    def wait_for(self, text):
        def seen():
            with contextlib.suppress(BlockingIOError):
                self.text += os.read(self.master, 65536).decode()
            return text in self.text

        wait_until(seen, lambda: repr(self.text))

    def type(self, text):
        os.write(self.master, text.encode())


@pytest.fixture
def terminal():
    terminal = Terminal()
    yield terminal
    os.close(terminal.master)
    os.close(terminal.slave)


def test_prefixed_lines_are_never_torn_or_lost(launch, tmp_path):
    (tmp_path / "chatter.py").write_text(CHATTER)
    flags = ["--nproc-per-node", 4, "--tee", 3, "--log-dir", "logs", "chatter.py"]
    job = launch(
        *flags, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env={"OMP_NUM_THREADS": 1}
    )
    lines = job.process.communicate()[0].decode().splitlines()
    job.expect()
    expected = []
    for rank in "0123":
        own = [f"{rank} {i} {rank * (100_000 if i == 7 else i % 300)}" for i in range(3000)]
        expected += [f"[default{rank}]:{line}" for line in [*own, "no newline"]]
        (log,) = tmp_path.glob(f"logs/*/attempt_0/{rank}/stderr.log")
        assert log.read_text().splitlines() == own[1::2]
    assert sorted(lines) == sorted(expected)


def test_a_prefix_can_carry_the_host_and_the_global_rank(launch, port):
    template = "${hostname} ${node_rank}/${rank}/${local_rank} ${role_name}| "
    variable = {"TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE": template}
    first = launch(*static(port, 2, 0), "--tee", 1, *sh("echo hi"), env=variable)
    second = launch(*static(port, 2, 1), "--log-prefix", template, *sh("echo hi"))
    assert first.expect().out == f"{socket.gethostname()} 0/0/0 default| hi\n"
    assert second.expect().out == f"{socket.gethostname()} 1/1/0 default| hi\n"


def test_an_earlier_generations_logs_stay(launch, tmp_path):
    flags = ["--log-dir", "logs", "-r", 3, "--max-restarts", 1, "--rdzv-backend", "c10d"]
    job = launch(*flags, "--rdzv-id", "../x", *sh("echo $PTLAUNCH_GENERATION; exit 1")).expect(1)
    logs = sorted(tmp_path.glob("logs/.._x_*/attempt_*/0/stdout.log"))
    assert [log.read_text() for log in logs] == ["1\n", "2\n"]
    assert f"Its logs: {socket.gethostname()}:{logs[1].parent}" in job.err


def test_a_filtered_out_rank_is_still_quoted_when_it_fails(launch):
    worker = sh("[ $RANK = 0 ] || { echo hidden; echo cause >&2; exit 9; }")
    job = launch("--nproc-per-node", 2, "--local-ranks-filter", 0, *worker).expect(9)
    assert job.out == ""
    assert job.err.count("cause") == 1


def test_logs_that_went_to_a_temporary_folder_are_kept_and_named(launch):
    job = launch("-r", 1, *sh("echo kept")).expect()
    (log,) = launch.temp.rglob("stdout.log")
    assert log.read_text() == "kept\n"
    assert f"writing logs to {log.parents[2]}" in job.err


def test_a_stalled_reader_loses_nothing_and_costs_no_heartbeat(launch, port, tmp_path):
    flags = ["--max-restarts", 1, "--rdzv-conf", "keep_alive_interval=1", "--log-prefix", ""]
    stalled = launch(*static(port, 2, 1), *flags, *sh("seq 500000"), stdout=subprocess.PIPE)
    # The other node outlasts the 3 s lease.
    other = launch(*static(port, 2, 0), *flags, *sh("sleep 5; echo slept")).wait_for("slept")
    assert stalled.process.communicate()[0].split() == [b"%d" % i for i in range(1, 500001)]
    stalled.expect()
    assert "restarting" not in other.expect().err


def test_a_closed_pipe_does_not_end_a_job_that_keeps_logs(launch, tmp_path):
    job = launch("--tee", 1, "--log-dir", "logs", *sh("seq 100000"), stdout=subprocess.PIPE)
    job.process.stdout.close()
    job.expect()
    assert next(tmp_path.rglob("stdout.log")).read_text().endswith("\n100000\n")


def test_workers_see_the_terminal(launch, terminal):
    job = launch(*sh("[ -t 0 ] && [ -t 1 ] && stty size <&2"), **terminal.streams)
    terminal.wait_for("24 80")
    job.expect()


def test_a_progress_bar_moves_on_a_terminal(launch, terminal):
    worker = sh(r"stty size <&2; printf '\r 10%%' >&2; read _; printf '\r 60%%' >&2; read _")
    job = launch("--tee", 3, *worker, **terminal.streams)
    terminal.wait_for("24 69")  # The bar leaves room for the prefix.
    terminal.wait_for("[default0]: 10%")
    terminal.type("\n")
    terminal.wait_for("\r[default0]: 60%")
    terminal.type("\n")
    job.expect()


@pytest.mark.parametrize("flags", [[], ["--tee", 3]])
def test_pdb_prompts(launch, terminal, tmp_path, flags):
    script = "import os\nif os.environ['RANK'] == '1':\n    breakpoint()\n    print('resumed')\n"
    (tmp_path / "debug.py").write_text(script)
    job = launch("--nproc-per-node", 2, *flags, "debug.py", **terminal.streams)
    terminal.wait_for("[default1]:(Pdb) " if flags else "(Pdb) ")
    terminal.type("p f'<{6 * 7}>'\n")
    terminal.wait_for("<42>")
    terminal.type("c\n")
    terminal.wait_for("resumed\r\n")
    job.expect()


def test_stdout_and_stderr_keep_their_order_in_one_file(launch):
    worker = sh("for i in $(seq 300); do echo out $i; echo err $i >&2; done")
    job = launch(*worker, stderr=subprocess.STDOUT).expect()
    assert job.out.splitlines() == [f"{s} {i}" for i in range(1, 301) for s in ("out", "err")]


def test_a_stalled_reader_does_not_cost_a_stopped_job_its_log_files(launch, tmp_path):
    worker = on_term("seq 100000; echo saved", "touch up; seq 20000")
    flags = ["--tee", 1, "--log-dir", "logs", "--shutdown-timeout", 3]
    job = launch(*flags, *worker, stdout=subprocess.PIPE)
    wait_until((tmp_path / "up").exists)
    job.process.terminate()
    job.expect(143).process.stdout.close()
    assert next(tmp_path.glob("logs/*/attempt_0/0/stdout.log")).read_text().endswith("saved\n")


def test_the_time_in_a_prefix_is_that_of_each_line(launch, tmp_path):
    worker = sh("echo a; until [ -e go ]; do sleep 0.02; done; sleep 0.02; echo b")
    before = time.time()
    job = launch("--log-prefix", "${time} $$time ${rank}| ", *worker, env={"TZ": "Asia/Tokyo"})
    job.wait_for_out("| a")
    between = time.time()
    (tmp_path / "go").touch()
    rows = re.findall(r"^(\S+ \S+) \$time 0\| [ab]$", job.expect().out, re.M)
    first, second = (datetime.fromisoformat(row + "+09:00").timestamp() for row in rows)
    assert before < first <= between < second <= time.time()


def test_a_log_can_be_found_by_host_and_global_rank(launch, port, tmp_path):
    worker = sh("echo out $RANK $PTLAUNCH_GENERATION; echo err $RANK >&2")
    flags = ["--nproc-per-node", 2, "--log-dir", "logs", "--redirects", 3, *worker]
    for node in [launch(*static(port, 2, rank), *flags) for rank in range(2)]:
        node.expect()
    (tmp_path / "logs").rename(tmp_path / "moved")
    (out,) = tmp_path.glob(f"moved/*/*/*/rank3.{socket.gethostname()}.out")
    assert out.read_text() == "out 3 1\n"
    assert out.with_suffix(".err").read_text() == "err 3\n"
    assert len(glob.glob(f"{tmp_path}/moved/**/*.log", recursive=True)) == 8
