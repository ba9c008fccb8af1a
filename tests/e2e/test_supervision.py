"""Exit codes, restarts, signals and clean-up, with real processes."""

import json
import os
import resource
import signal
import subprocess

import pytest

from harness import hold_until, sh, static, wait_until

TWO = ["--nproc-per-node", 2]
# A worker with a child in its group, and a grandchild that left for a session of its own.
FAMILY = "sleep 600 & (setsid sleep 600 &); echo up; "


def test_the_job_exits_with_the_failed_workers_code_and_quotes_it(launch):
    worker = sh(r"[ $RANK = 1 ] || exec sleep 600; printf 'one\ntwo \033[2J\n' >&2; exit 42")
    job = launch(*TWO, *worker).expect(42)
    assert "job failed: rank 1 (" in job.err
    assert "exited with code 42; 1 other rank was stopped [" in job.err
    assert job.err.endswith("]. Its last output:\n  | one\n  | two \\x1b[2J\n")


def test_a_signal_gives_128_plus_its_number(launch):
    assert "was killed by SIGSEGV" in launch(*sh("ulimit -c 0; kill -SEGV $$")).expect(139).err


def test_a_worker_that_exits_0_early_stops_nobody(launch, tmp_path):
    wait = "until [ -s pid ] && ! kill -0 $(cat pid) 2>/dev/null; do sleep 0.02; done; echo after"
    job = launch(*TWO, *sh(f"if [ $RANK = 0 ]; then echo $$ >pid; else {wait}; fi"))
    assert job.expect().out == "after\n"


def test_a_failure_restarts_every_node_and_ends_every_node(launch, port):
    worker = sh(
        "G=$PTLAUNCH_GENERATION; echo $TORCHELASTIC_RESTART_COUNT; touch up$RANK.$G;"
        "[ $RANK = 1 ] || exec sleep 600;"
        "until [ -e up0.$G ]; do sleep 0.02; done; echo oops$G >&2; exit 7"
    )
    for node in [launch(*static(port, 2, rank), "--max-restarts", 2, *worker) for rank in (0, 1)]:
        assert node.expect(7).out == "0\n1\n2\n"
        assert node.err.count("restarting the job") == 2
        assert node.err.endswith("Its last output:\n  | oops3\n")


def test_a_recorded_error_is_reported_and_copied(launch, tmp_path):
    (tmp_path / "fail.py").write_text(
        "from torch.distributed.elastic.multiprocessing.errors import record\n"
        "@record\ndef main():\n    raise ValueError('bad batch')\nmain()\n"
    )
    job = launch("fail.py", env={"TORCHELASTIC_ERROR_FILE": "job.json"}).expect(1)
    assert "Its traceback:\n  | Traceback" in job.err
    message = json.loads((tmp_path / "job.json").read_text())["message"]
    assert (message["message"], message["errorCode"]) == ("ValueError: bad batch", 1)
    assert "fail.py" in message["extraInfo"]["py_callstack"]
    assert list(launch.temp.glob("ptlaunch*")) == []


def test_a_truncated_error_file_costs_no_restart(launch):
    worker = sh("""echo '{"message": {' >$TORCHELASTIC_ERROR_FILE; echo ran; exit 3""")
    assert launch("--max-restarts", 1, *worker).expect(3).out == "ran\nran\n"


@pytest.mark.parametrize("name", ["TERM", "INT", "HUP", "QUIT"])
def test_a_stop_signal_is_passed_on_and_restarts_nothing(launch, name):
    worker = sh(
        f"ulimit -c 0; trap 'echo saved; exit 0' {name}; echo up; while :; do sleep 0.02; done"
    )
    default_hangup = lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL)  # noqa: E731
    job = launch(*TWO, "--max-restarts", 3, *worker, preexec_fn=default_hangup).wait_for_out(
        "up\n", 2
    )
    number = signal.Signals["SIG" + name]
    job.process.send_signal(number)
    assert job.expect(128 + number).out == "up\nup\nsaved\nsaved\n"
    assert f"got SIG{name}" in job.err


def test_usr1_is_passed_on_and_the_job_continues(launch):
    job = launch(*sh("trap 'done=1' USR1; echo up; until [ $done ]; do sleep 0.02; done"))
    job.wait_for_out("up").process.send_signal(signal.SIGUSR1)
    job.expect(0)


def test_nohup_is_respected(launch, tmp_path):
    job = launch(
        *sh("trap 'done=1' USR2; echo up; until [ $done ]; do sleep 0.02; done"), through=["nohup"]
    )
    job.wait_for_out("up").process.send_signal(signal.SIGHUP)
    job.process.send_signal(signal.SIGUSR2)
    job.expect(0)


def test_a_worker_that_ignores_the_stop_is_killed_and_not_blamed(launch):
    stubborn = "trap '' TERM; touch up; exec sleep 600"
    failing = "until [ -e up ]; do sleep 0.02; done; exit 5"
    worker = sh(f"if [ $RANK = 0 ]; then {stubborn}; else {failing}; fi")
    assert "killing 1 process" in launch(*TWO, "--shutdown-timeout", 1, *worker).expect(5).err


def test_a_second_interrupt_kills_at_once(launch):
    job = launch("--shutdown-timeout", 600, *sh("trap '' INT; echo up; exec sleep 600"))
    job.wait_for_out("up")
    wait_until(lambda: job.process.send_signal(signal.SIGINT) or job.process.poll() is not None)
    job.expect(130)


def test_a_failed_workers_descendants_end_with_it(launch):
    launch("--shutdown-timeout", 600, *sh(FAMILY + "exit 1")).expect(1)
    assert launch.alive() == []


def test_after_success_descendants_get_the_grace_period(launch, tmp_path):
    job = launch(*sh("(until [ -e go ]; do sleep 0.02; done; echo uploaded) &"))
    job.wait_for("the workers have exited; waiting up to 30 s")
    (tmp_path / "go").touch()
    assert job.expect().out == "uploaded\n"
    assert "(sleep)" in launch("--shutdown-timeout", 1, *sh(FAMILY)).expect().err


@pytest.mark.parametrize("victim", ["keeper", "keeper's group", "agent"])
def test_sigkill_leaves_nothing(launch, victim):
    job = launch(*TWO, *sh(FAMILY + "wait"), start_new_session=True).wait_for_out("up\n", 2)
    pid = job.process.pid
    os.kill(
        {"keeper": pid, "keeper's group": -pid, "agent": job.agent_pid()}[victim], signal.SIGKILL
    )
    job.expect(137 if victim == "agent" else -9)
    wait_until(lambda: not launch.alive())
    assert list(launch.temp.iterdir()) == []


def test_a_killed_launcher_ends_the_other_nodes(launch, port):
    nodes = [launch(*static(port, 2, rank), *hold_until("never")) for rank in (0, 1)]
    nodes[1].wait_for_out("up").process.kill()
    assert "was killed" in nodes[0].expect(74).err
    wait_until(lambda: not launch.alive())


def test_processes_that_were_there_before_are_spared(launch, tmp_path):
    shell = ["sh", "-c", 'sleep 600 & echo $! >helper; exec "$@"', "sh"]
    job = launch(*hold_until("never"), through=shell).wait_for_out("up")
    helper = int((tmp_path / "helper").read_text())
    pid = job.process.pid
    with open(f"/proc/{pid}/task/{pid}/children") as children:
        (agent,) = {int(child) for child in children.read().split()} - {helper}
    os.kill(agent, signal.SIGKILL)
    job.expect(137)
    assert launch.kill_all() == [helper]


def test_workers_start_clean(launch):
    def unusual_parent():
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (200, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
        )
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        os.close(0)

    worker = sh("ulimit -n; ls /proc/$$/fd; exit 3")
    job = launch("--tee", 3, "--log-prefix", "", *worker, preexec_fn=unusual_parent)
    assert job.expect(3).out.split() == ["200", "0", "1", "2"]
    masks = launch("--no-python", "grep", "-E", "Sig(Blk|Ign)", "/proc/self/status").expect().out
    assert [int(line.split()[1], 16) & 0x7FFFFFFF for line in masks.splitlines()] == [0, 0]


@pytest.mark.parametrize(
    ("flags", "reader"), [([], "0"), (["--stdin", 1], "1"), (["--stdin", "none"], None)]
)
def test_piped_input_goes_to_one_rank(launch, flags, reader):
    job = launch(*TWO, *flags, *sh("sed s/^/$RANK:/"), stdin=subprocess.PIPE)
    os.write(job.process.stdin.fileno(), b"data\n")
    job.process.stdin.close()
    assert job.expect().out == (f"{reader}:data\n" if reader else "")


def test_workers_do_not_inherit_other_descriptors(launch, tmp_path):
    with (tmp_path / "lock").open("w") as lock:
        job = launch(*sh("ls -l /proc/$$/fd"), pass_fds=[lock.fileno()]).expect()
    assert "/dev/null" in job.out
    assert "/lock" not in job.out


def test_a_folder_is_no_script(launch):
    assert "is a folder with no __main__.py" in launch(".").expect(2).err
