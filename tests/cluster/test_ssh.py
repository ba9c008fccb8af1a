"""Launches over a real sshd."""

import os
import pty
import subprocess
import time

import pytest

from harness import WORKERS, dumps, sh, wait_until

CLUSTER = [3, "--ssh"]
ALL = ["--hosts", "node[1-3]"]
FAMILY = sh("sleep 600 & (setsid sleep 600 &); echo up; wait")


def nothing_left(hosts):
    wait_until(lambda: not any(hosts.processes(host) for host in ("head", *hosts.names)))


def test_a_gloo_job_runs_from_a_hostfile(hosts, tmp_path):
    (tmp_path / "hosts").write_bytes(
        b"\xef\xbb\xbfnode3 slots = 2\r\n# spare\r\nroot@node1\tslots=1\r\nnode2\r\n"
    )
    flags = [
        "--hostfile",
        "hosts",
        "--ssh-fanout",
        1,
        "--max-restarts",
        1,
        "--export",
        "KILLS=1",
        "--log-prefix",
        "${hostname} ",
    ]
    job = hosts.launch("head", *flags, WORKERS / "all_reduce.py").expect()
    for rank, host in enumerate(["node3", "node3", "node1", "node2"]):
        assert f"{host} summed: rank {rank} of 4, restarts 1" in job.out
    assert job.err.count("restarting the job") == 1


def test_arguments_and_variables_arrive_as_they_do_locally(hosts, tmp_path):
    (tmp_path / ".deepspeed_env").write_text("FROM_FILE = 'a b'\r\n")
    program = [
        WORKERS / "dump.py",
        "a b",
        "",
        "'\"",
        "$HOME `id` $(id)",
        "x\ny",
        "--tp",
        "*",
        "é\\",
    ]
    env = {"NCCL_DEBUG": "WARN", "NAMED": "$x;y", "PRIVATE": "1"}
    flags = [*ALL, "--include", "node2:1,3", "--export", "NAMED,LIST=a,b"]
    remote = dumps(hosts.launch("head", *flags, *program, env=env).expect())
    (local,) = dumps(hosts.launch("head", *program).expect())
    given = remote[1].pop("env")
    del local["env"]
    assert remote[1] == local
    expected = {
        "NCCL_DEBUG": "WARN",
        "NAMED": "$x;y",
        "LIST": "a,b",
        "FROM_FILE": "a b",
        "CUDA_VISIBLE_DEVICES": "1,3",
        "PWD": str(tmp_path),
        "PRIVATE": None,
        "PTLAUNCH_TOKEN": None,
    }
    assert {name: given.get(name) for name in expected} == expected


def test_a_workers_code_is_the_launchers_and_is_reported_once(hosts):
    job = hosts.launch("node1", *ALL, *sh("[ $RANK = 2 ] && exit 255; exec sleep 600")).expect(255)
    assert job.err.count("job failed: rank 2 (node3") == 1
    nothing_left(hosts)


@pytest.mark.parametrize("victim", ["ptlaunch", "ssh"])
def test_kill_leaves_nothing_on_any_host(hosts, victim):
    job = hosts.launch("head", *ALL, *FAMILY).wait_for_out("up", 3)
    hosts.signal("head", victim, "KILL")
    assert job.process.wait() != 0
    nothing_left(hosts)


def test_agents_end_when_their_connection_goes_silent(hosts):
    job = hosts.launch(
        "head", *ALL, "--rdzv-conf", "keep_alive_interval=0.5", *FAMILY
    ).wait_for_out("up", 3)
    hosts.run("head", "ip addr flush dev eth0")
    wait_until(lambda: not any(hosts.processes(host) for host in hosts.names))
    hosts.run("head", "ip addr add 10.77.0.254/24 dev eth0")
    job.expect(74)


def test_signals_are_passed_on(hosts):
    worker = sh(
        "trap 'echo usr1' USR1; trap 'echo saved; exit' TERM; echo up; while :; do sleep 0.02; done"
    )
    job = hosts.launch("head", *ALL, *worker).wait_for_out("up", 3)
    hosts.signal("head", "ptlaunch", "USR1")
    job.wait_for("usr1", 3)
    hosts.signal("head", "ptlaunch", "TERM")
    assert sorted(job.expect(143).out.split()) == ["saved"] * 3 + ["up"] * 3 + ["usr1"] * 3


def test_an_ssh_that_cannot_be_executed_is_not_blamed_on_the_host(hosts, tmp_path):
    ssh = tmp_path / "ssh"
    ssh.write_text("#!/absent\n")
    ssh.chmod(0o755)
    path = {"PATH": f"{tmp_path}:/usr/sbin:/usr/bin:/sbin:/bin"}
    err = hosts.launch("head", *ALL, *sh("true"), env=path).expect(127).err
    assert f"{ssh}: No such file or directory (check its #! line)" in err


def test_an_unreachable_host_is_named_and_the_others_are_cleaned_up(hosts):
    hosts.rig("crash", "node3")
    assert "cannot start ptlaunch on node3" in hosts.launch("head", *ALL, *FAMILY).expect(74).err
    wait_until(lambda: not any(hosts.processes(host) for host in ("head", "node1", "node2")))
    assert (
        "cannot open the script absent.py"
        in hosts.launch("head", "--hosts", "node1,node2", "absent.py").expect(2).err
    )


def test_a_signal_ends_a_launch_that_succeeded_and_waits_for_its_reader(hosts, tmp_path):
    # The output overfills the pipe, and fits into the launcher's backlog.
    flags = ["--hosts", "node[1-2]", "--shutdown-timeout", 1, "--report", "report.json"]
    job = hosts.launch("head", *flags, *sh("yes | head -c 60000"), stdout=subprocess.PIPE)
    wait_until((tmp_path / "report.json").exists)
    wait_until(lambda: "ssh" not in hosts.processes("head").values())
    # The launcher's timers for hanging up and for giving up take 5 s each.
    time.sleep(11)
    hosts.signal("head", "ptlaunch", "TERM")
    job.expect().process.stdout.close()


@pytest.mark.parametrize("bytes_per_read", [0, 50], ids=["stalled", "slow"])
def test_stop_ends_a_launch_whose_reader_is_behind(hosts, tmp_path, bytes_per_read):
    flags = ["--hosts", "node[1-2]", "--shutdown-timeout", 1]
    keyboard, terminal = pty.openpty()
    streams = {"stdin": terminal, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    job = hosts.launch("head", *flags, *sh("yes & sleep 1; touch up$RANK; wait"), **streams)
    wait_until(lambda: len(list(tmp_path.glob("up?"))) == 2)
    hosts.launch("node1", "stop").expect()
    taken = bytearray()

    def has_ended():
        taken.extend(os.read(job.process.stdout.fileno(), bytes_per_read))
        return job.process.poll() is not None

    wait_until(has_ended)
    assert len(taken) < 256 << 10, "the launcher waited until its backlog had been read"
    job.expect(143).process.stdout.close()
    os.close(terminal)
    os.close(keyboard)
    nothing_left(hosts)
