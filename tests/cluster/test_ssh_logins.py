"""Logins whose shell talks, dawdles or hangs in its start-up file."""

import pytest

from harness import hold_until, sh, wait_until

CLUSTER = [2, "--ssh"]
BOTH = ["--hosts", "node[1-2]"]
IMPATIENT = ["--rdzv-conf", "join_timeout=1"]


def hold_logins(hosts, host):
    """Logins there stop in the shell's start-up file until the returned path exists."""
    gate = hosts.home / "gate"
    (hosts.home / ".bashrc").write_text(
        f"echo welcome; until [ $HOSTNAME != {host} -o -e {gate} ]; do sleep 0.02; done"
    )
    return gate


@pytest.fixture(params=["embedded", "daemon"])
def coordinator(request, hosts):
    """The flags for each kind of coordinator."""
    if request.param == "embedded":
        yield []
        return
    token = hosts.home / "token"
    token.touch(0o600)
    token.write_text("secret")
    flags = ["--listen", "0.0.0.0:29400", "--token-file", token]
    daemon = hosts.launch("node1", "coordinator", *flags).wait_for("listening on")
    yield ["--coordinator", "node1:29400", "--rdzv-id", "job", "--coordinator-token-file", token]
    hosts.signal("node1", "ptlaunch", "TERM")
    daemon.process.wait()


def test_logins_read_the_rigs_start_up_file_and_not_the_machines(hosts):
    (hosts.home / ".bashrc").write_text("echo read $BASH_SOURCE")
    assert hosts.run("head", "ssh -n node1 pwd").splitlines() == [
        f"read {hosts.home}/.bashrc",
        str(hosts.home),
    ]


def test_a_slow_login_is_named_and_waited_for(hosts):
    gate = hold_logins(hosts, "node1")
    job = hosts.launch("head", *BOTH, "--ssh-fanout", 1, *sh("echo rank $RANK"))
    job.wait_for("waiting for the login on node1 (")
    gate.touch()
    assert {"rank 0", "rank 1"} <= set(job.expect().out.splitlines())


def test_a_login_that_was_given_up_on_does_nothing_when_it_resumes(hosts, tmp_path):
    gate = hold_logins(hosts, "node1")
    flags = ["--hosts", "node1", *IMPATIENT, "--report", "report.json"]
    job = hosts.launch("head", *flags, *sh("touch ran")).expect(75)
    assert "gave up after 10 s waiting for the login on node1" in job.err
    (tmp_path / "report.json").write_text("a later run's")
    # Only the listener is left once sshd has seen the connection end.
    wait_until(lambda: hosts.run("node1", "cat /proc/[0-9]*/comm 2>&1 || :").count("sshd") == 1)
    gate.touch()
    wait_until(lambda: not hosts.processes("node1"))
    assert (tmp_path / "report.json").read_text() == "a later run's"
    assert not (tmp_path / "ran").exists()


def test_a_job_that_needs_the_host_times_out(hosts, coordinator):
    hold_logins(hosts, "node2")
    job = hosts.launch("head", *BOTH, *coordinator, *IMPATIENT, *sh("true")).expect(75)
    assert "gave up after" in job.err


def test_a_host_that_waited_for_the_first_one_is_not_blamed(hosts):
    hold_logins(hosts, "node1")
    job = hosts.launch("head", *BOTH, *sh("true"))
    job.wait_for("waiting for the login on node1 (")
    hosts.signal("node2", "ptlaunch", "TERM")
    wait_until(lambda: list(hosts.processes("head").values()).count("ssh") == 1)
    hosts.signal("head", "ptlaunch", "TERM")
    assert "while the nodes were starting" in job.expect(143).err


def test_a_spare_that_hangs_does_not_hide_a_workers_code(hosts, coordinator, tmp_path):
    hold_logins(hosts, "node2")
    worker = sh("until [ -e fail ]; do sleep 0.02; done; exit 3")
    job = hosts.launch("head", *BOTH, *coordinator, "--nnodes", 1, *worker)
    job.wait_for("waiting for the login on node2 (")
    (tmp_path / "fail").touch()
    job.expect(3)


def test_a_spare_that_hangs_does_not_cost_workers_their_time_to_save(hosts):
    hold_logins(hosts, "node2")
    worker = sh("trap 'sleep 1; echo saved; exit' TERM; echo up; while :; do sleep 0.02; done")
    job = hosts.launch("head", *BOTH, "--nnodes", 1, *worker).wait_for_out("up")
    job.wait_for("waiting for the login on node2 (")
    hosts.signal("head", "ptlaunch", "TERM")
    assert "saved" in job.expect(143).out


def test_a_spares_failed_login_leaves_the_job_alone(hosts, coordinator, tmp_path):
    (hosts.home / ".bashrc").write_text("[ $HOSTNAME != node2 ] || exit 255")
    job = hosts.launch("head", *BOTH, *coordinator, "--nnodes", 1, *hold_until("done"))
    job.wait_for("warning: cannot start ptlaunch on node2").wait_for_out("up")
    (tmp_path / "done").touch()
    job.expect()


def test_a_job_of_one_node_runs_once_and_the_other_host_is_its_spare(hosts, tmp_path):
    job = hosts.launch("head", *BOTH, "--nnodes", 1, *hold_until("done")).wait_for("is a spare")
    (tmp_path / "done").touch()
    assert job.expect().out == "up\n"
